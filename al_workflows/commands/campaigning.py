"""``alw campaign`` and ``alw labels``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from jobflow import Flow

from al_workflows.commands.calculating import DryRun, dry_run_of, split_failures
from al_workflows.commands.campaign_file import read_campaign
from al_workflows.commands.delivery import deliver
from al_workflows.commands.results import CampaignResult, write_campaign_report
from al_workflows.commands.running import LaunchPadLike, Submission, open_runner
from al_workflows.dft.calibration import Calibration
from al_workflows.dft.recipe import Recipe
from al_workflows.errors import InputError, JobError, first_few, unknown
from al_workflows.evaluation.labels import read_targets
from al_workflows.flows.dft.campaign_rounds import Campaign
from al_workflows.flows.dft.campaigning import CampaignMaker, candidate_elements, describe_campaign
from al_workflows.flows.dft.labelling import Plan
from al_workflows.flows.dft.orders import label_rows
from al_workflows.flows.jobs import run_here
from al_workflows.flows.runs import check_name
from al_workflows.materials import STRUCTURE_COLUMNS, UNITS, element_fractions
from al_workflows.sources.export import STRUCTURE_FORMATS, check_output, write_table
from al_workflows.sources.loading import Data, load, read_labelled_ids
from al_workflows.sources.names import trace
from al_workflows.stores.archive import Archive
from al_workflows.stores.batches import campaign_key, get_orders, get_rounds
from al_workflows.stores.datasets import put_materials
from al_workflows.stores.dft_documents import CalculationDoc, CampaignDoc
from al_workflows.stores.queries import Filters
from al_workflows.stores.workspace import open_archive, workspace_folder


def campaign(
    settings: str | Path | Mapping[str, Any],
    *,
    budget: int | None = None,
    dry_run: bool = False,
    retry_failed: bool = False,
    import_labels: Data | None = None,
    output: str | Path | None = None,
    launchpad: LaunchPadLike = False,
    workspace: str | Path | None = None,
) -> CampaignResult | DryRun | Submission:
    """Select, calculate and learn until a limit is reached. Calling it again resumes or extends it.

    Parameters
    ----------
    settings
        A campaign's YAML file, or a mapping with the same keys. In a mapping, ``data`` and ``candidates``
        may be any input, and ``recipe`` any atomate2 Maker.
    budget
        In place of the settings' own.
    dry_run
        Calculate nothing, and return a `DryRun` of the next round.
    retry_failed
        After a round that wholly failed, calculate it again. That counts against the budget.
    import_labels
        For a campaign with ``external: true``: a table of ids and labels for the batch that is waiting.
    output
        Where to write the labels bought so far or, while it waits for an import, the batch to calculate.
    launchpad, workspace
        As for `featurize`.
    """
    given = read_campaign(settings, budget)
    check_name(given.name)
    check_output(output, inputs=[given.data, given.candidates], formats=STRUCTURE_FORMATS)
    maker = given.maker()
    known = None if given.data is None else load(given.data, target=given.target)
    offered = load(
        given.candidates, id_prefix="candidate-", target=given.target if given.recipe == "lookup" else None
    )
    with open_runner(workspace, launchpad) as runner:
        archive = runner.archive
        data = known and put_materials(archive, *known)
        candidates = put_materials(archive, *offered)
        doc = describe_campaign(
            archive, maker, data.key if data else None, candidates.key, given.target, given.name
        )
        if dry_run:
            return _dry_run(archive, maker, doc)
        if isinstance(maker.recipe, Recipe):
            maker.recipe.check_installed(candidate_elements(archive, candidates, maker.sampling))
        if import_labels is not None:
            doc = _import(archive, doc, import_labels)
        if retry_failed:
            doc = _reopen(archive, doc)
        if not archive.find(CampaignDoc, doc.key):
            archive.put(doc)
        flow = maker.make(data, candidates, given.target, given.name, doc.revision)
        result = runner.run(flow, name=given.name, dft_folder=workspace_folder(workspace) / "calculations")
        if isinstance(result, Submission):
            return result
        doc = archive.get(CampaignDoc, doc.key)
        written = write_campaign_report(archive, doc, None, workspace)
        if doc.has_failed:
            raise JobError(
                f"the campaign stopped, as {doc.stopped}. After mending the cause, add --retry-failed"
            )
        if doc.is_waiting:
            return replace(written, batch=_export(archive, doc, output))
        if output is not None:
            deliver(*_bought(archive, doc), output, [doc.target])
        return written


def labels(
    campaign: str,
    *,
    elements: Sequence[str] = (),
    chemsys: str | None = None,
    min_label: float | None = None,
    max_label: float | None = None,
    output: str | Path | None = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Return a campaign's labels, with the columns of `label`, the ``round`` and the ``role``.

    The filters are those of `subset`. Written as Parquet, the table is a release for any other command.
    """
    check_output(output, formats=STRUCTURE_FORMATS)
    with open_archive(workspace, must_exist=True) as archive:
        if (doc := archive.find(CampaignDoc, campaign_key(campaign))) is None:
            raise unknown("campaign", campaign, (other.name for other in archive.search(CampaignDoc)))
        frame, failed = _bought(archive, doc)
    if len(frame):
        filters = Filters(elements, chemsys, min_label, max_label)
        frame = frame[
            filters.accept(pa.array(load(frame).materials.compositions()), frame[doc.target].to_numpy())
        ]
    return deliver(frame.reset_index(drop=True), failed, output, [doc.target])


