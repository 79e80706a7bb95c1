"""Which materials to keep."""

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from jobflow import Flow, Job, Maker
from pydantic import BaseModel, Field

from al_workflows.arrays import Floats, rmse
from al_workflows.errors import InputError, as_seed
from al_workflows.evaluation.curves import head_size
from al_workflows.evaluation.splits import MAX_E_FORM, Split
from al_workflows.evaluation.validation import are_wild, loses_little
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, current_archive, fitting
from al_workflows.flows.ranking import rank_job
from al_workflows.flows.scoring import score_head
from al_workflows.flows.splitting import split_job
from al_workflows.models.catalog import ModelLike, resolve_model
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.ranking import Strategy
from al_workflows.stores.documents import RankingDoc, SplitDoc

_SMALLEST_SHARE = 0.02
_BISECTIONS = 6  # to within 6 % of the size


class Kept(BaseModel):
    """How much of a ranking to keep."""

    n: int
    rmses: list[float] = Field([], description="Per target, on the validation split, if there was one.")
    full_rmses: list[float] = []
    n_full: int = Field(0, description="How many materials gave the full RMSEs.")
    suspects: list[str] = Field([], description="Held-out materials whose wild labels were not counted.")


@dataclass
class PruneMaker(Maker):
    """Rank a data set and say how much to keep. The output has a ``ranking``, a ``split`` and ``kept``."""

    name: str = "prune"
    strategy: Strategy | str = "error-reduction"
    keep: float | None = None
    """None holds out a tenth, and finds the smallest head with which ``judge`` loses under 10 % on it."""
    judge: ModelLike = "xgb-fast"
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.seed = as_seed(self.seed)
        self.strategy = resolve_strategy(self.strategy)
        self.judge = resolve_model(self.judge)
        if self.keep is not None and not 0 < self.keep <= 1:
            raise InputError(f"keep is a share of the data, above 0 and at most 1, not {self.keep}")

    def make(self, data: MaterialsInput, target: str) -> Flow:
        """Prune a file, a named release or a stored data set, for one target or several joined by commas."""
        readers, dataset = stored(data, target=target)
        division = (
            Split("random", 0, self.max_e_form) if self.keep else Split("copies", max_e_form=self.max_e_form)
        )
        strategy = resolve_strategy(self.strategy)
        judges = [] if self.keep else [resolve_model(self.judge)]
        features = self.featurizer.job_for(dataset, target, models=[*strategy.all_models, *judges])
        split = split_job(features.output, target, division, seed=self.seed)
        ranking = rank_job(split.output.pool, strategy, seed=self.seed, fraction=self.keep or 1.0)
        kept = archive_job(
            fitting("size the subset", judges),
            size_subset,
            split=split.output.key,
            ranking=ranking.output.key,
            keep=self.keep,
            judge=self.judge,
            seed=self.seed,
        )
        jobs: list[Flow | Job] = [*readers, features, split, ranking, kept]
        return Flow(
            jobs, {"ranking": ranking.output, "split": split.output, "kept": kept.output}, name=self.name
        )


def size_subset(split: str, ranking: str, keep: float | None, judge: ModelSpec, seed: int) -> Kept:
    """Return the share asked for or else, by bisection, the smallest head that serves every target."""
    archive = current_archive()
    data = archive.get(SplitDoc, split)
    if keep is not None:
        return Kept(n=head_size(keep, data.n_pool))

    @cache
    def errors(fraction: float) -> Floats:
        scores = (
            score_head(split, ranking, fraction, judge, seed, column) for column in range(len(data.targets))
        )
        return np.array([archive.blobs.get_table(score.id_residuals)["residual"] for score in scores])

    # Suspect labels end the ranking. If they spoil the whole pool's model, the rest sets the standard.
    n_suspects = len(archive.blobs.get_table(archive.get(RankingDoc, ranking).suspects))
    trusted = 1 - n_suspects / data.n_pool
    wild = np.any([are_wild(each) for each in errors(trusted)], axis=0)

    def sound_errors(fraction: float) -> Floats:
        return errors(fraction)[:, ~wild]

    whole = min(trusted, 1.0, key=lambda share: math.prod(map(rmse, sound_errors(share))))
    too_small, enough, full = _SMALLEST_SHARE, whole, sound_errors(whole)
    for _ in range(_BISECTIONS):
        middle = round((too_small * enough) ** 0.5, 3)
        if all(map(loses_little, sound_errors(middle), full, strict=True)):
            enough = middle
        else:
            too_small = middle
    return Kept(
        n=head_size(enough, data.n_pool),
        n_full=head_size(whole, data.n_pool),
        rmses=list(map(rmse, sound_errors(enough))),
        full_rmses=list(map(rmse, full)),
        suspects=archive.blobs.get_table(data.id_test)["material_id"].filter(wild).to_pylist(),
    )
