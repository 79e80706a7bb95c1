"""Where a long fit keeps its progress."""

from contextvars import ContextVar
from typing import Protocol


class Checkpoints(Protocol):
    """The latest state of each unfinished fit."""

    def load(self, key: str) -> bytes | None: ...
    def save(self, key: str, state: bytes) -> None: ...
    def discard(self, key: str) -> None: ...


# A fit may be deep inside a strategy, so the job hands its store over by context.
CHECKPOINTS: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)
