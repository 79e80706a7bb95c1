import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matminer.featurizers.composition import ElementFraction
from sklearn.linear_model import Ridge
from small import BOOSTER, PRUNE, QBC

import al_workflows
from al_workflows import InputError
from al_workflows.features.descriptors import LABELS
from al_workflows.sources.loading import load


def test_the_demo_from_replay_to_subset(alw):
    code, out, err = alw("replay", "demo", "--name", "first")
    assert code == 0
    assert "EMT" in out
    assert "Ranking by" in err or "Computing descriptors" in err
    assert "with the model xgb-light and the strategy" in out
    assert "not from DFT" in Path(out.split("Report: ")[1].strip()).read_text(encoding="utf-8")

    result = json.loads(alw("report", "first", "--json", "-o", "page.html")[1])
    informative = {curve["strategy"]: curve["informative"]["fraction"] for curve in result["curves"]}
    assert max(informative["prune"], informative["qbc"]) < informative["random"]
    assert [(run["name"], run["status"]) for run in json.loads(alw("runs", "--json")[1])] == [
        ("first", "finished")
    ]
    assert "finished" in alw("runs")[1]

    assert alw("subset", "first", "--strategy", "prune", "--fraction", 0.2, "-o", "subset.csv")[0] == 0
    subset = pd.read_csv("subset.csv")
    assert list(subset)[:2] == ["material_id", "rank"]
    assert subset["rank"].tolist() == list(range(1, 361))


def test_featurize_lists_what_it_left_out(alw, alloys):
    alloys.at[7, "lattice"] = np.zeros(9)
    alloys.to_parquet("data.parquet")
    code, out, err = alw("featurize", "data.parquet", "-o", "features.parquet", "--json")
    assert (code, json.loads(out)) == (0, {"output": "features.parquet", "rows": 399, "dropped": 1})
    assert "Left out 1 (emt-1707): the lattice is collapsed" in err
    assert list(pd.read_parquet("features.parquet")) == ["material_id", *LABELS]
    assert pd.read_csv("features.parquet.dropped.csv")["material_id"].tolist() == ["emt-1707"]


def test_predicting_in_parts_gives_the_same_table(alloys, monkeypatch):
    model = al_workflows.train(alloys[:60], target="e_form", model="xgb-tiny")
    whole = al_workflows.predict(model, alloys[:100])
    monkeypatch.setattr("al_workflows.commands.learning._ROWS_AT_ONCE", 30)
    pd.testing.assert_frame_equal(al_workflows.predict(model, alloys[:100]), whole)


def test_predicting_only_broken_structures_gives_an_empty_table(alloys):
    model = al_workflows.train(alloys[:60], target="e_form", model="xgb-tiny")
    predicted = al_workflows.predict(model, alloys[:2].assign(lattice=[np.zeros(9)] * 2))
    assert (len(predicted), list(predicted)) == (0, ["material_id", "e_form", "e_form_low", "e_form_high"])


def test_prune_then_train_then_predict_in_a_new_process(alw, alloys, alloys_file):
    assert alw("prune", alloys_file, "--target", "e_form", "--keep", 0.5, "-o", "kept.parquet")[0] == 0
    assert pd.read_parquet("kept.parquet")["rank"].tolist() == list(range(1, 201))
    assert alw("train", "kept.parquet", "--target", "e_form", "-o", "model")[0] == 0
    command = [
        sys.executable,
        "-m",
        "al_workflows",
        "predict",
        "model",
        alloys_file,
        "-o",
        "predicted.parquet",
    ]
    assert "Warning" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr

    predicted = pd.read_parquet("predicted.parquet")
    assert predicted.equals(al_workflows.predict("model", alloys))
    assert predicted["material_id"].equals(alloys["material_id"])
    assert (predicted["e_form"] - alloys["e_form"]).std() < 0.2 * alloys["e_form"].std()


def test_kept_rows_carry_their_own_structures(alloys):
    kept = al_workflows.prune(alloys, target="e_form", strategy=PRUNE, keep=0.2)
    original = alloys.set_index("material_id").loc[kept["material_id"]]
    assert kept["e_form"].tolist() == original["e_form"].tolist()
    assert load(kept).materials.structure_hashes == load(original).materials.structure_hashes


