"""Labels for given structures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jobflow import Flow, Maker, Response

from al_workflows.dft.catalog import RecipeLike, resolve_recipe
from al_workflows.dft.recipe import Recipe
from al_workflows.errors import InputError
from al_workflows.features.parts import tessellation_defects
from al_workflows.flows.dft.calculating import calculations_then
from al_workflows.flows.dft.orders import Planner, check_recipe
from al_workflows.flows.inputs import MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.materials import SYMBOLS, dropped_table
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.batches import put_orders
from al_workflows.stores.datasets import take_materials
from al_workflows.stores.dft_documents import BatchDoc, CalculationDoc
from al_workflows.stores.documents import DatasetDoc


@dataclass
class LabelMaker(Maker):
    """Calculate every structure of a data set. The output is a `BatchDoc`."""

    name: str = "label"
    recipe: RecipeLike = "qe-pbe"
    targets: Sequence[str] = ("e_form",)
    """What must be found. A gap comes free; the others cost references, or strained cells."""
    budget: int | None = None
    """Refuse to start if more calculations than this are needed."""
    attempt: str = ""
    """Only tells a retry from the submission before it."""

    def __post_init__(self) -> None:
        self.recipe = resolve_recipe(self.recipe)
        self.targets = list(self.targets)

    def make(self, data: MaterialsInput) -> Flow:
        """Label a file, a named release or a stored data set."""
        readers, dataset = stored(data)
        job = archive_job(
            "order calculations",
            order_labels,
            dataset=dataset,
            recipe=self.recipe,
            targets=self.targets,
            budget=self.budget,
            attempt=self.attempt,
        )
        return Flow([*readers, job], job.output, name=self.name)


class Plan(NamedTuple):
    """A round that has not been started."""

    batch: BatchDoc
    calculations: list[CalculationDoc]


def plan_labels(
    archive: Archive, dataset: DatasetDoc, recipe: Recipe, targets: Sequence[str], *, retrying: bool = False
) -> Plan:
    """Work out what labelling a data set needs, with or without what has failed before."""
    if not dataset.has_structures:
        raise InputError(f"DFT needs structures, and {dataset.name} has only features")
    materials = take_materials(archive, dataset, np.arange(dataset.n_materials))
    reasons = tessellation_defects(materials)
    usable = materials.take(np.flatnonzero(reasons == ""))
    check_recipe(recipe, usable.elements(), targets)
    planner = Planner(archive, recipe, targets, retrying=retrying)
    orders = []
    for material_id, structure in zip(usable.ids, usable.structures(), strict=True):
        order, needed = planner.quote(material_id, structure)
        if order.failure:
            reasons[materials.ids == material_id] = order.failure
        else:
            planner.accept(needed)
            orders.append(order)
    blob = put_orders(archive, orders)
    due = list(planner.planned.values())
    batch = BatchDoc(
        key=make_key("labels 1", dataset.key, blob),
        orders=blob,
        passed_over=archive.blobs.put_table(dropped_table(materials.ids, reasons)),
        n_orders=len(orders),
        n_calculations=len(due),
        cost=sum(doc.cost for doc in due),
    )
    return Plan(batch, due)


def check_plan(plan: Plan, recipe: Recipe, budget: int | None) -> None:
    """Refuse a plan that is over its budget, or that this machine could not run."""
    if budget is not None and len(plan.calculations) > budget:
        raise InputError(
            f"that needs {len(plan.calculations):,} calculations, references included, "
            f"and the budget is {budget:,}"
        )
    for numbers in {frozenset(doc.start.numbers) for doc in plan.calculations}:
        recipe.check_installed(sorted(SYMBOLS[number] for number in numbers))


def order_labels(
    dataset: str, recipe: Recipe, targets: list[str], budget: int | None, attempt: str
) -> Response[BatchDoc]:
    """Start the calculations that the store lacks."""
    archive = current_archive()
    plan = plan_labels(archive, archive.get(DatasetDoc, dataset), recipe, targets)
    if budget is not None:
        check_plan(plan, recipe, budget)
    for doc in (*plan.calculations, plan.batch):
        archive.put(doc)
    gather = archive_job("gather labels", gather_labels, batch=plan.batch.key)
    return Response(replace=calculations_then([doc.key for doc in plan.calculations], gather))


def gather_labels(batch: str, after: object) -> BatchDoc:
    """Return the batch, once its calculations have ended."""
    return current_archive().get(BatchDoc, batch)
