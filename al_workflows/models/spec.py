"""A regressor as plain data: its import path and parameters."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from hashlib import sha256
from importlib import import_module
from inspect import isfunction
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from monty.json import MSONable

from al_workflows.arrays import Floats
from al_workflows.errors import InputError, require_extra, require_known
from al_workflows.models.boosting import fit_booster
from al_workflows.models.inputs import Rows
from al_workflows.parallel import usable_cores

ALIGNN_CLASS = "al_workflows.models.alignn.estimator:Alignn"
BOOSTING = "xgboost.sklearn:XGBRegressor"
FOREST = "al_workflows.models.forest:Forest"


class Regressor(Protocol):
    """The part of scikit-learn's contract that the package relies on."""

    def fit(self, X: Floats, y: Floats) -> Self: ...
    def predict(self, X: Floats) -> Floats: ...
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...
    def set_params(self, **params: Any) -> Self: ...


class Fitted(NamedTuple):
    """A fitted estimator that is shown only what it reads."""

    estimator: Any
    level: float = 0.0
    unit: float = 1.0
    """The estimator has learned ``(label - level) / unit``."""

    def predict(self, features: Rows) -> Floats:
        """Return one prediction for each row."""
        own: Floats = np.ravel(self.estimator.predict(_as_read_by(self.estimator, features))).astype(float)
        return self.level + self.unit * own

    def predict_per_tree(self, features: Rows) -> Floats:
        """Return every prediction of a forest's trees, shape (rows, trees)."""
        trees: Floats = self.estimator.predict_per_tree(np.asarray(features))
        trees *= self.unit
        trees += self.level
        return trees


def _scale_for_trees(labels: Floats) -> tuple[float, float]:
    """Return a level and unit that standardize labels, unless the paper's settings suit them as they are.

    Trees have fixed penalties and thresholds, and XGBoost has single precision: in joules they learn nothing.
    """
    level, unit = float(labels.mean()), float(labels.std())
    return (0.0, 1.0) if 0.03 <= unit <= 1e6 and abs(level) <= 1e3 * unit else (level, unit or 1.0)


def _as_read_by(estimator: Regressor, features: Rows) -> Any:
    return features if hasattr(estimator, "reads") else np.asarray(features)


@dataclass(frozen=True)
class ModelSpec(MSONable):
    """An unfitted regressor that can be hashed, stored and sent to a worker without a pickle."""

    name: str
    estimator: str
    """``module:Class``"""
    params: dict[str, Any] = field(default_factory=dict)
    code_version: str = ""
    """Changes with the code of a user's estimator, so that its old results are not reused."""
    reads: str = "descriptors"
    """The kind of features that it wants beside, or in place of, the descriptors."""

    @classmethod
    def from_estimator(cls, estimator: Regressor, name: str | None = None) -> Self:
        """Describe any scikit-learn regressor, pipelines included."""
        if isinstance(estimator, type) or not all(hasattr(estimator, m) for m in ("get_params", "predict")):
            raise InputError(f"a model must be a name or a scikit-learn regressor, not {estimator!r}")
        classes: list[type] = []
        encoded = _encode(estimator, classes)
        return cls(
            name or type(estimator).__name__,
            encoded["estimator"],
            encoded["params"],
            code_version(classes),
            getattr(estimator, "reads", cls.reads),
        )

    @property
    def is_network(self) -> bool:
        """Whether this is a graph network."""
        return self.reads == "graphs"

    @property
    def wants_gpu(self) -> bool:
        """Whether its jobs belong on a GPU worker."""
        return self.is_network and self.params.get("device") != "cpu"

    def with_params(self, params: dict[str, Any]) -> Self:
        """Return a copy with some parameters changed."""
        require_known(f"{self.name} parameter", params, self._build().get_params(deep=False))
        return replace(self, params={**self.params, **params})

    def fit(self, features: Rows, labels: Floats, *, seed: int) -> Fitted:
        """Return a fitted estimator."""
        estimator = self.unfitted(seed=seed)
        is_our_trees = self.estimator in (BOOSTING, FOREST) and not self.code_version
        level, unit = _scale_for_trees(labels) if is_our_trees else (0.0, 1.0)
        inputs, outputs = _as_read_by(estimator, features), (labels - level) / unit
        if is_our_trees and self.estimator == BOOSTING:
            fit_booster(estimator, inputs, outputs)
        else:
            estimator.fit(inputs, outputs)
        return Fitted(estimator, level, unit)

    def unfitted(self, *, seed: int) -> Regressor:
        """Return a new estimator. ``seed`` fills every ``random_state`` that was left unset."""
        estimator = self._build()
        defaults = {"random_state": seed, "n_jobs": usable_cores()}
        unset = [name for name, value in estimator.get_params().items() if value is None]
        if self.code_version:  # a user's estimator may sum in another order on more threads
            del defaults["n_jobs"]
        estimator.set_params(**{n: defaults[last] for n in unset if (last := n.split("__")[-1]) in defaults})
        return estimator

    def _build(self) -> Regressor:
        estimator: Regressor = _decode({"estimator": self.estimator, "params": self.params})
        return estimator


def _encode(value: Any, classes: list[type]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, classes) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), classes)}
    if isinstance(value, np.ndarray):
        return {"array": _encode(value.tolist(), classes)}
    if isinstance(value, dict):
        return {"dict": _encode([list(item) for item in value.items()], classes)}
    if isinstance(value, np.ufunc) and vars(np).get(ufunc := value.__name__) is value:
        return {"ufunc": ufunc}
    if hasattr(value, "get_params") and not isinstance(value, type):
        kind = type(value)
        if "<locals>" in kind.__qualname__:
            raise InputError(f"{kind.__name__} cannot be imported: define it at the top level of a module")
        classes.append(kind)
        params = {name: _encode(item, classes) for name, item in value.get_params(deep=False).items()}
        return {"estimator": f"{kind.__module__}:{kind.__qualname__}", "params": params}
    raise InputError(
        f"the estimator parameter {value!r} cannot be stored: "
        "use numbers, text, arrays, estimators or NumPy's ufuncs"
    )


def _decode(value: Any) -> Any:
    match value:
        case list():
            return [_decode(item) for item in value]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(_decode(items))
        case {"array": items}:
            return np.array(_decode(items))
        case {"dict": items}:
            return dict(_decode(items))
        case {"ufunc": str(name)} if isinstance(vars(np).get(name), np.ufunc):
            return getattr(np, name)
        case {"estimator": path, "params": params}:
            return _estimator_class(path)(**{name: _decode(item) for name, item in params.items()})
        case dict():
            raise InputError(f"the estimator parameter {json.dumps(value)} is not understood")
    return value


def _estimator_class(path: str) -> Any:
    module, _, name = path.partition(":")
    if path == ALIGNN_CLASS:
        require_extra("alignn", "torch", "alignn")
    try:
        found = reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import the estimator {path}: {error}") from error
    if not (isinstance(found, type) and hasattr(found, "get_params")):
        raise InputError(f"{path} is not a scikit-learn estimator")
    return found


def code_version(classes: Iterable[type]) -> str:
    """Hash the source of some classes' methods and the versions of their libraries."""
    from joblib.func_inspect import get_func_code

    digest = sha256()
    for base in (base for kind in classes for base in kind.__mro__):
        library = sys.modules.get(base.__module__.split(".")[0])
        sources = [get_func_code(member)[0] for member in vars(base).values() if isfunction(member)]
        digest.update(repr((getattr(library, "__version__", ""), sources)).encode())
    return digest.hexdigest()[:12]
