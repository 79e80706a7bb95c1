"""``alw doctor``."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd

from al_workflows import __version__
from al_workflows.errors import InputError, describe_error, require_extra, without_credentials
from al_workflows.parallel import usable_cores

_EXTRAS = {
    "alignn": ("torch", "alignn"),
    "dft": ("atomate2", "jarvis"),
    "mp": ("mp_api", "boto3"),
    "hpc": ("fireworks",),
}


class _NotSetUp(InputError):
    """Something optional is absent."""


def doctor(*, launchpad: bool | str | Path = False, workspace: str | Path | None = None) -> pd.DataFrame:
    """Check what is installed, configured and reachable.

    With ``launchpad``, a cluster's set-up must be complete; otherwise it is checked where there is one.

    Returns
    -------
    pandas.DataFrame
        ``check``, ``status`` (``ok``, ``absent`` for something optional, or ``problem``) and ``detail``.
    """
    checks: dict[str, Callable[[], str]] = {
        "package": lambda: f"al-workflows {__version__}, on {usable_cores()} cores",
        **{f"extra {extra}": partial(_extra, extra) for extra in _EXTRAS},
        "gpu": _gpu,
        "store": partial(_store, workspace),
        "launchpad": partial(_launchpad, launchpad, workspace),
        "worker": _worker,
        "queue": _queue,
        **{f"recipe {name}": partial(_recipe, name) for name in ("qe-pbe", "vasp-mp")},
    }
    rows = []
    for name, check in checks.items():
        try:
            rows.append((name, "ok", without_credentials(check())))
        except Exception as error:  # any fault of a set-up is a finding
            is_optional = isinstance(error, _NotSetUp) and not (launchpad and name == "launchpad")
            rows.append((name, "absent" if is_optional else "problem", describe_error(error)))
    return pd.DataFrame(rows, columns=["check", "status", "detail"])


@contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _NotSetUp(error) from error


@_optional()
def _extra(extra: str) -> str:
    require_extra(extra, *_EXTRAS[extra])
    return "installed"


def _gpu() -> str:
    _extra("alignn")
    import torch

    if not torch.cuda.is_available():
        raise _NotSetUp(f"torch {torch.__version__} finds no CUDA device here, so alignn would use the CPU")
    return ", ".join(torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count()))


def _store(workspace: str | Path | None) -> str:
    from al_workflows.stores.workspace import configured_store, open_archive, workspace_folder

    if configured_store(workspace) is None and not (workspace_folder(workspace) / "store.sqlite").exists():
        return f"the workspace {workspace_folder(workspace)}, to be made on first use"
    with open_archive(workspace) as archive:
        probe = archive.blobs.put(uuid4().bytes)
        archive.blobs.get(probe)
        archive.blobs.remove(probe)
        return f"{archive.store.docs_store.name} can be read and written"


def _launchpad(given: bool | str | Path, workspace: str | Path | None) -> str:
    from al_workflows.flows.launchpad import Pad, launchpad_file, require_shared
    from al_workflows.stores.workspace import configured_store, open_archive

    with _optional():
        path = launchpad_file(given or True)
    with closing(Pad(path)) as pad:
        require_shared(configured_store(workspace))
        with open_archive(workspace) as archive:
            pad.require_reachable(archive.store)
    return f"{path} is reachable, and workers can reach the store"


def _fireworks_file(setting: str, name: str) -> tuple[str, dict[str, Any]]:
    _extra("hpc")
    from fireworks import fw_config
    from monty.serialization import loadfn

    if not (path := getattr(fw_config, setting)):
        raise _NotSetUp(f"no {name} was found; configs/fireworks has examples")
    return path, loadfn(path)


def _worker() -> str:
    path, settings = _fireworks_file("FWORKER_LOC", "my_fworker.yaml")
    if not (category := settings.get("category")):
        return (
            f"{path} has no category, so it takes every job, ALIGNN and DFT too. For the others alone, "
            "set category: __none__"
        )
    if not {"__none__", "gpu", "dft"} & {*([category] if isinstance(category, str) else category)}:
        raise InputError(
            f"{path} has the category {category}, so it takes none of our jobs: use __none__, gpu or dft"
        )
    return f"{path} takes the category {category}"


def _queue() -> str:
    path, settings = _fireworks_file("QUEUEADAPTER_LOC", "my_qadapter.yaml")
    program = next(iter(shlex.split(settings.get("rocket_launch", ""))), "")
    if not (Path(program).is_absolute() and shutil.which(program)):
        raise InputError(
            f"in {path}, start rocket_launch with the full path of rlaunch: a queue's shell loses PATH"
        )
    if settings.get("_fw_q_type") == "SLURM" and not shutil.which("sbatch"):
        raise InputError(f"{path} is for Slurm, and sbatch is not on PATH")
    return f"{path} starts {program}"


@_optional()
def _recipe(name: str) -> str:
    from al_workflows.dft.catalog import resolve_recipe

    resolve_recipe(name).check_installed(["Si"])
    return "its program and its pseudopotential for Si are there"
