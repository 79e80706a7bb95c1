"""Estimators and their parameters as JSON.

A model file can name no function that touches files: only NumPy's ufuncs and scikit-learn's feature scores.
"""

import json
from functools import reduce
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np

from al_workflows.errors import InputError

_FEATURE_SCORES = ("f_regression", "r_regression", "mutual_info_regression")
_SPLITTERS = ("KFold", "RepeatedKFold", "ShuffleSplit", "LeaveOneOut")


def encode(value: Any, classes: list[type]) -> Any:
    """Return a value as plain data, and add the class of each estimator in it to ``classes``."""
    match value:
        case np.generic():
            return encode(value.item(), classes)
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode(item, classes) for item in value]
        case tuple():
            return {"tuple": encode(list(value), classes)}
        case range():
            return list(value)
        case slice():
            return {"slice": encode([value.start, value.stop, value.step], classes)}
        case np.ndarray():
            return {"array": encode(value.tolist(), classes)}
        case dict():
            return {"dict": encode([list(item) for item in value.items()], classes)}
        case np.ufunc(__name__=name) if vars(np).get(name) is value:
            return {"ufunc": name}
        case type() if issubclass(value, np.number | float | int):
            return {"dtype": np.dtype(value).name}
    kind = type(value)
    if hasattr(value, "get_params") and not isinstance(value, type):
        if "<locals>" in kind.__qualname__:
            raise InputError(f"{kind.__name__} cannot be imported: define it at the top level of a module")
        classes.append(kind)
        params = {name: encode(item, classes) for name, item in value.get_params(deep=False).items()}
        return {"estimator": f"{kind.__module__}:{kind.__qualname__}", "params": params}
    for name in _FEATURE_SCORES:
        if value is _feature_score(name):
            return {"score": name}
    if kind.__name__ in _SPLITTERS and kind is _splitter(kind.__name__):
        held = vars(value) | getattr(value, "cvargs", {})  # where a repeated splitter keeps n_splits
        params = {name: encode(held[name], classes) for name in signature(kind).parameters}
        return {"splitter": kind.__name__, "params": params}
    raise InputError(
        f"the estimator parameter {value!r} cannot be stored: use numbers, text, arrays, estimators, "
        f"NumPy's ufuncs, or scikit-learn's {', '.join(_FEATURE_SCORES + _SPLITTERS)}"
    )


def decode(value: Any, seed: int | None = None) -> Any:
    """Undo `encode`. A splitter that shuffles without a seed of its own gets ``seed``."""
    match value:
        case list():
            return [decode(item, seed) for item in value]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(decode(items, seed))
        case {"slice": items}:
            return slice(*items)
        case {"array": items}:
            return np.array(decode(items, seed))
        case {"dict": items}:
            return dict(decode(items, seed))
        case {"ufunc": str(name)} if isinstance(vars(np).get(name), np.ufunc):
            return getattr(np, name)
        case {"dtype": str(name)}:
            return np.dtype(name).type
        case {"score": name} if name in _FEATURE_SCORES:
            return _feature_score(name)
        case {"splitter": name, "params": params} if name in _SPLITTERS:
            is_unseeded = params.get("shuffle", True) and params.get("random_state", 0) is None
            return _splitter(name)(**params | ({"random_state": seed} if is_unseeded else {}))
        case {"estimator": path, "params": params}:
            return _estimator_class(path)(**{name: decode(item, seed) for name, item in params.items()})
        case dict():
            raise InputError(f"the estimator parameter {json.dumps(value)} is not understood")
    return value


def _feature_score(name: str) -> Any:
    return getattr(import_module("sklearn.feature_selection"), name)


def _splitter(name: str) -> Any:
    return getattr(import_module("sklearn.model_selection"), name)


def _estimator_class(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        found = reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import the estimator {path}: {error}") from error
    if not (isinstance(found, type) and hasattr(found, "get_params")):
        raise InputError(f"{path} is not a scikit-learn estimator")
    return found
