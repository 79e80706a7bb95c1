"""The campaign: select, calculate, learn, repeat."""

import json
from dataclasses import dataclass, field

from jobflow import Flow, Job, Maker, Response

from al_workflows.dft.calibration import MIN_MATERIALS
from al_workflows.dft.catalog import LOOKUP, GivenLabels, RecipeLike, resolve_recipe, settings_text
from al_workflows.dft.recipe import Recipe
from al_workflows.errors import InputError, as_seed, first_few
from al_workflows.evaluation.labels import read_targets, single_target
from al_workflows.evaluation.splits import MAX_E_FORM, Split
from al_workflows.flows.dft.calculating import calculations_then
from al_workflows.flows.dft.campaign_rounds import Campaign, Method
from al_workflows.flows.dft.campaign_settings import Limits, Sampling
from al_workflows.flows.dft.orders import check_recipe
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import Key, MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, checkpointing, current_archive, fitting
from al_workflows.flows.runs import check_name
from al_workflows.flows.splitting import split_job
from al_workflows.materials import SYMBOLS, element_fractions
from al_workflows.models.catalog import ModelLike, resolve_model
from al_workflows.selection.catalog import resolve_selector
from al_workflows.selection.ranking import Strategy
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.batches import campaign_key
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import DatasetDoc, FeatureSet

_ROUNDS_IN_ONE_GO = 300  # run_locally recurses once a round


@dataclass
class CampaignMaker(Maker):
    """Buy the labels that teach most, round by round. The output is the key of a `CampaignDoc`."""

    name: str = "campaign"
    recipe: RecipeLike | GivenLabels = "qe-pbe"
    limits: Limits | None = None
    """Required."""
    strategy: Strategy | str = "variance-reduction"
    model: ModelLike = "ensemble"
    """The model whose error on the test set is followed."""
    sampling: Sampling = field(default_factory=Sampling)
    data_recipe: str | None = None
    """How the labelled data was calculated, if it has no ``recipe`` column."""
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.seed = as_seed(self.seed)
        method = self.method
        self.recipe = method.recipe
        self.strategy = method.strategy
        self.model = method.model
        self.limits = method.limits
        if 0 < self.sampling.calibrate < MIN_MATERIALS:
            raise InputError(
                f"calibrate needs at least {MIN_MATERIALS} materials, and several per element to be of use"
            )

    @property
    def method(self) -> Method:
        """The settings, resolved."""
        recipe = LOOKUP if self.recipe == LOOKUP.name else self.recipe
        return Method(
            recipe if isinstance(recipe, GivenLabels) else resolve_recipe(recipe),
            resolve_selector(self.strategy),
            resolve_model(self.model),
            self.sampling,
            self.limits or Limits(),
        )

    def make(
        self,
        data: MaterialsInput | None,
        candidates: MaterialsInput,
        target: str,
        campaign_name: str,
        revision: int = 0,
    ) -> Flow:
        """Start or continue the campaign of this name. ``revision`` only tells one start from another."""
        check_name(campaign_name)
        readers, known = ([], None) if data is None else stored(data, target=target)
        more_readers, offered = stored(candidates)
        begun = archive_job(
            "open campaign",
            open_campaign,
            maker=self,
            data=known,
            candidates=offered,
            target=target,
            name=campaign_name,
            revision=revision,
        )
        preparing, inputs = self.preparation(known, begun.output.candidates, target)
        first = _round_job(self, begun.output.key, closing=None, number=0, **inputs)
        return Flow([*readers, *more_readers, begun, *preparing, first], begun.output.key, name=self.name)

    def preparation(
        self, data: Key | None, candidates: Key, target: str
    ) -> tuple[list[Job], dict[str, Key | None]]:
        """Return the jobs that featurize both data sets, and their outputs ``candidates`` and ``split``."""
        models = self.method.all_models
        offered = self.featurizer.job_for(candidates, models=models)
        if data is None:
            return [offered], {"candidates": offered.output, "split": None}
        features = self.featurizer.job_for(data, target, models=models, after=offered.output)
        split = split_job(features.output, target, Split("random", 0, self.max_e_form), minimum=1)
        return [offered, features, split], {"candidates": offered.output, "split": split.output.key}


def open_campaign(
    maker: CampaignMaker, data: str | None, candidates: str, target: str, name: str, revision: int
) -> CampaignDoc:
    """Store what `describe_campaign` returns."""
    archive = current_archive()
    return archive.put(describe_campaign(archive, maker, data, candidates, target, name))


