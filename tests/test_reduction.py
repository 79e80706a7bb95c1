"""Our two strategies, and what prune and select do with them."""

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from small import BOOSTER, ERROR, VARIANCE

import al_workflows
from al_workflows import InputError
from al_workflows.evaluation.splits import hold_out
from al_workflows.models.inputs import Inputs
from al_workflows.models.kernel_ridge import KernelRidge
from al_workflows.models.metric import RIDGE, matern
from al_workflows.selection import covariance
from al_workflows.selection.covariance import Needs, choose_batch
from al_workflows.selection.ranking import Pool
from al_workflows.selection.screening import implausible
from al_workflows.sources.databases.catalog import DEMO_FILES
from al_workflows.sources.loading import load


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def select(labelled, candidates, n, **options):
    return VARIANCE.select(labelled, candidates, n=n, rng=np.random.default_rng(0), **options).positions


@pytest.mark.parametrize("label_aware", [False, True])
def test_the_batch_equals_greedy_conditioning_done_plainly(label_aware, monkeypatch):
    if label_aware:  # a pick moves distant residuals too
        monkeypatch.setattr(covariance, "_CLOSE", 0.0)
    known = normal(15, 4)
    points = normal(60, 4, seed=1)
    residuals = normal(60, 2, seed=2).astype(float)
    errors, costs = (residuals**2).sum(axis=1), np.linspace(1, 2, 60)
    needs = Needs(points, points, errors, residuals.copy() if label_aware else None, costs)
    batch = choose_batch(known, needs, n=8, rng=np.random.default_rng(0))

    across = matern(points, known).astype(float)
    left = matern(points, points) - across @ np.linalg.solve(
        matern(known, known) + RIDGE * np.eye(15), across.T
    )
    weights, expected = errors / np.diag(left), []
    for _ in range(8):
        after = [residuals - np.outer(left[i], residuals[i]) / (left[i, i] + RIDGE) for i in range(60)]
        gains = left**2 @ weights / (np.diag(left) + RIDGE)
        gains += label_aware * (np.sum(residuals**2) - np.sum(np.square(after), axis=(1, 2)))
        gains[expected] = -np.inf
        expected.append(best := int(np.argmax(gains / costs)))
        residuals = after[best]
        left = left - np.outer(left[best], left[best]) / (left[best, best] + 1e-4)
    assert batch.positions.tolist() == expected


def test_with_labels_lazy_gains_lose_under_a_tenth(monkeypatch):
    known, points = normal(100, 8) / 4, normal(600, 8, seed=1) / 4
    residuals = np.sin(6 * points[:, :1]) + 0.3 * normal(600, 1, seed=2)
    needs = Needs(points, points, residuals[:, 0] ** 2, residuals)
    lazy = choose_batch(known, needs, n=40, rng=np.random.default_rng(0))
    monkeypatch.setattr(covariance, "_CLOSE", 0.0)
    exact = choose_batch(known, needs, n=40, rng=np.random.default_rng(0))
    assert lazy.scores.sum() > 0.9 * exact.scores.sum()


@pytest.mark.parametrize("noise", [0, 1e-4])
@pytest.mark.parametrize("n_labelled", [0, 3, 50])
def test_one_of_a_hundred_copies_is_taken(noise, n_labelled):
    known = normal(n_labelled, 6, seed=3)
    candidates = np.vstack(
        [np.full((100, 6), 2.5, np.float32) + noise * normal(100, 6), normal(200, 6, seed=1)]
    )
    assert np.sum(select(Pool(known, known[:, 0] ** 2), candidates, 30) < 100) == 1


