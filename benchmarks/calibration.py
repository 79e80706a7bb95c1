"""Carry JARVIS labels over to the Materials Project's, as a calibrated campaign would."""

import numpy as np
import pandas as pd
from harness import data_file

from al_workflows.dft.calibration import calibrate, covering
from al_workflows.materials import element_fractions, site_cost
from al_workflows.sources.loading import load

TARGETS = ["e_form", "band_gap"]


def described(name: str) -> pd.DataFrame:
    materials = load(data_file(f"{name}.parquet")).materials
    table = materials.table.select(TARGETS).to_pandas()
    return table.assign(
        composition=materials.compositions(),
        sites=materials.site_counts(),
        volume=materials.volumes_per_site(),
    ).dropna()


def shared_materials() -> pd.DataFrame:
    """Pair entries of the same composition and number of sites whose volumes are within 6 %."""
    both = described("jarvis_2021_sample").merge(
        described("mp_2019"), on=["composition", "sites"], suffixes=("", "_mp")
    )
    alike = both[(both["volume"] / both["volume_mp"] - 1).abs() < 0.06]
    return alike.sort_values("e_form").drop_duplicates("composition")


def differences(pairs: pd.DataFrame, target: str, size: int, seed: int) -> dict[str, float]:
    """Return the mean absolute differences on the covered materials that were not recalculated."""
    fractions = element_fractions(pairs["composition"])
    calculated, known = pairs[target].to_numpy(), pairs[f"{target}_mp"].to_numpy()
    rng = np.random.default_rng(seed)
    rows = covering(fractions, site_cost(pairs["sites"].to_numpy()), n=size, rng=rng)
    one_wrong = known[rows] + 3 * (np.arange(size) == rng.integers(size))
    sound, spoiled = (
        calibrate(fractions[rows], calculated[rows], given, target) for given in (known[rows], one_wrong)
    )
    others = np.setdiff1d(np.flatnonzero(sound.covers(fractions)), rows)
    labels = {
        "uncalibrated": calculated,
        "calibrated": sound.apply(fractions, calculated, target),
        "with one wrong label": spoiled.apply(fractions, calculated, target),
    }
    return {name: np.abs(own - known)[others].mean() for name, own in labels.items()}


def main() -> None:
    pairs = shared_materials()
    runs = pd.DataFrame(
        {"target": target, "recalculated": size} | differences(pairs, target, size, seed)
        for target in TARGETS
        for size in (30, 100, 300)
        for seed in range(10)
    )
    print(f"{len(pairs):,} shared materials")
    print(runs.groupby(["target", "recalculated"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
