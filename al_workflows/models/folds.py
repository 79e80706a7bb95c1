"""Predictions for rows that the model has not seen."""

from collections.abc import Callable, Sequence

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.models.boosting import useful_threads
from al_workflows.models.copies import shuffled_places
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import Fitted, ModelSpec
from al_workflows.parallel import one_blas_thread, thread_map, usable_cores


def draw_folds(originals: Ints, n_folds: int, rng: np.random.Generator) -> Ints:
    """Return each row's fold. Copies share one, unless they are too many for it."""
    places = shuffled_places(originals, rng)
    _, firsts, chains, sizes = np.unique(
        originals, return_index=True, return_inverse=True, return_counts=True
    )
    fits = sizes * n_folds <= len(originals)
    folds: Ints = np.where(fits[chains], places[firsts[chains]], places) * n_folds // len(originals)
    return folds


def held_out(
    spec: ModelSpec,
    features: Rows,
    labels: Floats,
    *,
    folds: Ints,
    seeds: Sequence[int],
    trusted: Mask | bool = True,
    ask: Callable[[Fitted, Rows], Floats] = Fitted.predict,
) -> Floats:
    """Predict fold ``k`` from the trusted rows of all others, with the ``k``-th seed. Later folds get NaN."""

    def predict_fold(fold: int) -> Floats:
        training = trusted & (folds != fold)
        model = spec.fit(features[training], labels[training], seed=seeds[fold])
        return ask(model, features[folds == fold])

    at_once = min(len(seeds), usable_cores() // useful_threads(int(np.sum(trusted & (folds != 0)))))
    if at_once > 1 and spec.is_thread_safe:
        with one_blas_thread():
            answers = thread_map(predict_fold, range(len(seeds)), threads=at_once)
    else:
        answers = list(map(predict_fold, range(len(seeds))))
    predictions = np.full((len(labels), *answers[0].shape[1:]), np.nan)
    for fold, answer in enumerate(answers):
        predictions[folds == fold] = answer
    return predictions
