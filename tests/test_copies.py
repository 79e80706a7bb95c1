"""A material that comes under several ids must not vouch for itself."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small import ERROR, replay

import al_workflows
from al_workflows.arrays import rmse
from al_workflows.models.catalog import KERNEL, XGB_TINY
from al_workflows.models.copies import find_originals
from al_workflows.models.folds import draw_folds
from al_workflows.models.saving import ModelHeader, TrainedModel, train_to_bytes
from al_workflows.reporting.summary import describe_split
from al_workflows.selection.suspects import find_suspects


def noisy(size, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 8)).astype(np.float32)
    return features, features[:, 0] + np.sin(features[:, 1]) + rng.normal(0, 0.3, size)


def thrice(features, labels):
    """One exact copy of each row, and one that differs by rounding."""
    return np.vstack([features, features, features.round(3)]), np.tile(labels, 3)


def test_copies_lead_to_their_first_row():
    originals = find_originals(thrice(*noisy(200, 0))[0] * np.logspace(-3, 4, 8))
    np.testing.assert_array_equal(originals, np.tile(np.arange(200), 3))


@given(st.lists(st.integers(0, 15), min_size=8, max_size=60), st.integers(2, 8))
def test_no_fold_is_empty_and_copies_that_fit_share_one(originals, n_folds):
    originals = np.array(originals)
    folds = draw_folds(originals, n_folds, np.random.default_rng(0))
    assert set(folds) == set(range(n_folds))
    for own in (folds[originals == original] for original in originals):
        assert len(set(own)) == 1 or len(own) > len(folds) / n_folds


@pytest.mark.parametrize("features", [np.ones((40, 3)), np.linspace(0, 1, 5000)[:, None], np.ones((1, 3))])
def test_rows_that_all_crowd_together_stand_for_themselves(features):
    np.testing.assert_array_equal(find_originals(features), np.arange(len(features)))


@pytest.mark.parametrize("spec", [KERNEL, XGB_TINY], ids=lambda spec: spec.name)
def test_copies_narrow_neither_the_intervals_nor_the_stated_error(spec):
    (features, labels), (unseen, truth) = thrice(*noisy(150, 0)), noisy(1000, 1)
    header = ModelHeader(spec, "y", list("abcdefgh"), len(labels), 0)
    model = TrainedModel.from_bytes(train_to_bytes(header, features, labels))
    predicted, low, high = model.predict(unseen).T
    assert 0.85 < np.mean((low <= truth) & (truth <= high)) < 0.96
    assert model.header.rmse == pytest.approx(rmse(predicted - truth), rel=0.2)


def test_the_kernel_model_does_not_take_copies_for_a_lack_of_noise():
    known, (unseen, truth) = noisy(200, 0), noisy(1000, 1)
    once, copied = (
        rmse(KERNEL.fit(*rows, seed=0).predict(unseen) - truth) for rows in (known, thrice(*known))
    )
    assert copied < 1.1 * once


def test_prune_keeps_no_more_of_a_data_set_that_is_given_twice(alloys):
    alloys = alloys.assign(e_form=alloys["e_form"] + np.random.default_rng(0).normal(0, 0.03, len(alloys)))
    twice = pd.concat([alloys, alloys.assign(material_id=alloys["material_id"] + "-again")])
    assert len(al_workflows.prune(twice, target="e_form", strategy=ERROR)) < 0.8 * len(alloys)


def test_a_replay_counts_test_materials_with_a_copy_or_keeps_them_together(alloys):
    twice = pd.concat([alloys[-100:], alloys[-100:].assign(material_id=alloys["material_id"] + "-again")])
    by_id, by_copies = (replay(twice, name=split, split=split).run.split for split in ("random", "copies"))
    assert by_id.n_id_copies > by_id.n_id_test / 2
    assert f"({by_id.n_id_copies} with a copy in the pool" in describe_split(by_id)
    assert (by_copies.n_id_copies, by_copies.n_id_test) == (0, 20)


def test_copies_of_wild_labels_do_not_hide_them():
    features, labels = noisy(400, 0)
    labels[::100] = -13
    suspect = find_suspects(*thrice(features, labels), rng=np.random.default_rng(0))
    assert np.flatnonzero(suspect).tolist() == list(range(0, 1200, 100))
