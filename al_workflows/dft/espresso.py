"""Quantum ESPRESSO with PBE and the SSSP pseudopotentials."""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, partial
from hashlib import md5
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pymatgen.core import Element, Structure

from al_workflows.dft.ground_states import is_gas_reference
from al_workflows.dft.pwx import PwMaker, flat_variables, pw_command
from al_workflows.dft.recipe import Outcome, Recipe, Run, packaged_table
from al_workflows.dft.symmetry import standard_primitive
from al_workflows.errors import InputError, first_few

_MAGNETIC = {"V", "Cr", "Mn", "Fe", "Co", "Ni"}
_ANIONS = {"N", "O", "F", "S", "Cl", "Se", "Br", "I"}
_RELAX_AGAIN_BEYOND = 0.03  # a strain that outdates the plane waves and the mesh
_DEFAULTS = {
    "occupations": "smearing",
    "smearing": "cold",
    "degauss": 0.015,
    "mixing_beta": 0.4,
    "electron_maxstep": 150,
    "nstep": 100,
    "forc_conv_thr": 5e-4,
    "press_conv_thr": 1.0,
    "max_seconds": 86_400,
}


class Pseudopotential(NamedTuple):
    """A file, and the cutoffs in Ry that SSSP recommends for it, if it is known to us."""

    file: str
    cutoffs: tuple[float, float] | None


@dataclass(frozen=True)
class EspressoPBE(Recipe):
    """A variable-cell relaxation, repeated if the cell changed much. No U and no corrections."""

    name: str = "qe-pbe"
    k_spacing: float = 0.2
    """In 1/Å, with the factor 2π."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """Any variables of ``pw.x``, in place of the defaults."""
    pseudopotentials: dict[str, str] = field(default_factory=dict)
    """Each element's file in ``ESPRESSO_PSEUDO``; needed only where that folder has several."""

    def __post_init__(self) -> None:
        variables = flat_variables(self.parameters)
        if variables.get("calculation") == "vc-relax":  # the default, which a strained cell must not get
            del variables["calculation"]
        object.__setattr__(self, "parameters", variables)

    @property
    def relaxes(self) -> bool:
        return not self.parameters.keys() & {"calculation", "cell_dofree"}

    def for_elements(self, elements: Collection[str]) -> Self:
        """Fix the cutoffs at the highest that the elements need, so that the references share them."""
        if self.parameters.keys() >= {"ecutwfc", "ecutrho"}:
            return self
        found = {element: self._pseudopotential(element) for element in sorted(elements)}
        if unknown := [pseudo.file for pseudo in found.values() if pseudo.cutoffs is None]:
            raise InputError(
                f"no cutoffs are known for {first_few(unknown)}: use SSSP efficiency, put SSSP's JSON "
                "file in ESPRESSO_PSEUDO, or set ecutwfc and ecutrho in the recipe's parameters"
            )
        waves, density = np.max([pseudo.cutoffs or () for pseudo in found.values()], axis=0).tolist()
        # pw.x's own ratio of 4 is too low for an ultrasoft pseudopotential.
        density *= self.parameters.get("ecutwfc", waves) / waves
        return replace(self, parameters={"ecutwfc": waves, "ecutrho": density} | self.parameters)

    def fingerprint(self, elements: Collection[str]) -> object:
        return [_digest(_folder() / self._pseudopotential(element).file) for element in sorted(elements)]

    def check_installed(self, elements: Collection[str]) -> None:
        words = pw_command()
        for program in (words[0], *(word for word in words if word.endswith("pw.x"))):
            if not shutil.which(program):
                raise InputError(f"{program} is not on PATH: install Quantum ESPRESSO, or set ALW_PW_COMMAND")
        self.for_elements(elements).fingerprint(elements)

    def calculate(self, structure: Structure, run: Run) -> Outcome:
        relaxation, structure = self._relaxation(structure)
        for _ in range(3):
            task = run(relaxation(structure).make(structure))
            change = np.linalg.solve(structure.lattice.matrix, task.structure.lattice.matrix) - np.eye(3)
            structure = task.structure
            if np.abs(change).max() < _RELAX_AGAIN_BEYOND:
                break
        return Outcome(
            structure, task.energy / len(structure), task.band_gap, task.magnetization / len(structure)
        )

    def inputs(self, structure: Structure) -> dict[str, str]:
        relaxation, structure = self._relaxation(structure)
        return {"pw.in": relaxation(structure).input_text(structure)}

    def pressure(self, structure: Structure, relaxed: Structure, run: Run) -> float:
        structure = _with_starting_spins(structure)
        maker = replace(self._maker(structure, "relax"), mesh=self._mesh(relaxed))
        return float(run(maker.make(structure)).pressure)

    def _relaxation(self, given: Structure) -> tuple[Callable[[Structure], PwMaker], Structure]:
        """Return what makes the run that relaxes a structure, and the cell to start from."""
        start = _with_starting_spins(standard_primitive(given))
        if is_gas_reference(given):
            # PBE hardly binds molecules: their bands are flat, and their cell would drift for hours.
            return partial(replace(self, k_spacing=2 * self.k_spacing)._maker, calculation="relax"), start
        return partial(self._maker, calculation="vc-relax"), start

    def _maker(self, structure: Structure, calculation: str) -> PwMaker:
        elements, size = structure.symbol_set, len(structure)
        parameters = _DEFAULTS | {
            "conv_thr": 1e-9 * size,
            "etot_conv_thr": 2e-5 * size,
            "calculation": calculation,
        }
        files = {element: self._pseudopotential(element).file for element in elements}
        return PwMaker(
            f"pw.x {calculation}",
            parameters | self.for_elements(elements).parameters,
            files,
            self._mesh(structure),
        )

    def _mesh(self, structure: Structure) -> list[int]:
        return [int(np.ceil(length / self.k_spacing)) for length in structure.lattice.reciprocal_lattice.abc]

    def _pseudopotential(self, element: str) -> Pseudopotential:
        folder = _folder()
        names = (
            [self.pseudopotentials[element]]
            if element in self.pseudopotentials
            else [
                path.name
                for path in folder.iterdir()
                if re.fullmatch(rf"{element}([._-].*)?\.upf", path.name, re.IGNORECASE)
            ]
        )
        if not names or not (folder / names[0]).is_file():
            raise InputError(f"ESPRESSO_PSEUDO ({folder}) has no pseudopotential for {element}")
        if len(names) > 1:
            raise InputError(
                f"ESPRESSO_PSEUDO has several pseudopotentials for {element} ({first_few(sorted(names))}): "
                "name one in the recipe's pseudopotentials"
            )
        return Pseudopotential(names[0], _known_cutoffs(folder).get(_digest(folder / names[0])))


