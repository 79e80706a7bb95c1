"""The commands that measure redundancy."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import al_workflows
from al_workflows.cli import console
from al_workflows.cli.options import (
    Bfloat16,
    Device,
    Epochs,
    Json,
    LaunchPad,
    Run,
    Workspace,
    on_launchpad,
    split_commas,
)
from al_workflows.errors import MAX_SEED

app = typer.Typer()


@app.command()
def replay(
    data: Annotated[
        str,
        Argument(
            metavar="DATA",
            help="A file, a folder, a release, a study's YAML file, or 'demo' (EMT labels, not DFT).",
        ),
    ],
    target: Annotated[str | None, Option(help="The column to learn, such as e_form, or several.")] = None,
    new: Annotated[
        str | None, Option(help="A later release; DATA then gives only the old ids. Several make a chain.")
    ] = None,
    old_ids: Annotated[str | None, Option(help="A file of the ids that an earlier release had.")] = None,
    preset: Annotated[str | None, Option(help="fast (the default) or paper.")] = None,
    strategies: Annotated[str | None, Option(help="Such as prune,qbc. Random is always included.")] = None,
    models: Annotated[str | None, Option(help="Such as xgb-fast,rf,xgb,alignn.")] = None,
    split: Annotated[
        Literal["random", "copies", "composition", "chemsys"] | None,
        Option(help="What stays on one side of the train/test split; random by default."),
    ] = None,
    seed: Annotated[
        str | None, Option(help="0 by default; several, such as 0,1,2, run side by side.")
    ] = None,
    name: Annotated[str | None, Option(help="A name for the run.")] = None,
    epochs: Epochs = None,
    device: Device = None,
    bfloat16: Bfloat16 = False,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Measure how much of a release is redundant. Run it again to resume."""
    with console.progress():
        result = al_workflows.replay(
            data,
            target=target,
            new=new if new is None or Path(new).exists() or "://" in new else split_commas(new),
            old_ids=old_ids,
            preset=preset,
            strategies=split_commas(strategies),
            models=split_commas(models),
            split=split,
            seed=_seeds(seed),
            name=name,
            epochs=epochs,
            device=device,
            bfloat16=bfloat16,
            launchpad=on_launchpad(launchpad),
            workspace=workspace,
        )
    console.print_report(result, as_json=as_json)


def _seeds(text: str | None) -> list[int] | None:
    if (words := split_commas(text)) is None:
        return None
    if not (words and all(word.isdecimal() and int(word) <= MAX_SEED for word in words)):
        raise typer.BadParameter(f"seeds are whole numbers from 0 to {MAX_SEED}", param_hint="--seed")
    return list(map(int, words))


@app.command()
def report(
    run: Run,
    output: Annotated[Path | None, Option("--output", "-o", help="The HTML file to write.")] = None,
    figures: Annotated[Path | None, Option(help="A folder for each figure as PNG, SVG and CSV.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Print the results of a run or a campaign, and write its HTML report."""
    with console.progress():
        result = al_workflows.report(run, output=output, figures=figures, workspace=workspace)
    console.print_report(result, as_json=as_json)
