"""The replay of a release: rank the pool by each strategy, and trace each model's learning curve."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jobflow import Flow, Job, Maker

from al_workflows.errors import InputError, first_few
from al_workflows.evaluation.curves import TOLERANCE, informative_fraction
from al_workflows.evaluation.labels import single_target
from al_workflows.evaluation.splits import Split
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import IdsInput, MaterialsInput, read_ids, stored
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.flows.presets import resolve_preset
from al_workflows.flows.ranking import rank_job
from al_workflows.flows.scoring import score_head
from al_workflows.flows.splitting import split_jobs
from al_workflows.models.catalog import ModelLike, resolve_model
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.growing import RandomSampling
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.ranking import Strategy
from al_workflows.stores.archive import make_key
from al_workflows.stores.documents import Curve, CurvePoint, DatasetDoc, RunDoc, ScoreDoc, SplitDoc
from al_workflows.stores.queries import run_key

_RUN_NAME = re.compile(r"\w[\w.+-]{0,99}")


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
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        preset = resolve_preset(self.preset)
        strategies = [resolve_strategy(given, self.preset) for given in self.strategies or preset.strategies]
        if RandomSampling.name not in (strategy.name for strategy in strategies):
            strategies.insert(0, RandomSampling())
        models = [resolve_model(given) for given in self.models or preset.models]
        self.strategies, self.models = strategies, models
        self.fractions = sorted({*map(float, list(self.fractions) or preset.fractions), 1.0})

        for names in ([strategy.name for strategy in strategies], [model.name for model in models]):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InputError(f"{first_few(repeated)} is listed twice")
        if len(self.fractions) < 2 or not all(0 < fraction <= 1 for fraction in self.fractions):
            raise InputError(
                f"fractions must be above 0 and at most 1, one of them below 1, not {self.fractions}"
            )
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
        if run_name is not None and not _RUN_NAME.fullmatch(run_name):
            raise InputError(f"a run's name is up to 100 letters, digits and . + - _, not {run_name!r}")
        readers, dataset = stored(data)
        id_readers, old = ([], None) if old_ids is None else stored(old_ids, read_ids)
        settings = {key: value for key, value in asdict(self).items() if key != "name"}
        run = archive_job(
            "open run",
            open_run,
            name=run_name,
            dataset=dataset,
            target=target,
            old_ids=old,
            settings=settings,
        )
        features, split = split_jobs(
            self.featurizer, run.output.dataset, run.output.target, self.split, old_ids=old, seed=self.seed
        )

        rankings: dict[str, Job] = {}
        scores: list[Job] = []
        arms: list[dict[str, Any]] = []
        for model in map(resolve_model, self.models):
            for strategy in (_guided_by(resolve_strategy(given), model) for given in self.strategies):
                ranking = rankings.setdefault(
                    make_key("arm", strategy), rank_job(split.output.pool, strategy, seed=self.seed)
                )
                # All strategies end at the same fit, so only a model's first arm has a job for it.
                whole_pool = arms[-1]["scores"][-1:] if arms and arms[-1]["model"] == model.name else []
                points = [
                    self._score_job(split, ranking, fraction, model)
                    for fraction in self.fractions[: len(self.fractions) - len(whole_pool)]
                ]
                scores += points
                keys = [point.output.key for point in points] + whole_pool
                arms.append(
                    {
                        "strategy": strategy.name,
                        "model": model.name,
                        "ranking": ranking.output.key,
                        "scores": keys,
                    }
                )

        summary = archive_job("summarize", close_run, run=run.output, split=split.output.key, arms=arms)
        jobs: list[Flow | Job] = [
            *readers,
            *id_readers,
            run,
            features,
            split,
            *rankings.values(),
            *scores,
            summary,
        ]
        return Flow(jobs, summary.output, name=self.name)

    def _score_job(self, split: Job, ranking: Job, fraction: float, model: ModelSpec) -> Job:
        return archive_job(
            f"score {model.name}",
            score_head,
            split=split.output.key,
            ranking=ranking.output.key,
            fraction=fraction,
            model=model,
            seed=self.seed,
        )


def _guided_by(strategy: Strategy, judge: ModelSpec) -> Strategy:
    """Let a model prune for itself where pruning has no guide of its own, as in the paper."""
    return (
        replace(strategy, guide=judge)
        if isinstance(strategy, Pruning) and strategy.guide is None
        else strategy
    )


def open_run(
    name: str | None, dataset: str, target: str, old_ids: str | None, settings: dict[str, Any]
) -> RunDoc:
    """Record a run as begun. A finished run of other inputs or settings keeps its name."""
    archive = current_archive()
    data = archive.get(DatasetDoc, dataset)
    target = single_target(archive.blobs.get_table(data.columns), target)
    study = make_key("study", dataset, target, old_ids, settings)
    name = name or re.sub(r"[^\w.+]+", "-", f"{Path(data.name).stem[:40]}-{target[:40]}-{study[:6]}").lstrip(
        "-.+"
    )
    earlier = archive.find(RunDoc, run_key(name))
    if earlier and earlier.study == study:
        return earlier
    if earlier and earlier.curves:
        raise InputError(f"a finished run named {name!r} has other data or settings: choose another name")
    run = RunDoc(
        key=run_key(name),
        name=name,
        study=study,
        dataset=dataset,
        source=data.name,
        note=data.note,
        target=target,
        seed=settings["seed"],
        tolerance=settings["tolerance"],
        settings=settings,
    )
    return archive.put(run)


def close_run(run: RunDoc, split: str, arms: list[dict[str, Any]]) -> RunDoc:
    """Gather each arm's scores into a curve, and record the run as finished."""
    archive = current_archive()
    data = archive.get(SplitDoc, split)
    groups = archive.blobs.get_table(data.id_test)["group"].to_numpy()
    fractions = run.settings["fractions"]
    curves = []
    for arm in arms:
        scores = [archive.get(ScoreDoc, key) for key in arm["scores"]]
        residuals = np.array([archive.blobs.get_table(score.id_residuals)["residual"] for score in scores])
        points = [
            CurvePoint(fraction=fraction, n_train=score.n_train, **dict(score.errors))
            for fraction, score in zip(fractions, scores, strict=True)
        ]
        informative = informative_fraction(
            np.array(fractions), residuals, groups=groups, tolerance=run.tolerance, seed=run.seed
        )
        curves.append(
            Curve(
                strategy=arm["strategy"],
                model=arm["model"],
                ranking=arm["ranking"],
                points=points,
                informative=informative,
            )
        )
    earlier = archive.find(RunDoc, run.key)
    if earlier and earlier.curves and earlier.study != run.study:
        raise InputError(
            f"another run took the name {run.name!r} meanwhile: repeat this one under another name"
        )
    return archive.put(run.model_copy(update={"split": data, "curves": curves}))
