"""Each feature's weight in the kernel, and the labels' noise, by a Gaussian process's marginal likelihood."""

import numpy as np

from al_workflows.arrays import Floats, Mask
from al_workflows.models.floor import fit_above
from al_workflows.models.lapack import solve
from al_workflows.models.metric import RIDGE, Metric, distances, radius, standardize

_STEPS, _ROWS_A_STEP = 15, 1000
_GROUP, _SAMPLES_OF_GROUPS = 4, 3
_STEP_SIZE, _MOMENTUM, _MEMORY = 0.35, 0.7, 0.9  # Adam's
_PRIOR = 0.5  # draws the log weights to their mean
_LARGEST_RADIUS = 10.0  # beyond it, rounding could outweigh the ridge


def learn_relevance(
    start: Metric, features: Floats, labels: Floats, at_floor: Mask, *, rng: np.random.Generator
) -> tuple[Metric, float]:
    """Return a metric with its axes rescaled, and a ridge, after a few steps up the likelihood."""
    targets = standardize(labels)[:, 0]
    logs = np.zeros(start.matrix.shape[1] + 1)  # of each axis's scale, and last of the ridge, over the start
    mean, power = np.zeros_like(logs), np.zeros_like(logs)
    for step in range(1, _STEPS + 1):
        rows = rng.choice(len(labels), min(len(labels), _ROWS_A_STEP), replace=False)
        plain = start.embed(features[rows])
        points = plain * np.exp(logs[:-1], dtype=np.float32)
        slope = likelihood_slope(points, targets[rows], at_floor[rows], RIDGE * np.exp(logs[-1]))
        slope[:-1] -= _PRIOR * (logs[:-1] - logs[:-1].mean())
        mean += (1 - _MOMENTUM) * (slope - mean)
        power += (1 - _MEMORY) * (slope**2 - power)
        logs += _STEP_SIZE * mean / (1 - _MOMENTUM**step) / (np.sqrt(power / (1 - _MEMORY**step)) + 1e-8)
        logs[:-1] -= np.log(max(1, radius(plain * np.exp(logs[:-1])) / _LARGEST_RADIUS))
        logs[-1] = max(logs[-1], 0)
    scaled = start.matrix * np.exp(logs[:-1], dtype=np.float32)
    return start._replace(matrix=scaled), float(RIDGE * np.exp(logs[-1]))


def ridge_among_neighbours(
    points: Floats, labels: Floats, at_floor: Mask, ridge: float, *, rng: np.random.Generator
) -> float:
    """Halve a ridge for as long as groups of nearest neighbours show less noise.

    In the sparse samples of `learn_relevance`, detail that all the rows would resolve passes for noise.
    """
    if len(points) <= _ROWS_A_STEP or ridge <= RIDGE:
        return ridge
    targets, samples = standardize(labels)[:, 0], []
    for _ in range(_SAMPLES_OF_GROUPS):
        centres = points[rng.choice(len(points), _ROWS_A_STEP // _GROUP, replace=False)]
        groups = [np.argpartition(apart, _GROUP)[:_GROUP].copy() for apart in distances(centres, points)]
        rows = np.unique(groups)
        samples.append((points[rows], targets[rows], at_floor[rows]))
    while ridge > RIDGE and sum(likelihood_slope(*sample, ridge / 2**0.5)[-1] for sample in samples) < 0:
        ridge /= 2
    return max(ridge, RIDGE)


def likelihood_slope(points: Floats, targets: Floats, at_floor: Mask, ridge: float) -> Floats:
    """Return the log likelihood's derivatives by the log of each axis's scale, and last of the ridge.

    The kernel's amplitude is taken at its best value.
    """
    weights, rows, factor = fit_above(points, targets, at_floor, ridge)
    points, weights = points[rows], weights[rows]
    misfit = weights @ targets[rows]
    if misfit <= 0:
        return np.zeros(points.shape[1] + 1)
    by_entry = np.outer(weights, weights * (len(rows) / misfit))
    by_entry -= solve(factor, np.eye(len(rows), dtype=np.float32))
    by_ridge = 0.5 * ridge * np.trace(by_entry)
    by_entry *= np.exp(-distances(points, points))
    by_scale = np.sum(points * (by_entry @ points), axis=0) - by_entry.sum(axis=1) @ points**2
    return np.append(by_scale, by_ridge).astype(float)