def test_select_passes_over_labelled_materials_and_reads_no_candidate_label(alw, alloys, alloys_file):
    alloys[:300].to_parquet("known.parquet")
    arguments = ["--target", "e_form", "-n", 20, "--strategy", "rf-uncertainty", "-o", "next.csv"]
    code, _, err = alw("select", "known.parquet", "--candidates", alloys_file, *arguments)
    chosen = pd.read_csv("next.csv")["material_id"].tolist()
    assert code == 0
    assert "Left out 300" in err
    assert len(set(chosen) & set(alloys["material_id"][300:])) == 20

    bare = alloys.drop(columns=["e_form", "bulk_modulus"])[::-1]
    again = al_workflows.select(
        alloys[:300], candidates=bare, target="e_form", n=20, strategy="rf-uncertainty"
    )
    assert again["material_id"].tolist() == chosen


def test_select_from_structures_with_no_ids(alloys):
    structures = list(load(alloys).materials.structures())
    known = pd.DataFrame({"structure": structures[:300], "y": alloys["e_form"][:300]})
    chosen = al_workflows.select(known, candidates=structures[300:], target="y", n=90, strategy=QBC)
    assert set(chosen["material_id"]) < {f"candidate-{position}" for position in range(100)}


def test_an_element_that_the_model_has_not_seen_widens_the_interval(alloys, caplog):
    has_gold = alloys["numbers"].map(lambda numbers: 79 in numbers)
    model = al_workflows.train(alloys[~has_gold], target="bulk_modulus", model=BOOSTER)
    predicted = al_workflows.predict(model, alloys)
    features = al_workflows.featurize(alloys).drop(columns="material_id")
    _, _, usual = model.predict(features.to_numpy("float32")).T
    assert (predicted["bulk_modulus_high"] > usual).tolist() == has_gold.tolist()
    assert f"a wide interval: {has_gold.sum()} (" in caplog.text
    bare = features[~has_gold].assign(y=alloys["bulk_modulus"])
    header = al_workflows.train(bare, target="y", model=BOOSTER).header
    assert (header.elements, header.lacks_implausible) == (None, False)


def test_a_model_with_no_intervals_promises_none_for_a_new_element(alloys, caplog):
    has_gold = alloys["numbers"].map(lambda numbers: 79 in numbers)
    model = al_workflows.train(alloys[~has_gold][:10], target="e_form", model=BOOSTER)
    assert al_workflows.predict(model, alloys[has_gold][:3])["e_form_high"].isna().all()
    assert "never seen, and so a doubtful prediction: 3 (" in caplog.text


@pytest.mark.parametrize("scale", [3, 0.45])
def test_an_implausible_cell_widens_the_interval_unless_the_model_learned_from_such(alloys, scale, caplog):
    scaled = alloys.assign(lattice=alloys["lattice"].map(lambda lattice: scale * lattice))

    def widths(model, table):
        predicted = al_workflows.predict(model, table[:10])
        return (predicted["bulk_modulus_high"] - predicted["bulk_modulus"]).to_numpy()

    used_to_them = al_workflows.train(scaled, target="bulk_modulus", model=BOOSTER)
    np.testing.assert_allclose(widths(used_to_them, scaled), widths(used_to_them, alloys), rtol=1e-3)
    assert "wide interval" not in caplog.text
    model = al_workflows.train(alloys, target="bulk_modulus", model=BOOSTER)
    assert widths(model, alloys).max() < model.intervals.span <= widths(model, scaled).min()
    assert "unlike the training set, and so a wide interval: 10 (" in caplog.text


def test_a_model_needs_the_features_that_it_was_trained_on(alloys):
    model = al_workflows.train(alloys, target="bulk_modulus", model=Ridge(1e-3), featurizer=ElementFraction())
    predicted = al_workflows.predict(model, alloys, featurizer=ElementFraction())
    assert np.corrcoef(predicted["bulk_modulus"], alloys["bulk_modulus"])[0, 1] > 0.9
    with pytest.raises(InputError, match="other features"):
        al_workflows.predict(model, alloys)


def test_reading_commands_make_no_workspace(alw):
    assert alw("runs")[:2] == (0, "There are no runs yet. Try: alw replay demo\n")
    assert alw("report", "absent")[0] == 1
    assert not Path("alw-workspace").exists()


