"""The jobs that run DFT."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jobflow import Flow, Job, OnMissing, Response, run_locally
from jobflow.core.reference import find_and_resolve_references

from al_workflows.dft.recipe import CalculationError
from al_workflows.errors import without_credentials
from al_workflows.flows.dft.orders import stored_recipe
from al_workflows.flows.jobs import DFT_MARK, archive_job, current_archive
from al_workflows.parallel import slices
from al_workflows.stores.archive import Archive
from al_workflows.stores.dft_documents import CalculationDoc, CellDoc

_JOBS_FROM_ONE = 200  # FireWorks keeps all the jobs that one job starts in one document
logger = logging.getLogger(__name__)


def calculations_then(keys: Sequence[str], following: Job) -> Flow:
    """Return a flow that runs some stored calculations, and then a job, even if some of them were lost."""
    jobs = _calculation_jobs(keys)
    after = Job(
        following.function,
        function_kwargs=following.function_kwargs | {"after": [job.output for job in jobs]},
        name=following.name,
        config=following.config,
    )
    after.config.on_missing_references = OnMissing.NONE
    return Flow([*jobs, after], after.output)


def _calculation_jobs(keys: Sequence[str]) -> list[Job]:
    if len(keys) > _JOBS_FROM_ONE:
        return [
            archive_job("start calculations", start_calculations, keys=keys[part])
            for part in slices(len(keys), _JOBS_FROM_ONE)
        ]
    return [archive_job(f"calculate {DFT_MARK}", calculate, key=key) for key in keys]


def start_calculations(keys: list[str]) -> Response[None]:
    """Start a job for each of some calculations."""
    return Response(detour=_calculation_jobs(keys))


class _Runner:
    """Runs a recipe's own flows inside one job, so that their failure is a result and not the job's."""

    def __init__(self, archive: Archive, folder: Path) -> None:
        self.store, self.folder = archive.store, folder
        self.task: str | None = None

    def __call__(self, flow: Flow | Job) -> Any:
        self.folder.mkdir(exist_ok=True)
        responses = run_locally(
            flow, False, self.store, create_folders=True, root_dir=self.folder, raise_immediately=True
        )
        if any(response.stop_children for each in responses.values() for response in each.values()):
            raise CalculationError("it did not converge")
        self.task = flow.output.uuid
        return find_and_resolve_references(flow.output, self.store)


def calculate(key: str) -> None:
    """Do what a stored calculation still owes, in a folder under the current one. Record any failure."""
    archive = current_archive()
    doc = archive.get(CalculationDoc, key)
    if not doc.is_due:
        return
    recipe = stored_recipe(doc)
    start = doc.start.structure()
    run = _Runner(archive, Path(key[:12]).absolute())
    recipe.check_installed(start.symbol_set)  # a worker's fault is not the material's
    logger.info("Calculating %s (%s) with %s", doc.material_id, doc.formula, recipe.name)

    def relax() -> dict[str, Any]:
        outcome = recipe.calculate(start, run)
        labels = {} if outcome.band_gap is None else {"band_gap": _finite(outcome.band_gap, "band gap")}
        return {
            "energy": _finite(outcome.energy, "energy"),
            "labels": labels,
            "magnetization": outcome.magnetization,
            "final": CellDoc.of(outcome.structure),
            "task": run.task,
        }

    def strain() -> dict[str, Any]:
        modulus = _finite(recipe.bulk_modulus((doc.final or doc.start).structure(), run), "bulk modulus")
        if modulus <= 0:
            raise CalculationError("its bulk modulus is 0 or less")
        return {"labels": doc.labels | {"bulk_modulus": modulus}}

    for step, failure in [(relax, "failure")] * doc.is_pending + [(strain, "modulus_failure")]:
        if doc.is_due:
            started = time.monotonic()
            try:
                changes = step()
            except Exception as error:  # a code may fail in any way, and the round must go on
                changes = {failure: _reason(error)}
            spent = {"seconds": doc.seconds + time.monotonic() - started, "folder": str(run.folder)}
            doc = archive.put(doc.model_copy(update=changes | spent))


def _finite(value: float, what: str) -> float:
    if not math.isfinite(value):
        raise CalculationError(f"its {what} is {value}")
    return float(value)


def _reason(error: Exception) -> str:
    text = " ".join(without_credentials(str(error)).split())[:300]
    return text if isinstance(error, CalculationError) else f"it crashed ({type(error).__name__}: {text})"
