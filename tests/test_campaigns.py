import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small import BOOSTER, CALCULATED, QBC, ROOT, VARIANCE, Counting, replay

import al_workflows
from al_workflows import InputError, JobError
from al_workflows.commands.campaign_file import read_campaign
from al_workflows.dft.makers import EMT_ELEMENTS
from al_workflows.dft.recipe import Outcome
from al_workflows.sources.databases.catalog import DEMO_FILES
from al_workflows.sources.loading import load
from al_workflows.stores.embedded import EmbeddedStore


@pytest.fixture(autouse=True)
def _count_anew():
    CALCULATED.clear()


@pytest.fixture
def alloys():
    """400 demo materials that are too distorted for any two to be copies."""
    return pd.read_parquet(DEMO_FILES["demo"]).iloc[2000:2400].reset_index(drop=True)


@pytest.fixture
def settings(alloys):
    quick = {"strategy": "random", "model": BOOSTER, "test": 0}
    return {
        "name": "c",
        "candidates": alloys,
        "target": "band_gap",
        "recipe": Counting(),
        "budget": 20,
        "batch": 10,
        **quick,
    }


def bought(**options):
    return al_workflows.labels("c", **options)["material_id"].tolist()


@pytest.mark.parametrize("strategy", [QBC, VARIANCE], ids=lambda strategy: strategy.name)
def test_over_a_replayed_pool_a_campaign_picks_what_the_replay_picks(alloys, strategy):
    replay(alloys, strategies=[strategy], seed=3)
    ranked = al_workflows.subset("run", strategy=strategy.name, fraction=1)
    al_workflows.campaign(
        {
            "name": "c",
            "candidates": ranked,
            "target": "e_form",
            "recipe": "lookup",
            "budget": 360,
            "test": 0,
            "strategy": strategy,
            "seed": 3,
        }
    )
    assert bought()[:150] == ranked["material_id"][:150].tolist()
    assert al_workflows.status("c").stopped == "no candidate is left"


def test_killed_after_50_of_200_it_calculates_the_other_150(settings, monkeypatch):
    calculate = Counting.calculate

    def interrupted(self, structure, run):
        if len(CALCULATED) == 50:
            raise KeyboardInterrupt
        return calculate(self, structure, run)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Counting, "calculate", interrupted)
        al_workflows.campaign(settings | {"budget": 200, "batch": 200})
    assert al_workflows.status("c").state == "unfinished"
    al_workflows.campaign(settings | {"budget": 200, "batch": 200})
    assert len(CALCULATED) == len(set(CALCULATED)) == len(bought()) == 200


def test_of_ten_with_a_crash_an_unconverged_and_a_nan_seven_are_used(settings, alw):
    result = al_workflows.campaign(settings | {"recipe": Counting(faults=["crash", "unconverged", "nan"])})
    assert result.rounds[["labels", "failed", "calculations"]].values.tolist() == [[7, 3, 10], [10, 0, 10]]
    assert len(set(CALCULATED)) == 20
    reasons = al_workflows.labels("c").attrs["dropped"].values()
    assert list(reasons) == [
        "it crashed (OSError: segmentation fault)",
        "it did not converge",
        "its energy is nan",
    ]
    assert "it did not converge" in alw("status", "c")[1]
    assert "segmentation fault" in result.report.read_text(encoding="utf-8")


def test_if_all_fail_it_stops_and_says_why_and_can_retry_within_its_budget(settings):
    settings |= {"recipe": Counting(faults=["crash"] * 10), "budget": 25}
    for _ in range(2):
        with pytest.raises(
            JobError, match=r"all 10 materials of round 1 failed: 10 as it crashed .*segmentation"
        ):
            al_workflows.campaign(settings)
    assert len(CALCULATED) == 10
    assert al_workflows.campaign(settings, retry_failed=True).rounds["calculations"].tolist() == [10, 10, 5]
    assert CALCULATED[:10] == CALCULATED[10:20]


@pytest.mark.parametrize(
    "limit", [{"budget": 17}, {"budget": None, "cost_budget": 1500}, {"budget": 9, "cost_budget": 300}]
)
def test_the_budget_covers_references_and_failures_and_can_be_raised(settings, limit):
    settings |= {"target": "e_form", "recipe": Counting(faults=[None] * 7 + ["crash"]), "batch": 4, **limit}
    spent = al_workflows.campaign(settings).rounds[["calculations", "cost"]].sum()
    assert spent["calculations"] == len(CALCULATED) <= (limit["budget"] or 999)
    assert spent["cost"] == sum(sites**3 for sites, _ in CALCULATED) <= limit.get("cost_budget", np.inf)
    assert len(CALCULATED) > len(bought()) > 0
    before = bought()
    al_workflows.campaign(settings | {"cost_budget": None, "budget": 60})
    assert bought()[: len(before)] == before
    assert len(CALCULATED) == len(set(CALCULATED)) == 60


