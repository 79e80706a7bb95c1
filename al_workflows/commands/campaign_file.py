"""A campaign's settings, validated once and turned into its Maker."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from al_workflows.commands.settings_file import (
    ModelEntry,
    StrategyEntry,
    Strict,
    beside,
    commas_make_a_list,
    read_yaml,
    validate,
)
from al_workflows.dft.catalog import GivenLabels
from al_workflows.errors import InputError
from al_workflows.evaluation.splits import MAX_E_FORM
from al_workflows.flows.dft.campaign_settings import Limits, Sampling
from al_workflows.flows.dft.campaigning import CampaignMaker
from al_workflows.flows.runs import as_name
from al_workflows.materials import element_symbols


class CampaignSettings(Strict):
    """The keys of a campaign. `Limits`, `Sampling` and `CampaignMaker` describe them."""

    name: str
    data: Any = None
    candidates: Any
    target: str
    recipe: Any
    external: bool = False
    data_recipe: str | None = None
    budget: int | None = None
    cost_budget: float | None = None
    target_error: float | None = None
    patience: int | None = None
    min_gain: float = Field(Limits.min_gain, ge=0, lt=1)
    batch: int | None = Field(None, ge=1)
    test: int | None = Field(None, ge=0)
    calibrate: int = Field(0, ge=0)
    elements: Annotated[list[str], commas_make_a_list] = []
    max_sites: int | None = Field(None, ge=1)
    keep_implausible: bool = False
    strategy: Any = CampaignMaker.strategy
    model: Any = CampaignMaker.model
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0

    def maker(self) -> CampaignMaker:
        """Return the Maker that these settings describe."""
        recipe, strategy, model = self.recipe, self.strategy, self.model
        if self.external and not isinstance(recipe, str):
            raise InputError("with external: true, recipe is only a name for how you calculate the labels")
        if self.external:
            recipe = GivenLabels(recipe, "import")
        if isinstance(strategy, dict):
            strategy = validate(StrategyEntry, strategy, "strategy").build("paper")
        if isinstance(model, dict):
            model = validate(ModelEntry, model, "model").build()
        values: dict[str, Any] = dict(self) | {"elements": element_symbols(self.elements)}
        limits = Limits(**{field.name: values[field.name] for field in fields(Limits)})
        sampling = Sampling(**{field.name: values[field.name] for field in fields(Sampling)})
        return CampaignMaker(
            "campaign",
            recipe,
            limits,
            strategy,
            model,
            sampling,
            self.data_recipe,
            self.max_e_form,
            self.seed,
        )


def read_campaign(given: str | Path | Mapping[str, Any], budget: int | None) -> CampaignSettings:
    """Read a mapping or a file. A file's paths start from its folder, and its name is the default name."""
    if isinstance(given, Mapping):
        settings = validate(CampaignSettings, dict(given), "the campaign")
    else:
        path = Path(given).expanduser()
        content = read_yaml(path, "campaign")
        settings = validate(
            CampaignSettings,
            {"name": as_name(path.stem), **content} if isinstance(content, dict) else content,
            path,
        )
        settings.data = settings.data and beside(path, str(settings.data))
        settings.candidates = beside(path, str(settings.candidates))
    return settings if budget is None else settings.model_copy(update={"budget": budget})
