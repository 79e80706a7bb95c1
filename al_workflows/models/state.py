"""Fitted estimators as named arrays, for XGBoost and our own models."""

from typing import Any

import numpy as np

from al_workflows.models.spec import BOOSTING, Fitted, ModelSpec


def has_arrays(spec: ModelSpec) -> bool:
    """Say whether a model's fitted state can be saved without a pickle."""
    return spec.estimator == BOOSTING or spec.estimator.startswith("al_workflows.")


def to_arrays(fitted: Fitted, prefix: str) -> dict[str, Any]:
    """Return a fitted estimator's state, with ``prefix`` before each name."""
    estimator, *scale = fitted
    if hasattr(estimator, "get_booster"):
        own = {"booster": np.frombuffer(estimator.get_booster().save_raw("ubj"), np.uint8)}
    else:
        own = estimator.to_arrays()
    return {prefix + name: array for name, array in (own | {"label_scale": np.array(scale)}).items()}


def from_arrays(spec: ModelSpec, arrays: dict[str, Any], prefix: str, n_features: int) -> Fitted:
    """Undo `to_arrays`."""
    own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    level, unit = map(float, own.pop("label_scale"))
    estimator: Any = spec.unfitted(seed=0)
    if spec.estimator == BOOSTING:
        estimator.load_model(bytearray(own["booster"]))
    else:
        estimator.restore(own, n_features)
    return Fitted(estimator, level, unit)
