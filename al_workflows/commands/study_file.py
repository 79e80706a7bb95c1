"""A study's YAML file, validated once and turned into the arguments of `replay`."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from al_workflows.errors import InputError, unknown
from al_workflows.evaluation.splits import Grouping
from al_workflows.models.catalog import resolve_model
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.catalog import PresetName, resolve_strategy
from al_workflows.selection.ranking import Strategy
from al_workflows.sources.releases import RELEASES

Share = Annotated[float, Field(gt=0, le=1)]
_commas_make_a_list = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: object) -> object:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", str(key), cls.model_fields)
        return given


class _Entry(_Strict):
    name: str
    label: str | None = Field(None, description="What results call it, if not its name.")

    @model_validator(mode="before")
    @classmethod
    def _allow_a_bare_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str) else given


class ModelEntry(_Entry):
    """A named model, with any of its parameters changed."""

    params: dict[str, bool | int | float | str | None] = {}

    def build(self) -> ModelSpec:
        spec = resolve_model(self.name)
        return replace(spec.with_params(self.params) if self.params else spec, name=self.label or spec.name)


class StrategyEntry(_Entry):
    """A named strategy, with any of its settings changed."""

    guide: ModelEntry | None = None
    committee: list[ModelEntry] | None = None
    start_fraction: Share | None = None
    batch_fraction: Share | None = None
    growth: float | None = Field(None, ge=0)
    batch_cap: Share | None = None
    stop_fraction: Share | None = None
    error_factor: float | None = Field(None, ge=0)
    neighbours: int | None = Field(None, ge=2)

    def build(self, preset: str) -> Strategy:
        strategy = resolve_strategy(self.name, preset)
        changes = self.model_dump(exclude_none=True, exclude={"name", "label"})
        settings = [field.name for field in fields(strategy) if field.name != "name"]
        for name in changes.keys() - settings:
            raise unknown(f"{strategy.name} setting", name, settings)
        if self.guide:
            changes["guide"] = self.guide.build()
        if self.committee is not None:
            changes["committee"] = tuple(member.build() for member in self.committee)
        return replace(strategy, name=self.label or strategy.name, **changes)


class StudyFile(_Strict):
    """The keys of a study. Each is the argument of `replay` with the same name."""

    data: str
    target: str | None = None
    new: str | None = None
    old_ids: str | None = None
    preset: PresetName | None = None
    strategies: Annotated[list[StrategyEntry], _commas_make_a_list] = []
    models: Annotated[list[ModelEntry], _commas_make_a_list] = []
    fractions: list[Share] = []
    split: Grouping | None = None
    test_fraction: float | None = Field(None, gt=0, lt=1)
    max_e_form: float | None = None
    tolerance: float | None = Field(None, gt=0)
    seed: int | None = Field(None, ge=0)
    name: str | None = None


def read_study(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return a study's settings, with ``overrides`` in place of its own. Its paths start from its folder."""
    try:
        study = StudyFile.model_validate(YAML(typ="safe").load(path) or {})
    except FileNotFoundError:
        raise InputError(f"there is no study file named {str(path)!r}") from None
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise InputError(f"{path}: {place}{first['msg'].removeprefix('Value error, ')}") from error

    settings = study.model_dump(exclude_none=True, exclude_unset=True)
    if "max_e_form" in study.model_fields_set and study.max_e_form is None:
        settings["max_e_form"] = float("inf")
    for key in settings.keys() & {"data", "new", "old_ids"}:
        if settings[key] not in RELEASES:
            settings[key] = path.parent / Path(settings[key]).expanduser()
    preset = overrides.get("preset") or study.preset or "fast"
    settings["strategies"] = [entry.build(preset) for entry in study.strategies]
    settings["models"] = [entry.build() for entry in study.models]
    return settings | overrides
