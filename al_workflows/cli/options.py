"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from al_workflows.errors import MAX_SEED

Data = Annotated[
    str, Argument(help="A file, a folder, a name from 'alw datasets', or 'demo'.", metavar="DATA")
]
Run = Annotated[str, Argument(help="A run's name, as 'alw runs' lists it.", metavar="RUN")]
Target = Annotated[str, Option(help="The column to learn: e_form, band_gap, bulk_modulus or any other.")]
TableOutput = Annotated[
    Path, Option("--output", "-o", help="A .csv, .csv.gz, .tsv, .parquet, .json or .jsonl file to write.")
]
StructureOutput = Annotated[
    Path,
    Option(
        "--output", "-o", help="A .csv, .parquet, .json or .extxyz file, or a folder for ALIGNN's trainer."
    ),
]
Seed = Annotated[int, Option(min=0, max=MAX_SEED, help="The same seed gives the same result.")]
MaxEForm = Annotated[float, Option(help="Drop materials with a higher formation energy (eV/atom).")]
Workspace = Annotated[
    Path | None,
    Option(
        help=(
            "A folder of results or a jobflow.yaml. By default ALW_WORKSPACE, your jobflow store, or "
            "./alw-workspace."
        )
    ),
]
LaunchPad = Annotated[
    str | None,
    Option(metavar="[FILE]", help="Use FireWorks: this LaunchPad file, or your my_launchpad.yaml."),
]
Guide = Annotated[str | None, Option(help="The strategy's model, such as alignn; for qbc, several.")]
Epochs = Annotated[int | None, Option(help="Of alignn; 50 by default.")]
Device = Annotated[str | None, Option(help="For alignn: cpu or cuda. By default CUDA if it is there.")]
Bfloat16 = Annotated[
    bool, Option("--bfloat16", help="Train alignn in mixed precision: faster where the device has it.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the calculations, their inputs and their cost.")]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Calculate again what failed.")]
Elements = Annotated[str, Option(show_default=False, help="Only materials with all of these, such as Fe,O.")]
Chemsys = Annotated[str | None, Option(help="Only this chemical system, such as Fe-O.")]
MinLabel = Annotated[float | None, Option(help="Only materials whose target is at least this.")]
MaxLabel = Annotated[float | None, Option(help="Only materials whose target is at most this.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def split_commas(text: str | None) -> list[str] | None:
    """Turn ``a,b`` into a list."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def with_launchpad_value(arguments: list[str]) -> list[str]:
    """Give a bare ``--launchpad`` an empty value, since Typer has no option whose value may be left out."""
    followers = [*arguments[1:], ""]
    return [
        "--launchpad="
        if word == "--launchpad" and not following.lower().endswith((".yaml", ".yml", ".json"))
        else word
        for word, following in zip(arguments, followers, strict=False)
    ]


def on_launchpad(given: str | None) -> bool | str:
    """Turn the option into the functions' argument."""
    return given is not None and (given or True)
