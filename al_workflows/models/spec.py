"""A regressor as plain data: its import path and parameters."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from inspect import isfunction
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from monty.json import MSONable

from al_workflows.arrays import Floats
from al_workflows.errors import InputError, require_extra, require_known
from al_workflows.models.boosting import fit_booster
from al_workflows.models.inputs import Rows
from al_workflows.models.parameters import decode, encode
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

    def predict_with_novelty(self, features: Rows) -> Floats:
        """Return two columns: the prediction, and how far the row is from the training set.

        That is 1 throughout for an estimator that cannot tell.
        """
        if not hasattr(self.estimator, "predict_with_novelty"):
            return np.column_stack([self.predict(features), np.ones(len(features))])
        own, novelty = self.estimator.predict_with_novelty(_as_read_by(self.estimator, features)).T
        return np.column_stack([self.level + self.unit * own, novelty])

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
        encoded = encode(estimator, classes)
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
    def is_thread_safe(self) -> bool:
        """Whether fits may run at once, which a user's code or a network's checkpoints may not bear."""
        return not (self.code_version or self.is_network)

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
            estimator = fit_booster(estimator, self.params, inputs, outputs)
        else:
            estimator.fit(inputs, outputs)
        return Fitted(estimator, level, unit)

    def unfitted(self, *, seed: int) -> Regressor:
        """Return a new estimator. ``seed`` fills every ``random_state`` that was left unset."""
        estimator = self._build(seed)
        defaults = {"random_state": seed, "n_jobs": usable_cores()}
        unset = [name for name, value in estimator.get_params().items() if value is None]
        if self.code_version:  # a user's estimator may sum in another order on more threads
            del defaults["n_jobs"]
        estimator.set_params(**{n: defaults[last] for n in unset if (last := n.split("__")[-1]) in defaults})
        return estimator

    def _build(self, seed: int | None = None) -> Regressor:
        if self.estimator == ALIGNN_CLASS:
            require_extra("alignn", "torch", "alignn")
        estimator: Regressor = decode({"estimator": self.estimator, "params": self.params}, seed)
        return estimator


def code_version(classes: Iterable[type]) -> str:
    """Hash the source of some classes' methods and the versions of their libraries."""
    from joblib.func_inspect import get_func_code

    digest = sha256()
    for base in (base for kind in classes for base in kind.__mro__):
        library = sys.modules.get(base.__module__.split(".")[0])
        sources = [get_func_code(member)[0] for member in vars(base).values() if isfunction(member)]
        digest.update(repr((getattr(library, "__version__", ""), sources)).encode())
    return digest.hexdigest()[:12]
