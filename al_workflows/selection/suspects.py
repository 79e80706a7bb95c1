"""Labels that look like database errors."""

import numpy as np

from al_workflows.arrays import Floats, Mask, rmse
from al_workflows.models.folds import held_out
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.ranking import draw_seed

MIN_ROWS = 100
_FOLDS = 3
_ROWS_FOR_ROUGH_FITS = 12_000
_TIMES_THE_RMSE = 4.0
_TIMES_THE_EXPECTED_ERROR = 7.0


def find_suspects(guide: ModelSpec, features: Floats, labels: Floats, *, rng: np.random.Generator) -> Mask:
    """Mark labels whose held-out error is huge both overall and for materials of their kind."""
    if len(labels) < MIN_ROWS:
        return np.zeros(len(labels), bool)

    def unseen(inputs: Floats, outputs: Floats, learned_from: Mask) -> Floats:
        folds = rng.permutation(len(labels)) % _FOLDS
        seeds = [draw_seed(rng) for _ in range(_FOLDS)]
        return held_out(guide, inputs, outputs, folds=folds, seeds=seeds, trusted=learned_from)

    sample = rng.permutation(len(labels)) < _ROWS_FOR_ROUGH_FITS
    # A first pass keeps the worst labels from spoiling the predictions for their neighbours.
    low, high = np.quantile(labels, [0.005, 0.995])
    first = np.abs(labels - unseen(features, np.clip(labels, low, high), sample))
    trusted = first <= np.quantile(first, 0.99)
    predictions = unseen(features, labels, trusted)
    errors = np.abs(labels - predictions)
    huge = _TIMES_THE_RMSE * rmse(errors[trusted])
    inputs = np.column_stack([features, predictions.astype(np.float32)])
    expected = unseen(inputs, np.sqrt(np.minimum(errors, huge)), sample) ** 2
    suspect: Mask = ~trusted & (errors > huge) & (errors > _TIMES_THE_EXPECTED_ERROR * expected)
    return suspect
