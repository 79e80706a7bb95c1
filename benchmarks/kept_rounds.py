"""The paper's strategies take hours, so their rounds are kept in ``rivals/`` and run only on request."""

import json
import time
from collections.abc import Callable, Container
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tasks import Task

from al_workflows.evaluation.curves import head_size
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.ranking import Round, rank

RIVALS = Path(__file__).parent / "rivals"
LARGEST_SIZE = 0.5


class NotKeptError(Exception):
    """A rival's round has not been run."""


class Rival(NamedTuple):
    """A ranking, and the CPU seconds of its rounds."""

    order: np.ndarray
    kept_seconds: list[float]
    """Of every round, on the machine that first ran it."""
    seconds_now: dict[int, float]
    """Of the rounds that ran in this process, by their numbers."""


def rank_rival(
    name: str, task: Task, strategy: str, seed: int, *, run: bool = False, again: Container[int] = ()
) -> Rival:
    """Rank from the kept rounds. ``run`` adds the missing ones; those in ``again`` are timed once more."""
    path = RIVALS / f"{name}-{strategy}-{seed}.json"
    pool = sha256(" ".join(task.materials.ids).encode()).hexdigest()[:16]
    kept = json.loads(path.read_text()) if path.exists() else {"pool": pool, "rounds": []}
    if kept["pool"] != pool:
        raise SystemExit(f"{path} ranks another pool")
    seconds_now = {}

    def memo(number: int, compute: Callable[[], Round]) -> Round:
        is_missing = number == len(kept["rounds"])
        if is_missing and not run:
            raise NotKeptError(f"{path} lacks round {number}")
        if is_missing or number in again:
            started, done = time.process_time(), compute()
            seconds_now[number] = round(time.process_time() - started, 1)
        if is_missing:
            threshold = None if np.isnan(done.threshold) else done.threshold
            kept["rounds"].append(
                {"positions": done.positions.tolist(), "threshold": threshold, "seconds": seconds_now[number]}
            )
            path.write_text(json.dumps(kept, separators=(",", ":")))
        positions = kept["rounds"][number]["positions"]
        threshold = kept["rounds"][number]["threshold"]
        return Round(np.array(positions), np.zeros(len(positions)), threshold)

    head = head_size(LARGEST_SIZE, len(task.materials))
    order = rank(resolve_strategy(strategy, "paper"), task.pool, seed=seed, head=head, memo=memo).positions
    return Rival(order, [done["seconds"] for done in kept["rounds"]], seconds_now)
