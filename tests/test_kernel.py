import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from al_workflows.models import kernel_ridge
from al_workflows.models.catalog import resolve_model
from al_workflows.models.floor import find_floor, fit_above
from al_workflows.models.metric import RIDGE, factorize, matern, plain_metric
from al_workflows.models.relevance import learn_relevance, likelihood_slope, ridge_among_neighbours
from al_workflows.models.saving import ModelHeader, TrainedModel, train_to_bytes

RNG = np.random.default_rng(0)
X, UNSEEN = RNG.normal(size=(2, 200, 6)).astype(np.float32)
NOISE = RNG.normal(size=len(X))
NO_FLOOR = np.zeros(len(X), bool)


def gaps(features):
    return np.maximum(features[:, 0] + features[:, 1], 0).astype(float)


@pytest.mark.parametrize(
    ("labels", "floor"),
    [
        (gaps(X), 0),
        (gaps(X) - 2, -2),
        (NOISE, -np.inf),
        (np.append(NOISE, [-9] * 5), -np.inf),
        (np.array([0, 0, 1, 2, 3]), -np.inf),
        (np.ones(50), -np.inf),
    ],
)
def test_only_a_pile_of_lowest_labels_is_a_floor(labels, floor):
    assert find_floor(labels) == floor


def test_a_fit_that_may_pass_below_the_floor_is_better_than_one_cut_off_there():
    def error(at_floor):
        weights = fit_above(X / 4, gaps(X), at_floor, RIDGE).weights
        return np.std(np.maximum(matern(UNSEEN / 4, X / 4) @ weights, 0) - gaps(UNSEEN))

    assert error(gaps(X) == 0) < 0.85 * error(NO_FLOOR)


def test_a_factor_that_is_built_in_parts_gives_back_the_kernel():
    points = np.random.default_rng(1).normal(size=(1100, 6)).astype(np.float32)
    lower = np.tril(factorize(points, 0.1))
    np.testing.assert_allclose(lower @ lower.T, matern(points, points) + 0.1 * np.eye(len(points)), atol=1e-4)


@pytest.mark.parametrize("labels", [gaps(X), np.zeros(len(X))])
def test_a_settled_fit_meets_the_other_labels_and_breaks_no_bound(labels, monkeypatch):
    monkeypatch.setattr("al_workflows.models.floor._REVISIONS", 20)
    weights, rows, lower = fit_above(X / 4, labels - 1, labels == 0, RIDGE)
    kernel = matern(X / 4, X / 4) + RIDGE * np.eye(len(X))
    fitted = kernel @ weights + 1
    np.testing.assert_allclose(fitted[rows], labels[rows], atol=1e-3)
    np.testing.assert_allclose(np.tril(lower) @ np.tril(lower).T, kernel[np.ix_(rows, rows)], atol=1e-4)
    assert set(np.flatnonzero(labels)) < set(rows) < set(range(len(X)))
    assert np.delete(fitted, rows).max() <= 1e-3
    assert weights[labels == 0].max() <= 0


@pytest.mark.parametrize("model", ["kernel", "ensemble"])
def test_a_saved_model_puts_no_prediction_or_interval_below_a_gap_of_0(model):
    header = ModelHeader(resolve_model(model), "y", list("abcdef"), 30, 0)
    loaded = TrainedModel.from_bytes(train_to_bytes(header, X[:30], gaps(X[:30])))
    predicted, low, _ = loaded.predict(UNSEEN).T
    assert predicted.min() == low.min() == 0


def test_without_a_floor_predictions_go_below_the_lowest_label():
    labels = X[:, 0].astype(float)
    fitted = resolve_model("kernel").fit(X[labels > -1], labels[labels > -1], seed=0)
    assert fitted.predict(UNSEEN).min() < -1


def test_predicting_in_parts_changes_nothing(monkeypatch):
    fitted = resolve_model("kernel").with_params({"max_rows": 90}).fit(X, gaps(X), seed=0)
    at_once = fitted.predict(UNSEEN)
    monkeypatch.setattr(kernel_ridge, "_ROWS_PREDICTED_AT_ONCE", 64)
    np.testing.assert_allclose(fitted.predict(UNSEEN), at_once, atol=1e-3)


def test_the_likelihoods_slope_is_scikit_learns():
    points, targets, ridge = X[:60] / 2, np.sin(X[:60, 0]), 0.1
    amplitude = targets @ np.linalg.solve(matern(points, points) + ridge * np.eye(60), targets) / 60
    shape = kernels.Matern(np.full(6, 3**0.5), nu=1.5) + kernels.WhiteKernel(ridge)
    kernel = kernels.ConstantKernel(amplitude, "fixed") * shape
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(points, targets)
    _, by_log_length = process.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    np.testing.assert_allclose(
        likelihood_slope(points, targets, NO_FLOOR[:60], ridge), by_log_length * ([-1] * 6 + [1]), rtol=1e-2
    )


def test_relevance_finds_the_feature_that_matters_and_the_noise():
    (metric, ridge), (_, noisy_ridge) = (
        learn_relevance(
            plain_metric(X), X, np.sin(2 * X[:, 3]) + noise, NO_FLOOR, rng=np.random.default_rng(0)
        )
        for noise in (0, 0.5 * NOISE)
    )
    scales = np.diag(metric.matrix)
    assert scales[3] > 5 * np.delete(scales, 3).max()
    assert ridge == RIDGE < noisy_ridge / 10


@pytest.mark.parametrize("is_noise", [False, True])
def test_fine_detail_that_neighbours_share_is_not_taken_for_noise(is_noise):
    rng = np.random.default_rng(0)
    families = rng.normal(size=(1500, 6))
    points = (np.repeat(families, 4, axis=0) / 4 + rng.normal(0, 0.01, (6000, 6))).astype(np.float32)
    detail = rng.normal(size=6000) if is_noise else np.repeat(rng.normal(size=1500), 4)
    labels = 4 * points[:, 0] + 0.5 * detail
    ridge = ridge_among_neighbours(points, labels, np.zeros(6000, bool), 0.1, rng=rng)
    assert ridge == (0.1 if is_noise else RIDGE)


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X, np.full(200, 3.0)),
        (X[:1], NOISE[:1]),
        (np.ones_like(X), gaps(X)),
        (np.repeat(X[:2], 100, axis=0) + 1e-6 * UNSEEN, gaps(X)),
        (X, np.arange(200) == 7),
        (np.vstack([X, X + 1e-5]), np.sign(np.tile(X[:, 0], 2))),
    ],
    ids=["constant", "one row", "copies", "near copies", "all but one at the floor", "a step"],
)
def test_degenerate_data_is_fitted_no_worse_than_by_its_mean(features, labels):
    labels = labels.astype(float)
    predictions = resolve_model("kernel").fit(features, labels, seed=0).predict(features)
    assert np.mean((predictions - labels) ** 2) <= 1.01 * labels.var() + 1e-9
