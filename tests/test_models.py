import io
import json

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, RepeatedKFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, StandardScaler
from small import BOOSTER, FOREST
from xgboost import XGBRegressor

from al_workflows import InputError
from al_workflows.models.catalog import resolve_model
from al_workflows.models.folds import held_out
from al_workflows.models.saving import ModelHeader, TrainedModel, train_to_bytes
from al_workflows.models.spec import ModelSpec

X = np.random.default_rng(0).normal(size=(200, 10)).astype(np.float32)
Y = X[:, 0].astype(float) * X[:, 1]
OWN = [
    make_pipeline(StandardScaler(), ExtraTreesRegressor(4)),
    XGBRegressor(n_estimators=3),
    GaussianProcessRegressor(kernels.RBF(np.ones(10), "fixed") + kernels.WhiteKernel(0.1, "fixed")),
    TransformedTargetRegressor(ExtraTreesRegressor(4), func=np.arcsinh, inverse_func=np.sinh),
    make_pipeline(
        SelectKBest(f_regression, k=4),
        ColumnTransformer([("bins", KBinsDiscretizer(encode="ordinal", dtype=np.float32), slice(0, 3))]),
        GridSearchCV(KNeighborsRegressor(), {"n_neighbors": range(2, 9, 3)}, cv=KFold(2, shuffle=True)),
    ),
]


def model_file(spec):
    return train_to_bytes(ModelHeader(spec, "y", list("abcdefghij"), len(Y), 7), X, Y)


def tampered(content, **changes):
    buffer = io.BytesIO()
    arrays = dict(np.load(io.BytesIO(content)))
    np.savez(buffer, **arrays | {name: change(arrays[name]) for name, change in changes.items()})
    return buffer.getvalue()


def test_rf_is_scikit_learns_forest_with_the_papers_settings():
    expected = RandomForestRegressor(100, max_features=0.3, random_state=5).fit(X[:150], Y[:150]).predict(X)
    np.testing.assert_allclose(
        resolve_model("rf").fit(X[:150], Y[:150], seed=5).predict(X), expected, atol=1e-12
    )


@pytest.mark.parametrize("model", [FOREST, BOOSTER, "kernel", *OWN])
def test_a_saved_model_predicts_the_same(model):
    spec = resolve_model(model)
    loaded = TrainedModel.from_bytes(model_file(spec))
    assert loaded.header.spec == spec
    np.testing.assert_array_equal(loaded.estimator.predict(X + 1), spec.fit(X, Y, seed=7).predict(X + 1))


@pytest.mark.parametrize("model", [FOREST, BOOSTER])
@pytest.mark.parametrize(("level", "unit"), [(0, 1e-19), (0, 1e22), (-1e8, 1)])
def test_a_saved_model_and_its_intervals_are_as_good_in_any_unit(model, level, unit):
    def predicted(labels):
        header = ModelHeader(model, "y", list("abcdefghij"), len(labels), 7)
        return TrainedModel.from_bytes(train_to_bytes(header, X, labels)).predict(X)

    plain, scaled = predicted(Y), (predicted(level + unit * Y) - level) / unit
    assert np.std(scaled[:, 0] - Y) < 1.3 * np.std(plain[:, 0] - Y) < Y.std()
    assert np.ptp(scaled, axis=1).mean() == pytest.approx(np.ptp(plain, axis=1).mean(), rel=0.3)


def test_an_estimators_own_seed_is_kept():
    spec = ModelSpec.from_estimator(ExtraTreesRegressor(2, random_state=1))
    np.testing.assert_array_equal(
        spec.fit(X, Y, seed=2).predict(X + 1), spec.fit(X, Y, seed=3).predict(X + 1)
    )


@pytest.mark.parametrize(
    ("given", "used"),
    [
        (KFold(3), KFold(3)),
        (KFold(3, shuffle=True), KFold(3, shuffle=True, random_state=7)),
        (ShuffleSplit(2, test_size=0.3, random_state=1), ShuffleSplit(2, test_size=0.3, random_state=1)),
        (RepeatedKFold(n_splits=3, n_repeats=2), RepeatedKFold(n_splits=3, n_repeats=2, random_state=7)),
        (LeaveOneOut(), LeaveOneOut()),
    ],
)
def test_a_splitter_is_stored_whole_and_seeded_if_it_shuffles(given, used):
    rebuilt = resolve_model(LassoCV(cv=given)).unfitted(seed=7).cv
    np.testing.assert_equal(list(rebuilt.split(X)), list(used.split(X)))


