"""The commands."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import al_workflows
from al_workflows.cli import console
from al_workflows.cli.options import (
    MAX_SEED,
    Data,
    Json,
    MaxEForm,
    Run,
    Seed,
    TableOutput,
    Target,
    Workspace,
    split_commas,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    """Run ``alw``. A failure is one message, unless ``ALW_DEBUG`` is set."""
    # Threads that spin while they wait make XGBoost six times slower beside another busy process.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        app(prog_name="alw")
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


@app.command()
def replay(
    data: Annotated[
        str,
        Argument(
            metavar="DATA", help="A Parquet file, a study's YAML file, or 'demo' (EMT labels, not DFT)."
        ),
    ],
    target: Annotated[str | None, Option(help="The column to learn, such as e_form or band_gap.")] = None,
    new: Annotated[str | None, Option(help="A later release; DATA then gives only the old ids.")] = None,
    old_ids: Annotated[str | None, Option(help="A file of the ids that an earlier release had.")] = None,
    preset: Annotated[str | None, Option(help="fast (the default) or paper.")] = None,
    strategies: Annotated[str | None, Option(help="Such as prune,qbc. Random is always included.")] = None,
    models: Annotated[str | None, Option(help="Such as xgb-fast,rf,xgb.")] = None,
    split: Annotated[
        Literal["random", "composition", "chemsys"] | None,
        Option(help="What stays on one side of the train/test split; random by default."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, max=MAX_SEED, help="0 by default.")] = None,
    name: Annotated[str | None, Option(help="A name for the run.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Measure how much of a release is redundant. Run it again to resume."""
    with console.progress():
        result = al_workflows.replay(
            data,
            target=target,
            new=new,
            old_ids=old_ids,
            preset=preset,
            strategies=split_commas(strategies),
            models=split_commas(models),
            split=split,
            seed=seed,
            name=name,
            workspace=workspace,
        )
    console.print_replay(result, as_json=as_json)


@app.command()
def featurize(data: Data, output: TableOutput, workspace: Workspace = None, as_json: Json = False) -> None:
    """Compute matminer's 273 descriptors."""
    with console.progress():
        frame = al_workflows.featurize(data, output=output, workspace=workspace)
    console.print_written(frame, output, as_json=as_json)


@app.command()
def prune(
    data: Data,
    target: Annotated[str, Option(help="The column to learn, or several, such as e_form,band_gap.")],
    output: TableOutput,
    keep: Annotated[
        float | None,
        Option(help="The share to keep. By default, the least that stays within 10 % of the RMSE."),
    ] = None,
    strategy: Annotated[
        str, Option(help="error-reduction, prune, or any strategy of select.")
    ] = "error-reduction",
    seed: Seed = 0,
    max_e_form: MaxEForm = 5.0,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Keep the most informative part of a labelled data set."""
    with console.progress():
        frame = al_workflows.prune(
            data,
            target=target,
            keep=keep,
            strategy=strategy,
            seed=seed,
            max_e_form=max_e_form,
            output=output,
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def select(
    candidates: Annotated[str, Option(help="The structures to choose from.")],
    output: TableOutput,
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
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def train(
    data: Data,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[str, Option(help="ensemble, xgb, xgb-fast or rf.")] = "ensemble",
    seed: Seed = 0,
    max_e_form: MaxEForm = 5.0,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Fit a model and save it."""
    with console.progress():
        header = al_workflows.train(
            data,
            target=target,
            model=model,
            seed=seed,
            max_e_form=max_e_form,
            output=output,
            workspace=workspace,
        ).header
    console.print_result(
        f"Wrote {header.spec.name} for {header.target}, trained on {header.n_rows:,} materials, to {output}",
        {"output": output, "model": header.spec.name, "target": header.target, "rows": header.n_rows},
        as_json=as_json,
    )


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from 'alw train'.")],
    data: Data,
    output: TableOutput,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Predict with a saved model, with 90 % intervals."""
    with console.progress():
        frame = al_workflows.predict(model, data, output=output, workspace=workspace)
    console.print_written(frame, output, as_json=as_json)


@app.command()
def runs(workspace: Workspace = None, as_json: Json = False) -> None:
    """List the stored replays."""
    with console.progress():
        frame = al_workflows.runs(workspace=workspace)
    if as_json or frame.empty:
        console.print_result(
            "There are no runs yet. Try: alw replay demo", frame.to_dict("records"), as_json=as_json
        )
    else:
        console.print_table(frame)


@app.command()
def subset(
    run: Run,
    strategy: Annotated[str, Option(help="Whose ranking to take.")],
    output: TableOutput,
    fraction: Annotated[float, Option(help="The share of the pool.")] = 0.2,
    model: Annotated[str | None, Option(help="Needed where each model pruned for itself.")] = None,
    elements: Annotated[str | None, Option(help="Only materials with all of these, such as Fe,O.")] = None,
    chemsys: Annotated[str | None, Option(help="Only this chemical system, such as Fe-O.")] = None,
    min_label: Annotated[float | None, Option(help="Only materials whose target is at least this.")] = None,
    max_label: Annotated[float | None, Option(help="Only materials whose target is at most this.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Write the head of one of a run's rankings."""
    with console.progress():
        frame = al_workflows.subset(
            run,
            strategy=strategy,
            fraction=fraction,
            model=model,
            elements=split_commas(elements) or (),
            chemsys=chemsys,
            min_label=min_label,
            max_label=max_label,
            output=output,
            workspace=workspace,
        )
    console.print_written(frame, output, as_json=as_json)


@app.command()
def report(
    run: Run,
    output: Annotated[Path | None, Option("--output", "-o", help="The HTML file to write.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Print a finished run's results, and write its HTML report."""
    with console.progress():
        result = al_workflows.report(run, output=output, workspace=workspace)
    console.print_replay(result, as_json=as_json)
