"""Labels that look like database errors."""

import numpy as np

from al_workflows.arrays import Floats, Mask, rmse
from al_workflows.models.catalog import XGB_TINY
from al_workflows.models.copies import find_originals
from al_workflows.models.folds import draw_folds, held_out
from al_workflows.selection.ranking import draw_seed

MIN_ROWS = 100
_FOLDS = 3
_ROWS_FOR_ROUGH_FITS = 12_000
_TIMES_THE_RMSE = 4.0
_TIMES_THE_EXPECTED_ERROR = 7.0
# Shares of the squared error. The suspects of a sound database make up about a tenth.
_HARMLESS, _HARMFUL = 0.15, 0.3
_TAIL, _FEWEST_DISTINCT = 0.05, 12
_FAR = 10.0  # widths of the usual range
_FORETOLD = 0.1  # a held-out chance of being suspect
_SHARE_FORETOLD, _FEWEST_FORETOLD = 1 / 3, 3
_TIMES_THE_FAMILY = 4.0


def fenced(labels: Floats, widths: float = 1) -> Floats:
    """Clip labels to their usual range, plus some of its widths on either side.

    That range holds the middle 90 % of the labels and, as most may be 0, of their distinct values.
    """
    distinct = np.unique(labels)
    if len(distinct) < _FEWEST_DISTINCT:
        return labels
    low = min(np.quantile(values, _TAIL, method="higher") for values in (labels, distinct))
    high = max(np.quantile(values, 1 - _TAIL, method="lower") for values in (labels, distinct))
    clipped: Floats = np.clip(labels, low - widths * (high - low), high + widths * (high - low))
    return clipped


def find_suspects(features: Floats, labels: Floats, *, rng: np.random.Generator) -> Mask:
    """Mark labels whose held-out error is huge both overall and for materials of their kind."""
    return _screen(features, labels, rng)[0]


def find_spoilers(features: Floats, labels: Floats, *, rng: np.random.Generator) -> Mask:
    """If suspects make up much of the squared error, mark the worst until the others make up little.

    Most suspects of a sound database are rare true values, and a model is better for them.
    """
    suspect, squares = _screen(features, labels, rng)
    spoils = np.zeros(len(labels), bool)
    if squares[suspect].sum() > _HARMFUL * squares.sum():
        rows = np.flatnonzero(suspect)[np.argsort(squares[suspect])]
        so_far = np.cumsum(squares[rows])
        spoils[rows] = so_far > _HARMLESS * (so_far + squares[~suspect].sum())
    return spoils


def _screen(features: Floats, labels: Floats, rng: np.random.Generator) -> tuple[Mask, Floats]:
    """Return which labels are suspect, and each one's squared held-out error."""
    near = labels == fenced(labels, _FAR)
    if len(labels) < MIN_ROWS:
        return ~near, (labels - np.median(labels)) ** 2

    originals = find_originals(features)

    def unseen(inputs: Floats, outputs: Floats, learned_from: Mask) -> Floats:
        folds = draw_folds(originals, _FOLDS, rng)
        seeds = [draw_seed(rng) for _ in range(_FOLDS)]
        return held_out(XGB_TINY, inputs, outputs, folds=folds, seeds=seeds, trusted=learned_from)

    sample = near & (rng.permutation(len(labels)) < _ROWS_FOR_ROUGH_FITS)
    # A first pass keeps the worst labels from spoiling the predictions for their neighbours.
    low, high = np.quantile(labels[near], [0.005, 0.995])
    first = np.abs(labels - unseen(features, np.clip(labels, low, high), sample))
    trusted = near & (first <= np.quantile(first[near], 0.99))
    predictions = unseen(features, labels, trusted)
    errors = np.abs(labels - predictions)
    huge = _TIMES_THE_RMSE * rmse(errors[trusted])
    inputs = np.column_stack([features, predictions.astype(np.float32)])
    expected = unseen(inputs, np.sqrt(np.minimum(errors, huge)), sample) ** 2
    suspect = ~trusted & (errors > huge) & (errors > _TIMES_THE_EXPECTED_ERROR * expected)
    if np.sum(errors[suspect] ** 2) > _HARMLESS * np.sum(errors**2):
        # Errors strike at random, but the members of a rare family foretell each other.
        sides = np.sign(labels - predictions)
        foretold = sides * unseen(features, suspect * sides, sample | suspect)
        family = suspect & (foretold > _FORETOLD)
        n_members, n_suspects = (len(np.unique(originals[rows])) for rows in (family, suspect))
        if n_members >= max(_FEWEST_FORETOLD, _SHARE_FORETOLD * n_suspects):
            suspect &= errors > _TIMES_THE_FAMILY * np.median(errors[family])
    return suspect, errors**2
