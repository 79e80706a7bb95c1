"""The records of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from al_workflows.errors import InputError
from al_workflows.sources.records import STRUCTURE_NAMES, Record
from al_workflows.sources.unpacking import open_text

_CHUNK = 2**22
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def json_records(path: Path) -> Iterator[Record]:
    """Read a list of records, one record a line, a pandas frame in any orientation, or an API's page."""
    with open_text(path) as file:
        try:
            for value in _values(file):
                yield from _as_records(value)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(
                f"{path} is not valid JSON, or is cut short: {getattr(error, 'msg', error)}"
            ) from error


def _values(file: IO[str]) -> Iterator[Any]:
    """Yield each top-level value or, if it is a list, its items.

    The streaming parsers on PyPI refuse the NaN that JARVIS and pandas write.
    """
    decode = json.JSONDecoder().raw_decode
    text, position, in_list = "", 0, False
    while True:
        position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        if text.startswith("]" if in_list else "[", position):
            position, in_list = position + 1, not in_list
            continue
        try:
            value, position = decode(text, position)
        except json.JSONDecodeError:
            if more := file.read(max(_CHUNK, 3 * (len(text) - position))):
                text, position = text[position:] + more, 0
            elif in_list or position < len(text):
                raise
            else:
                return
        else:
            yield value


def _as_records(value: Any) -> Iterator[Any]:
    match value:
        case {"columns": list(names), "data": list(rows)}:
            index = value.get("index", [])
            if index and index != list(range(len(rows))):
                names = ["index", *names]
                rows = [[key, *row] for key, row in zip(index, rows, strict=False)]
            yield from (dict(zip(names, row, strict=False)) for row in rows)
        case {"data": list(records)} | {"entries": list(records)}:
            yield from records
        case dict() if value and all(isinstance(inner, dict) for inner in value.values()):
            holder = next((name for name in STRUCTURE_NAMES if name in value), None)
            if holder is None:
                yield from ({"index": key, **inner} for key, inner in value.items())
            elif value[holder].keys() & {"sites", "coords"}:
                yield value
            else:
                yield from (
                    {"index": key} | {name: value[name].get(key) for name in value} for key in value[holder]
                )
        case _:
            yield value
