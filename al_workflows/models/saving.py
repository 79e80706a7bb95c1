"""The model file: a NumPy ``.npz`` archive of a JSON header and plain arrays."""

import io
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from al_workflows.arrays import Floats, rmse
from al_workflows.errors import InputError
from al_workflows.materials import SYMBOLS, element_fractions
from al_workflows.models.catalog import ALIGNN
from al_workflows.models.copies import find_originals, shuffled_places
from al_workflows.models.inputs import Rows
from al_workflows.models.intervals import DIFFICULTY, MIN_ROWS, Intervals, calibrate, cross_predict
from al_workflows.models.spec import Fitted, ModelSpec
from al_workflows.models.state import from_arrays, has_arrays, to_arrays

FORMAT_VERSION = 1
_MOST_SET_ASIDE = 1000
_INTERVAL_NUMBERS = Intervals._fields[1:]
_OWN_LIBRARIES = ("al_workflows", "sklearn", "xgboost")


@dataclass(frozen=True)
class ModelHeader:
    """What a trained model is, and what it needs as input."""

    spec: ModelSpec
    target: str
    feature_labels: list[str]
    n_rows: int
    seed: int
    elements: list[str] | None = None
    """Those of the training set, if they are known."""
    lacks_implausible: bool = False
    """Whether it is known to have held too few nearly empty or far too small cells to learn from."""
    rmse: float | None = None
    """On the held-out rows that gave the intervals, if there were any."""
    mae: float | None = None


@dataclass(frozen=True)
class TrainedModel:
    """A fitted regressor with its header."""

    header: ModelHeader
    fitted: Fitted
    intervals: Intervals | None

    @property
    def estimator(self) -> Any:
        """The fitted estimator itself. Our trees may have learned labels in the unit of ``fitted``."""
        return self.fitted.estimator

    def unseen_shares(self, compositions: Sequence[str]) -> Floats:
        """Return the share of each composition's atoms whose element the model has not learned from."""
        if self.header.elements is None:
            return np.zeros(len(compositions))
        is_new = ~np.isin(SYMBOLS, self.header.elements)
        shares: Floats = element_fractions(compositions) @ is_new
        return shares

    def predict(self, features: Rows, unseen: Floats | float = 0) -> Floats:
        """Return, for each row, the prediction and the ends of its 90 % interval; NaN if there is none.

        ``unseen``, from `unseen_shares`, widens the intervals.
        """
        answers = self.fitted.predict_with_novelty(features)
        predictions = answers[:, 0]
        reach = self.intervals.half_widths(features, answers, unseen) if self.intervals else np.nan
        low = np.maximum(predictions - reach, getattr(self.estimator, "floor_", -np.inf))
        return np.column_stack([predictions, low, predictions + reach])

    @classmethod
    def from_bytes(cls, content: bytes, *, origin: str = "the model") -> Self:
        """Open a model file. Nothing in it is unpickled."""
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
                arrays = dict(archive)
            fields = json.loads(arrays.pop("header").item())
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise InputError(f"{origin} has model format {version}: upgrade al-workflows to open it")
            header = ModelHeader(**{**fields, "spec": ModelSpec(**fields["spec"])})
            _require_imported(header.spec, origin)
            return cls(header, *_restore(header, arrays))
        except InputError:
            raise
        except (BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{origin} is damaged, or is not a model written by alw train") from error


def train_to_bytes(header: ModelHeader, features: Rows, labels: Floats) -> bytes:
    """Fit the header's model and its intervals, and return the content of its file."""
    spec, seed = header.spec, header.seed
    originals = find_originals(np.asarray(features))
    # A network is too costly to fit again, so its intervals come from rows that it never learns.
    spare = shuffled_places(originals, np.random.default_rng(seed)) < n_set_aside(spec, len(labels))
    answers = np.full((len(labels), 2), np.nan)
    if not spec.is_network:  # first, so that no two models are in memory at once
        answers = cross_predict(spec, features, labels, originals=originals, seed=seed)
    if has_arrays(spec):
        fitted = spec.fit(features[~spare] if spare.any() else features, labels[~spare], seed=seed)
        arrays = to_arrays(fitted, "model.")
    else:
        # Other estimators have no safe format, so the file holds what is needed to fit them again.
        arrays = {"features": np.asarray(features), "labels": labels}
    if spare.any():
        answers[spare] = fitted.predict_with_novelty(features[spare])
    if intervals := calibrate(features, labels, answers, originals=originals, seed=seed):
        arrays |= to_arrays(intervals.difficulty, "difficulty.")
        arrays |= {name: getattr(intervals, name) for name in _INTERVAL_NUMBERS}
        errors = np.abs(labels - answers[:, 0])[~np.isnan(answers[:, 0])]
        header = replace(header, rmse=rmse(errors), mae=float(errors.mean()))
    return _pack(header, arrays)


def n_set_aside(spec: ModelSpec, n_rows: int) -> int:
    """Return how many rows serve only to calibrate a model's intervals."""
    tenth = min(n_rows // 10, _MOST_SET_ASIDE)
    return tenth if spec.is_network and has_arrays(spec) and tenth >= MIN_ROWS else 0


def from_alignn(network: Any, *, target: str) -> bytes:
    """Return a model file, with no intervals, that holds a network of the alignn package."""
    from al_workflows.features.descriptors import LABELS
    from al_workflows.models.alignn.estimator import Alignn

    estimator = Alignn.from_network(network)
    header = ModelHeader(ALIGNN.with_params(estimator.get_params()), target, list(LABELS), 0, 0)
    return _pack(header, to_arrays(Fitted(estimator), "model."))


def _pack(header: ModelHeader, arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(header)})
    np.savez(buffer, allow_pickle=False, header=np.array(text), **arrays)
    return buffer.getvalue()


def _require_imported(spec: ModelSpec, origin: str) -> None:
    """Refuse to import, and so to run, a module only because a file names it."""
    for module in re.findall(r'"estimator": "([^":]*)', json.dumps(asdict(spec))):
        if module not in sys.modules and module.split(".")[0] not in _OWN_LIBRARIES:
            raise InputError(
                f"{origin} holds an estimator of the module {module}. If you trust it, import that module "
                "in Python, and then call al_workflows.predict"
            )


def _restore(header: ModelHeader, arrays: dict[str, Any]) -> tuple[Fitted, Intervals | None]:
    n_features = len(header.feature_labels)
    if has_arrays(header.spec):
        estimator = from_arrays(header.spec, arrays, "model.", n_features)
    else:
        estimator = header.spec.fit(arrays["features"], arrays["labels"], seed=header.seed)
    if "multiple" not in arrays:
        return estimator, None
    difficulty = from_arrays(DIFFICULTY, arrays, "difficulty.", n_features + 1)
    return estimator, Intervals(difficulty, *(float(arrays[name]) for name in _INTERVAL_NUMBERS))
