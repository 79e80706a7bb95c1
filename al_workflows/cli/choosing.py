"""The commands that choose materials and train models."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import al_workflows
from al_workflows.cli import console
from al_workflows.cli.options import (
    Bfloat16,
    Data,
    Device,
    Epochs,
    Guide,
    Json,
    LaunchPad,
    MaxEForm,
    Seed,
    StructureOutput,
    TableOutput,
    Target,
    Workspace,
    on_launchpad,
    split_commas,
)

app = typer.Typer()


@app.command()
def prune(
    data: Data,
    target: Annotated[str, Option(help="The column to learn, or several, such as e_form,band_gap.")],
    output: StructureOutput,
    keep: Annotated[
        float | None,
        Option(help="The share to keep. By default, the least that stays within 10 % of the RMSE."),
    ] = None,
    strategy: Annotated[
        str, Option(help="error-reduction, prune, or any strategy of select.")
    ] = "error-reduction",
    keep_suspects: Annotated[
        bool, Option("--keep-suspects", help="Rank even the labels that look wrong.")
    ] = False,
    seed: Seed = 0,
    max_e_form: MaxEForm = 5.0,
    guide: Guide = None,
    epochs: Epochs = None,
    device: Device = None,
    bfloat16: Bfloat16 = False,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Keep the most informative part of a labelled data set."""
    with console.progress():
        frame = al_workflows.prune(
            data,
            target=target,
            keep=keep,
            keep_suspects=keep_suspects,
            strategy=strategy,
            seed=seed,
            max_e_form=max_e_form,
            output=output,
            guide=split_commas(guide),
            epochs=epochs,
            device=device,
            bfloat16=bfloat16,
            launchpad=on_launchpad(launchpad),
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def select(
    candidates: Annotated[str, Option(help="The structures to choose from.")],
    output: StructureOutput,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="What is labelled already, if anything.")
    ] = None,
    target: Annotated[str | None, Option(help="The column of DATA to learn, or several.")] = None,
    n: Annotated[
        int | None, Option("-n", help="How many to choose: 200, or what the budget pays for.")
    ] = None,
    budget: Annotated[float | None, Option(help="The most that the batch may cost.")] = None,
    cost: Annotated[
        str | None, Option(help="The candidates' column of costs; by default, sites cubed.")
    ] = None,
    keep_implausible: Annotated[
        bool, Option("--keep-implausible", help="Allow nearly empty and far too small cells.")
    ] = False,
    strategy: Annotated[
        str, Option(help="variance-reduction, qbc, rf-uncertainty, xgb-uncertainty or random.")
    ] = "variance-reduction",
    seed: Seed = 0,
    max_e_form: MaxEForm = 5.0,
    guide: Guide = None,
    epochs: Epochs = None,
    device: Device = None,
    bfloat16: Bfloat16 = False,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Choose the candidates most worth a DFT calculation."""
    with console.progress():
        frame = al_workflows.select(
            data,
            candidates=candidates,
            target=target,
            n=n,
            budget=budget,
            cost=cost,
            keep_implausible=keep_implausible,
            strategy=strategy,
            seed=seed,
            max_e_form=max_e_form,
            output=output,
            guide=split_commas(guide),
            epochs=epochs,
            device=device,
            bfloat16=bfloat16,
            launchpad=on_launchpad(launchpad),
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def train(
    data: Data,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[str, Option(help="ensemble, alignn, xgb, xgb-fast or rf.")] = "ensemble",
    seed: Seed = 0,
    max_e_form: MaxEForm = 5.0,
    keep_suspects: Annotated[
        bool, Option("--keep-suspects", help="Learn even from labels that look wrong enough to spoil it.")
    ] = False,
    epochs: Epochs = None,
    device: Device = None,
    bfloat16: Bfloat16 = False,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Fit a model and save it."""
    with console.progress():
        trained: Any = al_workflows.train(
            data,
            target=target,
            model=model,
            seed=seed,
            max_e_form=max_e_form,
            keep_suspects=keep_suspects,
            output=output,
            epochs=epochs,
            device=device,
            bfloat16=bfloat16,
            launchpad=on_launchpad(launchpad),
            workspace=workspace,
        )
    if console.print_pending(trained, as_json=as_json):
        return
    header = trained.header
    text = (
        f"Wrote {header.spec.name} for {header.target}, trained on {header.n_rows:,} materials, to {output}"
    )
    if header.rmse is not None:
        text += f"\nOn held-out materials, its RMSE is {header.rmse:.3g} and its MAE {header.mae:.3g}"
    summary = {"output": output, "model": header.spec.name, "target": header.target, "rows": header.n_rows}
    console.print_result(text, summary | {"rmse": header.rmse, "mae": header.mae}, as_json=as_json)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from 'alw train'.")],
    data: Data,
    output: TableOutput,
    device: Device = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Predict with a saved model, with 90 % intervals."""
    with console.progress():
        frame = al_workflows.predict(model, data, device=device, output=output, workspace=workspace)
    console.print_written(frame, output, as_json=as_json)


@app.command()
def featurize(
    data: Data,
    output: TableOutput,
    launchpad: LaunchPad = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Compute matminer's 273 descriptors."""
    with console.progress():
        frame = al_workflows.featurize(
            data, output=output, launchpad=on_launchpad(launchpad), workspace=workspace
        )
    console.print_written(frame, output, as_json=as_json)
