"""Train ALIGNN on subsets of JARVIS that trees chose, on a random one, and on the whole pool."""

import argparse
import time

from harness import data_file

import al_workflows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--bfloat16", action="store_true")
    started = time.perf_counter()
    result = al_workflows.replay(
        data_file("jarvis_2021_sample.parquet"),
        target="e_form",
        strategies=["prune", "error-reduction"],
        models=["xgb-single", "alignn"],
        fractions=[0.2],
        **vars(parser.parse_args()),
    )
    on_id = result.curves.query("test_set == 'id'")
    print(on_id.pivot_table(["rmse", "mae"], ["fraction", "strategy"], "model").round(3).to_string())
    print(f"{result.run.split.n_pool:,} in the pool, {(time.perf_counter() - started) / 60:.0f} minutes")


if __name__ == "__main__":
    main()
