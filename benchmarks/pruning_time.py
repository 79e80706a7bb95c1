"""Time error-reduction beside pruning with the paper's XGB, both over the whole pool.

Only some of the rival's rounds run. The others' kept times are scaled by how long those take now.
"""

import argparse
import time

from kept_rounds import rank_rival
from scipy.stats import gmean
from tasks import TASKS, load_task

from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.ranking import rank


def compare(name: str, every: int) -> float:
    task = load_task(name, 0)
    started = time.process_time()
    rank(resolve_strategy("error-reduction"), task.pool, seed=0)
    ours = time.process_time() - started
    _, kept, now = rank_rival(name, task, "prune", 0, again=range(every // 2, 1000, every))
    scale = sum(now.values()) / sum(kept[number] for number in now)
    theirs = scale * sum(kept)
    print(
        f"{name}: ours {ours:.0f} s, prune {theirs:.0f} s: {theirs / ours:.0f} times "
        f"({len(now)} of its {len(kept)} rounds ran, in {scale:.2f} times their kept time)",
        flush=True,
    )
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--every", type=int, default=12, help="run one round in so many; 1 runs them all")
    options = parser.parse_args()
    print(f"Geometric mean: {gmean([compare(name, options.every) for name in options.tasks]):.0f} times")


if __name__ == "__main__":
    main()
