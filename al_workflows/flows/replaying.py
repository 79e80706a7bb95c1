"""The replay of a release: rank the pool by each strategy, and trace each model's learning curve."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from jobflow import Flow, Job, Maker, OutputReference

from al_workflows.errors import InputError, as_seed, first_few
from al_workflows.evaluation.curves import TOLERANCE
from al_workflows.evaluation.splits import Split
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import IdsInput, Key, MaterialsInput, read_ids, stored
from al_workflows.flows.jobs import archive_job, fitting
from al_workflows.flows.presets import resolve_preset
from al_workflows.flows.ranking import rank_job, rank_pool
from al_workflows.flows.runs import RunInputs, check_name, close_run, open_run, other_targets
from al_workflows.flows.scoring import score_head
from al_workflows.flows.side_by_side import SideBySide
from al_workflows.flows.splitting import split_job
from al_workflows.models.catalog import ModelLike, resolve_model, resolve_models
from al_workflows.models.spec import ModelSpec
from al_workflows.parallel import usable_cores
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.growing import RandomSampling, Selector
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.ranking import Strategy
from al_workflows.stores.archive import make_key

_MOST_AT_ONCE = 8  # part of each job holds the GIL
_MATERIALS_AT_ONCE = 500_000  # each job has its own copy of the features


@dataclass
class ReplayMaker(Maker):
    """Measure how much of a release is redundant. The output is a `RunDoc`.

    Empty ``strategies``, ``models`` or ``fractions`` are the preset's. Random sampling and the whole pool
    are always included.
    """

    name: str = "replay"
    preset: str = "fast"
    strategies: Sequence[Strategy | str] = ()
    models: Sequence[ModelLike] = ()
    fractions: Sequence[float] = ()
    split: Split = field(default_factory=Split)
    tolerance: float = TOLERANCE
    """The relative rise in ID RMSE that counts as no loss."""
    seed: int = 0
    transfer_models: Sequence[ModelLike] = ()
    """Each of these also guides ``prune`` for every model, as the strategy ``prune-by-MODEL``."""
    transfer_targets: Sequence[str] = ()
    """Each also guides the pruning strategies, as ``STRATEGY-for-TARGET``. Materials need all the labels."""
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.seed = as_seed(self.seed)
        preset = resolve_preset(self.preset)
        strategies = [resolve_strategy(given, self.preset) for given in self.strategies or preset.strategies]
        if RandomSampling.name not in (strategy.name for strategy in strategies):
            strategies.insert(0, RandomSampling())
        models = resolve_models(self.models or preset.models)
        guides = resolve_models(self.transfer_models)
        self.strategies, self.models, self.transfer_models = strategies, models, guides
        self.transfer_targets = list(self.transfer_targets)
        self.fractions = sorted({*map(float, np.ravel(self.fractions).tolist() or preset.fractions), 1.0})

        named = [[each.name for each in listed] for listed in (strategies, models, guides)]
        for names in (*named, map(str.casefold, self.transfer_targets)):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InputError(f"{first_few(repeated)} is listed twice")
        if guides and not any(isinstance(strategy, Pruning) for strategy in strategies):
            raise InputError("transfer_models guide the strategy prune, which is not among the strategies")
        if self.transfer_targets and all(isinstance(strategy, Selector) for strategy in strategies):
            raise InputError("transfer_targets guide prune or error-reduction; add one to the strategies")
        if len(self.fractions) < 2 or not all(0 < fraction <= 1 for fraction in self.fractions):
            raise InputError(
                f"fractions must be above 0 and at most 1, one of them below 1, not {self.fractions}"
            )
        if not 0 < self.tolerance < 1:
            raise InputError(f"tolerance must be between 0 and 1, as 0.1 is for 10 %, not {self.tolerance}")
        if self.split.test_fraction == 0:
            raise InputError("a replay needs a test set, so test_fraction cannot be 0")

    def make(
        self,
        data: MaterialsInput,
        target: str,
        *,
        old_ids: IdsInput | None = None,
        run_name: str | None = None,
    ) -> Flow:
        """Replay ``data``. With ``old_ids``, those materials are the old release and the rest the OOD set."""
        readers, dataset = stored(data, target=target)
        id_readers, old = ([], None) if old_ids is None else stored(old_ids, read_ids)
        features = self.features_job(dataset, target)
        jobs = self.run_jobs(features.output, RunInputs(dataset, old, target, run_name, run_name))
        return Flow([*readers, *id_readers, features, *jobs], jobs[-1].output, name=self.name)

    def features_job(self, dataset: Key, target: str, after: Key | None = None) -> Job:
        """Return the job that computes all that the models and strategies read."""
        return self.featurizer.job_for(dataset, target, models=self.all_models, after=after)

    @property
    def all_models(self) -> list[ModelSpec]:
        """The judges, then the strategies' own models."""
        guides = (model for given in self.strategies for model in resolve_strategy(given).all_models)
        return [*map(resolve_model, [*self.models, *self.transfer_models]), *guides]

    def side_by_side(self, n_materials: int) -> SideBySide | None:
        """Return which jobs may run together in one process, if any."""
        at_once = min(usable_cores(), _MOST_AT_ONCE, _MATERIALS_AT_ONCE // n_materials)
        if at_once < 2 or not all(model.is_thread_safe for model in self.all_models):
            return None
        for model in self.all_models:  # threads that import one library at once can find it half made
            model.unfitted(seed=0)
        return SideBySide((rank_pool, score_head), at_once)

    def run_jobs(self, features: OutputReference, inputs: RunInputs) -> list[Job]:
        """Return the jobs that follow featurization. The last one's output is the `RunDoc`."""
        if inputs.name is not None:
            check_name(inputs.name)
        settings = {key: value for key, value in asdict(self).items() if key != "name"}
        run = archive_job("open run", open_run, settings=settings, **inputs._asdict())
        split = split_job(features, run.output.labelled, self.split, old_ids=inputs.old_ids, seed=self.seed)

        rankings: dict[str, Job] = {}
        scores: list[Job] = []
        arms: list[dict[str, Any]] = []
        old_release = {}
        for model in map(resolve_model, self.models):
            # All strategies end at the same fit, so only a model's first arm has a job for it.
            whole_pool: list[Job] = []
            for name, strategy, column in self._arms(model, inputs.target):
                ranking = rankings.setdefault(
                    make_key("arm", strategy, column),
                    rank_job(split.output.pool, strategy, seed=self.seed, column=column),
                )
                points = [
                    self._score_job(split, ranking.output.key, fraction, model)
                    for fraction in self.fractions[: len(self.fractions) - len(whole_pool)]
                ]
                scores += points
                keys = [point.output.key for point in points + whole_pool]
                arms.append(
                    {"strategy": name, "model": model.name, "ranking": ranking.output.key, "scores": keys}
                )
                whole_pool = whole_pool or points[-1:]
            if self.split.new_in_pool:
                scores.append(self._score_job(split, None, 1.0, model))
                old_release[model.name] = scores[-1].output.key

        summary = archive_job(
            "summarize", close_run, run=run.output, split=split.output.key, arms=arms, old_release=old_release
        )
        return [run, split, *rankings.values(), *scores, summary]

    def _arms(self, judge: ModelSpec, target: str) -> Iterator[tuple[str, Strategy, int]]:
        """Yield the name, the strategy and the guiding target's column of each of a judge's curves."""
        for strategy in map(resolve_strategy, self.strategies):
            yield strategy.name, _guided_by(strategy, judge), 0
            if isinstance(strategy, Pruning):
                for guide in map(resolve_model, self.transfer_models):
                    yield f"{strategy.name}-by-{guide.name}", replace(strategy, guide=guide), 0
            if not isinstance(strategy, Selector):
                for column, other in enumerate(other_targets(target, self.transfer_targets), 1):
                    yield f"{strategy.name}-for-{other}", _guided_by(strategy, judge), column

    def _score_job(self, split: Job, ranking: Key | None, fraction: float, model: ModelSpec) -> Job:
        return archive_job(
            fitting(f"score {model.name}", [model]),
            score_head,
            split=split.output.key,
            ranking=ranking,
            fraction=fraction,
            model=model,
            seed=self.seed,
        )


def _guided_by(strategy: Strategy, judge: ModelSpec) -> Strategy:
    """Give pruning the guide that suits a judge."""
    if not isinstance(strategy, Pruning):
        return strategy
    return replace(strategy, guide=strategy.guide_for(judge), light=False)
