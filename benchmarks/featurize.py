"""Time ``alw featurize`` and ``al_workflows.featurize`` against matminer, and compare their values."""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import data_file, run_alw, time_matminer

import al_workflows
from al_workflows.sources.loading import load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a Parquet file; mp_2019.parquet by default")
    parser.add_argument("--sample", type=int, default=300, help="structures given to matminer")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    path = options.data or data_file("mp_2019.parquet")

    with TemporaryDirectory() as scratch:
        output = Path(scratch, "features.parquet")
        run_alw("featurize", "demo", "-o", output, "--workspace", Path(scratch, "compile"))
        commands = {
            cores: run_alw(
                "featurize", path, "-o", output, "--workspace", Path(scratch, str(cores)), cores=cores
            )
            for cores in sorted({1, len(os.sched_getaffinity(0))})
        }
        cached = run_alw("featurize", path, "-o", output, "--workspace", Path(scratch, "1"))
        written = pd.read_parquet(output).set_index("material_id")

    materials = load(path).materials
    sample = materials.take(np.random.default_rng(options.seed).permutation(len(materials))[: options.sample])
    structures = list(sample.structures())
    al_workflows.featurize(structures[:1])
    started = time.process_time()
    al_workflows.featurize(structures)
    api_seconds = time.process_time() - started
    theirs, seconds = time_matminer(structures)

    error = seconds.std() / np.sqrt(len(seconds))
    print(
        f"matminer: {seconds.mean():.2f} ± {error:.2f} s a structure, on {len(sample)} of {len(materials):,}"
    )
    extrapolated = seconds.mean() * len(materials)
    for cores, usage in commands.items():
        print(
            f"alw featurize on {cores} cores: {usage.wall_seconds:.1f} s, {usage.peak_gb:.1f} GB, "
            f"{extrapolated / cores / usage.wall_seconds:,.0f} times matminer (extrapolated) per core"
        )
    print(f"the same command again: {cached.wall_seconds:.1f} s; {len(written):,} rows have features")
    print(f"the function on the sample: {api_seconds:.3f} CPU s, {seconds.sum() / api_seconds:,.0f} times")
    differences = pd.Series(np.abs(written.reindex(sample.ids).to_numpy() - theirs).max(axis=1), sample.ids)
    print(f"{(differences <= 1e-6).sum()} structures agree to 1e-6; the largest differences:")
    print(differences.sort_values(na_position="last").tail(4).to_string())


if __name__ == "__main__":
    main()