def _folder() -> Path:
    folder = Path(os.environ.get("ESPRESSO_PSEUDO", ""))
    if not (folder.is_absolute() and folder.is_dir()):
        raise InputError(
            "set ESPRESSO_PSEUDO to the full path of a folder of pseudopotentials, such as SSSP efficiency"
        )
    return folder


@cache
def _digest(path: Path) -> str:
    return md5(path.read_bytes(), usedforsecurity=False).hexdigest()


@cache
def _known_cutoffs(folder: Path) -> dict[str, tuple[float, float]]:
    """Return the cutoffs by each file's MD5: those of our table, and of any SSSP file in the folder."""
    cutoffs = {
        row.md5: (float(row.wavefunction), float(row.density))
        for row in packaged_table("sssp.csv").itertuples()
    }
    for path in sorted(folder.glob("*.json")):
        for entry in json.loads(path.read_bytes()).values():
            if isinstance(entry, dict) and {"md5", "cutoff_wfc", "cutoff_rho"} <= entry.keys():
                cutoffs[entry["md5"]] = entry["cutoff_wfc"], entry["cutoff_rho"]
    return cutoffs


def _with_starting_spins(structure: Structure) -> Structure:
    """Start ferromagnetic, or as the sites' own ``magmom`` say, if the elements might carry a moment."""
    symbols = {*structure.symbol_set}
    open_shell = {s for s in symbols if s in _MAGNETIC or (Element(s).block == "f" and s not in ("La", "Lu"))}
    if symbols & _ANIONS:
        open_shell |= {symbol for symbol in symbols if Element(symbol).is_transition_metal}
        if not open_shell and (symbols == {"O"} or sum(structure.atomic_numbers) % 2):
            open_shell = symbols & _ANIONS
    if not open_shell:
        return Structure(structure.lattice, structure.species, structure.frac_coords)
    signs = np.where(np.array(structure.site_properties.get("magmom", 1)) < 0, -1, 1)
    return structure.copy(
        {"magmom": (signs * [0.4 * (site.specie.symbol in open_shell) for site in structure]).tolist()}
    )
