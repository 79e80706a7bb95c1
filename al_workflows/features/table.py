"""A table of features, whichever featurizer made it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from al_workflows.arrays import Floats


class Features(NamedTuple):
    """One row of features per material."""

    labels: tuple[str, ...]
    values: Floats
    """(materials, features); NaN in a failed row."""
    reasons: NDArray[np.object_]
    """Why each material has no features; empty where it has."""
