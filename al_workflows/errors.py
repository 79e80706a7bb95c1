"""The errors that the package raises on purpose."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class InputError(ValueError):
    """A file, option or value from the user cannot be used."""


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


def first_few(names: Iterable[object], limit: int = 5) -> str:
    """Join the first ``limit`` names, with an ellipsis if there are more."""
    shown = [str(name) for name in islice(names, limit + 1)]
    return ", ".join([*shown[:limit], "..."] if len(shown) > limit else shown)


def without_credentials(text: str) -> str:
    """Remove the user, password and options from every URI in a text."""
    return re.sub(r"(\w://)(?:\S*@)?([^\s?]*)\S*", r"\1\2", text)
