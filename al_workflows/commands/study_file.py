"""A study's YAML file, validated once and turned into the arguments of `replay`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from al_workflows.commands.settings_file import (
    ModelEntry,
    Share,
    StrategyEntry,
    Strict,
    beside,
    commas_make_a_list,
    read_yaml,
    validate,
)
from al_workflows.evaluation.splits import Grouping
from al_workflows.selection.catalog import PresetName

Names = Annotated[list[str], commas_make_a_list]


class StudyFile(Strict):
    """The keys of a study. Each is the argument of `replay` with the same name."""

    data: str
    target: Names | None = None
    new: str | list[str] | None = None
    old_ids: str | None = None
    new_in_pool: bool | None = None
    preset: PresetName | None = None
    strategies: Annotated[list[StrategyEntry], commas_make_a_list] = []
    models: Annotated[list[ModelEntry], commas_make_a_list] = []
    transfer_models: Annotated[list[ModelEntry], commas_make_a_list] = []
    transfer_targets: Names | None = None
    fractions: list[Share] = []
    split: Grouping | None = None
    test_fraction: float | None = Field(None, gt=0, lt=1)
    max_e_form: float | None = None
    tolerance: float | None = None
    seed: int | list[int] | None = None
    epochs: int | None = None
    device: str | None = None
    bfloat16: bool | None = None
    name: str | None = None


def read_study(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return a study's settings, with ``overrides`` in place of its own. Its paths start from its folder."""
    study = validate(StudyFile, read_yaml(path, "study"), path)
    settings = study.model_dump(exclude_none=True, exclude_unset=True)
    if "max_e_form" in study.model_fields_set and study.max_e_form is None:
        settings["max_e_form"] = float("inf")
    for key in settings.keys() & {"data", "new", "old_ids"}:
        given = settings[key]
        settings[key] = (
            [beside(path, each) for each in given] if isinstance(given, list) else beside(path, given)
        )
    preset = overrides.get("preset") or study.preset or "fast"
    settings["strategies"] = [entry.build(preset) for entry in study.strategies]
    settings["models"] = [entry.build() for entry in study.models]
    settings["transfer_models"] = [entry.build() for entry in study.transfer_models]
    return settings | overrides
