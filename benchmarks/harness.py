"""What the benchmarks share: the real data, matminer's featurizers, and timing a whole command."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from matminer.featurizers import composition, structure
from matminer.featurizers.base import MultipleFeaturizer
from pymatgen.core import Structure

from al_workflows.sources.loading import load

# A child starts with its parent's peak memory as its own, so a small process stands between the two.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(chr(0), time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6)
"""


class Usage(NamedTuple):
    """What a command cost, and what it printed."""

    wall_seconds: float
    cpu_seconds: float
    peak_gb: float
    output: str


def data_file(name: str) -> Path:
    if "ALW_TEST_DATA" not in os.environ:
        sys.exit("set ALW_TEST_DATA to the folder of real data (docs/benchmarks.md)")
    return Path(os.environ["ALW_TEST_DATA"], name).absolute()


def matminer_featurizer() -> MultipleFeaturizer:
    """Return the paper's featurizers, in the paper's order."""
    of_composition = (
        composition.Stoichiometry(),
        composition.ElementProperty.from_preset("magpie"),
        composition.ValenceOrbital(props=["frac"]),
        composition.IonProperty(fast=True),
    )
    return MultipleFeaturizer(
        [
            structure.SiteStatsFingerprint.from_preset("CoordinationNumber_ward-prb-2017"),
            structure.SiteStatsFingerprint.from_preset("LocalPropertyDifference_ward-prb-2017"),
            structure.StructuralHeterogeneity(),
            structure.MaximumPackingEfficiency(),
            structure.ChemicalOrdering(),
            *map(structure.StructureComposition, of_composition),
        ]
    )


def time_matminer(structures: Sequence[Structure]) -> tuple[np.ndarray, np.ndarray]:
    """Return matminer's features (NaN where it fails) and its CPU seconds, for each structure."""
    featurizer = matminer_featurizer()
    values, seconds = np.full((len(structures), 273), np.nan), np.zeros(len(structures))
    for row, crystal in enumerate(structures):
        started = time.thread_time()
        try:
            values[row] = featurizer.featurize(crystal)
        except (RuntimeError, ValueError) as error:
            print(f"matminer failed on {crystal.reduced_formula}: {error}", file=sys.stderr)
        seconds[row] = time.thread_time() - started
    return values, seconds


def run_alw(*arguments: object, cores: int | None = None) -> Usage:
    return run_python("-m", "al_workflows", *arguments, cores=cores)


def run_python(*arguments: object, cores: int | None = None) -> Usage:
    """Run a new interpreter on some of this machine's cores (Linux only)."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "--cpu-list", allowed, sys.executable, *map(str, arguments)]
    ended = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *command], stdout=subprocess.PIPE, text=True
    )
    if ended.returncode:
        sys.exit(f"{' '.join(command)} failed")
    output, _, figures = ended.stdout.rpartition("\0")
    return Usage(*map(float, figures.split()), output)


def perturbed_copies(size: int) -> pa.Table:
    """Return any number of distinct structures, made by shaking those of JARVIS."""
    rng = np.random.default_rng(0)
    originals = load(data_file("jarvis_2021_sample.parquet")).materials
    copies = originals.take(rng.integers(len(originals), size=size))
    crystals = copies.crystals()
    coords = crystals.frac_coords.ravel() + rng.normal(0, 0.01, crystals.frac_coords.size)
    columns = {
        "material_id": pa.array(np.arange(size)).cast(pa.string()),
        "frac_coords": pa.LargeListArray.from_arrays(3 * crystals.offsets, coords),
    }
    return copies.with_columns(columns).table
