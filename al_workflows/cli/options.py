"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

MAX_SEED = 2**32 - 1

Data = Annotated[str, Argument(help="A Parquet file or folder, or 'demo'.", metavar="DATA")]
Run = Annotated[str, Argument(help="A run's name, as 'alw runs' lists it.", metavar="RUN")]
Target = Annotated[str, Option(help="The column to learn: e_form, band_gap, bulk_modulus or any other.")]
TableOutput = Annotated[
    Path, Option("--output", "-o", help="A .csv, .csv.gz, .tsv, .parquet, .json or .jsonl file to write.")
]
Seed = Annotated[int, Option(min=0, max=MAX_SEED, help="The same seed gives the same result.")]
MaxEForm = Annotated[float, Option(help="Drop materials with a higher formation energy (eV/atom).")]
Workspace = Annotated[
    Path | None,
    Option(help="The folder of results. By default ALW_WORKSPACE, your jobflow store, or ./alw-workspace."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def split_commas(text: str | None) -> list[str] | None:
    """Turn ``a,b`` into a list."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]
