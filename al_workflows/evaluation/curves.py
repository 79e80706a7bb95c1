"""Learning curves: the errors at one size, and the share of the pool that is informative."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from al_workflows.arrays import Floats, Ints

TOLERANCE = 0.1  # the relative rise in RMSE that the paper counts as no loss
_RESAMPLES = 1000


class Metrics(BaseModel):
    """A model's error on one set of materials, in the target's unit."""

    n: int
    rmse: float
    rmse_error: float = Field(description="The standard error of the RMSE, from the sample of materials.")
    mae: float
    r2: float | None = Field(description="None if the labels are all equal.")


class InformativeFraction(BaseModel):
    """The share of the pool at which the ID RMSE comes within the tolerance of the full pool's."""

    fraction: float
    low: float = Field(description="With high, the 95 % interval from resampling the ID test set.")
    high: float
    is_upper_bound: bool = Field(description="The smallest size tried was already within the tolerance.")


def measure(predictions: Floats, labels: Floats) -> Metrics | None:
    """Return the errors of some predictions, or None if there are none."""
    if not len(labels):
        return None
    errors = predictions - labels
    mse = float(np.mean(errors**2))
    spread = float(np.std(errors**2) / (2 * np.sqrt(mse * len(labels)))) if mse else 0.0
    r2 = 1 - mse / float(labels.var()) if np.ptp(labels) > 0 else None
    return Metrics(n=len(labels), rmse=mse**0.5, rmse_error=spread, mae=float(np.abs(errors).mean()), r2=r2)


def head_size(fraction: float, pool_size: int) -> int:
    """Return how many materials make up a share of a pool."""
    return max(1, round(fraction * pool_size))


def crossing(fractions: Floats, rmses: Floats, *, limit: float) -> float:
    """Return the size at which a curve comes down to ``limit``, interpolated in log size.

    Of a noisy curve's crossings, it is the one that the closest falling curve has.
    """
    excess = np.cumsum(rmses - limit)
    last = excess.argmax()
    if excess[last] <= 0:
        return float(fractions[0])
    if last == len(fractions) - 1:
        return float(fractions[-1])
    share = (rmses[last] - limit) / (rmses[last] - rmses[last + 1])
    return float(fractions[last] * (fractions[last + 1] / fractions[last]) ** share)


class PowerLaw(NamedTuple):
    """RMSE = ``at_whole_pool`` * fraction ** -``exponent``."""

    at_whole_pool: float
    exponent: float

    @classmethod
    def fit(cls, fractions: Floats, rmses: Floats) -> Self:
        """Fit a curve by least squares in log-log."""
        slope, level = np.polyfit(np.log(fractions), np.log(np.maximum(rmses, 1e-30)), 1)
        return cls(float(np.exp(level)), float(-slope))

    def fraction_at(self, rmse: float) -> float:
        """Return the share, at most 1, at which the law reaches an RMSE; NaN if it does not fall."""
        if self.exponent <= 0:
            return float("nan")
        return float(np.exp(min(np.log(self.at_whole_pool / max(rmse, 1e-30)) / self.exponent, 0)))


def informative_fraction(
    fractions: Floats, errors: Floats, *, groups: Ints, tolerance: float, seed: int
) -> InformativeFraction:
    """Find where a curve comes within ``tolerance`` of its last point, with a paired bootstrap interval.

    Parameters
    ----------
    fractions
        (sizes,) ascending shares of the pool, ending at 1.
    errors
        (sizes, test rows) each size's error on each ID test material.
    groups
        (test rows,) numbers from 0; a group's rows are resampled together.
    tolerance
        The relative rise in RMSE that counts as no loss.
    seed
        Seeds the resampling.
    """
    squares = np.array([np.bincount(groups, weights=row**2) for row in errors])
    n_groups = squares.shape[1]

    def estimate(weights: Ints) -> float:
        norms = np.sqrt(squares @ weights)
        return crossing(fractions, norms, limit=(1 + tolerance) * norms[-1])

    rng = np.random.default_rng(seed)
    fraction = estimate(np.ones(n_groups, np.int64))
    draws = (
        np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups) for _ in range(_RESAMPLES)
    )
    low, high = np.percentile([estimate(weights) for weights in draws], [2.5, 97.5])
    return InformativeFraction(
        fraction=fraction,
        low=min(low, fraction),
        high=max(high, fraction),
        is_upper_bound=fraction == fractions[0],
    )
