"""The model file: a NumPy ``.npz`` archive of a JSON header and plain arrays."""

import io
import json
from dataclasses import asdict, dataclass
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from al_workflows.arrays import Floats
from al_workflows.errors import InputError
from al_workflows.models.catalog import BOOSTING, FOREST
from al_workflows.models.spec import ModelSpec, Regressor

FORMAT_VERSION = 1
_FOREST_ARRAYS = ("roots_", "nodes_", "values_")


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
            return cls(header, _restore(header, arrays))
        except InputError:
            raise
        except (BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{origin} is damaged, or is not a model written by alw train") from error


def train_to_bytes(header: ModelHeader, features: Floats, labels: Floats) -> bytes:
    """Fit the header's model and return the content of its file."""
    estimator: Any = header.spec.fit(features, labels, seed=header.seed)
    arrays: dict[str, Any]
    if header.spec.estimator == BOOSTING:
        arrays = {"booster": np.frombuffer(estimator.get_booster().save_raw("ubj"), np.uint8)}
    elif header.spec.estimator == FOREST:
        arrays = {name: getattr(estimator, name) for name in _FOREST_ARRAYS}
    else:
        # Other estimators have no safe format, so the file holds what is needed to fit them again.
        arrays = {"features": features, "labels": labels}
    buffer = io.BytesIO()
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(header)})
    np.savez(buffer, allow_pickle=False, header=np.array(text), **arrays)
    return buffer.getvalue()


def _restore(header: ModelHeader, arrays: dict[str, Any]) -> Any:
    estimator: Any = header.spec.unfitted(seed=header.seed)
    if header.spec.estimator == BOOSTING:
        estimator.load_model(bytearray(arrays["booster"]))
    elif header.spec.estimator == FOREST:
        vars(estimator).update({name: arrays[name] for name in _FOREST_ARRAYS})
        estimator.n_features_in_ = len(header.feature_labels)
        if not estimator.is_well_formed():
            raise ValueError("a tree points outside itself")
    else:
        estimator.fit(arrays["features"], arrays["labels"])
    return estimator
