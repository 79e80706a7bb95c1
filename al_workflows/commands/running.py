"""Running a command's flow: in this process, or through a LaunchPad."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobflow import Flow
from jobflow.core.reference import find_and_resolve_references
from monty.json import MontyEncoder

from al_workflows.errors import InputError, JobError, without_credentials
from al_workflows.flows.jobs import run_here
from al_workflows.flows.launchpad import Pad, launchpad_file, require_shared
from al_workflows.flows.side_by_side import SideBySide
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.documents import AttemptDoc
from al_workflows.stores.queries import attempt_key
from al_workflows.stores.workspace import configured_store, open_archive

type LaunchPadLike = bool | str | Path

# What differs between two builds of one flow.
_INCIDENTAL = re.compile(r'"(uuid|hosts)": (\[[^]]*\]|"[^"]*")')


@dataclass(frozen=True)
class Submission:
    """Work that is on a LaunchPad and not yet done. Repeating the call then returns the result."""

    name: str
    """What `status` knows it by."""
    firework: int
    """The id of one of its Fireworks."""
    news: str

    def __str__(self) -> str:
        return (
            f"{self.news}\nFollow it with: alw status {self.name}\nWhen it has finished, repeat this "
            "command for the result."
        )


@dataclass(frozen=True)
class Runner:
    """A store, and where its flows run."""

    archive: Archive
    pad: Pad | None

    def run(
        self,
        flow: Flow,
        *,
        name: str | None = None,
        call: str = "",
        dft_folder: Path | None = None,
        together: SideBySide | None = None,
    ) -> Any:
        """Return a flow's output, or its `Submission`.

        Parameters
        ----------
        flow
            What to run.
        name
            Record the attempt under this name, for `status`. A submission always gets one.
        call
            How the user asked for it.
        dft_folder
            Marks a flow that runs DFT, which must never run twice at once, and says where it works locally.
        together
            Which jobs may run side by side locally.
        """
        if name is None and self.pad is None and dft_folder is None:
            return run_here(flow, self.archive, together=together)
        mark = make_key("flow", _INCIDENTAL.sub("", flow.to_json()))
        name = name or f"{flow.name}-{mark[:6]}"
        earlier = self.archive.find(AttemptDoc, attempt_key(name))
        is_repeat = earlier is not None and earlier.flow == mark
        attempt = AttemptDoc(
            key=attempt_key(name),
            name=name,
            flow=mark,
            call=call,
            hosts=[*(earlier.hosts[-50:] if earlier else ()), flow.uuid],
            n_jobs=len(flow.job_uuids),
            output=json.dumps(flow.output, cls=MontyEncoder),
        )
        if earlier and self.pad and is_repeat and (found := self._rejoin(self.pad, earlier)):
            return found[0]
        if earlier and dft_folder:
            _require_ended(earlier)
        if self.pad is None:
            return self._run_here(flow, attempt, dft_folder, together)
        firework = self.pad.submit(flow, name=name, mark=mark)
        self.archive.put(attempt.model_copy(update={"launchpad": str(self.pad.path), "firework": firework}))
        return Submission(name, firework, f"Submitted {name} as the workflow of Firework {firework}.")

    def _run_here(
        self, flow: Flow, attempt: AttemptDoc, folder: Path | None, together: SideBySide | None
    ) -> Any:
        self.archive.put(attempt)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        try:
            output = run_here(flow, self.archive, folder, together)
        except (InputError, JobError) as error:
            self.archive.put(attempt.model_copy(update={"error": without_credentials(str(error))}))
            raise
        self.archive.put(attempt.model_copy(update={"finished": True}))
        return output

    def _rejoin(self, pad: Pad, earlier: AttemptDoc) -> tuple[Any] | None:
        """Return the output or the state of an earlier submission, if the LaunchPad still has it."""
        if earlier.firework is None or not (progress := pad.progress(earlier.firework, earlier.flow)):
            return None
        if progress.state == "COMPLETED":
            return (find_and_resolve_references(json.loads(earlier.output), self.archive.store),)
        again = pad.revive(earlier.firework)
        done = f"{progress.counts.get('COMPLETED', 0)} of its {sum(progress.counts.values())} jobs are done"
        news = (
            f"{earlier.name} is on the LaunchPad already: {done}"
            + f", and {again} that failed are queued again" * bool(again)
        )
        return (Submission(earlier.name, earlier.firework, f"{news}."),)


def _require_ended(attempt: AttemptDoc) -> None:
    if attempt.firework is None or not Path(str(attempt.launchpad)).is_file():
        return
    with closing(Pad(Path(str(attempt.launchpad)))) as pad:
        progress = pad.progress(attempt.firework, attempt.flow)
    if progress and progress.counts.keys() & {"READY", "RESERVED", "RUNNING"}:
        raise InputError(
            f"{attempt.name} is still on the LaunchPad, and would be calculated twice. "
            f"Let it finish, or end it with: lpad archive_wflows -i {attempt.firework}"
        )


@contextmanager
def open_runner(workspace: str | Path | None, launchpad: LaunchPadLike) -> Iterator[Runner]:
    """Connect to the store and, if asked, to a LaunchPad whose workers can reach that store."""
    if not launchpad:
        with open_archive(workspace) as archive:
            yield Runner(archive, None)
        return
    require_shared(configured_store(workspace))
    with closing(Pad(launchpad_file(launchpad))) as pad, open_archive(workspace) as archive:
        pad.require_reachable(archive.store)
        yield Runner(archive, pad)
