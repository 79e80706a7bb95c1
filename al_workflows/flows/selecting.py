"""Which materials to calculate next."""

import logging
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
from jobflow import Flow, Job, Maker
from monty.json import MSONable

from al_workflows.arrays import Floats
from al_workflows.errors import InputError, as_seed, first_few, whole_number
from al_workflows.evaluation.labels import find_column, read_numbers
from al_workflows.evaluation.splits import MAX_E_FORM, Split
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, checkpointing, current_archive, fitting
from al_workflows.flows.offers import read_offer
from al_workflows.flows.ranking import store_ranking
from al_workflows.flows.splitting import split_job
from al_workflows.materials import dropped_table, site_cost
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.catalog import resolve_selector
from al_workflows.selection.growing import Selector
from al_workflows.selection.ranking import Ranking, Strategy
from al_workflows.selection.screening import repeats, within_budget
from al_workflows.stores.archive import fit_key
from al_workflows.stores.documents import FeatureSet, SelectionDoc, SplitDoc

DEFAULT_COUNT = 200
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch(MSONable):
    """How many candidates to choose, and from which."""

    n: int | None = None
    """200 by default; with a budget, as many as it pays for."""
    budget: float | None = None
    cost: str | None = None
    """The candidates' column of costs; by default a cost is the number of sites cubed."""
    keep_implausible: bool = False

    def __post_init__(self) -> None:
        if self.n is not None:
            object.__setattr__(self, "n", whole_number("n", self.n, 1))
        if self.budget is not None and not self.budget > 0:
            raise InputError(f"the budget must be above 0, not {self.budget}")


@dataclass
class SelectMaker(Maker):
    """Choose the candidates most worth labelling. The output has a ``selection`` and a ``split``."""

    name: str = "select"
    strategy: Strategy | str = "variance-reduction"
    batch: Batch = field(default_factory=Batch)
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.seed = as_seed(self.seed)
        self.strategy = resolve_selector(self.strategy)

    def make(self, data: MaterialsInput | None, candidates: MaterialsInput, target: str | None) -> Flow:
        """Learn from the labelled ``data``, if there is any, and choose among ``candidates``."""
        models = _models_fitted(resolve_selector(self.strategy), data)
        offered = self.featurizer.make(candidates, models)
        jobs: list[Flow | Job] = [offered]
        split = None
        if data is not None:
            if target is None:
                raise InputError("labelled data needs a target: name the column to learn")
            readers, dataset = stored(data, target=target)
            features = self.featurizer.job_for(dataset, target, models=models, after=offered.output)
            split = split_job(features.output, target, Split("random", 0, self.max_e_form), minimum=1)
            jobs += [*readers, features, split]
        selection = archive_job(
            fitting(self.name, models),
            select_batch,
            split=None if split is None else split.output.key,
            candidates=offered.output,
            strategy=self.strategy,
            batch=self.batch,
            seed=self.seed,
        )
        output = {"selection": selection.output, "split": None if split is None else split.output}
        return Flow([*jobs, selection], output, name=self.name)


@checkpointing()
def select_batch(
    split: str | None, candidates: FeatureSet, strategy: Selector, batch: Batch, seed: int
) -> SelectionDoc:
    """Choose among the candidates that are new and plausible. Their own labels, if any, are not read."""
    archive = current_archive()
    key = fit_key("selection 4", split, candidates.dataset, candidates.method, strategy, batch, seed)
    if found := archive.find(SelectionDoc, key):
        return found
    known = None if split is None else archive.get(SplitDoc, split)
    models = _models_fitted(strategy, known)
    offer = read_offer(archive, known, candidates, models, keep_implausible=batch.keep_implausible)
    labelled, _, features, columns, facts, compositions, reasons = offer
    strategy.check(labelled)
    if len(labelled.labels) < strategy.min_labels:
        raise InputError(
            f"too few labelled rows: {strategy.name} needs {strategy.min_labels} and has "
            f"{len(labelled.labels)}. variance-reduction can start with none"
        )

    costs = _costs(batch, columns, facts)
    if costs is not None:
        offer.leave_out(~(costs > 0), "it has no cost above 0")
        offer.leave_out(costs > (batch.budget or np.finfo(float).max), "it costs more than the budget")
    rows = np.flatnonzero(reasons == "")
    costs = None if costs is None else costs[rows]
    n = batch.n or DEFAULT_COUNT
    if costs is not None and batch.budget is not None:
        n = max(1, len(within_budget(np.sort(costs), batch.budget)[: batch.n]))
    if len(rows) < n:
        counts = (
            f"{count} as {reason}" for reason, count in pd.Series(reasons).value_counts().items() if reason
        )
        raise InputError(
            f"cannot select {n} materials: only {len(rows)} of the {len(reasons)} candidates can be chosen. "
            f"Left out: {first_few(counts) or 'none'}"
        )

    logger.info("Selecting among %s candidates by %s", f"{len(rows):,}", strategy.name)
    chosen = strategy.select(labelled, features[rows], n=n, rng=np.random.default_rng(seed), costs=costs)
    picks, taken = rows[chosen.positions], np.arange(n)
    again = repeats(np.asarray(features), compositions, picks)
    if costs is not None and batch.budget is not None:
        reasons[picks[again]] = "it has the features of a better pick"
        taken = taken[~again][within_budget(costs[chosen.positions[~again]], batch.budget)]
    elif again.any():
        logger.warning("%s of the %s picks have the features of better ones", f"{again.sum():,}", f"{n:,}")
    ranking = Ranking(picks[taken], chosen.scores[taken], np.zeros_like(taken))
    return archive.put(
        SelectionDoc(
            key=key,
            strategy=asdict(strategy),
            seed=seed,
            **store_ranking(archive, ranking, columns["material_id"]),
            dropped=archive.blobs.put_table(dropped_table(columns["material_id"].to_numpy(), reasons)),
            cost=None if costs is None else costs[chosen.positions[taken]].sum(),
        )
    )


def _models_fitted(strategy: Selector, labelled: object | None) -> list[ModelSpec]:
    """A first batch fits no model, so it needs no features but the descriptors."""
    return [] if labelled is None else strategy.all_models


def _costs(batch: Batch, columns: pa.Table, facts: pa.Table) -> Floats | None:
    if batch.cost is not None:
        return read_numbers(columns, find_column(columns, batch.cost, kind="cost column"))
    return None if batch.budget is None else site_cost(facts["n_sites"].to_numpy())
