"""Predictions for rows that the model has not seen."""

from collections.abc import Sequence

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.copies import shuffled_places
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import ModelSpec


def draw_folds(originals: Ints, n_folds: int, rng: np.random.Generator) -> Ints:
    """Return each row's fold. Copies share one, but for a chain that falls on a border."""
    return shuffled_places(originals, rng) * n_folds // len(originals)


def held_out(
    spec: ModelSpec,
    features: Rows,
    labels: Floats,
    *,
    folds: Ints,
    seeds: Sequence[int],
    trusted: Mask | bool = True,
) -> Floats:
    """Predict fold ``k`` from the trusted rows of all others, with the ``k``-th seed. Later folds get NaN."""
    predictions = np.full(len(labels), np.nan)
    for fold, seed in enumerate(seeds):
        training = trusted & (folds != fold)
        model = spec.fit(features[training], labels[training], seed=seed)
        predictions[folds == fold] = model.predict(features[folds == fold])
    return predictions
