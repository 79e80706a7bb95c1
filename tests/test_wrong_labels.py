"""Wrong labels must not spoil a subset, a batch or a model, and rare true ones must not be lost."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from small import ERROR, VARIANCE

import al_workflows
from al_workflows.evaluation.labels import read_labels
from al_workflows.evaluation.validation import hide_progress
from al_workflows.selection import suspects
from al_workflows.selection.ranking import Pool, rank
from al_workflows.selection.suspects import fenced, find_spoilers, find_suspects


@pytest.fixture
def features():
    return np.random.default_rng(0).normal(size=(1000, 5)).astype(np.float32)


@pytest.fixture
def labels(features):
    return features[:, 0] + np.sin(features[:, 1]) + np.random.default_rng(1).normal(0, 0.05, 1000)


def found(find, features, labels):
    return set(np.flatnonzero(find(features, labels, rng=np.random.default_rng(0))))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([-999, 0.5, 2, 99999], [np.nan, 0.5, 2, np.nan]),
        (["-9999", "1", "na"], [np.nan, 1, np.nan]),
        ([300, 999, 1800], [300, 999, 1800]),
        ([-999, -999], [np.nan, np.nan]),
    ],
)
def test_all_nines_beyond_the_other_labels_are_no_label(column, expected):
    np.testing.assert_array_equal(read_labels(pa.table({"y": column}), "y"), expected)


def test_placeholders_prune_as_empty_cells_do(alloys):
    is_missing = np.arange(len(alloys)) % 5 == 0
    empty, filled = (
        al_workflows.prune(
            alloys.assign(e_form=alloys["e_form"].mask(is_missing, filler)),
            target="e_form",
            keep=0.2,
            strategy=ERROR,
        )
        for filler in (np.nan, -999)
    )
    assert filled["material_id"].tolist() == empty["material_id"].tolist()
    assert filled.attrs == empty.attrs


@pytest.mark.parametrize("rough_rows", [400, 1000])
def test_wild_labels_are_flagged_and_ranked_last(features, labels, rough_rows, monkeypatch):
    monkeypatch.setattr(suspects, "_ROWS_FOR_ROUGH_FITS", rough_rows)
    assert len(rank(ERROR, Pool(features, labels), seed=0, head=1).suspects) <= len(labels) / 200
    labels[[5, 50, 500]] = -13
    ranking = rank(ERROR, Pool(features, labels), seed=0)
    assert {5, 50, 500} <= set(ranking.suspects) == set(ranking.positions[-len(ranking.suspects) :])


@pytest.mark.parametrize("size", [40, 1000])
def test_a_few_percent_in_the_wrong_unit_are_all_found(features, labels, size):
    wrong = np.arange(0, size, 30)
    labels += 10
    labels[wrong] *= 1000
    assert found(find_spoilers, features[:size], labels[:size]) == set(wrong)


def test_a_rare_family_is_kept_and_a_wild_label_beside_it_is_not(features, labels):
    family = np.arange(0, 1000, 100)
    features[family, 4] = 6
    labels[family] += 30
    assert not found(find_suspects, features, labels) & set(family)
    labels[7] = -500
    assert found(find_spoilers, features, labels) == {7}


def test_a_suspect_that_does_little_harm_is_learned_from(features, labels):
    labels[7] += 1.2
    assert 7 in found(find_suspects, features, labels)
    assert 7 not in found(find_spoilers, features, labels)


def test_the_fence_moves_only_what_is_far_out(labels):
    for sound in (labels, np.where(labels > 2, labels + 50, 0), (labels > 2).astype(float), labels[:3]):
        np.testing.assert_array_equal(fenced(sound), sound)
    labels[:30] = -500
    assert -10 < fenced(labels).min() < labels[30:].min()


def test_a_wilder_label_draws_no_more_of_the_batch(features, labels):
    batches = []
    for labels[0] in (-20, -2000):
        known = Pool(features[:200], labels[:200])
        batches.append(VARIANCE.select(known, features[200:], n=40, rng=np.random.default_rng(0)).positions)
    np.testing.assert_array_equal(*batches)


def test_train_leaves_out_a_wild_label_unless_told_to_keep_it(alw, alloys):
    def train(*options):
        alloys.to_parquet("data.parquet")
        arguments = ("data.parquet", "--target", "e_form", "--model", "xgb-tiny", "-o", "model.npz")
        return json.loads(alw("train", *arguments, "--json", *options)[1])

    clean = train()
    assert 0 < clean["mae"] < clean["rmse"] < alloys["e_form"].std()
    alloys.loc[9, "e_form"] = -13
    guarded = train()
    dropped = pd.read_csv("model.npz.dropped.csv").set_index("material_id")["reason"]
    assert dropped["emt-1709"] == "its label is suspect"
    assert guarded["rows"] == 400 - len(dropped) > 395
    assert guarded["rmse"] < 1.2 * clean["rmse"]
    kept = train("--keep-suspects")
    assert kept["rows"] == 400
    assert kept["rmse"] > 5 * clean["rmse"]


def test_prune_keeps_an_extreme_label_only_when_told_to(alw, alloys):
    alloys.loc[9, "e_form"] = 2
    alloys.to_parquet("extreme.parquet")

    def kept(*options):
        alw("prune", "extreme.parquet", "--target", "e_form", "--keep", "0.2", "-o", "kept.csv", *options)
        return set(pd.read_csv("kept.csv")["material_id"])

    assert "emt-1709" not in kept()
    assert "emt-1709" in kept("--keep-suspects")
    assert not Path("kept.csv.dropped.csv").exists()


def test_a_campaign_names_wild_labels_and_does_not_learn_from_them(alloys):
    def run(name, known, candidates):
        settings = {"name": name, "data": known, "candidates": candidates, "target": "e_form"}
        quick = {"strategy": "random", "model": "xgb-tiny", "budget": 50, "test": 30, "batch": 20}
        return al_workflows.campaign(settings | quick | {"recipe": "lookup"})

    clean = run("clean", alloys[:40], alloys[300:])
    alloys.loc[alloys["material_id"].isin(["emt-1709", last_bought("clean")]), "e_form"] = -130
    spoiled = run("spoiled", alloys[:40], alloys[300:])
    assert f"look wrong: emt-1709, {last_bought('clean')}." in spoiled.conclusion
    assert spoiled.rounds["test_rmse"].iloc[-1] < 1.5 * clean.rounds["test_rmse"].iloc[-1]


def test_a_wild_test_label_does_not_end_a_campaign(alloys):
    def run(name):
        settings = {"name": name, "candidates": alloys, "target": "e_form", "recipe": "lookup"}
        quick = {"strategy": "random", "model": "xgb-tiny", "budget": 110, "test": 30, "batch": 20}
        return al_workflows.campaign(settings | quick | {"patience": 2})

    clean = run("clean")
    tested = al_workflows.labels("clean").query("role == 'test'")["material_id"].iloc[0]
    alloys.loc[alloys["material_id"] == tested, "e_form"] = -13
    spoiled = run("spoiled")
    assert spoiled.campaign.suspects == [tested]
    np.testing.assert_allclose(spoiled.rounds["test_rmse"], clean.rounds["test_rmse"], rtol=0.2)


def test_an_insulator_among_well_predicted_metals_is_counted():
    gaps = np.array([0, 0, 0, 0, 3.0])
    assert not hide_progress(gaps / 2, gaps, learned=np.linspace(0, 4, 20)).any()


def last_bought(name):
    return al_workflows.labels(name)["material_id"].iloc[-1]
