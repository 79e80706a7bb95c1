"""A Matérn 3/2 kernel with a learned metric, after Radhakrishnan et al.'s recursive feature machines."""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.models.lapack import cholesky_in_place, solve
from al_workflows.parallel import slices, thread_map

RIDGE = 3e-3
_CLIP = 5.0  # standard deviations
_ROWS_TO_LEARN_FROM = 3000
_ITERATIONS = 2


class Metric(NamedTuple):
    """A map from features to points between which the kernel has unit length."""

    mean: Floats
    deviation: Floats
    matrix: Floats

    def embed(self, features: Floats) -> Floats:
        """Return the points of some features."""
        points = np.empty((len(features), self.matrix.shape[1]), np.float32)

        def fill(part: slice) -> None:
            points[part] = np.clip((features[part] - self.mean) / self.deviation, -_CLIP, _CLIP) @ self.matrix

        thread_map(fill, slices(len(features), 8192))
        return points


def distances(a: Floats, b: Floats) -> Floats:
    """Return the distance between each row of ``a`` and each row of ``b``."""
    squared: Floats = a @ (-2 * b).T
    squared += np.einsum("ij,ij->i", a, a)[:, None]
    squared += np.einsum("ij,ij->i", b, b)
    return np.sqrt(np.maximum(squared, 0, out=squared), out=squared)


def matern(a: Floats, b: Floats) -> Floats:
    """Return the kernel between each point of ``a`` and each point of ``b``."""
    return matern_in_place(distances(a, b))


def matern_in_place(apart: Floats) -> Floats:
    """Turn a matrix of distances into the kernel."""
    for part in slices(len(apart), 64):
        apart[part] = (1 + apart[part]) * np.exp(-apart[part])
    return apart


def factorize(points: Floats, ridge: float = RIDGE) -> Floats:
    """Return the Cholesky factor of the points' kernel plus the ridge, in a matrix's lower triangle."""
    half = np.zeros([len(points)] * 2, np.float32)
    for part in slices(len(points), 512):
        half[part, part.start :] = matern(points[part], points[part.start :])
    np.fill_diagonal(half, 1 + ridge)
    return cholesky_in_place(half)


def standardize(labels: Floats) -> Floats:
    """Return labels as one column per target, each with mean 0 and, unless constant, deviation 1."""
    columns = labels.reshape(len(labels), -1)
    spread = columns.std(axis=0)
    scaled: Floats = (columns - columns.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return scaled.astype(np.float32)


def sample_rows(length: int, rng: np.random.Generator) -> Ints:
    """Return as many row numbers as a metric is learned from."""
    return rng.permutation(length)[:_ROWS_TO_LEARN_FROM]


def plain_metric(features: Floats, *, n_to_scale: int | None = None) -> Metric:
    """Return the metric that weighs all features alike, with all or the first ``n_to_scale`` standardized."""
    mean = features.mean(axis=0, dtype=np.float64)
    deviation = features.std(axis=0, dtype=np.float64)
    deviation[deviation <= 1e-7 * np.abs(mean) + 1e-30] = 1
    deviation[n_to_scale or len(deviation) :] = 1
    identity = np.eye(features.shape[1], dtype=np.float32)
    return _rescaled(Metric(mean.astype(np.float32), deviation.astype(np.float32), identity), features)


def learn_metric(start: Metric, features: Floats, labels: Floats) -> Metric:
    """Stretch the directions along which the labels change.

    The map is the fourth root of the mean outer product of a kernel fit's gradients.
    """
    targets, metric = standardize(labels), start
    for _ in range(_ITERATIONS):
        points = metric.embed(features)
        decay = np.exp(-distances(points, points))
        outer = np.zeros(metric.matrix.shape)
        for weights in solve(factorize(points), targets).T:
            gradients = (
                decay @ (weights[:, None] * points) - (decay @ weights)[:, None] * points
            ) @ metric.matrix.T
            product = gradients.T @ gradients
            outer += product / max(np.trace(product), 1e-30)
        strengths, directions = np.linalg.eigh(outer)
        if strengths[-1] <= 0:
            break
        matrix = directions * (np.maximum(strengths, 0) + 1e-6 * strengths[-1]) ** 0.25
        metric = _rescaled(metric._replace(matrix=matrix.astype(np.float32)), features)
    return metric


def _rescaled(metric: Metric, features: Floats) -> Metric:
    """Set the kernel's length to twice the median distance between distinct rows."""
    points = metric.embed(features[:: max(1, len(features) // 500)])
    apart = distances(points, points)
    # Where nearly all rows are copies, a length from their rounding errors would break the kernel.
    typical = max(
        float(np.median(apart[apart > 0.01 * apart.max()])) if apart.any() else 0, 0.1 * radius(points)
    )
    return metric._replace(matrix=metric.matrix * np.float32(3**0.5 / (2 * typical or 1)))


def radius(points: Floats) -> float:
    """Return how far the farthest point is from the origin; rounding errors grow with its square."""
    return float(np.linalg.norm(points, axis=1).max())
