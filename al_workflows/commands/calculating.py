"""``alw label`` and ``alw candidates``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa

from al_workflows.commands.delivery import deliver, joined
from al_workflows.commands.running import LaunchPadLike, Submission, open_runner
from al_workflows.dft.catalog import GivenLabels, RecipeLike, resolve_recipe
from al_workflows.dft.recipe import Recipe
from al_workflows.errors import InputError, JobError, first_few
from al_workflows.features.parts import tessellation_defects
from al_workflows.flows.dft.labelling import LabelMaker, Plan, check_plan, plan_labels
from al_workflows.flows.dft.orders import label_rows, stored_recipe
from al_workflows.materials import (
    SYMBOLS,
    UNITS,
    dropped_table,
    element_fractions,
    element_symbols,
    holds_any,
)
from al_workflows.sources.export import STRUCTURE_FORMATS, check_output
from al_workflows.sources.loading import Data, load
from al_workflows.sources.records import tabulate
from al_workflows.stores.archive import Archive
from al_workflows.stores.batches import get_orders
from al_workflows.stores.datasets import put_materials
from al_workflows.stores.workspace import workspace_folder


@dataclass(frozen=True)
class DryRun:
    """What would be calculated next."""

    calculations: pd.DataFrame
    """``material_id``, ``formula``, ``role``, ``sites`` and ``cost`` (sites cubed) of each."""
    inputs: dict[str, str]
    """The input files of the first material, by name."""
    obstacle: str | None
    """What would keep it from starting here."""


def dry_run_of(
    archive: Archive, plan: Plan, recipe: Recipe | GivenLabels, budget: int | None = None
) -> DryRun:
    """Describe a plan."""
    roles = {order.calculation: order.role for order in get_orders(archive, plan.batch)}
    rows = [
        (doc.material_id, doc.formula, roles.get(doc.key, "reference"), len(doc.start.numbers), doc.cost)
        for doc in plan.calculations
    ]
    inputs, obstacle = {}, None
    if isinstance(recipe, Recipe):
        if first := next((doc for doc in plan.calculations if doc.key in roles), None):
            inputs = stored_recipe(first).inputs(first.start.structure())
        try:
            check_plan(plan, recipe, budget)
        except InputError as error:
            obstacle = str(error)
    return DryRun(
        pd.DataFrame(rows, columns=["material_id", "formula", "role", "sites", "cost"]), inputs, obstacle
    )


def label(
    data: Data,
    *,
    recipe: RecipeLike,
    target: str | Sequence[str] = "e_form",
    budget: int | None = None,
    dry_run: bool = False,
    retry_failed: bool = False,
    output: str | Path | None = None,
    launchpad: LaunchPadLike = False,
    workspace: str | Path | None = None,
) -> pd.DataFrame | DryRun | Submission:
    """Relax structures and return their labels. What the store has calculated before is not calculated again.

    Parameters
    ----------
    data
        The structures.
    recipe
        A name, a mapping of ``name`` and settings, a `Recipe`, or an atomate2 Maker.
    target
        The labels that must be found: ``e_form``, ``band_gap``, ``bulk_modulus`` or several. A DFT code's
        gap always comes too.
    budget
        Refuse to start if more calculations than this are needed, references included.
    dry_run
        Calculate nothing, and return a `DryRun`.
    retry_failed
        Calculate again what failed before.
    output, launchpad, workspace
        As for `featurize`.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, the labels, where they came from, and the final and the input structure.
        ``attrs["dropped"]`` gives each failure's reason.
    """
    check_output(output, inputs=[data], formats=STRUCTURE_FORMATS)
    method = resolve_recipe(recipe)
    targets = [name.strip().lower() for name in joined(target).split(",")]
    source = load(data)
    with open_runner(workspace, launchpad) as runner:
        archive = runner.archive
        dataset = put_materials(archive, *source)
        plan = plan_labels(archive, dataset, method, targets, retrying=retry_failed)
        if dry_run:
            return dry_run_of(archive, plan, method, budget)
        check_plan(plan, method, budget)
        if plan.calculations:
            for doc in plan.calculations:
                archive.put(doc)
            maker = LabelMaker(recipe=method, targets=targets, attempt=uuid4().hex if retry_failed else "")
            name = f"label-{plan.batch.key[:6]}"
            result = runner.run(
                maker.make(dataset), name=name, dft_folder=workspace_folder(workspace) / "calculations"
            )
            if isinstance(result, Submission):
                return result
        rows = label_rows(archive, get_orders(archive, plan.batch), targets, method.tabulated_references())
        passed_over = archive.blobs.get_table(plan.batch.passed_over)
    frame, failed = split_failures(rows)
    dropped = pa.concat_tables([passed_over, failed])
    if frame.empty:
        raise JobError(
            f"no material could be labelled: {first_few(dict.fromkeys(dropped['reason'].to_pylist()), 3)}"
        )
    order = pd.Index(source.materials.ids).get_indexer(frame["material_id"]).argsort()
    return deliver(frame.iloc[order].reset_index(drop=True), dropped, output, targets)


def split_failures(rows: list[dict[str, Any]]) -> tuple[pd.DataFrame, pa.Table]:
    """Return the rows that have their labels, and the others as dropped materials."""
    frame = pd.DataFrame([row for row in rows if not row["failure"]]).dropna(axis=1, how="all")
    failed = [row for row in rows if row["failure"]]
    leading = [name for name in ("material_id", "formula", *UNITS) if name in frame]
    frame = frame[[*leading, *frame.columns.drop(leading)]]
    return frame, dropped_table([row["material_id"] for row in failed], [row["failure"] for row in failed])


def candidates(
    data: Data,
    *,
    elements: Sequence[str],
    keep: Sequence[str] = (),
    max_sites: int = 20,
    max_elements: int | None = None,
    output: str | Path | None = None,
) -> pd.DataFrame:
    """Make new candidates by putting other elements into known structures.

    Parameters
    ----------
    data
        The known structures. No candidate repeats one of them, or another candidate.
    elements
        What may be put in.
    keep
        Elements that stay where they are, such as the oxygen of oxides.
    max_sites, max_elements
        Use only structures of at most this size, and with at most this many elements.
    output
        As for `featurize`.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, ``formula``, the ``parent`` that each came from, and its unrelaxed structure.
    """
    from al_workflows.dft.substitution import substitute

    check_output(output, inputs=[data], formats=STRUCTURE_FORMATS)
    palette = element_symbols(elements)
    kept = element_symbols(keep)
    known = load(data).materials
    if not known.has_structures:
        raise InputError("candidates are made from structures, and this table has only features")
    fractions = element_fractions(known.compositions())
    is_parent = (known.site_counts() <= max_sites) & ((fractions > 0).sum(axis=1) <= (max_elements or np.inf))
    # A larger cell is no parent, but a candidate could still be a copy of it.
    may_be_met = ~holds_any(fractions, ~np.isin(SYMBOLS, [*palette, *kept]))
    reasons, used = known.defects(), np.flatnonzero(is_parent | may_be_met)
    reasons[used] = tessellation_defects(known.take(used))
    parents, others = (known.take(np.flatnonzero(rows & (reasons == ""))) for rows in (is_parent, may_be_met))
    made = substitute(
        zip(parents.ids, parents.structures(), strict=True), palette, keep=kept, known=others.structures()
    )
    records = [
        {
            "material_id": f"{child.reduced_formula}-from-{parent}-{number}",
            "formula": child.reduced_formula,
            "parent": parent,
            "structure": child,
        }
        for number, (parent, child) in enumerate(made)
    ]
    if not records:
        raise InputError(f"no new structure of at most {max_sites} sites can be made of {', '.join(palette)}")
    return deliver(tabulate(records).to_pandas(), dropped_table(known.ids, reasons), output)
