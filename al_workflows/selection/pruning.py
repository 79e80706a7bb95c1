"""The paper's pruning: drop what a model of the rest already predicts well."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from al_workflows.models.catalog import RF_LIGHT, XGB, XGB_LIGHT
from al_workflows.models.spec import FOREST, ModelSpec
from al_workflows.selection.growing import MIN_START
from al_workflows.selection.ranking import (
    Pool,
    Round,
    Strategy,
    at_random,
    draw_seed,
    highest,
    placed_and_open,
)


@dataclass(frozen=True)
class Pruning(Strategy):
    """Each round, fit on four fifths of what is left and drop the easiest of the other fifth.

    The order of dropping, reversed, is the ranking.
    """

    name: str = "prune"
    guide: ModelSpec | None = None
    """None lets each model of a replay prune for itself; elsewhere the paper's XGB stands in for it."""
    light: bool = False
    """With no guide, a light forest prunes for a forest, and light boosting for any other model."""
    error_factor: float = 0.5
    """Drop errors below this multiple of the first round's held-out MAE."""
    batch_fraction: float = 0.01
    """Drop at least this share of the pool, or the whole held-out fifth if that is less."""
    batch_cap: float = 1.0
    """The share of the held-out fifth that ``batch_fraction`` may force out."""
    stop_fraction: float = 0.05
    """This share of the pool is never pruned: it heads the ranking, in random order."""

    @property
    def best_first(self) -> bool:
        return False

    def guide_for(self, judge: ModelSpec) -> ModelSpec:
        """Return the model that prunes for a judge."""
        twin = RF_LIGHT if judge.estimator == FOREST else XGB_LIGHT
        return self.guide or (twin if self.light else judge)

    def next_round(self, prepared: Pool, history: Sequence[Round], rng: np.random.Generator) -> Round:
        features, labels, _ = prepared
        size = len(labels)
        _, left = placed_and_open(size, history)
        spare = len(left) - max(MIN_START, round(self.stop_fraction * size))
        if spare <= 0:
            return at_random(left, n=len(left), rng=rng)

        held_out, training = np.split(rng.permutation(left), [len(left) // 5])
        training.sort()
        model = self.guide_for(XGB).fit(features[training], labels[training], seed=draw_seed(rng))
        errors = np.abs(model.predict(features[held_out]) - labels[held_out])
        threshold = history[0].threshold if history else self.error_factor * float(errors.mean())

        forced = min(round(self.batch_fraction * size), round(self.batch_cap * len(held_out)))
        n = min(spare, max(1, forced, int((errors < threshold).sum())))
        by_error = highest(errors, n=len(errors), rng=rng)
        return Round(held_out[by_error.positions[-n:]], by_error.scores[-n:], threshold)