def test_no_material_and_no_copy_is_calculated_twice(settings, alloys):
    first, *others = load(alloys[:4]).materials.structures()
    copies = [
        first * (2, 1, 1),
        first.copy().translate_sites(range(len(first)), [0.1, 0.2, 0.3]),
        first.copy().scale_lattice(80),
    ]
    result = al_workflows.campaign(settings | {"candidates": [first, *copies, *others], "batch": 3})
    assert (len(CALCULATED), len(bought())) == (4, 4)
    assert pd.read_csv(f"{result.report}.dropped.csv")["reason"].str.startswith("it is a copy of").sum() == 3
    al_workflows.campaign(settings | {"name": "another", "candidates": alloys[:6]})
    al_workflows.delete("another")
    assert (
        len(
            al_workflows.label(
                [*copies, *load(alloys[:6]).materials.structures()], recipe=Counting(), target="band_gap"
            )
        )
        == 9
    )
    assert len(CALCULATED) == 6


def test_a_dry_run_calculates_nothing_and_shows_the_first_batch(settings):
    settings |= {"target": "e_form", "strategy": VARIANCE}
    plan = al_workflows.campaign(settings, dry_run=True)
    assert (CALCULATED, len(al_workflows.runs()), list(plan.inputs)) == ([], 0, ["in.txt"])
    assert "reference" in plan.calculations["role"].tolist()
    assert al_workflows.campaign(settings).rounds["cost"][0] == plan.calculations["cost"].sum()
    planned = plan.calculations.query("role == 'selected'")["material_id"].tolist()
    assert bought()[: len(planned)] == planned


@pytest.mark.parametrize(
    ("limit", "reason"),
    [({"target_error": 0.045}, "meets the target"), ({"patience": 2, "min_gain": 0.5}, "rounds lowered")],
)
def test_it_stops_on_a_test_set_that_it_never_learns_from(settings, alloys, limit, reason):
    settings |= {
        "recipe": "lookup",
        "target": "e_form",
        "budget": 400,
        "batch": 30,
        "test": 40,
        "strategy": VARIANCE,
        **limit,
    }
    result = al_workflows.campaign(settings)
    assert reason in result.conclusion
    assert 1 < len(result.rounds) < 12
    labels = al_workflows.labels("c")
    test, selected = (
        labels[labels["role"] == role].sort_values("material_id") for role in ("test", "selected")
    )
    errors = (
        al_workflows.predict(al_workflows.train(selected, target="e_form", model=BOOSTER), test)["e_form"]
        - test["e_form"].values
    )
    assert (len(test), result.rounds["test_rmse"].iloc[-1]) == (
        40,
        pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.05),
    )

    spoiled = alloys.assign(
        e_form=alloys["e_form"].mask(~alloys["material_id"].isin(selected["material_id"]), 3.0)
    )
    al_workflows.campaign(
        settings | {"candidates": spoiled, "budget": len(labels), "target_error": None, "patience": None},
        workspace="spoiled",
    )
    assert bought(workspace="spoiled") == bought()


def test_unrelaxed_volumes_do_not_pass_for_novelty(settings, alloys):
    scales = np.random.default_rng(0).uniform(0.88, 1.15, 400)
    distorted = alloys.assign(material_id="new-" + alloys["material_id"], lattice=alloys["lattice"] * scales)
    relaxed = distorted.assign(lattice=alloys["lattice"])
    picks = [
        al_workflows.select(alloys[:100], candidates=pool, target="e_form", n=20, strategy=VARIANCE)
        for pool in (relaxed, distorted)
    ]
    assert picks[0]["material_id"].equals(picks[1]["material_id"])
    assert {*distorted["material_id"][:100]} <= picks[1].attrs["dropped"].keys()
    known = {"data": alloys[:100], "target": "e_form", "recipe": "lookup", "strategy": VARIANCE, "batch": 20}
    al_workflows.campaign(settings | known | {"candidates": distorted})
    assert bought() == picks[0]["material_id"].tolist()


@pytest.mark.parametrize(
    ("recipes", "changes", "message"),
    [
        (None, {}, "does not say how its labels were calculated"),
        ("vasp-mp", {}, "from vasp-mp, and would be mixed with those of counting"),
        ("vasp-mp", {"data_recipe": "counting"}, "from vasp-mp"),
        (["counting", "emt"] * 5, {}, "mixes labels of the recipes counting, emt"),
    ],
)
def test_labels_of_another_recipe_are_refused(settings, alloys, recipes, changes, message):
    with pytest.raises(InputError, match=message):
        al_workflows.campaign(
            settings | {"data": alloys[:10].assign(band_gap=1.0, recipe=recipes), **changes}
        )
    assert not CALCULATED


