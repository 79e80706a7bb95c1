"""The models that have names."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from al_workflows.errors import InputError, require_extra, require_known, whole_number
from al_workflows.models.spec import ALIGNN_CLASS, BOOSTING, FOREST, ModelSpec, Regressor

_PAPER_XGB = {
    "n_estimators": 1000,
    "num_parallel_tree": 4,
    "learning_rate": 0.1,
    "reg_alpha": 0.01,
    "reg_lambda": 0.1,
    "tree_method": "hist",
    "subsample": 0.85,
    "colsample_bytree": 0.3,
    "colsample_bylevel": 0.5,
}
_ONE_TREE_A_ROUND = {**_PAPER_XGB, "num_parallel_tree": 1}
# With one tree a round, the paper's steps fit the noise of a pruned set.
# Smaller steps of deeper trees act more like its four trees a round.
_STEADY = {**_ONE_TREE_A_ROUND, "max_depth": 7, "reg_lambda": 2}

RF = ModelSpec("rf", FOREST, {"n_estimators": 100, "max_features": 0.3})
XGB = ModelSpec("xgb", BOOSTING, _PAPER_XGB)
XGB_SINGLE = ModelSpec("xgb-single", BOOSTING, {**_ONE_TREE_A_ROUND, "max_bin": 64})
XGB_FAST = ModelSpec("xgb-fast", BOOSTING, {**_STEADY, "learning_rate": 0.04, "max_bin": 64})
KERNEL = ModelSpec("kernel", "al_workflows.models.kernel_ridge:KernelRidge", reads="environments")
ENSEMBLE = ModelSpec("ensemble", "al_workflows.models.ensemble:Ensemble", reads="environments")
ALIGNN = ModelSpec("alignn", ALIGNN_CLASS, reads="graphs")
# The booster behind the paper's IBUG runs: no L1 and no subsampling.
XGB_PLAIN = ModelSpec(
    "xgb-plain",
    BOOSTING,
    {"n_estimators": 1000, "learning_rate": 0.1, "reg_lambda": 0.1, "tree_method": "hist"},
)
# Guides only have to order materials, so they can be far cheaper than judges.
RF_LIGHT = ModelSpec("rf-light", FOREST, {"n_estimators": 32, "max_features": 0.1})
XGB_LIGHT = ModelSpec(
    "xgb-light", BOOSTING, {**_STEADY, "n_estimators": 300, "learning_rate": 0.08, "max_bin": 32}
)
XGB_TINY = ModelSpec(
    "xgb-tiny",
    BOOSTING,
    {**_ONE_TREE_A_ROUND, "n_estimators": 120, "learning_rate": 0.2, "max_depth": 5, "max_bin": 32},
)
XGB_SMALL = ModelSpec("xgb-small", BOOSTING, {**_ONE_TREE_A_ROUND, "n_estimators": 200, "max_bin": 32})
EXTRA_TREES = ModelSpec(
    "extra-trees", FOREST, {"n_estimators": 24, "max_features": 0.2, "random_splits": True}
)

MODELS = {
    spec.name: spec
    for spec in (
        RF,
        XGB,
        XGB_FAST,
        XGB_SINGLE,
        RF_LIGHT,
        XGB_LIGHT,
        XGB_SMALL,
        XGB_TINY,
        XGB_PLAIN,
        EXTRA_TREES,
        KERNEL,
        ENSEMBLE,
        ALIGNN,
    )
}

ModelLike = str | ModelSpec | Regressor


def resolve_model(model: ModelLike) -> ModelSpec:
    """Return the spec of a model given by name, by spec or as a scikit-learn regressor."""
    if isinstance(model, ModelSpec):
        return model
    if not isinstance(model, str):
        return ModelSpec.from_estimator(model)
    require_known("model", [model.lower()], MODELS)
    if MODELS[model.lower()] is ALIGNN:
        require_extra("alignn", "torch", "alignn")
    return MODELS[model.lower()]


def resolve_models(models: Iterable[ModelLike]) -> list[ModelSpec]:
    """Resolve each model, and number the estimators that share a class: ``Pipeline``, ``Pipeline-2``."""
    specs, seen = [], Counter[str]()
    for model in models:
        spec = resolve_model(model)
        seen[spec.name] += 1
        is_unnamed = not isinstance(model, str | ModelSpec) and seen[spec.name] > 1
        specs.append(replace(spec, name=f"{spec.name}-{seen[spec.name]}") if is_unnamed else spec)
    return specs


@dataclass(frozen=True)
class Training:
    """A command's settings for whichever of its models are ALIGNN."""

    epochs: int | None = None
    device: str | None = None
    bfloat16: bool = False

    def apply(self, spec: ModelSpec) -> ModelSpec:
        """Return a model with these settings, if it has them."""
        given = {name: value for name, value in asdict(self).items() if value}
        return replace(spec, params=spec.params | given) if spec.estimator == ALIGNN_CLASS else spec

    def check(self, models: Iterable[ModelSpec]) -> None:
        """Refuse settings that no model would use."""
        if self.epochs is not None:
            whole_number("epochs", self.epochs, 1)
        is_set = self.epochs or self.bfloat16 or self.device not in (None, "cpu", "auto")
        if is_set and not any(model.is_network for model in models):
            raise InputError(
                "epochs, device and bfloat16 are settings of alignn, which is not among the models"
            )
