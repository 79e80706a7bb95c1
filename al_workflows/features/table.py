"""A table of features, whichever featurizer made it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Features(NamedTuple):
    """One row of features per material."""

    labels: tuple[str, ...]
    values: NDArray[Any]
    """(materials, features) numbers, or (materials,) packed graphs."""
    reasons: NDArray[np.object_]
    """Why each material has no features; empty where it has."""
