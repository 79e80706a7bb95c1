"""Prediction intervals for any model, by normalized conformal prediction."""

import math
from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.models.folds import draw_folds, held_out
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import FOREST, Fitted, ModelSpec

COVERAGE = 0.9
MIN_ROWS = 20
DIFFICULTY = ModelSpec("difficulty", FOREST, {"n_estimators": 40, "max_features": 0.1, "min_samples_leaf": 5})
_FOLDS = 8
_LEAST_WIDENING = 0.75  # even a copy of a training row can have another label
_ROUNDING = 0.01  # among copies, a smaller novelty is noise
_ENOUGH_ERRORS, _MOST_ERRORS = 1500, 5000


class Intervals(NamedTuple):
    """A forest that predicts a model's error for a given novelty, and the multiple that covers `COVERAGE`."""

    difficulty: Fitted
    multiple: float
    span: float
    """The range of the middle 99 % of the training labels."""
    usual_novelty: float

    def half_widths(self, features: Rows, answers: Floats, unseen: Floats | float) -> Floats:
        """Return how far the intervals reach to either side of some predictions, given with their novelty.

        ``unseen`` is the share of each row's atoms that are unlike any in the training set, as by their
        element. No held-out error tells what those do, so they may move the label by that share of its span.
        """
        predictions, novelty = answers.T
        errors = self.difficulty.predict(np.column_stack([np.asarray(features), predictions]))
        errors *= _widening(novelty, self.usual_novelty)
        reach: Floats = np.hypot(self.multiple * errors, self.span * unseen)
        return reach


def _widening(novelty: Floats, usual: float) -> Floats:
    """Errors grow with the distance from the training set, which a forest could not extrapolate."""
    factors: Floats = np.hypot(novelty / usual, _LEAST_WIDENING)
    return factors


def cross_predict(spec: ModelSpec, features: Rows, labels: Floats, *, originals: Ints, seed: int) -> Floats:
    """Predict enough held-out rows to calibrate on, with their novelty; the others get NaN."""
    if len(labels) < MIN_ROWS:
        return np.full((len(labels), 2), np.nan)
    # A larger data set gives enough errors from fewer fits.
    n_folds = max(_FOLDS, len(labels) // _MOST_ERRORS)
    n_fits = min(n_folds, math.ceil(_ENOUGH_ERRORS * n_folds / len(labels)))
    folds = draw_folds(originals, n_folds, np.random.default_rng(seed))
    return held_out(
        spec, features, labels, folds=folds, seeds=[seed] * n_fits, ask=Fitted.predict_with_novelty
    )


def calibrate(
    features: Rows, labels: Floats, answers: Floats, *, originals: Ints, seed: int
) -> Intervals | None:
    """Learn intervals from the held-out predictions that are not NaN. Return None if there are too few."""
    predictions, novelty = answers.T
    rows = np.flatnonzero(~np.isnan(predictions))
    if len(rows) < MIN_ROWS:
        return None
    inputs = np.column_stack([np.asarray(features)[rows], predictions[rows]])
    usual = max(float(np.median(novelty[rows])), _ROUNDING)
    errors = np.abs(labels - predictions)[rows] / _widening(novelty[rows], usual)
    folds = draw_folds(originals[rows], 4, np.random.default_rng(seed))
    expected = held_out(DIFFICULTY, inputs, errors, folds=folds, seeds=[seed] * 4)
    ratios = np.sort(errors / np.maximum(expected, 1e-3 * errors.mean() + 1e-30))
    multiple = ratios[math.ceil(COVERAGE * (len(ratios) + 1)) - 1]
    span = np.ptp(np.quantile(labels, [0.005, 0.995]))
    return Intervals(DIFFICULTY.fit(inputs, errors, seed=seed), float(multiple), float(span), usual)
