"""Time ALIGNN's graphs and epochs against the alignn package, and train both from the same start.

The package gets our bonds, and batches that are already joined and on the device. On a CPU they hold 32
structures, which cost it less time and memory than the paper's 128.
"""

import argparse
import resource
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
import torch
from alignn_peer import collate, package_output, whole_graphs
from harness import data_file

from al_workflows.features.kinds import compute_features
from al_workflows.features.packed_graph import Graph
from al_workflows.materials import STRUCTURE_COLUMNS, Materials
from al_workflows.models.alignn.estimator import Alignn
from al_workflows.models.alignn.training import Engine, Schedule, train
from al_workflows.parallel import usable_cores
from al_workflows.sources.loading import load

SETS = {"JARVIS": "jarvis_2021_sample", "MP": "mp_2019", "JARVIS, no symmetry": "jarvis_2021_sample"}


def sample(name: str, size: int) -> tuple[Materials, np.ndarray]:
    """Return random materials and their standardized formation energies."""
    rng = np.random.default_rng(0)
    materials = load(data_file(f"{SETS[name]}.parquet")).materials
    materials = materials.take(
        rng.permutation(np.flatnonzero(materials.table["e_form"].to_numpy() < 5))[:size]
    )
    if "no symmetry" in name:
        moved = [row + rng.normal(0, 0.002, len(row)) for row in materials.table["frac_coords"].to_numpy()]
        materials = materials.with_columns({"frac_coords": pa.array(moved, STRUCTURE_COLUMNS["frac_coords"])})
    labels = materials.table["e_form"].to_numpy()
    return materials, (labels - labels.mean()) / labels.std()


def merged_graphs(materials: Materials) -> list[Graph]:
    return list(map(Graph.unpack, compute_features(materials, "graphs")[0].values))


def package_batches(
    network: object, pairs: list, labels: np.ndarray, schedule: Schedule, step: int
) -> Iterator[list]:
    """Yield each batch as inputs and labels, for ``step`` structures at a time."""
    truth = torch.tensor(labels, device=network.fc.weight.device).float()
    for epoch in range(1, schedule.epochs + 1):
        for batch in schedule.batches(len(pairs), epoch):
            steps = np.split(batch, range(step, len(batch), step))
            yield [(collate([pairs[row] for row in rows], network), truth[rows]) for rows in steps]


def train_package(network: object, batches: Iterable[list], schedule: Schedule, n_rows: int) -> None:
    optimizer = schedule.optimizer(network)
    scheduler = schedule.cycle(optimizer, n_rows)
    for batch in batches:
        optimizer.zero_grad()
        size = sum(len(truth) for _, truth in batch)
        for inputs, truth in batch:
            ((network(inputs)["out"].reshape(-1) - truth).square().sum() / size).backward()
        optimizer.step()
        scheduler.step()


def time_epoch(who: str, materials: Materials, labels: np.ndarray, device: str) -> tuple[float, float]:
    """Return the seconds of an epoch after a warm-up, and the peak gigabytes of the whole process."""
    torch.set_num_threads(usable_cores())
    network = Alignn().new_network().to(device)
    graphs = whole_graphs(materials, Alignn().new_network()) if who == "package" else merged_graphs(materials)
    warm_up, theirs = (32, Schedule(1, batch_size=32)) if device == "cpu" else (len(graphs), Schedule(1))
    for size in (warm_up, len(graphs)):
        if who == "package":
            batches = list(package_batches(network, graphs[:size], labels, theirs, theirs.batch_size))
            started = time.perf_counter()
            train_package(network, batches, theirs, size)
        else:
            started = time.perf_counter()
            list(train(Engine(network, who == "bfloat16"), graphs[:size], labels[:size], Schedule(1)))
        network.fc.bias.item()  # waits for a GPU
    seconds = time.perf_counter() - started
    if device != "cpu":
        return seconds, torch.cuda.max_memory_allocated() / 1e9
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def compare_epochs(name: str, options: argparse.Namespace) -> None:
    materials, labels = sample(name, options.size)
    figures = {}
    for who in ("package", "float32", *["bfloat16"] * options.bfloat16):
        with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:
            figures[who] = seconds, memory = fresh.submit(
                time_epoch, who, materials, labels, options.device
            ).result()
        print(
            f"{name}, {who}: {1000 * seconds / len(labels):.3g} ms a structure, {memory:.2f} GB, "
            f"{figures['package'][0] / seconds:.1f} times the package",
            flush=True,
        )


def compare_graphs(name: str, options: argparse.Namespace) -> None:
    from alignn.graphs import Graph as PackageGraph
    from jarvis.core.atoms import pmg_to_atoms

    materials, _ = sample(name, options.size)
    crystals = list(map(pmg_to_atoms, materials.structures()))
    compute_features(materials, "graphs")
    PackageGraph.atom_dgl_multigraph(crystals[0], cutoff=8)
    started = time.process_time()
    compute_features(materials, "graphs")
    ours, started = time.process_time() - started, time.process_time()
    for atoms in crystals:
        PackageGraph.atom_dgl_multigraph(atoms, cutoff=8)
    theirs = time.process_time() - started
    each = 1000 * ours / len(crystals)
    print(f"{name}, graphs: {each:.2f} CPU ms each, {theirs / ours:.0f} times the package")


def compare_errors(options: argparse.Namespace) -> None:
    (materials, labels), schedule = sample("JARVIS", 750), Schedule(10)
    unit, graphs = materials.table["e_form"].to_numpy().std(), merged_graphs(materials)
    for who in ("float32", *["bfloat16"] * options.bfloat16, "package"):
        network = Alignn().new_network().to(options.device)
        if who == "package":
            pairs = whole_graphs(materials, Alignn().new_network())
            step = 4 if options.device == "cpu" else schedule.batch_size
            train_package(
                network, package_batches(network, pairs[:500], labels, schedule, step), schedule, 500
            )
            with torch.no_grad():
                predicted = np.array([package_output(network, [pair]).item() for pair in pairs[500:]])
        else:
            list(train(Engine(network, who == "bfloat16"), graphs[:500], labels[:500], schedule))
            predicted = Engine(network).predict(graphs[500:])
        rmse = unit * np.sqrt(np.mean((predicted - labels[500:]) ** 2))
        print(f"{who}: test RMSE {rmse:.4f} eV/atom", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", default=["graphs", "epochs", "errors"])
    parser.add_argument("--size", type=int, default=128, help="structures in a timed epoch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bfloat16", action="store_true", help="time that too; the processor must have it")
    options = parser.parse_args()
    for check, compare in (("graphs", compare_graphs), ("epochs", compare_epochs)):
        for name in SETS if check in options.checks else ():
            compare(name, options)
    if "errors" in options.checks:
        compare_errors(options)


if __name__ == "__main__":
    main()
