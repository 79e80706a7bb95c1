"""What the commands print: results on standard output, progress and errors on standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from al_workflows.errors import describe_error

if TYPE_CHECKING:
    import pandas as pd

    from al_workflows.commands.managing import Status

_SECONDS_BETWEEN_LINES = 5
_FAILURES_SHOWN = 20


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


def print_pending(result: object, *, as_json: bool) -> bool:
    """Print a submission or a dry run, and say whether the result was one."""
    kind = type(result).__name__  # their modules are slow to import
    if kind == "Submission":
        print_result(str(result), vars(result), as_json=as_json)
    elif kind == "DryRun":
        _print_dry_run(result, as_json=as_json)
    return kind in ("Submission", "DryRun")


def _print_dry_run(plan: Any, *, as_json: bool) -> None:
    if as_json:
        print_result("", vars(plan) | {"calculations": plan.calculations.to_dict("records")}, as_json=True)
        return
    for name, text in plan.inputs.items():
        print(f"--- {name}\n{text.rstrip()}\n")
    print_table(plan.calculations)
    print(
        f"\nThese {len(plan.calculations):,} calculations would cost "
        f"{plan.calculations['cost'].sum():,.0f} (sites cubed). None was started."
    )
    if plan.obstacle:
        print(f"They could not start here: {plan.obstacle}")


def print_written(frame: Any, output: Path | None, *, as_json: bool) -> None:
    """Say what a command wrote."""
    if not print_pending(frame, as_json=as_json):
        fields = {"output": output, "rows": len(frame), "dropped": len(frame.attrs.get("dropped", ()))}
        print_result(f"Wrote {len(frame):,} materials to {output}", fields, as_json=as_json)


def print_frame(frame: "pd.DataFrame", if_empty: str, *, as_json: bool) -> None:
    """Print a table, or its records as JSON."""
    if as_json or frame.empty:
        print_result(if_empty, records(frame), as_json=as_json)
    else:
        print_table(frame)


def records(frame: "pd.DataFrame") -> Any:
    """Return a table's rows, with None for NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def print_table(frame: "pd.DataFrame") -> None:
    """Print a table. Its titles wrap; its cells are never cut."""
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = frame.map(
        lambda value: f"{value:.{8 if value >= 1000 else 4}g}" if isinstance(value, float) else str(value),
        "ignore",
    ).fillna("")
    for title in cells:
        table.add_column(title, width=max(map(len, [*cells[title], *title.split()])))
    for row in cells.itertuples(index=False):
        table.add_row(*map(Text, row))
    Console(width=1000).print(table)


def print_report(result: Any, *, as_json: bool) -> None:
    """Print the tables and conclusions of a replay or a campaign, and where its report is."""
    from al_workflows.reporting.summary import conclusion, describe_split, headline_table, with_unit

    if print_pending(result, as_json=as_json):
        return
    is_campaign = hasattr(result, "campaign")
    if as_json:
        first, *others = [
            doc.model_dump(mode="json") for doc in ([result.campaign] if is_campaign else result.runs)
        ]
        more = {"rounds": records(result.rounds)} if is_campaign else {"other_runs": others}
        print(json.dumps({"conclusion": result.conclusion, "report": str(result.report), **first, **more}))
        return
    if is_campaign:
        print_table(result.rounds)
        print(f"\n{result.conclusion}")
    for number, run in enumerate([] if is_campaign else result.runs):
        print("\n" * bool(number) + f"Run {run.name} ({with_unit(run.target)}). {run.note}".rstrip())
        print(describe_split(run.split), end="\n\n")
        print_table(headline_table(run))
        print(f"\n{conclusion(run)}")
    print(f"Report: {result.report}")


def print_status(status: "Status", *, as_json: bool) -> None:
    """Print a run's progress and its failures."""
    if as_json:
        print(
            json.dumps(vars(status) | {"rounds": None if status.rounds is None else records(status.rounds)})
        )
        return
    print(f"{status.name}: {status.state}" + f", as {status.stopped}" * bool(status.stopped))
    if status.jobs:
        print("Jobs: " + ", ".join(f"{count:,} {state}" for state, count in status.jobs.items()))
    if status.waiting_for:
        print(f"Ready jobs need a worker of the category: {', '.join(status.waiting_for)}")
    if status.rounds is not None and len(status.rounds):
        print_table(status.rounds)
    for failure in status.failures[:_FAILURES_SHOWN]:
        print(f"Failed: {failure}")
    if len(status.failures) > _FAILURES_SHOWN:
        print(f"... and {len(status.failures) - _FAILURES_SHOWN:,} more, which --json lists")


def print_error(error: Exception) -> None:
    """Print a failure as one line."""
    print(f"alw: error: {describe_error(error)}", file=sys.stderr)