def test_editing_an_estimator_changes_its_spec(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    versions = []
    for answer in (1, 2):
        source = (
            f"class Own:\n def get_params(self, deep): return {{}}\n def predict(self, X): return {answer}\n"
        )
        (tmp_path / f"own{answer}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        versions.append(ModelSpec.from_estimator(__import__(f"own{answer}").Own()).code_version)
    assert versions[0] != versions[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: resolve_model("xgbfast"), "Did you mean 'xgb-fast'"),
        (lambda: resolve_model(ExtraTreesRegressor), "must be a name or a scikit-learn regressor"),
        (lambda: resolve_model(make_pipeline(FunctionTransformer(lambda x: x), OWN[1])), "cannot be stored"),
        (lambda: BOOSTER.with_params({"objective": {"ufunc": "load"}}).unfitted(seed=0), "not understood"),
        (lambda: BOOSTER.with_params({"objective": {"score": "RFE"}}).unfitted(seed=0), "not understood"),
        (lambda: BOOSTER.with_params({"learning_rat": 1}), "Did you mean 'learning_rate'"),
        (lambda: ModelSpec("x", "pathlib:Path").unfitted(seed=0), "not a scikit-learn estimator"),
    ],
)
def test_unusable_models_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"id,e_form\n",
        lambda content: content[: len(content) // 2],
        lambda content: tampered(content, **{"model.nodes": lambda nodes: nodes * 1000}),
        lambda content: tampered(content, **{"model.values": lambda values: values.astype(object)}),
    ],
)
def test_a_damaged_or_pickled_model_file_is_refused(damage):
    with pytest.raises(InputError, match="damaged"):
        TrainedModel.from_bytes(damage(model_file(FOREST)))


def test_a_model_file_imports_no_module_of_its_choice(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    scaler = "sklearn.preprocessing._data:"
    changed = tampered(
        model_file(resolve_model(OWN[0])), header=lambda h: h.item().replace(scaler, "stranger:")
    )
    with pytest.raises(InputError, match="import that module"):
        TrainedModel.from_bytes(changed)
    assert not (tmp_path / "ran").exists()


def test_a_newer_model_format_is_named():
    newer = tampered(
        model_file(FOREST), header=lambda h: json.dumps(json.loads(h.item()) | {"format_version": 9})
    )
    with pytest.raises(InputError, match="format 9"):
        TrainedModel.from_bytes(newer)


def smooth_data(size, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 10)).astype(np.float32)
    noise = rng.normal(size=size) * np.where(features[:, 2] > 0, 0.3, 0.03)
    return features, np.sin(features[:, 0] + features[:, 1]) + noise


def test_local_experts_are_nearly_as_good_as_the_exact_kernel_model():
    (features, labels), (unseen, truth) = smooth_data(1500, 0), smooth_data(2000, 1)
    specs = resolve_model("kernel"), resolve_model("kernel").with_params({"max_rows": 500})
    exact, local = (spec.fit(features, labels, seed=0) for spec in specs)
    assert local.estimator.members_.shape == (8, 500)
    assert np.std(local.predict(unseen) - truth) < 1.1 * np.std(exact.predict(unseen) - truth) < 0.35


def test_intervals_cover_nine_in_ten_and_follow_the_noise():
    (features, labels), (unseen, truth) = smooth_data(3000, 0), smooth_data(4000, 1)
    header = ModelHeader(resolve_model("kernel"), "y", list("abcdefghij"), len(labels), 0)
    _, low, high = TrainedModel.from_bytes(train_to_bytes(header, features, labels)).predict(unseen).T
    assert 0.87 < np.mean((low <= truth) & (truth <= high)) < 0.93
    assert np.mean((high - low)[unseen[:, 2] > 0]) > 1.5 * np.mean((high - low)[unseen[:, 2] < 0])


@pytest.mark.parametrize("model", ["kernel", "ensemble"])
def test_intervals_widen_with_the_distance_from_the_training_set(model):
    features, unseen = np.random.default_rng(0).normal(size=(2, 400, 3)).astype(np.float32)

    def truth(rows):
        return np.sin(2 * rows).sum(axis=1, dtype=float)

    header = ModelHeader(resolve_model(model), "y", list("abc"), len(features), 0)
    trained = TrainedModel.from_bytes(train_to_bytes(header, features, truth(features)))
    for rows in (unseen, 2.5 * unseen):
        _, low, high = trained.predict(rows).T
        assert np.mean((low <= truth(rows)) & (truth(rows) <= high)) > 0.7


def test_repeats_of_a_few_rows_give_intervals_as_wide_as_their_scatter():
    features = np.tile(X[:4], (50, 1))
    labels = np.tile(Y[:4], 50) + np.random.default_rng(0).normal(0, 0.1, len(features))
    header = ModelHeader(resolve_model("kernel"), "y", list("abcdefghij"), len(labels), 0)
    _, low, high = TrainedModel.from_bytes(train_to_bytes(header, features, labels)).predict(X[:4]).T
    np.testing.assert_allclose(high - low, 2 * 1.645 * 0.1, rtol=0.5)


def test_folds_side_by_side_give_what_one_thread_gives(monkeypatch):
    spec, predicted = resolve_model("kernel"), []
    for cores in (4, 1):
        monkeypatch.setattr("al_workflows.models.folds.usable_cores", lambda cores=cores: cores)
        predicted.append(held_out(spec, X, Y, folds=np.arange(len(Y)) % 4, seeds=range(4)))
    assert np.isfinite(predicted).all()
    np.testing.assert_array_equal(*predicted)


def test_five_rows_give_a_prediction_and_no_interval():
    header = ModelHeader(resolve_model("ensemble"), "y", list("abcdefghij"), 5, 0)
    result = TrainedModel.from_bytes(train_to_bytes(header, X[:5], Y[:5])).predict(X[:5])
    np.testing.assert_allclose(result[:, 0], Y[:5], atol=0.1)
    assert np.isnan(result[:, 1:]).all()
