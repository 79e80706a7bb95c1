"""Kernel ridge regression with a learned metric."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from al_workflows.arrays import Floats, Ints
from al_workflows.models.blocks import Cuts, nearest_rows, partition
from al_workflows.models.copies import find_originals
from al_workflows.models.floor import find_floor, fit_above
from al_workflows.models.inputs import Inputs, Rows, extra
from al_workflows.models.metric import (
    Metric,
    distances,
    learn_metric,
    matern_in_place,
    plain_metric,
    sample_rows,
)
from al_workflows.models.relevance import learn_relevance, ridge_among_neighbours
from al_workflows.parallel import one_blas_thread, slices, thread_map

_GRADIENT_SHARE = 0.3
_ROWS_PREDICTED_AT_ONCE = 65_536


class KernelRidge(RegressorMixin, BaseEstimator):
    """A Matérn kernel model: exact up to ``max_rows`` rows, and overlapping local experts beyond.

    Attributes
    ----------
    members_, weights_
        (experts, rows) each expert's rows of ``points_``, and their coefficients.
    floor_
        The lowest prediction: the value at which the labels pile up, or minus infinity.
    """

    reads = "environments"

    def __init__(self, max_rows: int = 8000, *, random_state: int | None = None) -> None:
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: Rows, y: Floats) -> Self:
        n_descriptors = np.asarray(X).shape[1]
        matrix, y = validate_data(self, _side_by_side(X), y, dtype=np.float32, y_numeric=True)
        with one_blas_thread():
            self.floor_ = find_floor(y)
            rng = np.random.default_rng(self.random_state)
            # Copies agree so well that the labels would seem to have no noise.
            rows = np.unique(find_originals(matrix[:, :n_descriptors]))
            self.metric_, ridge = self._learn_kernel(matrix[rows], y[rows], n_descriptors, rng)
            self.points_ = self.metric_.embed(matrix)
            del matrix  # 2.5 GB for a million rows
            ridge = ridge_among_neighbours(
                self.points_[rows], y[rows], y[rows] <= self.floor_, ridge, rng=rng
            )
            self.level_ = float(y.mean())
            exact = len(X) <= self.max_rows
            blocks, self.cuts_ = partition(self.points_, size=len(X) if exact else self.max_rows * 2 // 3)

            def fit_expert(block: Ints) -> tuple[Ints, Floats]:
                members = nearest_rows(self.points_, self.points_[block], n=self.max_rows, including=block)
                labels = y[members]
                fit = fit_above(self.points_[members], labels - self.level_, labels <= self.floor_, ridge)
                return members, fit.weights

            self.members_, self.weights_ = map(np.array, zip(*thread_map(fit_expert, blocks), strict=True))
        return self

    def _learn_kernel(
        self, matrix: Floats, y: Floats, n_descriptors: int, rng: np.random.Generator
    ) -> tuple[Metric, float]:
        """Return the ridge, and the mean of two metrics that overfit in different ways."""
        rows = sample_rows(len(y), rng)
        plain = plain_metric(matrix[rows], n_to_scale=n_descriptors)
        by_gradients = learn_metric(plain, matrix[rows], y[rows]).matrix.astype(float)
        relevant, ridge = learn_relevance(plain, matrix, y, y <= self.floor_, rng=rng)
        by_likelihood = relevant.matrix.astype(float)
        squared = _GRADIENT_SHARE * by_gradients @ by_gradients.T
        squared += (1 - _GRADIENT_SHARE) * by_likelihood @ by_likelihood.T
        return plain._replace(matrix=np.linalg.cholesky(squared).astype(np.float32)), ridge

    def predict(self, X: Rows) -> Floats:
        return self.predict_with_novelty(X)[:, 0]

    def predict_with_novelty(self, X: Rows) -> Floats:
        """Return two columns: the prediction, and the distance to the nearest row that its expert knows."""
        check_is_fitted(self)
        rows = X if isinstance(X, Inputs) else np.asarray(X)
        parts = slices(len(rows), _ROWS_PREDICTED_AT_ONCE)
        return np.concatenate([self._predict_part(rows[part]) for part in parts])

    def _predict_part(self, X: Rows) -> Floats:
        if self.n_features_in_ > np.asarray(X).shape[1]:
            X = _side_by_side(X)
        matrix = validate_data(self, np.asarray(X), dtype=np.float32, reset=False)
        predictions, novelty = np.empty((2, len(X)))

        def ask(task: tuple[int, Ints]) -> None:
            expert, rows = task
            apart = distances(points[rows], self.points_[self.members_[expert]])
            novelty[rows] = apart.min(axis=1)
            kernel = matern_in_place(apart)
            predictions[rows] = self.level_ + np.einsum("ij,j->i", kernel, self.weights_[expert], dtype=float)

        with one_blas_thread():
            points = self.metric_.embed(matrix)
            routed = enumerate(self.cuts_.route(points))
            thread_map(
                ask, [(expert, rows[part]) for expert, rows in routed for part in slices(len(rows), 2048)]
            )
        return np.column_stack([np.maximum(predictions, self.floor_), novelty])

    def to_arrays(self) -> dict[str, Any]:
        """Return the fitted state."""
        own = {
            "points": self.points_,
            "level": self.level_,
            "floor": self.floor_,
            "members": self.members_,
            "weights": self.weights_,
        }
        return own | self.metric_._asdict() | self.cuts_._asdict()

    def restore(self, arrays: dict[str, Any], n_features: int) -> Self:
        """Take on the state that `to_arrays` returned."""
        self.metric_ = Metric(*(arrays[name] for name in Metric._fields))
        self.cuts_ = Cuts(*(arrays[name] for name in Cuts._fields))
        self.points_, self.level_ = arrays["points"], float(arrays["level"])
        self.floor_ = float(arrays["floor"])
        self.members_ = arrays["members"]
        self.weights_ = arrays["weights"]
        self.n_features_in_ = len(self.metric_.mean)
        return self


def _side_by_side(rows: Rows) -> Floats:
    environments = extra(rows, KernelRidge.reads)
    return np.asarray(rows) if environments is None else np.hstack([np.asarray(rows), environments])
