"""What every recipe is: a named, complete way from a structure to labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from jobflow import Flow, Job
from monty.json import MSONable
from pymatgen.core import Structure

from al_workflows.errors import InputError, first_few

Run = Callable[[Flow | Job], Any]
"""Runs a flow, and returns its output."""

_STRAIN = 0.005
_GPA_PER_KBAR = 0.1


class CalculationError(RuntimeError):
    """A calculation ended without a usable result."""


class Outcome(NamedTuple):
    """What a finished calculation gives."""

    structure: Structure
    energy: float
    """In eV/atom, with the recipe's corrections."""
    band_gap: float | None = None
    magnetization: float | None = None
    """In Bohr magnetons per atom."""


@dataclass(frozen=True)
class Recipe(MSONable, ABC):
    """Labels from one code and one set of settings. Only labels of one name may be mixed."""

    name: str
    labels: ClassVar[tuple[str, ...]] = ("e_form", "band_gap", "bulk_modulus")

    @property
    def relaxes(self) -> bool:
        """Whether cells that differ only in scale end at the same labels."""
        return True

    @abstractmethod
    def calculate(self, structure: Structure, run: Run) -> Outcome:
        """Relax a structure and read the result. Raise if it has not converged."""

    @abstractmethod
    def inputs(self, structure: Structure) -> dict[str, str]:
        """Return the name and text of each input file of the first step."""

    @abstractmethod
    def pressure(self, structure: Structure, relaxed: Structure, run: Run) -> float:
        """Return the pressure in kbar of a strained copy of ``relaxed``, after relaxing only its ions."""

    def bulk_modulus(self, relaxed: Structure, run: Run) -> float:
        """Return the Voigt average in GPa, which is the response to a uniform strain."""
        squeezed, stretched = (
            self.pressure(relaxed.copy().apply_strain(strain), relaxed, run) for strain in (-_STRAIN, _STRAIN)
        )
        return _GPA_PER_KBAR * (squeezed - stretched) / (6 * _STRAIN)

    def for_elements(self, elements: Collection[str]) -> Self:
        """Return the recipe with the settings that these elements need. Their references use it too."""
        return self

    def fingerprint(self, elements: Collection[str]) -> object:
        """Return whatever else, beside the recipe's own fields, decides these elements' energies."""
        return None

    def tabulated_references(self) -> dict[str, float] | None:
        """Return the database's own energy of each element in eV/atom, or None to have them calculated."""
        return None

    def check_installed(self, elements: Collection[str]) -> None:
        """Refuse to start without the program, or without what it needs for these elements."""

    def require(self, elements: Collection[str], known: Collection[str], what: str) -> None:
        """Refuse elements that are not among the ``known`` ones."""
        if missing := sorted({*elements} - {*known}):
            raise InputError(f"{self.name} has no {what} for {first_few(missing, 20)}")


def require_success(task: Any) -> None:
    """Raise unless an atomate2 task document says that it converged."""
    if task is None or getattr(task.state, "value", task.state) not in ("successful", None):
        raise CalculationError("it did not converge")


def mean_normal(stress: Any) -> float:
    """Return a third of a stress tensor's trace."""
    return float(np.trace(stress)) / 3


def packaged_table(name: str) -> pd.DataFrame:
    """Return a table of the ``data`` folder, by element."""
    with (files(__package__) / "data" / name).open(encoding="utf-8") as file:
        return pd.read_csv(file, comment="#", index_col="element")
