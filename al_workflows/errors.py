"""The errors that the package raises on purpose."""

import math
import os
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from itertools import islice
from numbers import Real
from traceback import walk_tb

MAX_SEED = 2**32 - 1  # scikit-learn's


class InputError(ValueError):
    """A file, option or value from the user cannot be used."""


class RowError(InputError):
    """A row of the user's table cannot be used. Its id, empty if it has none, leads to its line."""

    def __init__(self, message: str, material_id: str = "") -> None:
        super().__init__(message)
        self.material_id = material_id


class StoreError(RuntimeError):
    """The store cannot be opened, or does not hold what it should."""


class JobError(RuntimeError):
    """A job of a flow failed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among ``known``, with the nearest match."""
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Available: {first_few(choices, 20) or 'none'}")


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first name that is not among ``known``."""
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


def whole_number(name: str, value: float, low: int, high: int | None = None) -> int:
    """Return a setting as a plain integer, or refuse it."""
    if not (isinstance(value, Real) and value % 1 == 0 and low <= value and (high is None or value <= high)):
        span = f"of at least {low}" if high is None else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def require_number(name: str, value: float, low: float = -math.inf) -> None:
    """Refuse a limit that is text, NaN or below ``low``: comparisons with it would mean nothing."""
    if not (isinstance(value, Real) and low <= value):
        span = f" of at least {low}" if math.isfinite(low) else ""
        raise InputError(f"{name} must be a number{span}, not {value!r}")


def as_seed(value: int) -> int:
    """Return a seed that every model takes, or refuse it before any work is done."""
    return whole_number("seed", value, 0, MAX_SEED)


def require_extra(extra: str, *modules: str) -> None:
    """Name the optional extra to install, if one of its modules is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f'{missing[0]} is not installed. Add the extra {extra!r}: in the clone, pip install ".[{extra}]"'
        )


def first_few(names: Iterable[object], limit: int = 5) -> str:
    """Join the first ``limit`` names, with an ellipsis if there are more."""
    shown = [str(name) for name in islice(names, limit + 1)]
    return ", ".join([*shown[:limit], "..."] if len(shown) > limit else shown)


def without_credentials(text: str) -> str:
    """Remove the user, password and options from every URI in a text."""
    return re.sub(r"(\w://)(?:\S*@)?([^\s?]*)\S*", r"\1\2", text)


def describe_error(error: Exception) -> str:
    """Return a failure as one line that holds no password."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):  # its own text quotes the input, which may be a store's settings
        message = f"{error.title}: " + "; ".join(
            f"{'.'.join(map(str, e['loc']))} {e['msg']}" for e in error.errors()
        )
    elif isinstance(error, InputError | JobError | StoreError | OSError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    lines = without_credentials(message).strip().splitlines() or [type(error).__name__]
    # jobflow reads its settings when it is first imported, wherever that happens.
    if any(
        frame.f_globals.get("__name__") == "jobflow.settings" for frame, _ in walk_tb(error.__traceback__)
    ):
        lines[0] = f"{os.environ.get('JOBFLOW_CONFIG_FILE', '~/.jobflow.yaml')} cannot be used: {lines[0]}"
    return lines[0]
