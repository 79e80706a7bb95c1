"""Which labels a model may learn from."""

import numpy as np
from numpy.typing import NDArray

from al_workflows.arrays import Floats

MAX_E_FORM = 5.0  # eV/atom, the paper's filter


def label_defects(target: str, labels: Floats) -> NDArray[np.object_]:
    """Return why each label is unusable; empty where it is usable."""
    reasons = np.full(len(labels), "", dtype=object)
    if target == "bulk_modulus":
        reasons[labels <= 0] = "its bulk_modulus is 0 or less"
    reasons[np.abs(labels) > np.finfo(np.float32).max] = f"its {target} is infinite"
    reasons[np.isnan(labels)] = f"it has no {target} label"
    return reasons
