"""Batches that explain much and repeat little, by greedy conditioning of a Gaussian process."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints, row_hashes
from al_workflows.models.blocks import nearest_rows, partition
from al_workflows.models.lapack import whiten
from al_workflows.models.metric import RIDGE, factorize, matern
from al_workflows.parallel import thread_map, vectorized_kernel
from al_workflows.selection.ranking import Round, highest

_BLOCK = 2200
_CONTEXT = 1500  # labelled rows near each block
_CONDITIONED_PICKS = 500  # per block; later picks keep the order that they then have
# A label is exact, so a pick explains its near copies fully. The jitter only guards the division.
_JITTER = 1e-4
_CLOSE = 0.02


class Needs(NamedTuple):
    """What is known of each candidate."""

    features: Floats
    points: Floats
    """The features under the metric."""
    squared_errors: Floats
    """How wrong the current model is thought to be."""
    residuals: Floats | None = None
    """(candidates, targets) label minus prediction, where the labels may be seen."""
    costs: Floats | None = None


@vectorized_kernel
def _gain(i: int, row: Floats, removed: Floats, weights: Floats, residuals: Floats) -> float:
    """Condition row ``i`` of the covariance on some picks, in place, and return its gain.

    That is the weighted variance that it would remove, plus the fall in the squared ``residuals``
    (targets, rows) if the process were told its own residual.
    """
    for pick in range(len(removed)):
        shared = removed[pick, i]
        for j in range(len(row)):
            row[j] -= shared * removed[pick, j]
    explained = spread = np.float32(0)
    for j in range(len(row)):
        explained += weights[j] * row[j] * row[j]
        spread += row[j] * row[j]
    variance = max(row[i], 0) + RIDGE
    gain = explained / variance
    for target in range(len(residuals)):
        agreement, step = np.float32(0), residuals[target, i] / variance
        for j in range(len(row)):
            agreement += residuals[target, j] * row[j]
        gain += step * (2 * agreement - step * spread)
    return np.float64(gain)


@vectorized_kernel
def _pick(
    covariance: Floats, weights: Floats, residuals: Floats, costs: Floats, n: int, close: float
) -> tuple[Ints, Floats]:
    """Pick ``n`` rows in turn. Return each row's turn (``n`` if it has none) and its gain at that turn.

    A row's gain is renewed only when it leads, or when a pick removes the share ``close`` of its variance.
    Both matrices are updated in place.
    """
    size = len(covariance)
    turns, gains = np.full(size, n), np.zeros(size)
    removed, picks_seen = np.empty((n, size), np.float32), np.full(size, 0)
    is_due, turn = np.full(size, True), 0
    while True:  # loops, since array expressions take seconds to compile
        best = -1
        for i in range(size):
            if is_due[i]:
                unseen = removed[picks_seen[i] : turn]
                gains[i] = _gain(i, covariance[i], unseen, weights, residuals) / costs[i]
                picks_seen[i], is_due[i] = turn, False
            if turns[i] == n and (best < 0 or gains[i] > gains[best]):
                best = i
        if turn == n:
            return turns, gains
        if picks_seen[best] < turn:
            is_due[best] = True
            continue
        turns[best] = turn
        variance = max(covariance[best, best], 0)
        for target in range(len(residuals)):
            step = residuals[target, best] / (variance + RIDGE)
            for j in range(size):
                residuals[target, j] -= step * covariance[best, j]
        for j in range(size):
            removed[turn, j] = covariance[best, j] / np.sqrt(variance + _JITTER)
            is_due[j] = turns[j] == n and removed[turn, j] ** 2 > close * covariance[j, j]
        turn += 1


def choose_batch(labelled_points: Floats, needs: Needs, *, n: int, rng: np.random.Generator) -> Round:
    """Return the ``n`` candidates that most lower the error of the candidates with the largest errors.

    Call it under `one_blas_thread`.
    """
    size = len(needs.points)
    costs = np.ones(size) if needs.costs is None else needs.costs
    # The cheapest of a set of exact copies stands for them all; the others come last.
    by_cost = np.lexsort((rng.random(size), costs))
    _, first, copies = np.unique(row_hashes(needs.features)[by_cost], return_index=True, return_counts=True)
    distinct = by_cost[first]
    errors = copies * needs.squared_errors[distinct]

    length = max(2 * n, _CONTEXT, min(len(distinct) // 3, 50 * n))
    listed = highest(errors, n=length, rng=rng).positions
    if needs.costs is not None:
        listed = np.union1d(listed, highest(errors, n=length, rng=rng, costs=costs[distinct]).positions)
    shortlist, errors = distinct[listed], errors[listed]

    def rank_block(block: Ints) -> tuple[Ints, Floats]:
        rows = shortlist[block]
        covariance = _posterior(needs.points[rows], labelled_points)
        weights = errors[block] / np.maximum(np.diag(covariance), 1e-5)
        residuals = np.empty((0, len(rows))) if needs.residuals is None else needs.residuals[rows].T
        n_picks = min(len(rows), n, _CONDITIONED_PICKS, 3 * n * len(rows) // len(shortlist) + 20)
        turns, gains = _pick(
            covariance,
            weights.astype(np.float32),
            residuals.astype(np.float32, order="C"),
            costs[rows],
            n_picks,
            _CLOSE,
        )
        order = np.lexsort((-gains, turns))
        # A later pick was valued given the earlier ones, so it must not overtake them.
        return rows[order], np.minimum.accumulate(gains[order])

    ranked = thread_map(rank_block, partition(needs.points[shortlist], size=_BLOCK)[0])
    spare = rng.permutation(np.delete(by_cost, first))[:n]
    positions, gains = map(np.concatenate, zip(*ranked, (spare, np.full(len(spare), np.nan)), strict=True))
    best = np.argsort(-gains, kind="stable")[:n]
    return Round(positions[best], gains[best])


def _posterior(points: Floats, labelled_points: Floats) -> Floats:
    covariance = matern(points, points)
    if len(labelled_points):
        context = labelled_points[nearest_rows(labelled_points, points, n=_CONTEXT)]
        known = whiten(factorize(context), matern(points, context).T)
        covariance -= known.T @ known
    return covariance
