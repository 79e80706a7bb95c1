from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matminer.featurizers.composition import ElementFraction
from pymatgen.core import Composition
from sklearn.linear_model import Ridge
from small import BOOSTER, FOREST, PRUNE, many, rankings, replay

import al_workflows
from al_workflows import InputError
from al_workflows.features import descriptors, parts
from al_workflows.features.kinds import compute_features
from al_workflows.flows import ReplayMaker, featurizing
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.pruning import Pruning
from al_workflows.stores import archive, datasets


@pytest.fixture
def fits(monkeypatch):
    """Record the model and a digest of the training rows of every fit."""
    seen, fit = [], ModelSpec.fit

    def recorded(self, features, labels, *, seed):
        seen.append((self.name, np.asarray(features).tobytes(), seed))
        return fit(self, features, labels, seed=seed)

    monkeypatch.setattr(ModelSpec, "fit", recorded)
    return seen


def test_the_reported_errors_are_those_of_the_subset(alloys):
    alloys.loc[390:, "lattice"] *= 3
    result = replay(alloys, old_ids=alloys["material_id"][:300], seed=4)
    pool = rankings()["prune"]
    subset = sorted(al_workflows.subset("run", strategy="prune")["material_id"])
    features = al_workflows.featurize(alloys).set_index("material_id").astype(np.float32)
    labels, ids = alloys.set_index("material_id")["e_form"], alloys["material_id"]
    model = BOOSTER.fit(features.loc[subset].to_numpy(), labels[subset].to_numpy(), seed=4)

    assert (len(pool), len(subset)) == (270, 54)
    reported = result.curves.query("strategy == 'prune' and fraction == 0.2").set_index("test_set")
    parts = {
        "id": {*ids[:300]} - {*pool},
        "unused": {*pool} - {*subset},
        "ood": ids[300:],
        "ood_dense": ids[300:390],
    }
    for name, part in parts.items():
        errors = model.predict(features.loc[list(part)].to_numpy()) - labels[list(part)]
        assert reported.loc[name, "n"] == len(part)
        assert reported.loc[name, "rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_old_ids_get_new_labels_and_every_dropped_material_is_listed(alloys):
    old = alloys[:300].assign(bulk_modulus=1.0, e_form=9.0)
    new = alloys.drop(index=0)
    new.loc[1, "e_form"] = 7
    new.loc[2, "bulk_modulus"] = np.nan
    new.loc[3, "bulk_modulus"] = 0
    new.at[350, "lattice"] = np.zeros(9)
    result = replay(old, new=new, target="bulk_modulus")

    dropped = pd.read_csv(f"{result.report}.dropped.csv").set_index("material_id")["reason"]
    assert dropped.to_dict() == {
        "emt-1700": "it is not in the new release",
        "emt-1701": "its e_form is above 5 eV/atom",
        "emt-1702": "it has no bulk_modulus label",
        "emt-1703": "its bulk_modulus is 0 or less",
        "emt-2050": "the lattice is collapsed",
    }
    split = result.run.split
    assert (split.n_pool + split.n_id_test, split.n_ood_test) == (296, 99)
    assert al_workflows.subset("run", strategy="qbc")["bulk_modulus"].min() > 1


def test_hidden_labels_and_row_order_change_no_ranking(alloys, monkeypatch):
    monkeypatch.setattr(datasets, "PART_SIZE", 64)
    old_ids = alloys["material_id"][:300]
    clean = replay(alloys, old_ids=old_ids, workspace="clean")
    shuffled = replay(alloys.sample(frac=1, random_state=0), old_ids=old_ids[::-1], workspace="shuffled")
    assert (shuffled.run.study, shuffled.run.curves) == (clean.run.study, clean.run.curves)

    hidden = ~alloys["material_id"].isin(rankings("clean")["random"])
    alloys.loc[hidden, "e_form"] = np.random.default_rng(0).normal(0, 5, hidden.sum())
    corrupted = replay(alloys, old_ids=old_ids, workspace="corrupted")
    assert corrupted.run.curves != clean.run.curves
    assert rankings("corrupted") == rankings("clean")


@pytest.mark.parametrize(
    ("split", "group"), [("composition", "reduced_formula"), ("chemsys", "chemical_system")]
)
def test_a_grouped_split_keeps_groups_apart(alloys, split, group):
    result = replay(alloys, split=split, strategies=["random"])
    groups = alloys["formula"].map(lambda formula: getattr(Composition(formula), group))
    in_pool = alloys["material_id"].isin(
        al_workflows.subset("run", strategy="random", fraction=1)["material_id"]
    )
    assert not {*groups[in_pool]} & {*groups[~in_pool]}
    assert 36 <= result.run.split.n_id_test <= 40


def test_no_fit_is_done_twice(alloys, fits):
    first = replay(alloys)
    assert len(set(fits)) == len(fits)
    fits.clear()
    assert replay(alloys).run.curves == first.run.curves
    replay(alloys, name="fewer", strategies=[PRUNE])
    assert not fits
    replay(alloys, name="reseeded", seed=1)
    assert rankings(run="reseeded") != rankings()


def test_a_new_release_costs_only_its_new_structures(alloys, computed, monkeypatch):
    monkeypatch.setattr(datasets, "PART_SIZE", 64)
    al_workflows.featurize(alloys[::2], workspace="cache")
    renamed = alloys[::-1].assign(material_id=lambda frame: "new-" + frame["material_id"])
    cached = al_workflows.featurize(renamed, workspace="cache")
    assert sum(count for _, count in computed) == 400
    assert cached.equals(al_workflows.featurize(renamed))


def test_a_structure_is_tessellated_once_for_all_that_it_lacks(alloys, computed, monkeypatch):
    sizes, tessellate = [], parts.tessellate
    monkeypatch.setattr(
        parts, "tessellate", lambda some: sizes.append(len(some.lattices)) or tessellate(some)
    )
    al_workflows.featurize(alloys[:30], workspace="cache")
    model = al_workflows.train(alloys[:50], target="e_form", model="kernel", workspace="cache")
    cached = al_workflows.predict(model, alloys[:60], workspace="cache")
    both = ("descriptors", "environments")
    assert sorted(computed) == [(both[:1], 30), (both, 10), (both, 20), (both[1:], 30)]
    assert sum(sizes) == 90
    assert cached.equals(al_workflows.predict(model, alloys[:60]))
    assert sum(sizes) == 150


def test_ten_thousand_structures_resume_in_parts_of_bounded_size(alloys, monkeypatch):
    counts = []

    def interrupted_once(some, *kinds):
        if counts == [5000]:
            counts.append(0)
            raise KeyboardInterrupt
        counts.append(len(some))
        return compute_features(some, *kinds)

    monkeypatch.setattr(featurizing, "compute_features", interrupted_once)
    release = many(alloys, 11_000)
    with pytest.raises(KeyboardInterrupt):
        al_workflows.featurize(release[:10_000], workspace="cache")
    assert len(al_workflows.featurize(release[:10_000], workspace="cache")) == 10_000
    assert counts == [5000, 0, 5000]
    assert len(al_workflows.featurize(release, workspace="cache")) == sum(counts) == 11_000


def test_materials_with_holes_in_their_element_data_are_counted_and_reach_every_model(alloys, fits):
    for row, number in enumerate([2, 10, 18]):
        alloys.at[row, "numbers"] = np.full_like(alloys["numbers"][row], number)
    split = replay(alloys, strategies=["random"], models=[FOREST, BOOSTER]).run.split
    assert (split.n_imputed, split.n_pool + split.n_id_test) == (3, 400)
    by_forest, by_booster = (
        {rows for name, rows, _ in fits if name == model.name} for model in (FOREST, BOOSTER)
    )
    assert by_forest == by_booster
    assert "mean-imputed" in descriptors.method_name()


def test_each_model_prunes_for_itself_without_a_guide(alloys):
    replay(alloys, strategies=[Pruning(batch_fraction=0.2)], models=[BOOSTER, FOREST])
    with pytest.raises(InputError, match="unknown model"):
        al_workflows.subset("run", strategy="prune", model="")
    with pytest.raises(InputError, match="name one with --model"):
        al_workflows.subset("run", strategy="prune")
    by_booster, by_forest = (
        al_workflows.subset("run", strategy="prune", model=m.name) for m in (BOOSTER, FOREST)
    )
    assert not by_booster.equals(by_forest)


def test_the_fast_preset_prunes_for_a_forest_with_a_forest():
    jobs = ReplayMaker(strategies=["prune"], models=["xgb", "xgb-fast", "rf"]).make("demo", "e_form").jobs
    guides = [job.function_kwargs["strategy"].guide.name for job in jobs if job.name == "rank prune"]
    assert guides == ["xgb-light", "rf-light"]


def test_own_estimators_and_featurizers(alloys):
    result = replay(alloys, models=[Ridge()], featurizer=ElementFraction())
    assert "the model Ridge" in result.conclusion
    assert result.run.split.feature_labels == ElementFraction().feature_labels()


def test_fits_of_two_versions_of_a_library_are_not_mixed(alloys, fits, monkeypatch):
    first = replay(alloys)
    n_fits = len(fits)
    monkeypatch.setattr(archive, "_library_versions", lambda: ["later"])
    assert (replay(alloys).run, len(fits)) == (first.run, n_fits)
    replay(alloys, name="upgraded")
    assert len(fits) == 2 * n_fits


def test_a_finished_run_is_not_overwritten(alloys):
    first = replay(alloys)
    with pytest.raises(InputError, match="choose another name"):
        replay(alloys, seed=1)
    assert al_workflows.report("run").run == first.run


def test_subset_filters(alloys):
    replay(alloys, strategies=["random"])
    whole = al_workflows.subset("run", strategy="random", fraction=1)
    systems = whole["formula"].map(lambda formula: Composition(formula).chemical_system)
    for filters, expected in [
        ({"chemsys": "cu-au"}, systems == "Au-Cu"),
        ({"elements": ["Pt", "Al"]}, systems.str.contains("Al.*Pt")),
        ({"min_label": 0, "max_label": 0.05}, whole["e_form"].between(0, 0.05)),
        ({"elements": ["O"]}, whole["rank"] < 0),
    ]:
        found = al_workflows.subset("run", strategy="random", fraction=1, **filters)
        assert found["rank"].tolist() == whole["rank"][expected].tolist()


def test_users_text_stays_text_in_the_report(alloys):
    target = r"<script>$\bad$"
    alloys.loc[0, ["material_id", "e_form"]] = "<img src=x>", 9
    result = replay(alloys.assign(**{target: alloys["e_form"]}), target=target, name=None)
    page = result.report.read_text(encoding="utf-8")
    assert result.report.parent == Path("alw-workspace/reports")
    assert "<script" not in page
    assert "&lt;img src=x&gt;" in page
    assert page.count("data:image/svg+xml") == 4
