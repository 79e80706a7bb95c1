"""Active learning: the loop that grows a training set, and its random baseline."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from al_workflows.arrays import Floats
from al_workflows.selection.ranking import Pool, Round, Strategy, at_random, placed_and_open

MIN_START = 5


@dataclass(frozen=True)
class Selector(Strategy):
    """A strategy that chooses among candidates without their labels.

    Replayed on a pool, it starts from a random batch and is shown only the labels that it has asked for.
    """

    start_fraction: float = 0.01
    """Share of the pool in the first batch."""
    batch_fraction: float = 0.01
    """Share of the pool in each later batch."""
    growth: float = 0.0
    """A batch is at least this share of what is labelled already, which saves the large late rounds."""

    @abstractmethod
    def select(self, labelled: Pool, candidates: Floats, *, n: int, rng: np.random.Generator) -> Round:
        """Return the ``n`` rows of ``candidates`` most worth labelling."""

    def next_round(self, pool: Pool, history: Sequence[Round], rng: np.random.Generator) -> Round:
        size = len(pool.labels)
        asked, candidates = placed_and_open(size, history)
        if not history:
            return at_random(candidates, n=max(MIN_START, round(self.start_fraction * size)), rng=rng)
        n = min(len(candidates), max(1, round(self.batch_fraction * size), round(self.growth * len(asked))))
        batch = self.select(
            Pool(pool.features[asked], pool.labels[asked]), pool.features[candidates], n=n, rng=rng
        )
        return batch._replace(positions=candidates[batch.positions])


@dataclass(frozen=True)
class RandomSampling(Selector):
    """The baseline: a random order."""

    name: str = "random"
    start_fraction: float = 1.0

    def select(self, labelled: Pool, candidates: Floats, *, n: int, rng: np.random.Generator) -> Round:
        return at_random(np.arange(len(candidates)), n=n, rng=rng)
