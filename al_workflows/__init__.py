"""Measure redundancy in DFT databases, prune them, and pick the materials worth calculating.

Each ``alw`` command is the function of the same name here. They load on first use, to keep imports quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from al_workflows.errors import InputError, JobError, StoreError

if TYPE_CHECKING:
    from al_workflows.commands.choosing import prune, select
    from al_workflows.commands.featurizing import featurize
    from al_workflows.commands.learning import predict, train
    from al_workflows.commands.replaying import replay
    from al_workflows.commands.results import report, runs, subset

__all__ = [
    "InputError",
    "JobError",
    "StoreError",
    "featurize",
    "predict",
    "prune",
    "replay",
    "report",
    "runs",
    "select",
    "subset",
    "train",
]

_MODULES = {
    "featurize": "featurizing",
    "predict": "learning",
    "prune": "choosing",
    "replay": "replaying",
    "report": "results",
    "runs": "results",
    "select": "choosing",
    "subset": "results",
    "train": "learning",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("al-workflows")
    if name in _MODULES:
        return getattr(import_module(f"al_workflows.commands.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
