"""The commands that look into the stores and manage them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import al_workflows
from al_workflows.cli import console
from al_workflows.cli.options import (
    Chemsys,
    Elements,
    Json,
    LaunchPad,
    MaxLabel,
    MinLabel,
    Run,
    StructureOutput,
    Workspace,
    on_launchpad,
)

Fraction = Annotated[float | None, Option(help="The share of the pool; 0.2 by default.")]
Count = Annotated[int | None, Option(help="A number of materials instead.")]

app = typer.Typer()


@app.command()
def runs(workspace: Workspace = None, as_json: Json = False) -> None:
    """List the stored replays and campaigns."""
    with console.progress():
        frame = al_workflows.runs(workspace=workspace)
    console.print_frame(frame, "There are no runs yet. Try: alw replay demo", as_json=as_json)


@app.command()
def status(run: Run, launchpad: LaunchPad = None, workspace: Workspace = None, as_json: Json = False) -> None:
    """Show the progress and failures of a run, a campaign or a submitted command."""
    with console.progress():
        found = al_workflows.status(run, launchpad=on_launchpad(launchpad), workspace=workspace)
    console.print_status(found, as_json=as_json)


@app.command()
def subset(
    run: Run,
    strategy: Annotated[str, Option(help="Whose ranking to take.")],
    output: StructureOutput,
    fraction: Fraction = None,
    count: Count = None,
    round_number: Annotated[
        int | None, Option("--round", help="The materials that one round placed, from 0.")
    ] = None,
    model: Annotated[str | None, Option(help="Needed where each model pruned for itself.")] = None,
    elements: Elements = "",
    chemsys: Chemsys = None,
    min_label: MinLabel = None,
    max_label: MaxLabel = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Write the head of one of a run's rankings."""
    with console.progress():
        frame = al_workflows.subset(
            run,
            strategy=strategy,
            fraction=fraction,
            count=count,
            round=round_number,
            model=model,
            elements=elements,
            chemsys=chemsys,
            min_label=min_label,
            max_label=max_label,
            output=output,
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def find(
    material_id: Annotated[str, Argument(metavar="ID")], workspace: Workspace = None, as_json: Json = False
) -> None:
    """Show a material's rank in every ranking."""
    with console.progress():
        frame = al_workflows.find(material_id, workspace=workspace)
    console.print_frame(frame, f"{material_id} is in the pool of no finished run.", as_json=as_json)


@app.command()
def overlap(
    first: Annotated[
        str, Argument(metavar="RUN:STRATEGY", help="Add :MODEL where each model pruned for itself.")
    ],
    second: Annotated[str, Argument(metavar="RUN:STRATEGY")],
    fraction: Fraction = None,
    count: Count = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="For the shared materials and their ranks.")
    ] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Count the materials that two subsets share."""
    with console.progress():
        frame = al_workflows.overlap(
            first, second, fraction=fraction, count=count, output=output, workspace=workspace
        )
    sizes = frame.attrs["sizes"]
    fields = {"shared": len(frame), "sizes": sizes, "jaccard": len(frame) / (sum(sizes) - len(frame))}
    text = (
        f"Subsets of {sizes[0]:,} and {sizes[1]:,} share {len(frame):,} materials (Jaccard index "
        f"{fields['jaccard']:.2f})."
    )
    console.print_result(text, fields, as_json=as_json)


@app.command()
def copy(
    run: Run,
    to: Annotated[Path, Option(help="A workspace folder, or the jobflow.yaml of a store.")],
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Copy a run, study or campaign to another store."""
    with console.progress():
        counts = al_workflows.copy(run, to=to, workspace=workspace)
    console.print_result(
        f"Copied {run} to {to}: {counts['documents']:,} documents, {counts['blobs']:,} blobs.",
        counts,
        as_json=as_json,
    )


@app.command()
def delete(run: Run, workspace: Workspace = None, as_json: Json = False) -> None:
    """Delete a run with what only it uses. DFT calculations are kept."""
    with console.progress():
        counts = al_workflows.delete(run, workspace=workspace)
    console.print_result(
        f"Deleted {run}: {counts['documents']:,} documents, {counts['blobs']:,} blobs.",
        counts,
        as_json=as_json,
    )


@app.command()
def doctor(launchpad: LaunchPad = None, workspace: Workspace = None, as_json: Json = False) -> None:
    """Check what is installed, configured and reachable, and say what to fix."""
    frame = al_workflows.doctor(launchpad=on_launchpad(launchpad), workspace=workspace)
    lines = (f"{row.status:8}{row.check:16}{row.detail}" for row in frame.itertuples())
    console.print_result("\n".join(lines), console.records(frame), as_json=as_json)
    if (frame["status"] == "problem").any():
        raise typer.Exit(1)
