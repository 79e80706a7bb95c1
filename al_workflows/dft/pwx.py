"""One run of Quantum ESPRESSO's ``pw.x``, as a job."""

import io
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase import Atoms
from ase.io.espresso import write_espresso_in
from ase.io.espresso_namelist.keys import ALL_KEYS
from ase.units import Bohr, GPa, Hartree
from jobflow import Maker, job
from pydantic import BaseModel, Field
from pymatgen.core import Structure

from al_workflows.arrays import Floats
from al_workflows.dft.recipe import CalculationError, mean_normal
from al_workflows.errors import InputError, require_known

_MIN_GAP = 0.01  # eV
_NOISE_IN_FORCE, _NOISE_IN_STRESS = 1e-3, 3.0  # Ry/Bohr and kbar; they leave under 1 meV/atom in a solid
_FIXED = {"outdir": "scratch", "prefix": "pwscf", "disk_io": "nowf", "tstress": True, "tprnfor": True}
_NOT_THE_USERS = {*_FIXED, "pseudo_dir", "ibrav", "nat", "ntyp", "starting_magnetization"}
_VARIABLES = [name for names in ALL_KEYS["pw"].values() for name in names]


class PwTask(BaseModel):
    """A converged run."""

    structure: Structure
    energy: float = Field(description="Of the cell, in eV.")
    band_gap: float = Field(description="In eV, on the run's own mesh; 0 for a metal.")
    magnetization: float = Field(description="Of the cell, in Bohr magnetons.")
    pressure: float = Field(description="In kbar.")
    dir_name: str


def pw_command() -> list[str]:
    """Return the command that starts ``pw.x``: ``ALW_PW_COMMAND``, or the program on ``PATH``."""
    return shlex.split(os.environ.get("ALW_PW_COMMAND") or "pw.x")


def flat_variables(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return a user's variables, given flat or by namelist. Refuse those that would be dropped unseen."""
    flat: dict[str, Any] = {}
    for name, value in parameters.items():
        flat |= flat_variables(value) if isinstance(value, Mapping) else {name.lower(): value}
    names = [name.partition("(")[0] for name in flat]
    require_known("pw.x variable", names, _VARIABLES)
    if taken := sorted(_NOT_THE_USERS.intersection(names)):
        raise InputError(f"the recipe sets {taken[0]} itself: remove it from the parameters")
    return flat


@dataclass
class PwMaker(Maker):
    """Run ``pw.x`` in the current folder, with the pseudopotentials in ``ESPRESSO_PSEUDO``."""

    name: str = "pw.x"
    parameters: dict[str, Any] = field(default_factory=dict)
    """Variables of any namelist."""
    pseudopotentials: dict[str, str] = field(default_factory=dict)
    mesh: list[int] = field(default_factory=lambda: [1, 1, 1])

    def input_text(self, structure: Structure) -> str:
        """Return the input file. A site's ``magmom`` is its starting polarization, from -1 to 1."""
        atoms = Atoms(
            structure.atomic_numbers,
            cell=structure.lattice.matrix,
            scaled_positions=structure.frac_coords,
            # ASE would turn the spin on again.
            magmoms=None if self.parameters.get("nspin") == 1 else structure.site_properties.get("magmom"),
            pbc=True,
        )
        text = io.StringIO()
        write_espresso_in(
            text,
            atoms,
            self.parameters | _FIXED,
            self.pseudopotentials,
            kpts=self.mesh,
            crystal_coordinates=True,
        )
        return text.getvalue()

    @job
    def make(self, structure: Structure) -> PwTask:
        """Calculate a structure. A run that crashes, times out or does not converge raises."""
        Path("pw.in").write_text(self.input_text(structure), encoding="utf-8")
        # The threads of pw.x gain little, and under MPI they would crowd the cores.
        threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}
        with Path("pw.out").open("wb") as output:
            ended = subprocess.run(
                [*pw_command(), "-in", "pw.in"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | threads,
                check=False,
            )
        if (result := Path("scratch/pwscf.save/data-file-schema.xml")).exists():
            result.replace("pw.xml")
        shutil.rmtree("scratch", ignore_errors=True)
        _require_convergence(Path("pw.out").read_text(encoding="utf-8", errors="replace"), ended.returncode)
        return read_result(Path("pw.xml").absolute(), structure)


def _has_settled(output: str) -> bool:
    """Say whether a relaxation that found no lower energy had already reached the noise of its gradients."""
    forces, stresses = (
        re.findall(rf"{name} error += *(\S+)", output) for name in ("Gradient", "Cell gradient")
    )
    return (
        bool(forces)
        and float(forces[-1]) <= _NOISE_IN_FORCE
        and float([0, *stresses][-1]) <= _NOISE_IN_STRESS
    )


def _require_convergence(output: str, code: int) -> None:
    if "bfgs failed" in output and "JOB DONE" in output and _has_settled(output):
        return
    for sign, reason in {
        "Maximum CPU time exceeded": "it ran out of time",
        "convergence NOT achieved": "its electrons did not converge",
        "maximum number of steps has been reached": "its relaxation did not converge",
        "bfgs failed": "its relaxation did not converge",
    }.items():
        if sign in output:
            raise CalculationError(reason)
    if code or "JOB DONE" not in output:
        message = " ".join(output.partition("Error in routine")[2].partition("%%%")[0].split())
        raise CalculationError(f"pw.x crashed with exit code {code}" + f" in {message}" * bool(message))


def read_result(path: Path, start: Structure) -> PwTask:
    """Read the XML file of a run that began at ``start``."""
    output: Any = ElementTree.parse(path).find("output")

    def numbers(query: str) -> Floats:
        return np.array([node.text.split() for node in output.findall(query)], float)

    cell = Bohr * numbers("atomic_structure/cell/*")
    positions = Bohr * numbers("atomic_structure/atomic_positions/atom")
    is_polarized = output.findtext("band_structure/lsda") == "true"
    moment = numbers("magnetization/total").item() if is_polarized else 0.0
    bands = Hartree * numbers("band_structure/ks_energies/eigenvalues")
    up, down = np.hsplit(bands, 2) if is_polarized else (bands, bands)
    return PwTask(
        structure=Structure(
            cell, start.species, positions, coords_are_cartesian=True, site_properties=start.site_properties
        ),
        energy=Hartree * numbers("total_energy/etot").item(),
        band_gap=band_gap(up, down, numbers("band_structure/nelec").item(), moment),
        magnetization=abs(moment),
        pressure=10 * mean_normal(numbers("stress").reshape(3, 3)) * Hartree / Bohr**3 / GPa,
        dir_name=str(path.parent),
    )


def band_gap(up: Floats, down: Floats, electrons: float, moment: float) -> float:
    """Return the gap above the bands that the electrons fill, from each spin's (k-points, bands) energies.

    The distance between the levels around the Fermi energy would give a metal a false gap on a coarse mesh.
    """
    n_up = round((electrons + moment) / 2)
    filled = ((up, n_up), (down, round(electrons) - n_up))
    highest = max(bands[:, :count].max(initial=-np.inf) for bands, count in filled)
    gap = min(bands[:, count:].min(initial=np.inf) for bands, count in filled) - highest
    return float(gap) if _MIN_GAP < gap < np.inf else 0.0
