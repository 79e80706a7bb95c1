"""Our kernels grow the trees that XGBoost would."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small import BOOSTER
from xgboost import XGBRegressor

from al_workflows.models import boosting
from al_workflows.models.binning import bin_features
from al_workflows.models.catalog import MODELS, XGB_FAST, XGB_SMALL
from al_workflows.models.spec import BOOSTING
from al_workflows.models.tree_growing import Growth

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 41)).astype(np.float32)
Y = 5 + X[:, :9].sum(axis=1) + np.sin(3 * X[:, 9]) * X[:, 10] + 0.1 * RNG.normal(size=len(X))
UNSAMPLED = {"subsample": 1, "colsample_bytree": 1, "colsample_bylevel": 1}


def nodes(estimator):
    return estimator.get_booster().trees_to_dataframe()


def test_only_the_papers_boosters_are_left_to_xgboost():
    boosters = [spec for spec in MODELS.values() if spec.estimator == BOOSTING]
    assert [spec.name for spec in boosters if not Growth.of(spec.params)] == ["xgb", "xgb-plain"]


@pytest.mark.parametrize(("n_rows", "width"), [(1, 1), (5, 2), (60, 41), (4000, 1), (4000, 41)])
@pytest.mark.parametrize("changes", [{}, {"max_depth": 1}, {"reg_alpha": 3, "reg_lambda": 0}], ids=str)
def test_without_sampling_the_fit_is_xgboosts(n_rows, width, changes):
    spec = BOOSTER.with_params(UNSAMPLED | changes | {"n_estimators": 5})  # more would meet a near tie
    features, labels = np.round(2 * X[:n_rows, :width]) / 3, Y[:n_rows]  # a bin for each value
    expected = XGBRegressor(**spec.params).fit(features, labels).predict(features)
    np.testing.assert_allclose(spec.fit(features, labels, seed=0).predict(features), expected, atol=1e-4)


def test_xgboost_reads_the_same_gains_covers_and_importances_from_our_trees():
    spec, features = BOOSTER.with_params(UNSAMPLED | {"max_depth": 3}), np.round(X)
    ours = spec.fit(features, Y, seed=0).estimator.regressor
    theirs = XGBRegressor(**spec.params).fit(features, Y)
    for column in ("Gain", "Cover"):
        np.testing.assert_allclose(*(np.sort(nodes(each)[column]) for each in (ours, theirs)), 1e-3, 1e-5)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize("n_rows", [0, 1, 33, 9000])
@pytest.mark.parametrize("spec", [BOOSTER, XGB_FAST.with_params({"n_estimators": 30})])
def test_our_predictions_are_xgboosts_to_the_last_bit(spec, n_rows):
    booster, rng = spec.fit(np.round(X, 1), Y, seed=0).estimator, np.random.default_rng(1)
    rows = np.round(2 * rng.normal(size=(n_rows, X.shape[1])), 1)  # many lie on an edge, or beyond all
    rows[rng.random(rows.shape) < 0.05] = np.nan
    np.testing.assert_array_equal(booster.predict(rows), booster.regressor.predict(rows))


@pytest.mark.parametrize("rows", [X[:5, 1:], np.hstack([X, X])[:5], X[0]])
def test_rows_of_another_width_are_refused(rows):
    with pytest.raises(ValueError, match="expected rows of 41 features"):
        BOOSTER.fit(X, Y, seed=0).predict(rows)


def test_each_tree_draws_its_own_rows_and_features():
    first, second = (nodes(BOOSTER.fit(X, Y, seed=seed).estimator) for seed in (0, 1))
    covers = first.query("Node == 0")["Cover"]
    np.testing.assert_allclose(covers / len(X), 0.85, atol=0.03)
    assert covers.nunique() > 10
    used = first.query("Feature != 'Leaf'")
    assert used.groupby("Tree")["Feature"].nunique().max() == 12
    assert used["Feature"].nunique() > 30
    assert not first.equals(second)


def test_on_real_data_it_is_as_accurate_as_xgboost(real_data):
    from tasks import load_task

    task = load_task("mp-bulk_modulus", 0)
    features, labels = np.asarray(task.pool.features), task.pool.labels
    squares = np.zeros(2)
    for seed in range(6):
        learned, unseen = np.split(np.random.default_rng(seed).permutation(len(labels)), [500])
        known = features[learned], labels[learned]
        theirs = XGBRegressor(**XGB_SMALL.params, n_jobs=1, random_state=seed).fit(*known)
        for place, fit in enumerate([XGB_SMALL.fit(*known, seed=seed), theirs]):
            squares[place] += np.mean((fit.predict(features[unseen]) - labels[unseen]) ** 2)
    assert np.sqrt(squares[0] / squares[1]) == pytest.approx(1, abs=0.03)


def test_the_trees_are_the_same_on_any_number_of_threads(monkeypatch):
    alone = BOOSTER.fit(X, Y, seed=0).predict(X)
    for threads in (2, 4, 50):
        monkeypatch.setattr(boosting, "useful_threads", lambda _, n=threads: n)
        spec = BOOSTER.with_params({"n_jobs": threads})
        np.testing.assert_array_equal(spec.fit(X, Y, seed=0).predict(X), alone)


@pytest.mark.parametrize("changes", [{"max_depth": 9}, {"min_child_weight": 500}, {"max_depth": None}])
def test_other_settings_are_xgboosts_to_follow(changes):
    spec = BOOSTER.with_params(UNSAMPLED | changes)
    expected = XGBRegressor(**spec.params).fit(X, Y).predict(X)
    np.testing.assert_array_equal(spec.fit(X, Y, seed=0).predict(X), expected)


def test_missing_features_are_xgboosts_to_learn_from():
    holed = np.where(Y[:, None] > 5, np.nan, X[:, 20:22])
    assert np.corrcoef(BOOSTER.fit(holed, Y, seed=0).predict(holed), Y)[0, 1] > 0.7


@pytest.mark.parametrize("changes", [{"subsample": 1.5}, {"max_bin": 1}, {"reg_lambda": -1}], ids=str)
def test_a_setting_out_of_range_is_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        BOOSTER.with_params(changes).fit(X, Y, seed=0)


def test_one_wild_label_leaves_the_others_their_precision():
    features = np.append(X[:, 0] > 0, 2)[:, None].astype(np.float32)
    labels = np.append(0.5 * features[:-1, 0], 1e5)
    predictions = XGB_FAST.fit(features, labels, seed=0).predict(features)
    np.testing.assert_allclose(predictions[:-1], labels[:-1], atol=0.01)


@given(
    st.lists(
        st.floats(width=32, allow_nan=False, allow_infinity=False) | st.just(0), min_size=1, max_size=90
    ),
    st.integers(2, 64),
)
def test_bins_follow_their_edges_and_none_is_wasted(values, max_bin):
    values = np.array(values, np.float32)
    (bins,), (edges,) = bin_features(values[:, None], max_bin=max_bin)
    assert np.unique(bins).tolist() == list(range(min(max_bin, len(np.unique(values)))))
    np.testing.assert_array_equal(bins, np.searchsorted(edges[: bins.max()], values, side="right"))