def test_calibration_carries_labels_over_to_the_datas_scale(settings, alloys):
    own = al_workflows.label(alloys[:100], recipe=Counting(), workspace="elsewhere")
    gold = [np.mean(np.array(numbers) == 79) for numbers in own["numbers"]]
    theirs = own.assign(e_form=own["e_form"] + 0.4 * np.array(gold) - 0.1, recipe="vasp-mp")
    changes = {
        "data": theirs[:60],
        "candidates": alloys[60:100],
        "target": "e_form",
        "calibrate": 14,
        "budget": 31,
    }
    result = al_workflows.campaign(settings | changes)
    assert result.campaign.shifts == pytest.approx(dict.fromkeys(EMT_ELEMENTS, -0.1) | {"Au": 0.3}, abs=0.01)
    assert result.campaign.scatter < 0.01
    assert result.rounds[["kind", "calculations"]].values.tolist() == [["calibration", 21], ["selection", 10]]
    new = al_workflows.labels("c").set_index("material_id")
    np.testing.assert_allclose(
        new["e_form"], theirs.set_index("material_id").loc[new.index, "e_form"], atol=0.01
    )
    assert set(new["recipe"]) == {"counting>vasp-mp"}


def test_bring_your_own_dft(alloys, alloys_file, alw):
    Path("own.yaml").write_text(
        f"candidates: {alloys_file}\ntarget: e_form\nrecipe: my-code\nexternal: true\nbudget: 10\nbatch: "
        "6\nmodel: kernel\n"
    )
    assert "waiting for labels" in alw("campaign", "own.yaml", "-o", "batch.extxyz")[1]
    ids = load("batch.extxyz").materials.ids
    Path("wrong.csv").write_text("emt-0001,0.5\n")
    assert "does not have emt-0001" in alw("campaign", "own.yaml", "--import-labels", "wrong.csv")[2]
    Path("some.csv").write_text(f"{ids[0]},0.5\n{ids[1]},\n")
    alw("campaign", "own.yaml", "--import-labels", "some.csv", "-o", "batch.extxyz")
    assert load("batch.extxyz").materials.ids.tolist() == ids[2:].tolist()
    for _ in range(2):
        al_workflows.campaign("own.yaml", output="batch.parquet")
        pd.read_parquet("batch.parquet").assign(e_form=0.1).to_parquet("done.parquet")
        result = json.loads(alw("campaign", "own.yaml", "--import-labels", "done.parquet", "--json")[1])
    assert ([row["labels"] for row in result["rounds"]], result["stopped"]) == ([5, 4], "the budget is spent")
    assert al_workflows.labels("own", min_label=0.3)["material_id"].tolist() == [ids[0]]


def test_a_campaigns_labels_are_a_release_that_a_later_one_can_start_from(settings):
    al_workflows.campaign(settings, output="release.parquet")
    al_workflows.copy("c", to="copy")
    assert bought(workspace="copy") == bought()
    al_workflows.campaign(settings | {"name": "later", "data": "release.parquet"})
    assert len(set(CALCULATED)) == len(CALCULATED) == 40


def test_the_hundredth_round_asks_no_more_of_the_store_than_the_tenth(settings, monkeypatch):
    requests, query = Counter(), EmbeddedStore.query

    def counted(self, *arguments, **options):
        requests[len(CALCULATED)] += 1
        return query(self, *arguments, **options)

    monkeypatch.setattr(EmbeddedStore, "query", counted)
    assert len(al_workflows.campaign(settings | {"budget": 100, "batch": 1}).rounds) == 100
    assert requests[99] <= requests[10] + 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": None}, "needs a budget"),
        ({"budget": 0}, "budget must be above 0"),
        ({"budgett": 3}, "Did you mean 'budget'"),
        ({"recipe": "emt"}, "emt gives e_form and bulk_modulus, not band_gap"),
        ({"recipe": "qe"}, "unknown recipe 'qe'"),
        ({"recipe": {"name": "qe-pbe", "kspacing": 1}}, "Did you mean 'k_spacing'"),
        ({"strategy": "prune"}, "needs every label"),
        ({"target_error": 0.1}, "need a test set"),
        ({"calibrate": 5}, "needs labelled data"),
        ({"elements": ["Xx"]}, "not the symbol"),
    ],
)
def test_unusable_settings_are_refused_before_any_calculation(settings, changes, message):
    with pytest.raises(InputError, match=message):
        al_workflows.campaign(settings | changes)
    assert not CALCULATED


def test_only_the_limits_of_a_campaign_may_change(settings):
    al_workflows.campaign(settings)
    with pytest.raises(InputError, match="only its limits may change"):
        al_workflows.campaign(settings | {"seed": 1})


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs/campaigns").glob("*.yaml")), ids=lambda path: path.name
)
def test_example_campaigns_make_a_flow(path):
    given = read_campaign(path, None)
    assert given.maker().make(given.data, given.candidates, given.target, given.name).jobs


def test_a_failed_reference_spares_the_materials_that_need_it(settings, monkeypatch):
    def no_gold(self, structure, run):
        CALCULATED.append(structure.reduced_formula)
        return Outcome(structure, np.nan if structure.reduced_formula == "Au" else 0.0)

    monkeypatch.setattr(Counting, "calculate", no_gold)
    al_workflows.campaign(settings | {"target": "e_form", "budget": 30})
    labels = al_workflows.labels("c")
    assert not labels["formula"].str.contains("Au").any()
    assert set(labels.attrs["dropped"].values()) == {"the reference of Au failed: its energy is nan"}
    assert sum("Au" in formula for formula in CALCULATED) <= 11
