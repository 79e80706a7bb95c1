"""A kernel model and boosting, averaged."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from al_workflows.arrays import Floats
from al_workflows.models.catalog import KERNEL, XGB_SINGLE
from al_workflows.models.inputs import Rows
from al_workflows.models.state import from_arrays, to_arrays


class Ensemble(RegressorMixin, BaseEstimator):
    """A weighted mean of the ``kernel`` and ``xgb-single`` models, whose errors differ."""

    reads = KERNEL.reads

    def __init__(self, kernel_weight: float = 0.75, *, random_state: int | None = None) -> None:
        self.kernel_weight = kernel_weight
        self.random_state = random_state

    def fit(self, X: Rows, y: Floats) -> Self:
        self.members_ = [spec.fit(X, y, seed=self.random_state or 0) for spec in (KERNEL, XGB_SINGLE)]
        return self

    @property
    def floor_(self) -> float:
        """The lowest prediction, which the kernel model has learned."""
        return float(self.members_[0].estimator.floor_)

    def predict(self, X: Rows) -> Floats:
        return self.predict_with_novelty(X)[:, 0]

    def predict_with_novelty(self, X: Rows) -> Floats:
        """Return two columns: the prediction, and the kernel model's novelty."""
        check_is_fitted(self)
        kernel, booster = self.members_
        smooth, novelty = kernel.predict_with_novelty(X).T
        mean = self.kernel_weight * smooth + (1 - self.kernel_weight) * booster.predict(X)
        return np.column_stack([np.maximum(mean, self.floor_), novelty])

    def to_arrays(self) -> dict[str, Any]:
        """Return the fitted state."""
        return to_arrays(self.members_[0], "kernel.") | to_arrays(self.members_[1], "boosting.")

    def restore(self, arrays: dict[str, Any], n_features: int) -> Self:
        """Take on the state that `to_arrays` returned."""
        self.members_ = [
            from_arrays(KERNEL, arrays, "kernel.", n_features),
            from_arrays(XGB_SINGLE, arrays, "boosting.", n_features),
        ]
        return self
