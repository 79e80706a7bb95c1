"""The program."""

import os
import sys
from typing import Annotated

import typer
from typer import Option

import al_workflows
from al_workflows.cli import calculating, choosing, console, databases, managing, replaying
from al_workflows.cli.options import with_launchpad_value

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    """Run ``alw``. A failure is one message, unless ``ALW_DEBUG`` is set."""
    # Threads that spin while they wait make XGBoost six times slower beside another busy process,
    # and threads that never spin make its small fits twice as slow.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "passive"
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        app(with_launchpad_value(sys.argv[1:]), prog_name="alw")
    except Exception as error:
        if os.environ.get("ALW_DEBUG"):
            raise
        console.print_error(error)
        sys.exit(1)


def _print_version(asked: bool) -> None:
    if asked:
        print(al_workflows.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Measure redundancy in DFT databases, prune them, and pick the materials worth calculating."""


for _group in (replaying, choosing, calculating, databases, managing):
    app.add_typer(_group.app)