def test_the_workspace_can_come_from_the_environment(alloys, monkeypatch):
    monkeypatch.setenv("ALW_WORKSPACE", "elsewhere")
    al_workflows.train(alloys, target="e_form", model=BOOSTER)
    assert Path("elsewhere/store.sqlite").exists()
    assert not Path("alw-workspace").exists()


def test_help_imports_nothing_heavy():
    script = "import sys, al_workflows.cli.app; print({'numpy', 'jobflow', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def assert_one_message(result, expected):
    code, out, err = result
    assert (code, out) == (1, "")
    assert "Traceback" not in err
    assert err.count("alw: error:") == 1
    assert expected in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("replay alloys.parquet --target eform", "unknown target 'eform'. Did you mean 'e_form'?"),
        ("replay alloys.parquet", "--target"),
        ("replay absent.parquet --target e_form", "no file, folder or release named 'absent.parquet'"),
        ("replay old.csv --target e_form", "old.csv has no structures"),
        ("replay absent.yaml", "no study file"),
        ("replay few.parquet --target e_form", "only 4 materials of few.parquet have a usable e_form label"),
        ("replay alloys.parquet --target e_form --old-ids few.parquet", "only 4 labelled old materials"),
        ("replay demo --strategies qcb", "unknown strategy 'qcb'"),
        ("replay demo --models rf,rf", "rf is listed twice"),
        ("replay demo --preset slow", "unknown preset 'slow'"),
        ("replay demo --name ../x", "a run's name is"),
        ("replay demo --target e_form --new demo --old-ids old.csv", "not both"),
        ("prune alloys.parquet --target e_form --keep 20 -o a.csv", "at most 1, not 20"),
        ("prune alloys.parquet --target e_form -o a.xlsx", "cannot tell the format"),
        ("prune alloys.parquet --target e_form -o nowhere/a.csv", "nowhere is missing"),
        ("prune alloys.parquet --target e_form -o ./alloys.parquet", "would overwrite the input"),
        ("train few.parquet --target e_form -o m", "at least 5 are needed"),
        ("select alloys.parquet --candidates few.parquet --target e_form -o a.csv", "only 0 of the 4"),
        ("select demo --candidates demo --target e_form --strategy prune -o a.csv", "needs every label"),
        ("overlap a:qbc a:prune --fraction 0.1 --count 5", "only one of fraction and count"),
        ("predict old.csv alloys.parquet -o a.csv", "not a model"),
    ],
)
def test_a_mistake_gives_one_message(alw, alloys, alloys_file, command, expected):
    alloys.head(4).to_parquet("few.parquet")
    assert_one_message(alw(*command.split()), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stratgies: [qbc]", "unknown key 'stratgies'. Did you mean 'strategies'?"),
        ("strategies: [{name: qbc, batch_fracton: 0.1}]", "Did you mean 'batch_fraction'?"),
        ("strategies: [{name: qbc, error_factor: 0.1}]", "unknown qbc setting 'error_factor'"),
        ("models: [{name: rf, params: {n_trees: 3}}]", "unknown rf parameter 'n_trees'"),
        ("fractions: [5, 10]", "fractions: 0: Input should be less than or equal to 1"),
        ("tolerance: 10", "tolerance must be between 0 and 1, as 0.1 is for 10 %, not 10"),
        ("models: [rf", "not valid YAML"),
        ("target: band_gap", "duplicate key"),
        ("models: [{name: rf, params: {n_estimators: -1}}]\nstrategies: random", "the job 'score rf' failed"),
    ],
)
def test_a_bad_study_gives_one_message(alw, alloys_file, text, expected):
    Path("study.yaml").write_text(f"data: {alloys_file}\ntarget: e_form\n{text}\n")
    assert_one_message(alw("replay", "study.yaml"), expected)


def test_options_override_a_study_whose_paths_start_from_its_folder(alw, alloys_file):
    Path("studies").mkdir()
    Path("studies/a.yaml").write_text(
        "data: ../alloys.parquet\nold_ids: ../old.csv\ntarget: e_form\nseed: 1\nmax_e_form: null\n"
        "strategies: random\nmodels: [{name: rf, label: small, params: {n_estimators: 3}}]\n"
    )
    run = json.loads(alw("replay", "studies/a.yaml", "--seed", 2, "--json")[1])
    assert (run["seed"], run["split"]["n_ood_test"], run["curves"][0]["model"]) == (2, 100, "small")
    assert run["settings"]["split"]["max_e_form"] is None