def test_blocks_cover_every_cluster(monkeypatch):
    monkeypatch.setattr(covariance, "_BLOCK", 50)
    candidates = np.repeat(10 * normal(16, 5), 25, axis=0) + 0.01 * normal(400, 5, seed=1)
    chosen = select(Pool(candidates[:0], np.empty(0)), candidates, 32)
    assert len(set(chosen)) == 32
    assert set(chosen // 25) == set(range(16))


def test_doubt_comes_from_what_only_the_environments_show():
    descriptors, is_odd = normal(500, 4), np.arange(500) % 10 == 0
    features = Inputs(descriptors, {"environments": is_odd[:, None].astype(np.float16)})
    labels = descriptors[:, 0] + 2.0 * is_odd
    blind, seeing = (
        is_odd[200:][select(Pool(rows[:200], labels[:200]), rows[200:], 20)].sum()
        for rows in (descriptors, features)
    )
    assert seeing > 2 * max(blind, 2)


def test_select_gives_its_kernel_model_the_environments(alloys, monkeypatch):
    fit, widths = KernelRidge.fit, []
    monkeypatch.setattr(KernelRidge, "fit", lambda *given: widths.append(fit(*given).n_features_in_))
    al_workflows.select(alloys[:30], candidates=alloys[30:60], target="e_form", n=3, guide=BOOSTER)
    assert widths == [273 + 359]


@pytest.mark.parametrize("strategy", [VARIANCE, ERROR], ids=lambda strategy: strategy.name)
def test_a_fifth_beats_a_random_fifth_of_a_lopsided_release(strategy):
    demo = pd.read_parquet(DEMO_FILES["demo"])[:2000]
    result = al_workflows.replay(
        demo, target="e_form", strategies=[strategy], models=["xgb-light"], fractions=[0.2], test_fraction=0.4
    )
    rmse = result.curves.query("test_set == 'id' and fraction == 0.2").set_index("strategy")["rmse"]
    assert rmse[strategy.name] < 0.9 * rmse["random"]


def test_prune_finds_its_own_size_for_two_targets(alw, alloys):
    alloys.loc[9, "e_form"], alloys.loc[10, "bulk_modulus"] = -13, np.nan
    alloys.to_parquet("data.parquet")
    code, _, err = alw("prune", "data.parquet", "--target", "e_form,bulk_modulus", "-o", "kept.csv")
    kept = pd.read_csv("kept.csv")
    dropped = pd.read_csv("kept.csv.dropped.csv").set_index("material_id")["reason"]
    assert code == 0
    assert 5 < len(kept) < 359
    assert dropped["emt-1709"] == "its label is suspect"
    assert dropped["emt-1710"] == "it has no bulk_modulus label"
    reports = [line.split() for line in err.splitlines() if "xgb-fast has an RMSE" in line]
    assert [words[0] for words in reports] == ["e_form:", "bulk_modulus:"]
    assert all(float(words[6]) <= 1.105 * float(words[12]) for words in reports)
    assert float(reports[0][12]) < 0.5 * alloys["e_form"].drop(9).std()


def test_a_wild_held_out_label_is_listed_and_does_not_shrink_the_subset(alloys):
    options = {"target": "e_form", "strategy": "random"}
    clean = al_workflows.prune(alloys, **options)
    row = np.flatnonzero(hold_out(alloys["material_id"].tolist(), fraction=0.1, seed=0))[0]
    alloys.loc[row, "e_form"] = -13
    kept = al_workflows.prune(alloys, **options)
    assert kept.attrs["dropped"] == {alloys["material_id"][row]: "its label is suspect"}
    assert len(kept) == pytest.approx(len(clean), rel=0.15)
    assert 40 < len(kept) < 360


def test_select_starts_with_no_labels(alw, alloys, alloys_file):
    assert alw("select", "--candidates", alloys_file, "-n", 12, "-o", "first.csv")[0] == 0
    blank = al_workflows.select(alloys.assign(e_form=np.nan), candidates=alloys, target="e_form", n=12)
    assert blank["material_id"].tolist() == pd.read_csv("first.csv")["material_id"].tolist()
    with pytest.raises(InputError, match="qbc needs 5 and has 2"):
        al_workflows.select(alloys[:2], candidates=alloys, target="e_form", strategy="qbc")


def test_select_keeps_to_its_budget_and_prefers_what_is_cheap(alloys):
    known, candidates = alloys[:100], alloys[100:]
    options = {"candidates": candidates, "target": ["e_form", "bulk_modulus"], "strategy": VARIANCE}
    sites = al_workflows.select(known, budget=2000, **options)["numbers"].map(len)
    assert 1500 < (sites**3).sum() <= 2000
    assert sites.mean() < al_workflows.select(known, n=len(sites), **options)["numbers"].map(len).mean()

    options["candidates"] = candidates.assign(hours=[np.nan, 99, *[2.0] * 298])
    by_column = al_workflows.select(known, budget=21, cost="hours", **options)
    assert len(by_column) == 10
    assert "no cost" in by_column.attrs["dropped"]["emt-1800"]
    assert "more than the budget" in by_column.attrs["dropped"]["emt-1801"]


def test_a_budget_buys_no_material_twice(alloys):
    structures = list(load(alloys[100:120]).materials.structures())
    candidates = {f"own-{number}": structure for number, structure in enumerate(structures)}
    candidates |= {f"copy-{number}": structures[0].copy().perturb(1e-6, seed=number) for number in range(9)}
    candidates["supercell"] = structures[1] * (2, 1, 1)
    options = {"candidates": candidates, "target": "e_form", "strategy": VARIANCE}
    chosen = al_workflows.select(alloys[:100], budget=1e6, **options)
    assert len(chosen) == 20
    assert chosen.attrs["dropped"]["supercell"] == "not a candidate, as it has the features of a better pick"
    assert len(chosen.attrs["dropped"]) == 10


def test_select_passes_over_nonsense_and_renamed_copies(alloys):
    known = list(load(alloys[:100]).materials.structures())
    candidates = dict(
        zip(alloys["material_id"][300:], load(alloys[300:]).materials.structures(), strict=True)
    )
    odd = {
        "supercell": known[0] * (2, 1, 1),
        "rounded": known[1].copy().translate_sites([0], [1e-5, 0, 0]),
        "empty": candidates["emt-2000"].copy().perturb(0.3, seed=0).scale_lattice(9000),
        "crushed": candidates["emt-2001"].copy().perturb(0.3, seed=0).scale_lattice(3),
    }
    options = {"candidates": candidates | odd, "target": "e_form", "n": 5, "strategy": VARIANCE}
    dropped = al_workflows.select(alloys[:100], **options).attrs["dropped"]
    assert {name: reason.split(", as ")[1] for name, reason in dropped.items()} == {
        "supercell": "it is a copy of a labelled material",
        "rounded": "it is a copy of a labelled material",
        "empty": "its cell is nearly empty",
        "crushed": "its cell is far too small for its atoms",
    }
    assert len(al_workflows.select(alloys[:100], keep_implausible=True, **options).attrs["dropped"]) == 2


def test_another_stacking_is_no_copy_although_its_descriptors_are_the_same():
    cubic, hexagonal = bulk("Cu", "fcc", a=3.6), bulk("Cu", "hcp", a=3.6 / 2**0.5)
    np.testing.assert_allclose(*al_workflows.featurize([cubic, hexagonal]).iloc[:, 1:].to_numpy(), atol=1e-6)
    known = pd.DataFrame({"material_id": ["fcc"], "structure": [cubic], "e_form": [0.0]})
    candidates = {"hcp": hexagonal, "supercell": cubic * (2, 1, 1)}
    chosen = al_workflows.select(known, candidates=candidates, target="e_form", n=1)
    assert (list(chosen["material_id"]), list(chosen.attrs["dropped"])) == (["hcp"], ["supercell"])


def test_labelled_materials_are_passed_over_when_only_their_features_are_given(alloys):
    known = al_workflows.featurize(alloys[:100]).merge(alloys[["material_id", "e_form"]])
    chosen = al_workflows.select(known, candidates=alloys[:120], target="e_form", n=20, strategy="random")
    assert set(chosen["material_id"]) == set(alloys["material_id"][100:120])


def test_caesium_is_not_nearly_empty():
    assert implausible(np.array([117.0]), np.array([115.8])).tolist() == [""]


@pytest.mark.parametrize(
    "call",
    [
        lambda data, target: al_workflows.train(data, target=target, model=BOOSTER),
        lambda data, target: al_workflows.prune(data, target=target, strategy="prune"),
        lambda data, target: al_workflows.select(data[:50], candidates=data, target=target, strategy="qbc"),
    ],
)
def test_several_targets_are_refused_where_one_is_needed(alloys, call):
    with pytest.raises(InputError, match="one"):
        call(alloys, "e_form,bulk_modulus")
