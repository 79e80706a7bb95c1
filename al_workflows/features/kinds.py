"""What can be computed from a structure for a model to read."""

from collections.abc import Callable
from typing import NamedTuple

from al_workflows.features import descriptors, environments, graphs
from al_workflows.features.table import Features
from al_workflows.materials import Materials


class Kind(NamedTuple):
    """How one kind of features is computed, and its name in the cache."""

    compute: Callable[[Materials], Features]
    method_name: Callable[[], str]


KINDS = {
    "descriptors": Kind(descriptors.describe, descriptors.method_name),
    "environments": Kind(environments.describe_environments, environments.method_name),
    "graphs": Kind(graphs.build_graphs, graphs.method_name),
}
