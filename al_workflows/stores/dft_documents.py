"""The stored calculations and campaigns."""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from al_workflows.materials import SYMBOLS
from al_workflows.stores.documents import Result

if TYPE_CHECKING:
    from pymatgen.core import Structure


class CellDoc(BaseModel):
    """A structure, as the table of materials holds it."""

    lattice: list[float]
    numbers: list[int]
    frac_coords: list[float]
    magmoms: list[float] | None = Field(
        None, description="Starting moments, for antiferromagnetic references."
    )

    @classmethod
    def of(cls, structure: "Structure") -> Self:
        """Describe a pymatgen structure."""
        return cls(
            lattice=structure.lattice.matrix.ravel().tolist(),
            numbers=list(structure.atomic_numbers),
            frac_coords=structure.frac_coords.ravel().tolist(),
            magmoms=structure.site_properties.get("magmom"),
        )

    def structure(self) -> "Structure":
        """Undo `of`."""
        from pymatgen.core import Structure

        spins = None if self.magmoms is None else {"magmom": self.magmoms}
        return Structure(
            self.lattice,
            [SYMBOLS[number] for number in self.numbers],
            np.reshape(self.frac_coords, (-1, 3)),
            site_properties=spins,
        )


class CalculationDoc(Result):
    """One structure under one recipe: pending, failed or done. Deleting a campaign never deletes it."""

    kind = "calculation"

    family: str = Field(description="A hash of the settings and the reduced formula.")
    recipe: str
    settings: str = Field(description="The recipe, as JSON.")
    material_id: str = Field(description="Of the first material that needed it.")
    formula: str
    start: CellDoc
    cost: float = Field(description="Estimated: the number of sites cubed.")
    wants_modulus: bool = False
    final: CellDoc | None = None
    energy: float | None = Field(None, description="In eV/atom, with the recipe's corrections.")
    labels: dict[str, float] = Field({}, description="Those that need no reference, or that were imported.")
    magnetization: float | None = Field(None, description="In Bohr magnetons per atom.")
    failure: str | None = None
    modulus_failure: str | None = None
    task: str | None = Field(None, description="The uuid of the job whose output is the task document.")
    folder: str | None = None
    seconds: float = 0

    def without_failures(self) -> Self:
        """Return a copy that is due again where it failed."""
        return self.model_copy(update={"failure": None, "modulus_failure": None})

    @property
    def is_pending(self) -> bool:
        """Whether it has no result and no failure yet."""
        return self.energy is None and not self.labels and not self.failure

    @property
    def is_due(self) -> bool:
        """Whether it is pending, or still owes a bulk modulus."""
        owes = self.wants_modulus and not (
            "bulk_modulus" in self.labels or self.modulus_failure or self.failure
        )
        return self.is_pending or owes


Role = Literal["selected", "test", "calibration"]


class Order(BaseModel, frozen=True):
    """A material whose labels were asked for."""

    material_id: str
    calculation: str
    references: dict[str, str] = {}
    row: int = Field(0, description="In the candidates; for calibration, in the labelled data.")
    role: Role = "selected"
    label: float | None = Field(None, description="Of a campaign's target, before any calibration.")
    failure: str | None = None


class BatchDoc(Result):
    """One round of a campaign, or the orders of one ``alw label``."""

    kind = "batch"

    orders: str = Field(description="Blob: a JSON list of Order.")
    passed_over: str = Field(description="Blob: the material_id and reason of picks that were not ordered.")
    n_orders: int
    n_passed_over: int = 0
    n_calculations: int = Field(description="Paid for in this round, references included.")
    cost: float = Field(description="Their estimated cost.")
    is_selection: bool = True
    is_closed: bool = False
    n_labels: int = 0
    n_failed: int = 0
    rmse: float | None = Field(None, description="On the test set, after learning this round's labels.")


class CampaignDoc(Result):
    """A campaign. Its key comes from its name."""

    kind = "campaign"

    name: str
    study: str = Field(description="A hash of the inputs and of every setting but the limits.")
    data: str | None
    candidates: str
    source: str
    target: str
    recipe: str
    seed: int
    settings: dict[str, Any]
    references: dict[str, float] | None = Field(description="The database's own, if the recipe uses those.")
    rounds: list[str] = Field([], description="The keys of its BatchDocs.")
    retried: list[str] = Field([], description="Rounds that wholly failed, whose picks are open again.")
    revision: int = Field(0, description="Counts imports and retries.")
    stopped: str | None = None
    has_failed: bool = False
    is_waiting: bool = Field(False, description="For labels to be imported.")
    shifts: dict[str, float] = Field(
        {}, description="The calibration: what is added per atom of each element."
    )
    scatter: float | None = Field(None, description="The calibration's held-out RMS difference.")
    calibrated_to: str | None = None
    suspects: list[str] = Field([], description="Labels that the last round's model or RMSE left out.")
    dropped: str | None = Field(None, description="Blob: each candidate that cannot be chosen, and why.")
