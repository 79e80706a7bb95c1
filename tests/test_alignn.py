import io
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from alignn.graphs import build_undirected_edgedata, nearest_neighbor_edges
from alignn_peer import package_output, whole_graphs
from harness import run_python
from jarvis.core.atoms import pmg_to_atoms
from pymatgen.core import Lattice, Structure
from small import BOOSTER, FOREST, NETWORK, PRUNE, QBC, many, replay

import al_workflows
from al_workflows import InputError, JobError
from al_workflows.features.bonds import TIE, find_bonds
from al_workflows.features.kinds import compute_features
from al_workflows.features.packed_graph import Graph
from al_workflows.flows import ReplayMaker, route
from al_workflows.models.alignn import estimator, training
from al_workflows.models.alignn.estimator import Alignn
from al_workflows.models.alignn.steps import divide
from al_workflows.models.alignn.training import Engine, Schedule, train
from al_workflows.models.catalog import ALIGNN
from al_workflows.models.saving import TrainedModel, from_alignn
from al_workflows.sources.loading import load
from al_workflows.stores.checkpoints import StoredCheckpoints
from al_workflows.stores.workspace import open_archive

ON_GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU"))
PEROVSKITE = Structure.from_spacegroup(
    "Pm-3m", Lattice.cubic(3.9), ["Sr", "Ti", "O"], [[0, 0, 0], [0.5] * 3, [0.5, 0.5, 0]]
)
COPPER = Structure([[0, 1.8, 1.8], [1.8, 0, 1.8], [1.8, 1.8, 0]], ["Cu"], [[0, 0, 0]])
RATTLED = PEROVSKITE.copy().perturb(0.1, seed=0)
LONE_ATOM = Structure(Lattice.cubic(30), ["Xe"], [[0, 0, 0]])


def graphs_of(materials):
    return list(map(Graph.unpack, compute_features(materials, "graphs")[0].values))


