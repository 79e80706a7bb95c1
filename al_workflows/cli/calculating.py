"""The commands that run DFT."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import al_workflows
from al_workflows.cli import console
from al_workflows.cli.options import (
    Chemsys,
    Data,
    DryRun,
    Elements,
    Json,
    LaunchPad,
    MaxLabel,
    MinLabel,
    RetryFailed,
    StructureOutput,
    Workspace,
    on_launchpad,
)

app = typer.Typer()


@app.command()
def campaign(
    settings: Annotated[
        Path, Argument(metavar="CAMPAIGN.yaml", help="The data, candidates, recipe and budget.")
    ],
    budget: Annotated[
        int | None, Option(help="The most calculations. Raise it to extend a campaign.")
    ] = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    import_labels: Annotated[
        str | None, Option(help="Ids and labels of the batch that you calculated yourself.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="For the labels bought, or the batch that is waiting.")
    ] = None,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Select, calculate, learn and repeat. Run it again to resume."""
    with console.progress():
        result = al_workflows.campaign(
            settings,
            budget=budget,
            dry_run=dry_run,
            retry_failed=retry_failed,
            import_labels=import_labels,
            output=output,
            launchpad=on_launchpad(launchpad),
            workspace=workspace,
        )
    console.print_report(result, as_json=as_json)


@app.command()
def label(
    data: Data,
    recipe: Annotated[str, Option(help="qe-pbe, vasp-mp, vasp-jarvis, vasp-oqmd or emt.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The table of labels to write.")] = None,
    target: Annotated[
        str, Option(help="Any of e_form,band_gap,bulk_modulus. A gap always comes too.")
    ] = "e_form",
    budget: Annotated[int | None, Option(help="Refuse to start if more calculations are needed.")] = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Calculate the labels of given structures."""
    if output is None and not dry_run:
        raise typer.BadParameter("name the file to write", param_hint="--output")
    with console.progress():
        result = al_workflows.label(
            data,
            recipe=recipe,
            target=target,
            budget=budget,
            dry_run=dry_run,
            retry_failed=retry_failed,
            output=output,
            launchpad=on_launchpad(launchpad),
            workspace=workspace,
        )
    console.print_written(result, output, as_json=as_json)


@app.command()
def candidates(
    data: Data,
    elements: Annotated[str, Option(help="What may be put in, such as Mg,Al,Si.")],
    output: StructureOutput,
    keep: Annotated[str, Option(help="Elements that stay where they are, such as O.")] = "",
    max_sites: Annotated[int, Option(min=1, help="The largest cell to use.")] = 20,
    max_elements: Annotated[int | None, Option(min=1, help="The most elements in a candidate.")] = None,
    as_json: Json = False,
) -> None:
    """Make candidates by putting other elements into known structures."""
    with console.progress():
        frame = al_workflows.candidates(
            data,
            elements=elements,
            keep=keep,
            max_sites=max_sites,
            max_elements=max_elements,
            output=output,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def labels(
    campaign: Annotated[str, Argument(metavar="CAMPAIGN", help="A campaign's name.")],
    output: StructureOutput,
    elements: Elements = "",
    chemsys: Chemsys = None,
    min_label: MinLabel = None,
    max_label: MaxLabel = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Write the labels that a campaign has bought."""
    with console.progress():
        frame = al_workflows.labels(
            campaign,
            elements=elements,
            chemsys=chemsys,
            min_label=min_label,
            max_label=max_label,
            output=output,
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)
