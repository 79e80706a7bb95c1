import numpy as np
import pytest
from small import BOOSTER
from xgboost import XGBRegressor

from al_workflows.models.catalog import XGB
from al_workflows.models.state import from_arrays, to_arrays

X = np.random.default_rng(0).normal(size=(5000, 20))
Y = 5 + X.sum(axis=1)
FOUR_TREES = XGB.with_params({"n_estimators": 5})
BY_XGBOOST = BOOSTER.with_params({"max_bin": 256})


def covers(booster):
    return booster.get_booster().trees_to_dataframe().query("Node == 0")["Cover"].to_numpy()


@pytest.mark.parametrize(("n_rows", "threads"), [(200, 1), (1999, 1), (2500, 2), (5000, 3)])
def test_a_fit_takes_threads_by_its_rows(n_rows, threads, monkeypatch):
    used, fit = [], XGBRegressor.fit
    for module in ("spec", "boosting"):
        monkeypatch.setattr(f"al_workflows.models.{module}.usable_cores", lambda: 3)
    monkeypatch.setattr(XGBRegressor, "fit", lambda self, *data: used.append(self.n_jobs) or fit(self, *data))
    own, *_ = [
        spec.fit(X[:n_rows], Y[:n_rows], seed=0)
        for spec in (BY_XGBOOST, *(BY_XGBOOST.with_params({"n_jobs": jobs}) for jobs in (1, -1)))
    ]
    assert (used, own.estimator.n_jobs) == ([threads, 1, threads], 3)


@pytest.mark.parametrize("n_rows", [200, 2500, 5000])
@pytest.mark.parametrize(
    "spec",
    [
        BY_XGBOOST,
        FOUR_TREES,
        BOOSTER.with_params({"objective": "reg:pseudohubererror"}),
        BOOSTER.with_params({"sampling_method": "gradient_based"}),
    ],
)
def test_the_trees_are_the_same_on_one_thread(spec, n_rows):
    own, single = (
        each.fit(X[:n_rows], Y[:n_rows], seed=0).predict(X)
        for each in (spec, spec.with_params({"n_jobs": 1}))
    )
    np.testing.assert_array_equal(own, single)


@pytest.mark.parametrize("n_rows", [1000, 5000])
def test_each_of_a_rounds_four_trees_has_its_own_sample(n_rows):
    first, second = (covers(FOUR_TREES.fit(X[:n_rows], Y[:n_rows], seed=seed).estimator) for seed in (0, 1))
    assert len(first) == 20
    np.testing.assert_allclose(first / n_rows, 0.85, atol=0.05)
    assert len(set(first)) > 10
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("spec", [BY_XGBOOST, FOUR_TREES])
def test_with_every_row_drawn_the_model_is_xgboosts_own(spec):
    spec = spec.with_params({"subsample": 1 - 1e-7, "colsample_bytree": 1, "colsample_bylevel": 1})
    expected = XGBRegressor(**spec.params | {"subsample": 1}).fit(X, Y).predict(X)
    np.testing.assert_allclose(spec.fit(X, Y, seed=0).predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("spec", [BOOSTER, FOUR_TREES])
def test_a_fitted_booster_shows_its_own_parameters_and_can_be_saved(spec):
    fitted = spec.fit(X, Y, seed=0)
    regressor = fitted.estimator.regressor if spec is BOOSTER else fitted.estimator
    assert spec.params.items() <= regressor.get_params().items()
    loaded = from_arrays(spec, to_arrays(fitted, ""), "", 20)
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X))
