"""``alw runs``, ``alw status``, ``alw copy`` and ``alw delete``."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from al_workflows.commands.running import LaunchPadLike
from al_workflows.errors import InputError, unknown
from al_workflows.flows.launchpad import Pad, Progress, launchpad_file
from al_workflows.reporting.campaigns import failure_table, round_table
from al_workflows.stores.archive import Archive
from al_workflows.stores.batches import campaign_key
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import AttemptDoc, RunDoc
from al_workflows.stores.queries import attempt_key, named_results, run_names, runs_named
from al_workflows.stores.transfer import copy_run, delete_run
from al_workflows.stores.workspace import NoWorkspaceError, open_archive


def runs(*, workspace: str | Path | None = None) -> pd.DataFrame:
    """Return the stored replays and campaigns, oldest first. A campaign's ``method`` is its recipe."""
    try:
        with open_archive(workspace, must_exist=True) as archive:
            found = named_results(archive)
    except NoWorkspaceError:
        found = []
    rows = [
        (
            *(doc.name, doc.kind, doc.source, doc.target),
            doc.settings["preset"] if isinstance(doc, RunDoc) else doc.recipe,
            *(doc.seed, _state(doc), doc.created),
        )
        for doc in sorted(found, key=lambda doc: (doc.created, doc.name))
    ]
    return pd.DataFrame(
        rows, columns=["name", "kind", "source", "target", "method", "seed", "status", "created"]
    )


@dataclass(frozen=True)
class Status:
    """How far a run, a campaign or a submitted command has come."""

    name: str
    state: str
    """``finished``, ``unfinished``, ``failed`` or ``waiting for labels``."""
    jobs: dict[str, int]
    """How many jobs of its latest start are in each state."""
    failures: list[str]
    waiting_for: list[str] = field(default_factory=list)
    """The categories of worker that its ready jobs need."""
    stopped: str | None = None
    """Why a campaign has stopped."""
    rounds: pd.DataFrame | None = None
    """A campaign's labels, failures, cost and error by round."""


def status(run: str, *, launchpad: LaunchPadLike = False, workspace: str | Path | None = None) -> Status:
    """Return the progress and failures of a run, a study, a campaign or a submitted command.

    The LaunchPad is the one that it was submitted to, unless ``launchpad`` names it anew.
    """
    with open_archive(workspace, must_exist=True) as archive:
        campaign = archive.find(CampaignDoc, campaign_key(run))
        members = runs_named(archive, run)
        attempt = archive.find(AttemptDoc, attempt_key(members[0].group if members else run))
        if not (campaign or members or attempt):
            raise unknown("run", run, run_names(archive))
        progress = attempt and _progress(archive, attempt, launchpad)
        rounds = campaign and round_table(archive, campaign)
        lost = failure_table(archive, campaign).itertuples() if campaign else ()
    states = {_state(doc) for doc in ([campaign] if campaign else members)}
    state = states.pop() if len(states) == 1 else "unfinished"
    if progress and not (campaign or members) and progress.state == "COMPLETED":
        state = "finished"
    if progress and progress.state == "FIZZLED" and state == "unfinished":
        state = "failed"
    _, counts, waiting_for, failures = progress or Progress("", {}, [], [])
    failures = [*failures, *(f"{row.material_id} (round {row.round}): {row.failure}" for row in lost)]
    jobs = {name.lower(): count for name, count in counts.items()}
    return Status(run, state, jobs, failures, waiting_for, campaign.stopped if campaign else None, rounds)


def _state(doc: RunDoc | CampaignDoc) -> str:
    if isinstance(doc, RunDoc):
        return "finished" if doc.curves else "unfinished"
    if doc.is_waiting:
        return "waiting for labels"
    return "failed" if doc.has_failed else "finished" if doc.stopped else "unfinished"


def _progress(archive: Archive, attempt: AttemptDoc, launchpad: LaunchPadLike) -> Progress | None:
    if attempt.firework is not None:
        with closing(Pad(launchpad_file(launchpad or str(attempt.launchpad)))) as pad:
            return pad.progress(attempt.firework, attempt.flow)
    done = archive.store.docs_store.count({"hosts": attempt.hosts[-1], "alw": {"$exists": False}})
    counts = {"COMPLETED": done} | ({} if attempt.finished else {"WAITING": max(attempt.n_jobs - done, 1)})
    state = "COMPLETED" if attempt.finished else "FIZZLED" if attempt.error else "RUNNING"
    return Progress(state, counts, [], [attempt.error] if attempt.error else [])


def copy(run: str, *, to: str | Path, workspace: str | Path | None = None) -> dict[str, int]:
    """Copy a run, study or campaign to another store, and count its ``documents`` and ``blobs``.

    ``to`` and ``workspace`` are each a folder, or a ``jobflow.yaml`` that describes a store.
    """
    with open_archive(workspace, must_exist=True) as source, open_archive(to) as destination:
        if source.store.docs_store.name == destination.store.docs_store.name:
            raise InputError(f"{to} is the store that the run is in")
        return dict(zip(("documents", "blobs"), copy_run(source, destination, run), strict=True))


def delete(run: str, *, workspace: str | Path | None = None) -> dict[str, int]:
    """Delete a run, study or campaign with what only it uses, and count the ``documents`` and ``blobs``.

    DFT calculations are always kept.
    """
    with open_archive(workspace, must_exist=True) as archive:
        return dict(zip(("documents", "blobs"), delete_run(archive, run), strict=True))
