"""Running a flow's independent jobs in threads.

Neither jobflow nor our stores are safe in threads. So the jobs take turns, and one gives up its turn only
while it computes, inside `meanwhile`.
"""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from graphlib import TopologicalSorter
from threading import Condition, Thread
from typing import NamedTuple

from jobflow import CURRENT_JOB, Flow, Job, JobStore

from al_workflows.parallel import sharing_cores


class SideBySide(NamedTuple):
    """Which jobs may run together, by their functions, and how many."""

    functions: Collection[Callable[..., object]]
    at_once: int

    def run(self, flow: Flow, store: JobStore) -> None:
        """Run a flow whose jobs add no others but as a detour. The first failure or an interrupt ends it."""
        _Schedule(flow, store).run(self)


class _Schedule:
    def __init__(self, flow: Flow, store: JobStore) -> None:
        self.store, self.turn = store, Condition()
        self.jobs = {job.uuid: job for job, _ in flow.iterflow()}
        self.order = TopologicalSorter({uuid: job.input_uuids for uuid, job in self.jobs.items()})
        self.n_threads = 0
        self.failure: BaseException | None = None

    def run(self, plan: SideBySide) -> None:
        self.order.prepare()
        own: list[Job] = []
        waiting: list[Job] = []
        with self.turn, self._ending_on_failure():
            while self.order.is_active() and not self.failure:
                for job in map(self.jobs.__getitem__, self.order.get_ready()):
                    (waiting if job.function in plan.functions else own).append(job)
                if own:
                    self._run_job(own.pop(0))
                elif waiting and self.n_threads < plan.at_once:
                    self.n_threads += 1
                    # A daemon, so that an interrupted program need not wait for a long fit.
                    Thread(target=self._run_in_thread, args=[waiting.pop(0)], daemon=True).start()
                else:
                    self.turn.wait()
        if self.failure:
            raise self.failure

    def _run_in_thread(self, job: Job) -> None:
        _SCHEDULE.set(self)
        with self.turn:
            if not self.failure:
                with self._ending_on_failure():
                    self._run_job(job)
            self.n_threads -= 1
            self.turn.notify()

    def _run_job(self, job: Job) -> None:
        if isinstance(detour := job.run(self.store).detour, Flow):
            for step, _ in detour.iterflow():
                step.run(self.store)
        self.order.done(job.uuid)

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.failure = self.failure or error


_SCHEDULE: ContextVar[_Schedule | None] = ContextVar("schedule", default=None)


@contextmanager
def meanwhile() -> Iterator[None]:
    """Let other jobs go on while this one computes. It must not touch the store until it is back."""
    if (schedule := _SCHEDULE.get()) is None:
        yield
        return
    job = CURRENT_JOB.job
    schedule.turn.release()
    try:
        with sharing_cores():
            yield
    finally:
        schedule.turn.acquire()
        if schedule.failure:
            raise CancelledError
        CURRENT_JOB.job, CURRENT_JOB.store = job, schedule.store
