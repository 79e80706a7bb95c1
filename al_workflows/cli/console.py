"""What the commands print: results on standard output, progress and errors on standard error."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

    from al_workflows.commands.results import Replay

_SECONDS_BETWEEN_LINES = 5


class _Progress(logging.Handler):
    """Shows warnings as lines, and progress as a status line or, in a log file, as a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self.console = Console(stderr=True, soft_wrap=True)
        self.status = self.console.status("Starting")
        self.started = self.last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self.started), 60)
        progress = Text(f"[{minutes}:{seconds:02}] {record.getMessage()}")
        if record.levelno >= logging.WARNING:
            self.console.print(Text(record.getMessage()))
        elif self.console.is_terminal:
            self.status.update(progress)
        elif now - self.last_line >= _SECONDS_BETWEEN_LINES or self.last_line == self.started:
            self.last_line = now
            self.console.print(progress)


@contextmanager
def progress() -> Iterator[None]:
    """Show the package's log while a command works."""
    logger, handler = logging.getLogger("al_workflows"), _Progress()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with handler.status:
            yield
    finally:
        logger.removeHandler(handler)


def print_result(text: str, fields: object, *, as_json: bool) -> None:
    """Print one of a result's two forms."""
    print(json.dumps(fields, default=str) if as_json else text)


def print_written(frame: "pd.DataFrame", output: Path, *, as_json: bool) -> None:
    """Say what a command wrote."""
    fields = {"output": output, "rows": len(frame), "dropped": len(frame.attrs.get("dropped", ()))}
    print_result(f"Wrote {len(frame):,} materials to {output}", fields, as_json=as_json)


def print_table(frame: "pd.DataFrame") -> None:
    """Print a table. Its titles wrap; its cells are never cut."""
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = frame.astype(str)
    for title in cells:
        table.add_column(title, width=max(*cells[title].str.len(), *map(len, title.split())))
    for row in cells.itertuples(index=False):
        table.add_row(*map(Text, row))
    Console(width=1000).print(table)


def print_replay(result: "Replay", *, as_json: bool) -> None:
    """Print a run's table, its conclusion and where its report is."""
    from al_workflows.reporting.summary import describe_split, headline_table, with_unit

    run = result.run
    if as_json:
        print(
            json.dumps(
                {"conclusion": result.conclusion, "report": str(result.report), **run.model_dump(mode="json")}
            )
        )
        return
    print(f"Run {run.name} ({with_unit(run.target)}). {run.note}".rstrip())
    if run.split:
        print(describe_split(run.split), end="\n\n")
    print_table(headline_table(run))
    print(f"\n{result.conclusion}\nReport: {result.report}")


def print_error(error: Exception) -> None:
    """Print a failure as one line that holds no password."""
    from pydantic import ValidationError

    from al_workflows.errors import InputError, JobError, StoreError, without_credentials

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
    print(f"alw: error: {lines[0]}", file=sys.stderr)
