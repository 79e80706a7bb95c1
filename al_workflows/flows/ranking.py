"""The job that ranks a pool, storing each round as it ends."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from jobflow import Job

from al_workflows.evaluation.curves import head_size
from al_workflows.flows.inputs import Key
from al_workflows.flows.jobs import archive_job, checkpointing, current_archive, fitting
from al_workflows.flows.pools import read_pool
from al_workflows.flows.side_by_side import meanwhile
from al_workflows.selection.ranking import Ranking, Round, Strategy, rank
from al_workflows.stores.archive import Archive, fit_key, make_key
from al_workflows.stores.documents import RankingDoc, RoundDoc

logger = logging.getLogger(__name__)


def rank_job(
    pool: Key, strategy: Strategy, *, seed: int, fraction: float = 1.0, column: int | None = None
) -> Job:
    """Return a job that ranks the first ``fraction`` of a pool. It is given no test material.

    ``column`` picks one of several targets.
    """
    return archive_job(
        fitting(f"rank {strategy.name}", strategy.all_models),
        rank_pool,
        pool=pool,
        strategy=strategy,
        seed=seed,
        fraction=fraction,
        column=column,
    )


@checkpointing()
def rank_pool(pool: str, strategy: Strategy, seed: int, fraction: float, column: int | None) -> RankingDoc:
    """Rank the pool in a blob, going on from the last round that was stored."""
    archive = current_archive()
    rounds_key = fit_key("rounds 3", pool, strategy, seed, column)
    key = make_key("ranking 1", rounds_key, fraction)
    if found := archive.find(RankingDoc, key):
        return found
    table = archive.blobs.get_table(pool)
    n_placed, rounds = 0, []

    def memo(number: int, compute: Callable[[], Round]) -> Round:
        nonlocal n_placed
        logger.info("Ranking by %s: %s of %s placed", strategy.name, f"{n_placed:,}", f"{len(table):,}")
        rounds.append(make_key("round", rounds_key, number))
        done = _stored_round(archive, rounds[-1], compute)
        n_placed += len(done.positions)
        return done

    materials = read_pool(archive, table, strategy.all_models, column)
    ranking = rank(strategy, materials, seed=seed, head=head_size(fraction, len(table)), memo=memo)
    stored = store_ranking(archive, ranking, table["material_id"])
    return archive.put(RankingDoc(key=key, strategy=asdict(strategy), seed=seed, rounds=rounds, **stored))


def store_ranking(archive: Archive, ranking: Ranking, ids: pa.ChunkedArray) -> dict[str, Any]:
    """Store a rank for each material, and return the fields of a `RankingDoc` that lead to them."""
    columns = {
        "material_id": ids.take(ranking.positions),
        "rank": np.arange(1, len(ranking.positions) + 1),
        "position": ranking.positions,
        "score": ranking.scores,
        "round": ranking.rounds,
    }
    return {
        "n_ranked": len(ranking.positions),
        "ranks": archive.blobs.put_table(pa.table(columns)),
        "suspects": archive.blobs.put_table(pa.table({"material_id": ids.take(ranking.suspects)})),
    }


def _stored_round(archive: Archive, key: str, compute: Callable[[], Round]) -> Round:
    def compute_doc() -> RoundDoc:
        with meanwhile():
            positions, scores, threshold, suspects = compute()
        placed = archive.blobs.put_table(pa.table({"position": positions, "score": scores}))
        return RoundDoc(
            key=key,
            placed=placed,
            threshold=None if math.isnan(threshold) else threshold,
            suspects=suspects.tolist(),
        )

    doc = archive.once(RoundDoc, key, compute_doc)
    table = archive.blobs.get_table(doc.placed)
    threshold = math.nan if doc.threshold is None else doc.threshold
    return Round(
        table["position"].to_numpy(), table["score"].to_numpy(), threshold, np.array(doc.suspects, np.int64)
    )