def describe_campaign(
    archive: Archive, maker: CampaignMaker, data: str | None, candidates: str, target: str, name: str
) -> CampaignDoc:
    """Return the stored campaign of this name or a new one, after refusing what could not work."""
    recipe = maker.method.recipe
    offered = archive.get(DatasetDoc, candidates)
    if not offered.has_structures:
        raise InputError(f"DFT needs structures, and {offered.name} has only features")
    if isinstance(recipe, Recipe):
        check_recipe(recipe, candidate_elements(archive, offered, maker.sampling), [target])
    elif recipe == LOOKUP:
        single_target(archive.blobs.get_table(offered.columns), target)
    if data is None and maker.sampling.calibrate:
        raise InputError("calibration needs labelled data")
    data_recipe = None if data is None else _recipe_of(archive, archive.get(DatasetDoc, data), maker, target)

    # Without the marks by which jobflow would turn the settings back into objects.
    settings = json.loads(settings_text(maker).replace('"@', '"'))
    study = make_key(
        "campaign 1", data, candidates, target, {key: settings[key] for key in settings.keys() - {"limits"}}
    )
    earlier = archive.find(CampaignDoc, campaign_key(name))
    if earlier and earlier.rounds:
        if earlier.study != study:
            raise InputError(
                f"the campaign {name!r} has other data or settings; only its limits may change. "
                "Choose another name: calculations that are done will be reused"
            )
        return earlier.model_copy(update={"settings": settings})
    return CampaignDoc(
        key=campaign_key(name),
        name=name,
        study=study,
        data=data,
        candidates=candidates,
        source=offered.name,
        target=target,
        recipe=recipe.name,
        seed=maker.seed,
        settings=settings,
        references=recipe.tabulated_references() if isinstance(recipe, Recipe) else None,
        calibrated_to=data_recipe if maker.sampling.calibrate else None,
    )


def candidate_elements(archive: Archive, candidates: DatasetDoc, sampling: Sampling) -> list[str]:
    """Return the elements that a campaign may be asked to calculate."""
    compositions = archive.blobs.get_table(candidates.facts)["composition"].unique().to_pylist()
    present = {SYMBOLS[number] for number in element_fractions(compositions).nonzero()[1].tolist()}
    return sorted(present & {*(sampling.elements or SYMBOLS[1:])})


def _recipe_of(archive: Archive, data: DatasetDoc, maker: CampaignMaker, target: str) -> str:
    """Return the recipe of the starting labels. Refuse to mix another one's with them uncalibrated."""
    columns = archive.blobs.get_table(data.columns)
    recipe = maker.method.recipe
    names = [None]
    if "recipe" in columns.column_names:
        names = columns["recipe"].filter(read_targets(columns, target).reasons == "").unique().to_pylist()
    # A calibrated label, such as qe-pbe>vasp-mp, is on the scale of the second recipe.
    declared = {(name or maker.data_recipe or "").strip().split(">")[-1] for name in names}
    if len({name.lower() for name in declared}) > 1:
        raise InputError(
            f"{data.name} mixes labels of the recipes "
            f"{first_few(sorted(name or 'unknown' for name in declared))}"
        )
    own = declared.pop() if declared else recipe.name
    if maker.sampling.calibrate and not data.has_structures:
        raise InputError(f"calibration needs structures, and {data.name} has only features")
    if maker.sampling.calibrate or own.lower() == recipe.name.lower() or recipe == LOOKUP:
        return own or data.name
    if not own:
        raise InputError(
            f"{data.name} does not say how its labels were calculated. If that was {recipe.name}, "
            f"set data_recipe: {recipe.name} or add a recipe column; "
            "if not, set calibrate to a number of materials to recalculate"
        )
    raise InputError(
        f"the labels of {data.name} are from {own}, and would be mixed with those of {recipe.name}. "
        "Use the same recipe, or set calibrate to a number of materials to recalculate"
    )


def _round_job(maker: CampaignMaker, key: Key, **arguments: object) -> Job:
    name = fitting("campaign round", maker.method.all_models)
    return archive_job(name, advance, maker=maker, key=key, **arguments)


@checkpointing()
def advance(
    maker: CampaignMaker,
    key: str,
    candidates: FeatureSet,
    split: str | None,
    closing: str | None,
    number: int,
    after: object = None,
) -> Response[None]:
    """Close the round whose calculations have ended, then stop or start the next.

    All state is in the store, so this may run twice, or take up a campaign that was killed.
    """
    archive = current_archive()
    campaign = Campaign(archive, archive.get(CampaignDoc, key), maker.method, candidates, split)
    is_open = bool(campaign.rounds) and not campaign.rounds[-1].is_closed
    if is_open and (campaign.rounds[-1].key == closing or not campaign.due()):
        campaign.close()
        is_open = False
    if not is_open and (reason := _stop_or_open(campaign, number)):
        campaign.update(stopped=reason, has_failed=bool(campaign.failure()), is_waiting=False)
        return Response()
    due = campaign.due()
    campaign.update(
        stopped=None, has_failed=False, is_waiting=bool(due) and isinstance(maker.recipe, GivenLabels)
    )
    if campaign.doc.is_waiting:
        return Response()
    following = _round_job(
        maker, key, candidates=candidates, split=split, closing=campaign.rounds[-1].key, number=number + 1
    )
    return Response(addition=calculations_then(due, following))


def _stop_or_open(campaign: Campaign, number: int) -> str | None:
    """Open the next round, or say why there is none."""
    limits = campaign.method.limits
    if reason := campaign.failure() or limits.reached(campaign.rounds):
        return reason
    if number == _ROUNDS_IN_ONE_GO:
        return f"{_ROUNDS_IN_ONE_GO} rounds have run in one go; start it again to go on"
    plan = campaign.plan()
    campaign.list_left_out()
    if plan.batch.n_orders or plan.batch.n_passed_over:
        campaign.open(plan)
        return None
    return "no candidate is left" if campaign.is_exhausted else "the budget is spent"
