"""Measure redundancy in DFT databases, prune them, and pick the materials worth calculating.

Each ``alw`` command is the function of the same name here. They load on first use, to keep imports quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from al_workflows.errors import InputError, JobError, StoreError

if TYPE_CHECKING:
    from al_workflows.commands.calculating import candidates, label
    from al_workflows.commands.campaigning import campaign, labels
    from al_workflows.commands.checking import doctor
    from al_workflows.commands.choosing import prune, select
    from al_workflows.commands.databases import convert, datasets, diff
    from al_workflows.commands.featurizing import featurize
    from al_workflows.commands.learning import predict, train
    from al_workflows.commands.managing import copy, delete, runs, status
    from al_workflows.commands.querying import find, overlap, subset, to_structures
    from al_workflows.commands.replaying import replay
    from al_workflows.commands.results import report
    from al_workflows.commands.running import Submission

__all__ = [
    "InputError",
    "JobError",
    "StoreError",
    "Submission",
    "campaign",
    "candidates",
    "convert",
    "copy",
    "datasets",
    "delete",
    "diff",
    "doctor",
    "featurize",
    "find",
    "label",
    "labels",
    "overlap",
    "predict",
    "prune",
    "replay",
    "report",
    "runs",
    "select",
    "status",
    "subset",
    "to_structures",
    "train",
]

_COMMANDS = {
    "calculating": ("candidates", "label"),
    "campaigning": ("campaign", "labels"),
    "checking": ("doctor",),
    "choosing": ("prune", "select"),
    "databases": ("convert", "datasets", "diff"),
    "featurizing": ("featurize",),
    "learning": ("predict", "train"),
    "managing": ("copy", "delete", "runs", "status"),
    "querying": ("find", "overlap", "subset", "to_structures"),
    "replaying": ("replay",),
    "results": ("report",),
    "running": ("Submission",),
}
_MODULES = {name: module for module, names in _COMMANDS.items() for name in names}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("al-workflows")
    if name in _MODULES:
        return getattr(import_module(f"al_workflows.commands.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
