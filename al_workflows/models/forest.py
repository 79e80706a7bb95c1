"""Random forests, kept as plain arrays."""

from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.utils.validation import check_is_fitted, validate_data

from al_workflows.arrays import Floats, Ints
from al_workflows.models.extra_trees import grow_extra_trees
from al_workflows.parallel import kernel, slices, thread_map


@kernel
def _descend(features: Floats, roots: Ints, nodes: Ints, values: Floats) -> Floats:
    """Move all rows a level at a time, so that no branch is guessed and no row waits for another."""
    predictions = np.empty((len(roots), len(features)))
    places, moving = np.empty(len(features), np.uint64), np.empty(len(features), np.uint64)
    for tree, root in enumerate(roots):
        for row in range(len(features)):
            places[row], moving[row] = root, row
        n_moving = len(features) * (nodes[root, 1] > 0)
        while n_moving:
            turns, n_moving = range(n_moving), 0
            for turn in turns:
                row = moving[turn]
                goes_right = features[row, np.uint32(nodes[places[row], 0])] > values[places[row]]
                places[row], moving[n_moving] = root + nodes[places[row], 1 + goes_right], row
                n_moving += nodes[places[row], 1] > 0
        for row in range(len(features)):
            predictions[tree, row] = values[places[row]]
    return predictions


class Forest(RegressorMixin, BaseEstimator):
    """A random forest that saves without a pickle and predicts the same on any number of threads.

    The parameters are those of `sklearn.ensemble.RandomForestRegressor`, which grows the trees.
    With ``random_splits`` they are extra trees, which our kernels grow unless their size is limited.

    Attributes
    ----------
    roots_
        (trees,) where each tree's nodes begin.
    nodes_
        (nodes, 3) the split's feature, then the children, counted from the root; -1 at a leaf.
    values_
        (nodes,) the split's threshold, or the leaf's prediction.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_features: float = 0.3,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        random_splits: bool = False,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.random_splits = random_splits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Floats, y: Floats) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True)
        is_ours = self.random_splits and (self.max_depth, self.min_samples_leaf) == (None, 1)
        nodes, values = zip(*(self._by_kernels if is_ours else self._by_sklearn)(X, y), strict=True)
        self.roots_ = np.cumsum([0, *map(len, nodes[:-1])])
        self.nodes_, self.values_ = np.concatenate(nodes), np.concatenate(values)
        return self

    def _by_kernels(self, X: Floats, y: Floats) -> list[tuple[Ints, Floats]]:
        # scikit-learn checks the parameters, and says how many features they mean.
        stub = ExtraTreesRegressor(min(self.n_estimators, 1), max_features=self.max_features)
        return grow_extra_trees(
            X,
            y,
            n_trees=self.n_estimators,
            n_offered=stub.fit(X[:1], y[:1])[0].max_features_,
            seed=self.random_state,
            threads=effective_n_jobs(self.n_jobs),
        )

    def _by_sklearn(self, X: Floats, y: Floats) -> list[tuple[Ints, Floats]]:
        params = self.get_params()
        grower = ExtraTreesRegressor if params.pop("random_splits") else RandomForestRegressor
        # The splitter reads one feature at a time, so columns should be contiguous.
        trees = (each.tree_ for each in grower(**params).fit(np.asfortranarray(X), y))
        return [
            (
                np.stack([tree.feature, tree.children_left, tree.children_right], axis=1, dtype=np.int32),
                np.where(tree.children_left > 0, tree.threshold, tree.value.ravel()),
            )
            for tree in trees
        ]

    def predict(self, X: Floats) -> Floats:
        mean: Floats = self.predict_per_tree(X).mean(axis=1)
        return mean

    def predict_per_tree(self, X: Floats) -> Floats:
        """Return every tree's prediction, shape (rows, trees)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False)

        def descend(part: slice) -> Floats:
            return _descend(X[part].copy(), self.roots_, self.nodes_, self.values_).T

        return np.ascontiguousarray(np.concatenate(thread_map(descend, slices(len(X), 2048))))

    def to_arrays(self) -> dict[str, Any]:
        """Return the fitted state."""
        return {"roots": self.roots_, "nodes": self.nodes_, "values": self.values_}

    def restore(self, arrays: dict[str, Any], n_features: int) -> Self:
        """Take on the state that `to_arrays` returned."""
        self.roots_ = arrays["roots"]
        self.nodes_ = arrays["nodes"]
        self.values_ = arrays["values"]
        self.n_features_in_ = n_features
        if not self._is_well_formed():
            raise ValueError("a tree points outside itself")
        return self

    def _is_well_formed(self) -> bool:
        """Say whether every path ends at a leaf inside the arrays."""
        if self.nodes_.shape != (len(self.values_), 3) or self.roots_[:1].tolist() != [0]:
            return False
        sizes = np.diff(self.roots_, append=len(self.nodes_))
        if (sizes <= 0).any():
            return False
        splits = np.flatnonzero(self.nodes_[:, 1] > 0)
        tree = np.searchsorted(self.roots_, splits, side="right") - 1
        feature, children = self.nodes_[splits, 0], self.nodes_[splits, 1:].T
        onward = (children > splits - self.roots_[tree]) & (children < sizes[tree])
        return bool(onward.all() and ((feature >= 0) & (feature < self.n_features_in_)).all())
