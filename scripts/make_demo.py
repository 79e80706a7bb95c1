"""Make the demo releases: small alloy cells labelled by ASE's EMT potential, not by DFT.

Like a real database, the old release is lopsided. Most of it is orderings of a few popular binary systems,
and the new release moves on to more elements, vacancies and larger distortions.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.units import GPa

FOLDER = Path(__file__).parents[1] / "al_workflows" / "sources" / "demo"
VOLUMES = {
    "Al": 15.9,
    "Ni": 10.6,
    "Cu": 11.6,
    "Pd": 14.6,
    "Ag": 16.8,
    "Pt": 15.1,
    "Au": 16.7,
}  # Å³, first guesses
POPULAR = (("Cu", "Au"), ("Ag", "Au"), ("Cu", "Ni"))
CELLS = (
    ("fcc", (1, 1, 2)),
    ("fcc", (1, 1, 3)),
    ("fcc", (1, 2, 2)),
    ("fcc", (1, 2, 3)),
    ("fcc", (2, 2, 2)),
    ("hcp", (1, 1, 2)),
    ("hcp", (1, 2, 2)),
    ("bcc", (1, 2, 2)),
    ("bcc", (2, 2, 2)),
)
N_OLD, N_NEW = 2000, 1000


def relax_volume(atoms: Atoms) -> tuple[float, float]:
    """Scale a cell to its lowest energy. Return the energy per atom (eV) and the bulk modulus (GPa)."""
    atoms.calc = EMT()
    for span in (0.15, 0.03):
        volumes = atoms.get_volume() * (1 + span * np.linspace(-1, 1, 5))
        energies = []
        for volume in volumes:
            set_volume(atoms, volume)
            energies.append(atoms.get_potential_energy())
        curve = np.polynomial.Polynomial.fit(volumes, energies, 3)
        grid = np.linspace(volumes[0], volumes[-1], 601)
        best = grid[curve(grid).argmin()]
        set_volume(atoms, best)
    return atoms.get_potential_energy() / len(atoms), best * curve.deriv(2)(best) / GPa


def set_volume(atoms: Atoms, volume: float) -> None:
    atoms.set_cell(atoms.cell * (volume / atoms.get_volume()) ** (1 / 3), scale_atoms=True)


def random_alloy(rng: np.random.Generator, *, new: bool) -> Atoms:
    if not new and rng.random() < 0.8:
        elements, distortion = POPULAR[rng.integers(len(POPULAR))], 0.005
    else:
        elements = rng.choice(list(VOLUMES), rng.integers(2, 5 if new else 4), replace=False)
        distortion = 0.03 if new else 0.02
    lattice, repeats = CELLS[rng.integers(len(CELLS))]
    atoms = bulk("Cu", lattice, a=3.0).repeat(repeats)
    if new and len(atoms) == 8 and rng.random() < 0.2:
        del atoms[0]
    atoms.symbols = rng.permutation([*elements, *rng.choice(elements, 8)][: len(atoms)])
    set_volume(atoms, sum(VOLUMES[symbol] for symbol in atoms.symbols))
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, distortion, (3, 3))), scale_atoms=True)
    atoms.rattle(distortion, rng=rng)
    return atoms


def main() -> None:
    rng = np.random.default_rng(0)
    references = {
        symbol: relax_volume(bulk(symbol, "fcc", a=(4 * volume) ** (1 / 3)))[0]
        for symbol, volume in VOLUMES.items()
    }
    rows = []
    for number in range(N_OLD + N_NEW):
        atoms = random_alloy(rng, new=number >= N_OLD)
        energy, bulk_modulus = relax_volume(atoms)
        rows.append(
            {
                "material_id": f"emt-{number:04}",
                "formula": atoms.get_chemical_formula("metal", empirical=True),
                "lattice": atoms.cell.array.ravel().round(5),
                "numbers": atoms.numbers,
                "frac_coords": atoms.get_scaled_positions().ravel().round(5),
                "e_form": round(energy - np.mean([references[symbol] for symbol in atoms.symbols]), 5),
                "bulk_modulus": round(bulk_modulus, 2),
            }
        )
    table = pd.DataFrame(rows)
    table.to_parquet(FOLDER / "new.parquet", compression="zstd", index=False)
    table[["material_id"]].head(N_OLD).to_csv(FOLDER / "old_ids.csv", index=False)


if __name__ == "__main__":
    main()