def _bought(archive: Archive, doc: CampaignDoc) -> tuple[pd.DataFrame, pa.Table]:
    rows = []
    for number, batch in enumerate(get_rounds(archive, doc), 1):
        if batch.is_closed and batch.is_selection and batch.key not in doc.retried:
            orders = get_orders(archive, batch)
            found = label_rows(archive, orders, [doc.target], doc.references)
            rows += [
                row | {"round": number, "role": order.role} for row, order in zip(found, orders, strict=True)
            ]
    frame, failed = split_failures(rows)
    if frame.empty:
        return pd.DataFrame(columns=["material_id", doc.target, *STRUCTURE_COLUMNS]), failed
    if doc.shifts:
        raw = frame[doc.target].to_numpy()
        fractions = element_fractions(load(frame).materials.compositions())
        corrected = Calibration.from_shifts(doc.shifts).apply(fractions, raw, doc.target)
        # The other labels are not calibrated, so they must not pass for the data's.
        frame = frame.rename(columns={name: f"{name}_uncalibrated" for name in UNITS})
        frame.insert(2, doc.target, corrected)
        frame["recipe"] = f"{doc.recipe}>{doc.calibrated_to}"
    return frame, failed


def _dry_run(archive: Archive, maker: CampaignMaker, doc: CampaignDoc) -> DryRun:
    jobs, inputs = maker.preparation(doc.data, doc.candidates, doc.target)
    state = Campaign(archive, doc, maker.method, **run_here(Flow([*jobs], inputs), archive))
    if state.rounds and not state.rounds[-1].is_closed:
        plan = Plan(state.rounds[-1], [archive.get(CalculationDoc, key) for key in state.due()])
    else:
        plan = state.plan()
    return dry_run_of(archive, plan, maker.method.recipe)


def _waiting(archive: Archive, doc: CampaignDoc) -> dict[str, CalculationDoc]:
    orders = get_orders(archive, get_rounds(archive, doc)[-1])
    return {order.material_id: archive.get(CalculationDoc, order.calculation) for order in orders}


def _export(archive: Archive, doc: CampaignDoc, output: str | Path | None) -> pd.DataFrame:
    frame = pd.DataFrame(
        {
            "material_id": name,
            "formula": calculation.formula,
            **calculation.start.model_dump(exclude={"magmoms"}),
        }
        for name, calculation in _waiting(archive, doc).items()
        if calculation.is_pending
    )
    if output is not None:
        write_table(frame, output, [doc.target])
    return frame


def _import(archive: Archive, doc: CampaignDoc, data: Data) -> CampaignDoc:
    """Store the labels of the waiting batch. A row with no label is a failure; a missing row still waits."""
    if not doc.is_waiting:
        raise InputError(f"the campaign {doc.name!r} is not waiting for labels")
    table = read_labelled_ids(data, doc.target)
    waiting = _waiting(archive, doc)
    if others := {
        str(name).lower()
        for name in (table["recipe"].drop_null().to_pylist() if "recipe" in table.column_names else ())
    } - {doc.recipe.lower()}:
        raise InputError(
            f"these labels are from {first_few(sorted(others))}, and the campaign's are from {doc.recipe}"
        )
    ids = table["material_id"].to_pylist()
    _, values, reasons = read_targets(table, doc.target)
    positions = trace(ids, list(waiting))
    if strangers := [name for name, position in zip(ids, positions, strict=True) if position < 0]:
        raise InputError(f"the waiting batch does not have {first_few(strangers)}")
    if (reasons != "").all() and len(ids) > 1:
        raise InputError(f"none of these rows has a usable {doc.target}")
    for position, value, reason in zip(positions, values, reasons, strict=True):
        result = (
            {"failure": reason, "labels": {}}
            if reason
            else {"failure": None, "labels": {doc.target: float(value)}}
        )
        archive.put(list(waiting.values())[position].model_copy(update=result))
    return archive.put(doc.model_copy(update={"revision": doc.revision + 1}))


def _reopen(archive: Archive, doc: CampaignDoc) -> CampaignDoc:
    """Let the picks of a round that wholly failed be picked, and paid for, again."""
    if not doc.has_failed:
        return doc
    last = get_rounds(archive, doc)[-1]
    for order in get_orders(archive, last):
        for key in (order.calculation, *order.references.values()):
            archive.put(archive.get(CalculationDoc, key).without_failures())
    changes = {
        "retried": [*doc.retried, last.key],
        "revision": doc.revision + 1,
        "has_failed": False,
        "stopped": None,
    }
    return archive.put(doc.model_copy(update=changes))
