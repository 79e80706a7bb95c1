"""Time the commands, and watch their memory, on pools made of perturbed copies of real structures."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from harness import perturbed_copies, run_alw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument(
        "--commands",
        nargs="+",
        default=["featurize", "select", "prune"],
        choices=["featurize", "select", "prune", "train", "predict"],
        help="in the order to run them; predict needs train before it",
    )
    options = parser.parse_args()
    for size in options.sizes:
        with TemporaryDirectory() as scratch:
            pool, known, output = (Path(scratch, f"{name}.parquet") for name in ("pool", "known", "output"))
            model, workspace = Path(scratch, "model.npz"), Path(scratch, "workspace")
            table = perturbed_copies(size)
            pq.write_table(table, pool)
            pq.write_table(table.slice(0, size // 20), known)
            commands = {
                "featurize": [pool],
                "select": [known, "--candidates", pool, "--target", "e_form", "-n", size // 100],
                "prune": [pool, "--target", "e_form", "--keep", 0.04],
                "train": [pool, "--target", "e_form"],
                "predict": [model, pool],
            }
            for command in options.commands:
                written = model if command == "train" else output
                used = run_alw(command, *commands[command], "-o", written, "--workspace", workspace)
                print(f"{size:,}: {command} {used.wall_seconds:.0f} s, {used.peak_gb:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
