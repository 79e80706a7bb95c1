"""The loop that grows a training set, and its random baseline."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from al_workflows.arrays import Floats
from al_workflows.models.inputs import Rows
from al_workflows.selection.ranking import Pool, Round, Strategy, at_random, placed_and_open

MIN_START = 5


@dataclass(frozen=True)
class Growing(Strategy):
    """A strategy that adds a batch to the training set each round."""

    start_fraction: float = 0.01
    """Share of the pool in the first batch."""
    batch_fraction: float = 0.01
    """Share of the pool in each later batch."""
    growth: float = 0.0
    """A batch is at least this share of what is chosen already, which saves the large late rounds."""
    stop_fraction: float = 1.0
    """Once this share of the pool is chosen, one last round ranks all the rest."""

    def batch_size(self, pool_size: int, n_chosen: int) -> int:
        """Return the size of the next batch, if that many are left."""
        if not n_chosen:
            return max(MIN_START, round(self.start_fraction * pool_size))
        if n_chosen >= self.stop_fraction * pool_size:
            return pool_size - n_chosen
        return max(1, round(self.batch_fraction * pool_size), round(self.growth * n_chosen))


@dataclass(frozen=True)
class Selector(Growing):
    """Active learning: a strategy that chooses among candidates without their labels.

    Replayed on a pool, it is shown only the labels that it has asked for.
    """

    min_labels: ClassVar[int] = MIN_START
    """Unless this is 0, a replay starts from a random batch."""

    @abstractmethod
    def select(
        self,
        labelled: Pool,
        candidates: Rows,
        *,
        n: int,
        rng: np.random.Generator,
        costs: Floats | None = None,
    ) -> Round:
        """Return the ``n`` rows of ``candidates`` most worth labelling, per unit of cost if that is given."""

    def choose(
        self,
        labelled: Pool,
        candidates: Rows,
        *,
        n: int,
        rng: np.random.Generator,
        costs: Floats | None = None,
    ) -> Round:
        """Do `select`, or choose at random while there are too few labels for it."""
        if len(labelled.labels) < self.min_labels:
            return at_random(np.arange(len(candidates)), n=n, rng=rng)
        return self.select(labelled, candidates, n=n, rng=rng, costs=costs)

    def next_round(self, prepared: Pool, history: Sequence[Round], rng: np.random.Generator) -> Round:
        features, labels, costs = prepared
        asked, candidates = placed_and_open(len(labels), history)
        n = min(len(candidates), self.batch_size(len(labels), len(asked)))
        labelled = Pool(features[asked], labels[asked])
        costs = None if costs is None else costs[candidates]
        batch = self.choose(labelled, features[candidates], n=n, rng=rng, costs=costs)
        return batch._replace(positions=candidates[batch.positions])


@dataclass(frozen=True)
class RandomSampling(Selector):
    """The baseline: a random order, whatever the costs."""

    name: str = "random"
    start_fraction: float = 1.0
    several_targets: ClassVar[bool] = True
    min_labels: ClassVar[int] = 0

    def select(
        self,
        labelled: Pool,
        candidates: Rows,
        *,
        n: int,
        rng: np.random.Generator,
        costs: Floats | None = None,
    ) -> Round:
        return at_random(np.arange(len(candidates)), n=n, rng=rng)
