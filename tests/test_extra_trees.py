"""Our kernels grow extra trees like scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.ensemble import ExtraTreesRegressor

from al_workflows.models.catalog import EXTRA_TREES
from al_workflows.models.forest import Forest
from al_workflows.models.state import from_arrays, to_arrays

RNG = np.random.default_rng(0)
X = np.hstack([RNG.lognormal(size=(3000, 12)), RNG.random((3000, 12)) < 0.1, np.ones((3000, 6))])
Y = 5 + np.log(X[:, :3]).sum(axis=1) + 3 * X[:, 12] + 0.1 * RNG.normal(size=len(X))
KNOWN, UNSEEN = slice(1000), slice(1000, None)


@pytest.mark.parametrize("max_features", [1, 0.2, "sqrt", 1.0])
def test_their_error_spread_and_size_are_scikit_learns(max_features):
    params = {"n_estimators": 200, "max_features": max_features, "random_state": 0}
    ours = Forest(**params, random_splits=True).fit(X[KNOWN], Y[KNOWN])
    theirs = ExtraTreesRegressor(**params).fit(X[KNOWN], Y[KNOWN])

    def summary(per_tree, n_nodes):
        return np.std(per_tree.mean(axis=1) - Y[UNSEEN]), per_tree.std(axis=1).mean(), n_nodes

    np.testing.assert_allclose(
        summary(ours.predict_per_tree(X[UNSEEN]), len(ours.nodes_)),
        summary(
            np.transpose([t.predict(X[UNSEEN]) for t in theirs]), sum(t.tree_.node_count for t in theirs)
        ),
        rtol=0.05,
    )


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=12),
        elements=st.floats(-(2.0**120), 2.0**120, width=32) | st.sampled_from([0, 1, 1 + 2**-23]),
    )
)
def test_each_tree_tells_all_distinct_rows_apart_and_survives_saving(features):
    labels = np.arange(len(features), dtype=float)
    fitted = EXTRA_TREES.fit(features, labels, seed=0)
    loaded = from_arrays(EXTRA_TREES, to_arrays(fitted, ""), "", features.shape[1])
    is_copy = (features[:, None] == features).all(axis=2)
    for tree in loaded.predict_per_tree(features).T:
        np.testing.assert_allclose(tree, is_copy @ labels / is_copy.sum(axis=1))


def test_the_seed_decides_the_trees_and_the_threads_do_not():
    first, threaded, other = (
        EXTRA_TREES.with_params({"n_jobs": threads}).fit(X[KNOWN], Y[KNOWN], seed=seed).predict(X)
        for seed, threads in ((0, 1), (0, 3), (1, 1))
    )
    np.testing.assert_array_equal(first, threaded)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("limit", [{"max_depth": 3}, {"min_samples_leaf": 5}], ids=str)
def test_trees_of_limited_size_are_scikit_learns_own(limit):
    spec, params = EXTRA_TREES.with_params(limit), {"max_features": 0.2, "random_state": 0} | limit
    expected = ExtraTreesRegressor(24, **params).fit(X, Y).predict(X)
    np.testing.assert_allclose(spec.fit(X, Y, seed=0).predict(X), expected)


@pytest.mark.parametrize("changes", [{"max_features": 1.5}, {"n_estimators": 0}], ids=str)
def test_a_setting_out_of_range_is_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        EXTRA_TREES.with_params(changes).fit(X, Y, seed=0)
