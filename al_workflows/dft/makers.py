"""Recipes that are one atomate2 Maker: ASE's EMT potential, or any Maker of the user's."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ase.calculators.emt import EMT
from atomate2.ase.jobs import AseRelaxMaker
from jobflow import Maker
from pymatgen.core import Structure

from al_workflows.dft.recipe import CalculationError, Outcome, Recipe, Run, mean_normal, require_success

EMT_ELEMENTS = ("Al", "Ni", "Cu", "Pd", "Ag", "Pt", "Au")


@dataclass
class EmtRelaxMaker(AseRelaxMaker):
    """Relax with ASE's effective medium theory."""

    name: str = "EMT relax"
    ionic_step_data: tuple[str, ...] | None = None
    relax_kwargs: dict[str, Any] = field(default_factory=lambda: {"fmax": 0.005})
    optimizer_kwargs: dict[str, Any] = field(default_factory=lambda: {"optimizer": "BFGS"})

    def _get_calculator(self) -> EMT:
        return EMT()


@dataclass(frozen=True)
class MakerRecipe(Recipe):
    """Any Maker whose ``make(structure)`` ends in a task document of atomate2. No correction is applied."""

    maker: Maker

    @property
    def relaxes(self) -> bool:
        return False

    def calculate(self, structure: Structure, run: Run) -> Outcome:
        task = run(self.maker.make(structure))
        require_success(task)
        return Outcome(
            task.structure, task.output.energy / len(task.structure), getattr(task.output, "bandgap", None)
        )

    def inputs(self, structure: Structure) -> dict[str, str]:
        return {"POSCAR": structure.to(fmt="poscar"), "maker.json": self.maker.to_json()}

    def pressure(self, structure: Structure, relaxed: Structure, run: Run) -> float:
        if not isinstance(self.maker, AseRelaxMaker):
            raise CalculationError(
                f"only a Maker that runs through ASE can give a bulk modulus, not {self.maker.name}"
            )
        task = run(replace(self.maker, relax_cell=False).make(structure))
        require_success(task)
        return mean_normal(task.output.stress)  # atomate2 has turned it to VASP's sign


@dataclass(frozen=True)
class Emt(MakerRecipe):
    """A potential for seven fcc metals. It is not DFT, and serves to try things out."""

    name: str = "emt"
    maker: Maker = field(default_factory=EmtRelaxMaker)
    labels: ClassVar[tuple[str, ...]] = ("e_form", "bulk_modulus")

    @property
    def relaxes(self) -> bool:
        return True

    def check_installed(self, elements: Collection[str]) -> None:
        self.require(elements, EMT_ELEMENTS, "parameters")
