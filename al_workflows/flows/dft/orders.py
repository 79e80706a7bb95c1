"""What must be calculated for a material's labels, and the labels once it has been."""

import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from monty.json import MontyDecoder
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Composition, Structure

from al_workflows.dft import ground_states
from al_workflows.dft.catalog import GivenLabels, settings_text
from al_workflows.dft.lookalikes import Lookalikes
from al_workflows.dft.recipe import Recipe
from al_workflows.errors import InputError
from al_workflows.materials import site_cost
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.dft_documents import CalculationDoc, CellDoc, Order

_MAY_MATCH = 0.05  # the fingerprints of cells that the matcher accepts differ by up to about 0.02


def check_recipe(recipe: Recipe, elements: Collection[str], targets: Sequence[str]) -> None:
    """Refuse labels that a recipe cannot give, and elements that have no reference."""
    if others := sorted({*targets} - {*recipe.labels}):
        raise InputError(f"{recipe.name} gives {' and '.join(recipe.labels)}, not {others[0]}")
    if "e_form" in targets:
        recipe.require(elements, recipe.tabulated_references() or ground_states.ELEMENTS, "reference energy")


class Planner:
    """Finds the calculations that materials need, among those stored or planned already if it can."""

    def __init__(
        self,
        archive: Archive,
        recipe: Recipe | GivenLabels,
        targets: Sequence[str],
        *,
        retrying: bool = False,
    ) -> None:
        self.archive = archive
        self.recipe = recipe
        self.targets = targets
        self.retrying = retrying
        self._needs_references = (
            "e_form" in targets and isinstance(recipe, Recipe) and recipe.tabulated_references() is None
        )
        self.planned: dict[str, CalculationDoc] = {}
        """What the accepted orders still have to calculate."""
        self._met: dict[str, CalculationDoc] = {}
        self._families: dict[str, Lookalikes[CalculationDoc]] = {}
        relaxes = isinstance(recipe, GivenLabels) or recipe.relaxes
        self._tolerance = tolerance = 0.01 if relaxes else 1e-4
        self._matcher = StructureMatcher(
            tolerance, tolerance, 50 * tolerance, primitive_cell=False, scale=relaxes
        )
        archive.store.docs_store.ensure_index("family")

    def quote(self, material_id: str, structure: Structure) -> tuple[Order, list[CalculationDoc]]:
        """Return a material's order, and the calculations that accepting it would add.

        The order has a ``failure`` if one of its references has failed already.
        """
        recipe = (
            self.recipe.for_elements(structure.symbol_set) if isinstance(self.recipe, Recipe) else self.recipe
        )
        references = {}
        if self._needs_references:
            references = {
                element: self._find(f"{element} reference", ground_states.ground_state(element), recipe)
                for element in structure.symbol_set
            }
        own = self._find(material_id, structure, recipe)
        if "bulk_modulus" in self.targets and isinstance(recipe, Recipe):
            own = own.model_copy(update={"wants_modulus": True})
        needed = {doc.key: doc for doc in (*references.values(), own) if doc.is_due}
        order = Order(
            material_id=material_id,
            calculation=own.key,
            references={element: doc.key for element, doc in references.items()},
            failure=next(
                (_reference_failure(element, doc) for element, doc in references.items() if doc.failure), None
            ),
        )
        planned = {
            key
            for key, doc in needed.items()
            if key in self.planned and doc.wants_modulus <= self.planned[key].wants_modulus
        }
        return order, [doc for key, doc in needed.items() if key not in planned]

    def look_up(
        self, material_id: str, structure: Structure, label: float
    ) -> tuple[Order, list[CalculationDoc]]:
        """Quote a material whose label is known, as a replay does."""
        doc = self._new(
            material_id, structure, self.recipe, make_key("lookup", material_id, self.targets, label)
        )
        result = (
            {"labels": {self.targets[0]: label}} if np.isfinite(label) else {"failure": "it has no label"}
        )
        return Order(material_id=material_id, calculation=doc.key), [doc.model_copy(update=result)]

    def accept(self, calculations: list[CalculationDoc]) -> None:
        """Plan the calculations of a quote."""
        self.planned |= {doc.key: doc for doc in calculations}

    def _find(self, name: str, structure: Structure, recipe: Recipe | GivenLabels) -> CalculationDoc:
        """Return the calculation of this structure or of an equivalent one, or else a new one."""
        formula = structure.composition.reduced_composition.alphabetical_formula
        spins = structure.site_properties.get("magmom")
        # An imported calculation holds only the label that was asked for.
        rest = recipe.fingerprint(structure.symbol_set) if isinstance(recipe, Recipe) else self.targets
        family = make_key("calculation 1", settings_text(recipe), rest, formula, spins)
        if family not in self._families:
            self._families[family] = Lookalikes()
            for doc in self.archive.search(CalculationDoc, family=family):
                self._meet(doc.without_failures() if self.retrying else doc)
        if found := self._met.get(_calculation_key(family, CellDoc.of(structure))):
            return found
        if near := list(self._families[family].nearest(structure, within=_MAY_MATCH)):
            own = self._primitive(structure)
            for other, doc in near:
                if self._matcher.fit(own, self._primitive(other)):
                    return doc
        return self._meet(self._new(name, structure, recipe, family))

    def _meet(self, doc: CalculationDoc) -> CalculationDoc:
        self._met[doc.key] = doc
        for cell in filter(None, (doc.start, doc.final)):
            self._families[doc.family].add(cell.structure, doc)
        return doc

    def _primitive(self, structure: Structure) -> Structure:
        """The matcher's own reduction, to 0.25 Å, would take a distorted supercell for its parent."""
        return structure.get_reduced_structure().get_primitive_structure(2 * self._tolerance)

    @staticmethod
    def _new(name: str, structure: Structure, recipe: Recipe | GivenLabels, family: str) -> CalculationDoc:
        cell = CellDoc.of(structure)
        return CalculationDoc(
            key=_calculation_key(family, cell),
            family=family,
            recipe=recipe.name,
            settings=settings_text(recipe),
            material_id=name,
            formula=structure.reduced_formula,
            start=cell,
            cost=float(site_cost(len(structure))),
        )


