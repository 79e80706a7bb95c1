"""Prediction intervals for any model, by normalized conformal prediction."""

import math
from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.models.catalog import FOREST
from al_workflows.models.spec import ModelSpec, Regressor

COVERAGE = 0.9
MIN_ROWS = 20
DIFFICULTY = ModelSpec("difficulty", FOREST, {"n_estimators": 40, "max_features": 0.1, "min_samples_leaf": 5})
_FOLDS = 8
_ENOUGH_ERRORS, _MOST_ERRORS = 1500, 5000


class Intervals(NamedTuple):
    """A forest that predicts a model's absolute error, and the multiple of it that covers `COVERAGE`."""

    difficulty: Regressor
    multiple: float

    def half_widths(self, features: Floats, predictions: Floats) -> Floats:
        """Return how far each interval reaches to either side of its prediction."""
        return self.multiple * self.difficulty.predict(np.column_stack([features, predictions]))


def calibrate(spec: ModelSpec, features: Floats, labels: Floats, *, seed: int) -> Intervals | None:
    """Learn intervals from the errors of held-out fits. Return None if there are too few rows."""
    if len(labels) < MIN_ROWS:
        return None
    rng = np.random.default_rng(seed)
    # A larger data set gives enough errors from fewer fits.
    folds = [fold[:_MOST_ERRORS] for fold in np.array_split(rng.permutation(len(labels)), _FOLDS)]
    folds = folds[: math.ceil(_ENOUGH_ERRORS / len(folds[0]))]
    predictions = _held_out(spec, features, labels, folds, seed)
    rows = np.concatenate(folds)
    inputs, errors = np.column_stack([features[rows], predictions]), np.abs(labels[rows] - predictions)

    expected = _held_out(DIFFICULTY, inputs, errors, np.array_split(np.arange(len(rows)), 4), seed)
    ratios = np.sort(errors / np.maximum(expected, 1e-3 * errors.mean() + 1e-30))
    multiple = ratios[math.ceil(COVERAGE * (len(ratios) + 1)) - 1]
    return Intervals(DIFFICULTY.fit(inputs, errors, seed=seed), float(multiple))


def _held_out(spec: ModelSpec, features: Floats, labels: Floats, folds: list[Ints], seed: int) -> Floats:
    """Predict each fold in turn from all the other rows."""
    fits = (spec.fit(np.delete(features, fold, axis=0), np.delete(labels, fold), seed=seed) for fold in folds)
    return np.concatenate(
        [np.ravel(fit.predict(features[fold])) for fit, fold in zip(fits, folds, strict=True)]
    )
