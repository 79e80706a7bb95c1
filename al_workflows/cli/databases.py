"""The commands about releases and files."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import al_workflows
from al_workflows.cli import console
from al_workflows.cli.options import Data, Json, StructureOutput
from al_workflows.errors import unknown

app = typer.Typer()


@app.command()
def datasets(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show all that is known of one.")] = None,
    as_json: Json = False,
) -> None:
    """List the releases that have names."""
    frame = al_workflows.datasets()
    if name is not None:
        if name.lower() not in {*frame["name"]}:
            raise unknown("release", name, frame["name"])
        frame = frame[frame["name"] == name.lower()]
    if as_json:
        console.print_frame(frame, "", as_json=True)
    elif name is not None:
        print("\n".join(f"{key}: {value}" for key, value in frame.iloc[0].items() if value not in ("", None)))
    else:
        for (licence, citation), own in frame.groupby(["licence", "citation"], sort=False):
            print(f"{citation}. Licence: {licence}.")
            console.print_table(own[["name", "title", "size", "url"]])
            print(*filter(None, own["note"]), "", sep="\n")


@app.command()
def convert(
    data: Data,
    output: StructureOutput,
    target: Annotated[
        str | None, Option(help="A name for a label that has none; the label of a folder.")
    ] = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Open a pickle, which runs any code in it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write any input in another format."""
    with console.progress():
        frame = al_workflows.convert(data, target=target, allow_pickle=allow_pickle, output=output)
    console.print_written(frame, output, as_json=as_json)


@app.command()
def diff(
    old: Annotated[str, Argument(metavar="OLD", help="A release, or a table of its ids and labels.")],
    new: Annotated[str, Argument(metavar="NEW", help="A later one.")],
    output: Annotated[Path | None, Option("--output", "-o", help="For the list of changes.")] = None,
    tolerance: Annotated[float, Option(min=0, help="A label that moves by no more is unchanged.")] = 1e-6,
    as_json: Json = False,
) -> None:
    """Count the added, removed, renamed and relabelled materials."""
    with console.progress():
        frame = al_workflows.diff(old, new, tolerance=tolerance, output=output)
    counts = {
        change: frame.loc[frame["change"] == change, "material_id"].nunique()
        for change in ("added", "removed", "renamed", "relabelled")
    }
    console.print_result(
        ", ".join(f"{count:,} {change}" for change, count in counts.items()), counts, as_json=as_json
    )