def lively_network():
    """Weights away from their start, where every layer norm is the identity."""
    network, generator = Alignn().new_network(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in network.parameters():
            weight += torch.randn(weight.shape, generator=generator) * (0.03 if weight.ndim == 2 else 0.2)
    return network


@pytest.fixture(scope="module")
def real(real_data):
    return load(pd.read_parquet(real_data / "jarvis_2021_sample.parquet").sample(8, random_state=0)).materials


@pytest.fixture(params=["real", "made"])
def materials(request):
    made = [PEROVSKITE, COPPER, RATTLED, LONE_ATOM]
    return request.getfixturevalue("real") if request.param == "real" else load(made).materials


@pytest.fixture(params=["compiled", "plain torch"])
def _with_and_without_kernels(request, monkeypatch):
    if request.param == "plain torch":
        monkeypatch.setattr(training, "find_spec", lambda name: None)


@pytest.mark.usefixtures("_with_and_without_kernels")
@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_outputs_and_gradients_are_the_packages(materials, device):
    network, labels = lively_network(), np.linspace(-2, 1, len(materials))
    expected = package_output(network, whole_graphs(materials, network))
    (expected - torch.tensor(labels).float()).square().mean().backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    network.zero_grad()
    engine = Engine(network.to(device), max_angles=2000)

    np.testing.assert_allclose(engine.predict(graphs_of(materials)), expected.detach(), atol=1e-4)
    engine.set_gradients(graphs_of(materials), labels)
    for name, weight in network.named_parameters():
        assert (weight.grad is None) == (gradients[name] is None), name
        if weight.grad is not None:
            np.testing.assert_allclose(weight.grad.cpu(), gradients[name], atol=1e-4, err_msg=name)


def test_outputs_are_those_of_the_dgl_model(materials):
    dgl = pytest.importorskip("dgl")
    from alignn.models.alignn_atomwise import ALIGNNAtomWise, ALIGNNAtomWiseConfig

    settings = {"atom_input_features": 92, "hidden_features": 256, "calculate_gradient": False}
    plain = {"energy_mult_natoms": False, "use_penalty": False, "lg_on_fly": False}
    original = ALIGNNAtomWise(ALIGNNAtomWiseConfig(name="alignn_atomwise", **settings, **plain))
    ours, expected = Alignn.from_network(original).network_, []
    for graph, line in whole_graphs(materials, ours):
        vectors = torch.nn.functional.normalize(graph.edata["r"])
        angles = dgl.graph((line.src, line.dst), num_nodes=line.num_nodes)
        angles.edata["h"] = -(vectors[line.src] * vectors[line.dst]).sum(axis=1)
        expected.append(original((graph.to_dgl(), angles, torch.eye(3)[None]))["out"].item())
    np.testing.assert_allclose(Engine(ours).predict(graphs_of(materials)), expected, atol=1e-4)


def test_the_bonds_are_the_packages_but_for_ties_and_doubled_self_bonds(real):
    for structure in [*real.structures(), RATTLED]:
        structure.perturb(0.05, seed=1)
        atoms = pmg_to_atoms(structure)
        near, far, vectors, _ = build_undirected_edgedata(
            atoms, nearest_neighbor_edges(atoms, use_canonize=True)[0]
        )
        theirs = np.unique(np.column_stack([near, far, vectors.double().numpy().round(3)]), axis=0)
        _, starts, ends, bonds = find_bonds(structure.lattice.matrix.copy(), structure.frac_coords)
        ours = np.column_stack(
            [np.repeat(np.arange(len(structure)), np.diff(starts)), ends, bonds[:, :3] * bonds[:, 3:]]
        )
        matched = np.abs(ours[:, None] - theirs).max(axis=2) < 0.01
        assert matched.any(axis=0).all()
        twelfth = np.array([np.sort(bonds[a:b, 3])[11] for a, b in pairwise(starts)])
        extra = ~matched.any(axis=1)
        assert (np.abs(bonds[extra, 3:] - twelfth[ours[extra, :2].astype(int)]).min(axis=1) <= TIE).all()


def test_copper_is_one_atom_one_bond_and_five_angles():
    (graph,) = graphs_of(load([COPPER]).materials)
    assert (len(graph.atoms), graph.bonds["weight"].tolist()) == (1, [12])
    angles = np.sort(graph.angles, order="cosine")
    assert (angles["cosine"].round(4).tolist(), angles["weight"].tolist()) == (
        [-1, -0.5, 0, 0.5, 1],
        [1, 4, 2, 4, 1],
    )


@pytest.mark.parametrize("structure", [COPPER, PEROVSKITE, RATTLED], ids=["copper", "perovskite", "rattled"])
def test_site_order_cell_choice_rounding_and_batch_change_nothing(structure):
    skewed = structure * [[1, 3, 0], [0, 1, -2], [0, 0, 1]]
    rounded = Structure(skewed.lattice.matrix.round(6), skewed.species, skewed.frac_coords.round(7) - 0.3)
    twins = [structure, Structure.from_sites(structure[::-1]), structure * (2, 1, 3), rounded]
    engine = Engine(lively_network())
    graphs = graphs_of(load([*twins, LONE_ATOM]).materials)
    np.testing.assert_allclose(engine.predict(graphs)[:4], engine.predict(graphs[:1]).item(), atol=2e-5)


def test_steps_are_bounded_and_change_no_gradient(alloys):
    graphs = graphs_of(load(alloys[:20]).materials)
    labels = alloys["e_form"][:20].to_numpy()
    gradients = []
    assert all(sum(len(graph.angles) for graph in graphs[part]) <= 3000 for part in divide(graphs, 3000))
    for max_angles in (1, 10**6):
        network = NETWORK.unfitted(seed=0).new_network()
        Engine(network, max_angles=max_angles).set_gradients(graphs, labels)
        gradients.append(network.atom_embedding.layer[0].weight.grad)
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_training_learns_and_gives_the_same_on_any_number_of_threads(alloys, monkeypatch):
    graphs = graphs_of(load(alloys[:24]).materials)
    labels = alloys["e_form"][:24].to_numpy()
    weights = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        engine = Engine(NETWORK.unfitted(seed=0).new_network(), max_angles=2000)
        errors = [
            error for _, error, _ in train(engine, graphs, labels / labels.std(), Schedule(12, 8, 0.02))
        ]
        assert errors[-1] < 0.4 * errors[0]
        weights.append(engine.network.fc.weight.detach().numpy())
    np.testing.assert_array_equal(*weights)


@pytest.mark.usefixtures("_with_and_without_kernels")
@pytest.mark.parametrize("device", [ON_GPU])
def test_a_gpu_trains_the_same_weights_each_time_and_a_cpu_can_use_them(alloys, device):
    model = ALIGNN.with_params({"epochs": 2, "device": device})
    first, second = (
        al_workflows.train(alloys, target="e_form", model=model, workspace=place) for place in ("a", "b")
    )
    np.testing.assert_equal(first.estimator.to_arrays(), second.estimator.to_arrays())
    graphs, network = graphs_of(load(alloys[:20]).materials), first.estimator.network_
    on_gpu = Engine(network.to(device)).predict(graphs)
    np.testing.assert_allclose(Engine(network.cpu()).predict(graphs), on_gpu, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_bfloat16_is_near_float32(device):
    graphs = graphs_of(load([PEROVSKITE, COPPER]).materials)
    network = NETWORK.unfitted(seed=0).new_network().to(device)
    exact, rough = (Engine(network, bfloat16).predict(graphs) for bfloat16 in (False, True))
    assert 0 < np.abs(exact - rough).max() < 0.05
    gradients = []
    for bfloat16 in (False, True):
        Engine(network, bfloat16).set_gradients(graphs, exact + 1)
        gradients.append(torch.cat([w.grad.ravel() for w in network.parameters() if w.grad is not None]))
    assert (gradients[0] - gradients[1]).norm() < 0.03 * gradients[0].norm()


def test_five_rows_train_and_a_new_process_predicts_the_same(alw, alloys):
    alloys[:5].to_parquet("five.parquet")
    code, _, err = alw(
        *[
            "train",
            "five.parquet",
            "--target",
            "e_form",
            "--model",
            "alignn",
            "--epochs",
            "2",
            "--device",
            "cpu",
            "-o",
            "m",
        ]
    )
    assert code == 0, err
    alloys[128::-1].to_parquet("some.parquet")
    subprocess.run(
        [sys.executable, "-m", "al_workflows", "predict", "m", "some.parquet", "-o", "p.parquet"], check=True
    )
    predicted = pd.read_parquet("p.parquet")
    assert predicted["material_id"].tolist() == alloys["material_id"][128::-1].tolist()
    assert predicted.equals(al_workflows.predict("m", "some.parquet"))
    assert all(array.dtype != object for array in np.load(io.BytesIO(Path("m").read_bytes())).values())


def test_a_600_site_cell_and_a_lone_atom(alloys):
    large = (PEROVSKITE * (6, 5, 4)).perturb(0.05, seed=0)
    structures = [large, LONE_ATOM, COPPER, PEROVSKITE, RATTLED]
    model = al_workflows.train(
        pd.DataFrame({"structure": structures, "y": range(5)}), target="y", model=NETWORK
    )
    assert np.isfinite(al_workflows.predict(model, structures)["y"]).sum() == 5


def test_twenty_thousand_cells_and_one_of_300_atoms_train_in_bounded_memory():
    large = al_workflows.convert({"large": (PEROVSKITE * (5, 4, 3)).perturb(0.05, seed=0)}).assign(e_form=0.0)
    small = al_workflows.convert([COPPER, PEROVSKITE]).assign(e_form=[0.0, 1.0])
    pd.concat([many(small, 20_000), large]).to_parquet("many.parquet")
    script = f"""
from al_workflows import train
from al_workflows.models.catalog import ALIGNN
train("many.parquet", target="e_form", model=ALIGNN.with_params({NETWORK.params}), device="cpu")
"""
    assert run_python("-c", script).peak_gb < 2.5


def test_two_data_sets_in_one_folder_share_no_stale_graphs(alloys):
    renamed = alloys[20:25].assign(material_id=alloys["material_id"][:5].tolist())
    al_workflows.train(alloys[:5], target="e_form", model=NETWORK)
    shared, alone = (
        al_workflows.train(renamed, target="e_form", model=NETWORK, workspace=place)
        for place in (None, "new")
    )
    assert al_workflows.predict(shared, renamed).equals(al_workflows.predict(alone, renamed))


def test_a_killed_training_goes_on_from_its_last_epoch(alloys, monkeypatch):
    settings = {"target": "e_form", "model": NETWORK.with_params({"batch_size": 16}), "epochs": 4}
    unbroken = al_workflows.train(alloys[:40], workspace="unbroken", **settings)
    epochs = []
    save = StoredCheckpoints.save

    def save_then_die(self, key, state):
        save(self, key, state)
        epochs.append(int(np.load(io.BytesIO(state))["epoch"]))
        if epochs == [1, 2]:
            raise RuntimeError("the queue's time is up")

    monkeypatch.setattr(StoredCheckpoints, "save", save_then_die)
    with pytest.raises(JobError):
        al_workflows.train(alloys[:40], **settings)
    resumed = al_workflows.train(alloys[:40], **settings)
    assert epochs == [1, 2, 3]
    assert al_workflows.predict(resumed, alloys[40:50]).equals(al_workflows.predict(unbroken, alloys[40:50]))
    with open_archive() as archive:
        assert not archive.store.docs_store.count({"alw": "checkpoint"})
    assert len(list(Path("alw-workspace/blobs").iterdir())) == len(list(Path("unbroken/blobs").iterdir()))


def test_weights_move_both_ways(alloys):
    model = al_workflows.train(alloys[:200], target="bulk_modulus", model=NETWORK)
    materials = load(alloys[300:304]).materials
    ours = al_workflows.predict(model, alloys[300:304])
    network = model.estimator.network_.cpu()
    theirs = package_output(network, whole_graphs(materials, network)).detach()
    np.testing.assert_allclose(ours["bulk_modulus"], theirs, rtol=1e-4)
    assert model.header.n_rows == 180
    assert (ours["bulk_modulus_low"] < ours["bulk_modulus_high"]).all()
    back = TrainedModel.from_bytes(from_alignn(network, target="k"))
    np.testing.assert_allclose(al_workflows.predict(back, alloys[300:304])["k"], theirs, rtol=1e-4)


def test_alignn_judges_guides_and_votes_from_one_set_of_graphs(alloys, computed):
    strategies = [PRUNE.with_models([NETWORK]), QBC.with_models([FOREST, NETWORK])]
    result = replay(alloys[:110], strategies=strategies, models=[NETWORK], fractions=[0.3])
    assert {curve.strategy for curve in result.run.curves} == {"random", "prune", "qbc"}
    kept = al_workflows.prune(alloys[:110], target="e_form", keep=0.04, guide=NETWORK)
    assert (len(kept), computed) == (4, [(("descriptors", "graphs"), 110)])


def test_a_committee_is_not_misled_by_unrelaxed_volumes(alloys):
    swollen = alloys[100:200].assign(lattice=alloys["lattice"][100:200] * np.linspace(0.9, 1.15, 100))
    picks = [
        al_workflows.select(
            alloys[:100], candidates=pool, target="e_form", n=10, strategy="qbc", guide=[BOOSTER, NETWORK]
        )
        for pool in (alloys[100:200], swollen)
    ]
    assert len({*picks[0]["material_id"]} & {*picks[1]["material_id"]}) >= 9


def test_only_the_jobs_that_train_it_want_a_gpu():
    def on_gpu(model):
        flow = route(ReplayMaker(strategies=[PRUNE], models=[BOOSTER, model]).make("demo", "e_form"))
        return {job.name for job, _ in flow.iterflow() if job.config.manager_config.get("_category") == "gpu"}

    assert on_gpu(ALIGNN) == {"score alignn [gpu]"}
    assert not on_gpu(ALIGNN.with_params({"device": "cpu"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": NETWORK, "device": "cuda:7"}, "no device 'cuda:7'"),
        ({"epochs": 3}, "settings of alignn"),
        ({"model": NETWORK, "epochs": 0}, "at least 1"),
    ],
)
def test_unusable_settings_are_named(alloys, options, message):
    with pytest.raises(InputError, match=message):
        al_workflows.train(alloys[:9], target="e_form", **options)


def run_without(modules, script):
    blocked = f"""
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name in {modules} else find(name, *rest)
"""
    return subprocess.run(
        [sys.executable, "-c", blocked + script], capture_output=True, text=True, check=False
    )


def test_without_the_extras_trees_work_and_the_extra_is_named(alloys_file):
    script = f"""
import al_workflows as alw
alw.train({alloys_file!r}, target="e_form", model="xgb-tiny")
alw.train({alloys_file!r}, target="e_form", model="alignn")
"""
    extras = ["torch", "alignn", "dgl", "jarvis", "atomate2", "emmet", "fireworks", "mp_api"]
    assert "Add the extra 'alignn'" in run_without(extras, script).stderr.splitlines()[-1]


def test_dgl_is_not_needed_and_the_core_needs_only_torch_and_numpy():
    assert not run_without(
        ["dgl"], f"import {estimator.__name__} as own; own.Alignn().new_network()"
    ).returncode
    others = ["numba", "alignn", "pyarrow", "pandas", "sklearn", "scipy", "monty", "pymatgen", "pydantic"]
    assert not run_without(others, f"import {training.__name__}").returncode
