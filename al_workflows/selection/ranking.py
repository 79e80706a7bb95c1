"""What every strategy is: rounds that put a pool in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from monty.json import MSONable

from al_workflows.arrays import Floats, Ints
from al_workflows.errors import InputError
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import ModelSpec


class Pool(NamedTuple):
    """The materials that a strategy puts in order."""

    features: Rows
    """(materials, features); `numpy.asarray` makes it a matrix."""
    labels: Floats
    """(materials,), or (materials, targets)"""
    costs: Floats | None = None
    """(materials,) what each label costs, if they differ."""

    @property
    def targets(self) -> Floats:
        """The labels, with one row per target."""
        return np.atleast_2d(self.labels.T)


class Round(NamedTuple):
    """The materials whose place one round settled, most valuable first."""

    positions: Ints
    scores: Floats
    """The strategy's own measure of each one's value; NaN where the choice was random."""
    threshold: float = float("nan")
    """A number that the strategy carries from this round to the next."""
    suspects: Ints = np.empty(0, np.int64)
    """Materials, placed or not, whose labels this round found to look like errors."""


class Ranking(NamedTuple):
    """Positions in the pool, most valuable first, with the score and the round that placed each."""

    positions: Ints
    scores: Floats
    rounds: Ints
    suspects: Ints = np.empty(0, np.int64)


@dataclass(frozen=True)
class Strategy(MSONable, ABC):
    """A rule that ranks a pool, one round at a time."""

    name: str
    several_targets: ClassVar[bool] = False
    fixed_models: ClassVar[tuple[ModelSpec, ...]] = ()

    @property
    def models(self) -> list[ModelSpec]:
        """The models that a user may replace: its ``guide`` or its ``committee``."""
        return [model for model in (getattr(self, "guide", None), *getattr(self, "committee", ())) if model]

    @property
    def all_models(self) -> list[ModelSpec]:
        """Those and its ``fixed_models``. It is given the features that any of them reads."""
        return [*self.models, *self.fixed_models]

    def with_models(self, models: Sequence[ModelSpec]) -> Self:
        """Return a copy that fits these models instead."""
        if hasattr(self, "committee"):
            return replace(self, committee=tuple(models))  # type: ignore[call-arg]
        if hasattr(self, "guide") and len(models) == 1:
            return replace(self, guide=models[0])  # type: ignore[call-arg]
        if models:
            raise InputError(f"{self.name} takes {'one guide' if hasattr(self, 'guide') else 'no model'}")
        return self

    def check(self, pool: Pool) -> None:
        """Refuse a pool that this strategy cannot learn from."""
        if len(pool.targets) > 1 and not self.several_targets:
            raise InputError(
                f"{self.name} takes one target; variance-reduction and error-reduction take several"
            )

    def prepare(self, pool: Pool, rng: np.random.Generator) -> Any:
        """Return what every round needs, worked out once. By default that is the pool itself."""
        return pool

    @abstractmethod
    def next_round(self, prepared: Any, history: Sequence[Round], rng: np.random.Generator) -> Round:
        """Place at least one material that no round of ``history`` has placed."""

    @property
    def best_first(self) -> bool:
        """Whether rounds run from the head of the ranking to its tail, not the other way."""
        return True


def rank(
    strategy: Strategy,
    pool: Pool,
    *,
    seed: int,
    head: int | None = None,
    memo: Callable[[int, Callable[[], Round]], Round] = lambda _, compute: compute(),
) -> Ranking:
    """Rank a pool.

    Parameters
    ----------
    strategy, pool
        The rule, and what it ranks.
    seed
        Each round's randomness comes from this and the round's number alone.
    head
        Return only this many materials, and skip the rounds that cannot change them.
    memo
        Called with each round's number and the function that computes it. A memo that stores rounds
        makes the ranking resumable.
    """
    strategy.check(pool)
    size = len(pool.labels)
    needed = min(head, size) if head is not None and strategy.best_first else size
    history: list[Round] = []
    prepared = cache(lambda: strategy.prepare(pool, np.random.default_rng([seed, 0, 1])))

    def compute() -> Round:
        return strategy.next_round(prepared(), history, np.random.default_rng([seed, len(history)]))

    while sum(len(done.positions) for done in history) < needed:
        history.append(memo(len(history), compute))
    numbered = list(enumerate(history))[:: 1 if strategy.best_first else -1]
    return Ranking(
        np.concatenate([done.positions for _, done in numbered])[:head],
        np.concatenate([done.scores for _, done in numbered])[:head],
        np.concatenate([np.full(len(done.positions), number) for number, done in numbered])[:head],
        np.concatenate([done.suspects for done in history]),
    )


def placed_and_open(size: int, history: Sequence[Round]) -> tuple[Ints, Ints]:
    """Return the positions that ``history`` has placed, and the others, both ascending."""
    placed = np.zeros(size, bool)
    for done in history:
        placed[done.positions] = True
    return np.flatnonzero(placed), np.flatnonzero(~placed)


def highest(scores: Floats, *, n: int, rng: np.random.Generator, costs: Floats | None = None) -> Round:
    """Return the ``n`` highest scores, per unit of cost if that is given, breaking ties at random."""
    scores = scores if costs is None else scores / costs
    positions = np.lexsort((rng.random(len(scores)), -scores))[:n]
    return Round(positions, scores[positions].astype(np.float64))


def at_random(positions: Ints, *, n: int, rng: np.random.Generator) -> Round:
    """Return ``n`` of the positions in random order."""
    chosen = rng.permutation(positions)[:n]
    return Round(chosen, np.full(len(chosen), np.nan))


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed for a model."""
    return int(rng.integers(2**31))
