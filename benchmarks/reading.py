"""Time the reading of JARVIS records against featurizing them, and of CIF files against pymatgen."""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import data_file, perturbed_copies
from pymatgen.core import Structure

from al_workflows.features.kinds import compute_features
from al_workflows.materials import SYMBOLS, Materials
from al_workflows.sources.loading import load


def timed(work: Callable[[], object]) -> tuple[object, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def read_jarvis(size: int, folder: Path) -> None:
    """Give each structure the other fields of a real record, and then more, up to the 60 of a release."""
    (record,) = json.loads(data_file("native/jarvis/dft_3d_one_record_transcribed.json").read_text())
    rng, records = np.random.default_rng(0), []
    for row in perturbed_copies(size).to_pylist():
        lattice = np.reshape(row["lattice"], (3, 3))
        atoms = {
            "lattice_mat": lattice.tolist(),
            "coords": (np.reshape(row["frac_coords"], (-1, 3)) @ lattice).tolist(),
            "elements": [SYMBOLS[number] for number in row["numbers"]],
            "props": [""] * len(row["numbers"]),
        }
        own = {"jid": f"JVASP-{row['material_id']}", "formation_energy_peratom": row["e_form"]}
        values = rng.normal(size=60 - len(record)).round(4).tolist()
        own |= {f"field_{number}": value if value > 0 else "na" for number, value in enumerate(values)}
        records.append(record | own | {"atoms": record["atoms"] | atoms})
    (path := folder / "jarvis.json").write_text(json.dumps(records))
    del records
    source, reading = timed(lambda: load(path))
    compute_features(source.materials.take(np.arange(10)), "descriptors")
    _, featurizing = timed(lambda: compute_features(source.materials, "descriptors"))
    megabytes = path.stat().st_size / 1e6
    print(f"{size:,} records, {megabytes:.0f} MB: read in {reading:.1f} s, featurized in {featurizing:.1f} s")


def read_cifs(size: int, folder: Path) -> None:
    materials = Materials(perturbed_copies(size))
    for name, structure in zip(materials.ids, materials.structures(), strict=True):
        structure.to(str(folder / f"{name}.cif"))
    materials.table.select(["material_id", "e_form"]).to_pandas().to_csv(folder / "id_prop.csv", index=False)
    source, ours = timed(lambda: load(folder))
    structures, theirs = timed(lambda: list(map(Structure.from_file, folder.glob("*.cif"))))
    if sum(map(len, structures)) != source.materials.site_counts().sum():
        raise SystemExit("the two readers found different numbers of sites")
    print(f"{size:,} CIF files: {ours:.1f} s, against {theirs:.0f} s for pymatgen: {theirs / ours:.0f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="pymatgen")
    for read, size in ((read_jarvis, options.records), (read_cifs, options.files)):
        with TemporaryDirectory() as folder:
            read(size, Path(folder))


if __name__ == "__main__":
    main()
