import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pymatgen.core import Composition, Element
from selenium import webdriver
from servers import require
from sklearn.tree import DecisionTreeRegressor
from small import BOOSTER, ERROR, FOREST, PRUNE, rankings, replay

import al_workflows
from al_workflows.evaluation.curves import PowerLaw, measure
from al_workflows.reporting.figures import _place


def test_a_power_law_is_recovered_and_inverted():
    fractions = np.array([0.05, 0.2, 0.5, 1])
    law = PowerLaw.fit(fractions, 0.1 * fractions**-0.25)
    assert law == pytest.approx((0.1, 0.25))
    assert (law.fraction_at(0.2), law.fraction_at(0.05)) == pytest.approx((1 / 16, 1))


def test_the_bands_are_the_spread_of_the_rmse():
    samples = [measure(errors, np.zeros(500)) for errors in np.random.default_rng(0).laplace(size=(400, 500))]
    assert np.mean([each.rmse_error for each in samples]) == pytest.approx(
        np.std([each.rmse for each in samples]), rel=0.12
    )


def test_each_element_has_its_place_in_the_periodic_table():
    places = {number: _place(number) for number in range(1, 104)}
    assert len(set(places.values())) == 103
    for number, (row, column) in places.items():
        assert row > 6 or (row + 1, column + 1) == (Element.from_Z(number).row, Element.from_Z(number).group)


def test_what_was_kept_agrees_with_the_subset(alloys):
    alloys.loc[5, "e_form"] = -13
    result = replay(alloys, strategies=[ERROR])
    tables = result.analyses
    pool = al_workflows.subset("run", strategy="error-reduction", fraction=1)
    has_gold, kept = pool["formula"].str.contains("Au"), pool["rank"] <= 72
    assert tables["elements"].set_index("element").loc["Au", ["in_pool", "kept"]].tolist() == [
        has_gold.sum(),
        (has_gold & kept).sum(),
    ]
    top = tables["systems"].iloc[0]
    assert top["kept"] == sum(
        Composition(formula).chemical_system == top["system"] for formula in pool["formula"][kept]
    )
    assert tables["label_distribution"][["20 %", "100 %"]].sum().tolist() == pytest.approx([1, 1])
    assert "emt-1705" in tables["suspects"]["material_id"].tolist()
    row = tables["subset_against_full"].set_index("strategy").loc["error-reduction"]
    assert row["subset_rmse"] == result.run.curves[1].points[0].id.rmse


def test_the_conclusion_names_a_wild_test_label(alloys):
    assert "overstate" not in replay(alloys).conclusion
    name = min(set(alloys["material_id"]) - set(rankings()["prune"]))
    alloys.loc[alloys["material_id"] == name, "e_form"] = -13
    assert f"most of the error is on {name}:" in replay(alloys, name="spoiled").conclusion


def test_transfer_between_models_and_between_targets(alloys):
    result = replay(
        alloys,
        strategies=[PRUNE],
        models=[BOOSTER, FOREST],
        transfer_models=[FOREST],
        transfer_targets=["bulk_modulus"],
    )
    assert result.analyses["transfer"]["strategy"].tolist() == [
        "random",
        "prune",
        "prune-by-rf",
        "prune-for-bulk_modulus",
    ]
    replay(alloys, name="moduli", target="bulk_modulus", strategies=[PRUNE])
    replay(alloys, name="forest", strategies=[PRUNE.with_models([FOREST])])
    for strategy, run in (("prune-for-bulk_modulus", "moduli"), ("prune-by-rf", "forest")):
        assert len(al_workflows.overlap(f"run:{strategy}", f"{run}:prune")) == 72
    assert len(al_workflows.overlap("run:prune", "moduli:prune")) < 60


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transfer_models": ["rf", "rf"]}, "rf is listed twice"),
        ({"transfer_targets": ["band_gap", "Band_Gap"]}, "band_gap is listed twice"),
        ({"transfer_models": ["rf"], "strategies": ["error-reduction"]}, "prune, which is not among"),
        ({"transfer_targets": ["band_gap"], "strategies": ["qbc"]}, "guide prune or error-reduction"),
    ],
)
def test_a_transfer_that_would_give_no_curve_of_its_own_is_refused(settings, message):
    with pytest.raises(al_workflows.InputError, match=message):
        al_workflows.replay("demo", **settings)


def test_estimators_of_one_class_get_a_curve_each(alloys):
    trees = [DecisionTreeRegressor(max_depth=depth) for depth in (1, 6)]
    curves = replay(alloys, strategies=["random"], models=trees, fractions=0.5).curves
    whole = curves.query("fraction == 1 and test_set == 'id'").set_index("model")["rmse"]
    assert whole["DecisionTreeRegressor-2"] < whole["DecisionTreeRegressor"]
    assert set(curves["fraction"]) == {0.5, 1}


def test_a_pruned_new_release_against_the_whole_old_one(alloys):
    old_ids = alloys["material_id"][:200]
    plain, merged = (
        replay(alloys, old_ids=old_ids, name=f"n{pool}", new_in_pool=pool) for pool in (False, True)
    )
    assert (merged.run.split.n_pool, merged.run.split.n_id_test, merged.run.split.n_ood_test) == (360, 20, 20)
    whole_old, _, pruned, _ = merged.analyses["new_against_old"].to_dict("records")
    assert (whole_old["materials"], whole_old["old_test_rmse"]) == (
        180,
        plain.run.curves[0].points[-1].id.rmse,
    )
    assert (pruned["trained_on"], pruned["materials"]) == ("new release, prune", 72)
    loss = plain.analyses["id_to_ood"].iloc[0]
    assert loss["rise"] == pytest.approx(loss["ood_rmse"] / loss["id_rmse"] - 1)


def test_a_study_has_one_report_and_its_figures_export(alloys_file, alw):
    command = (
        f"replay {alloys_file} --target e_form,bulk_modulus --seed 0,1 --strategies random --models "
        "extra-trees --name s"
    )
    assert alw(*command.split())[1].count("of the pool is redundant") == 4
    assert al_workflows.runs()["name"].tolist() == [
        f"s-{t}-seed{n}" for t in ("bulk_modulus", "e_form") for n in (0, 1)
    ]
    page = Path("alw-workspace/reports/s.html").read_text(encoding="utf-8")
    assert sorted(re.search("<pre>alw (.*)</pre>", page)[1].split()) == sorted(command.split())
    assert "name one of its runs" in alw("subset", "s", "--strategy", "random", "-o", "a.csv")[2]
    assert alw("report", "s-e_form-seed1", "--figures", "figures")[0] == 0
    assert {path.suffix for path in Path("figures").glob("elements.*")} == {".png", ".svg", ".csv"}
    curves = al_workflows.report("s").curves.query("run == 's-e_form-seed1' and test_set == 'id'")
    np.testing.assert_allclose(pd.read_csv("figures/curves-extra-trees-id.csv")["rmse"], curves["rmse"])


def test_the_page_in_a_browser_wide_and_narrow(alloys):
    require("chromium", "chromedriver")
    target = "<script>document.title='ran'</script>"
    page = replay(
        alloys.assign(**{target: alloys["e_form"]}), target=target, old_ids=alloys["material_id"][:300]
    ).report
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = [
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    for flag in ["headless", *quiet, *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(page.absolute().as_uri())
        assert browser.title == "run: redundancy report"
        assert target in browser.find_element("class name", "answer").text
        assert (
            browser.execute_script("return [...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        )
        assert not browser.execute_script("return performance.getEntriesByType('resource')")
        for width in (1400, 360):
            size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
