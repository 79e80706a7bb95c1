"""What can be computed from a structure for a model to read."""

from collections.abc import Callable
from typing import NamedTuple

from al_workflows.features import descriptors, environments, graphs
from al_workflows.features.elements import element_data
from al_workflows.features.parts import Featurizer, in_parts
from al_workflows.features.table import Features
from al_workflows.materials import Materials


class Kind(NamedTuple):
    """How one kind of features is computed, and its name in the cache."""

    featurizer: Featurizer
    method_name: Callable[[], str]


KINDS = {
    "descriptors": Kind(descriptors.FEATURIZER, descriptors.method_name),
    "environments": Kind(environments.FEATURIZER, environments.method_name),
    "graphs": Kind(graphs.FEATURIZER, graphs.method_name),
}


def compute_features(materials: Materials, *kinds: str) -> list[Features]:
    """Compute some kinds of features in one pass. Without structures there are only the given descriptors."""
    if not materials.has_structures:
        return [descriptors.given(materials)]
    element_data()  # once, not once per thread
    return in_parts(materials, *(KINDS[kind].featurizer for kind in kinds))
