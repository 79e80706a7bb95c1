"""What study and campaign files share: strict keys, models and strategies, and plain errors."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from al_workflows.errors import InputError, require_known
from al_workflows.models.catalog import resolve_model
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.ranking import Strategy
from al_workflows.sources.databases.catalog import is_named

Share = Annotated[float, Field(gt=0, le=1)]
commas_make_a_list = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)


class Strict(BaseModel):
    """Settings that name an unknown key as an error."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: object) -> object:
        if isinstance(given, dict):
            require_known("key", map(str, given), cls.model_fields)
        return given


class _Entry(Strict):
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
    light: bool | None = None
    keep_suspects: bool | None = None
    neighbours: int | None = Field(None, ge=2)

    def build(self, preset: str) -> Strategy:
        strategy = resolve_strategy(self.name, preset)
        changes = self.model_dump(exclude_none=True, exclude={"name", "label"})
        settings = [field.name for field in fields(strategy) if field.name != "name"]
        require_known(f"{strategy.name} setting", changes, settings)
        if self.guide:
            changes["guide"] = self.guide.build()
        if self.committee is not None:
            changes["committee"] = tuple(member.build() for member in self.committee)
        return replace(strategy, name=self.label or strategy.name, **changes)


def read_yaml(path: Path, kind: str) -> Any:
    """Return the content of a study or campaign file."""
    try:
        return YAML(typ="safe").load(path) or {}
    except FileNotFoundError:
        raise InputError(f"there is no {kind} file named {str(path)!r}") from None
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def validate[Settings: BaseModel](kind: type[Settings], content: object, origin: object) -> Settings:
    """Check some settings, and name the first fault."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise InputError(f"{origin}: {place}{first['msg'].removeprefix('Value error, ')}") from error


def beside(file: Path, data: str) -> str | Path:
    """Return a release's name as it is, and a path as seen from a file's folder."""
    return data if is_named(data) else file.parent / Path(data).expanduser()
