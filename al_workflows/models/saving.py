"""The model file: a NumPy ``.npz`` archive of a JSON header and plain arrays."""

import io
import json
from dataclasses import asdict, dataclass
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from al_workflows.arrays import Floats
from al_workflows.errors import InputError
from al_workflows.models.intervals import DIFFICULTY, Intervals, calibrate
from al_workflows.models.spec import ModelSpec, Regressor
from al_workflows.models.state import from_arrays, has_arrays, to_arrays

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelHeader:
    """What a trained model is, and what it needs as input."""

    spec: ModelSpec
    target: str
    feature_labels: list[str]
    n_rows: int
    seed: int


@dataclass(frozen=True)
class TrainedModel:
    """A fitted regressor with its header."""

    header: ModelHeader
    estimator: Regressor
    intervals: Intervals | None

    def predict(self, features: Floats) -> Floats:
        """Return, for each row, the prediction and the ends of its 90 % interval; NaN if there is none."""
        if not len(features):
            return np.empty((0, 3))
        predictions = np.ravel(self.estimator.predict(features)).astype(np.float64)
        reach = self.intervals.half_widths(features, predictions) if self.intervals else np.nan
        return np.column_stack([predictions, predictions - reach, predictions + reach])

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
            return cls(header, *_restore(header, arrays))
        except InputError:
            raise
        except (BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{origin} is damaged, or is not a model written by alw train") from error


def train_to_bytes(header: ModelHeader, features: Floats, labels: Floats) -> bytes:
    """Fit the header's model and its intervals, and return the content of its file."""
    if has_arrays(header.spec):
        arrays = to_arrays(header.spec.fit(features, labels, seed=header.seed), "model.")
    else:
        # Other estimators have no safe format, so the file holds what is needed to fit them again.
        arrays = {"features": features, "labels": labels}
    if intervals := calibrate(header.spec, features, labels, seed=header.seed):
        arrays |= to_arrays(intervals.difficulty, "difficulty.") | {"multiple": intervals.multiple}
    buffer = io.BytesIO()
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(header)})
    np.savez(buffer, allow_pickle=False, header=np.array(text), **arrays)
    return buffer.getvalue()


def _restore(header: ModelHeader, arrays: dict[str, Any]) -> tuple[Regressor, Intervals | None]:
    n_features = len(header.feature_labels)
    if has_arrays(header.spec):
        estimator = from_arrays(header.spec, arrays, "model.", n_features)
    else:
        estimator = header.spec.fit(arrays["features"], arrays["labels"], seed=header.seed)
    if "multiple" not in arrays:
        return estimator, None
    return estimator, Intervals(
        from_arrays(DIFFICULTY, arrays, "difficulty.", n_features + 1), float(arrays["multiple"])
    )