def _calculation_key(family: str, cell: CellDoc) -> str:
    return make_key("calculation", family, cell.model_dump())


def stored_recipe(doc: CalculationDoc) -> Recipe:
    """Return the recipe of a calculation, with its settings."""
    recipe: Recipe = MontyDecoder().process_decoded(json.loads(doc.settings))
    return recipe


def _reference_failure(element: str, doc: CalculationDoc) -> str:
    return f"the reference of {element} failed: {doc.failure or 'its job was lost'}"


def label_rows(
    archive: Archive, orders: Sequence[Order], targets: Sequence[str], references: dict[str, float] | None
) -> list[dict[str, Any]]:
    """Return a row for each order: its labels and their origin, and ``failure`` if they are unusable."""
    keys = {key for order in orders for key in (order.calculation, *order.references.values())}
    docs = {doc.key: doc for doc in archive.search(CalculationDoc, uuid={"$in": sorted(keys)})}
    return [_row(order, docs, targets, references or {}) for order in orders]


def _row(
    order: Order, docs: dict[str, CalculationDoc], targets: Sequence[str], tabulated: dict[str, float]
) -> dict[str, Any]:
    doc = docs[order.calculation]
    energies: dict[str, Any] = tabulated | {
        element: docs[key].energy for element, key in order.references.items()
    }
    labels = dict(doc.labels)
    failure = (
        order.failure or doc.failure or ("its job was lost, or ran out of time" if doc.is_pending else None)
    )
    if not failure and doc.energy is not None and "e_form" in targets:
        fractions = Composition(doc.formula).fractional_composition.get_el_amt_dict()
        for element in (element for element in fractions if energies[element] is None):
            failure = _reference_failure(element, docs[order.references[element]])
        if not failure:
            labels["e_form"] = doc.energy - sum(
                share * energies[element] for element, share in fractions.items()
            )
    for target in (target for target in targets if target not in labels):
        failure = (
            failure or (doc.modulus_failure if target == "bulk_modulus" else None) or f"it gave no {target}"
        )
    final = doc.final or doc.start
    return {
        "material_id": order.material_id,
        "formula": doc.formula,
        **labels,
        "magnetization": doc.magnetization,
        "recipe": doc.recipe,
        "calculation": doc.key,
        "task": doc.task,
        "cost": doc.cost,
        "seconds": doc.seconds,
        "failure": failure,
        **final.model_dump(exclude={"magmoms"}),
        **{f"input_{name}": value for name, value in doc.start.model_dump(exclude={"magmoms"}).items()},
    }
