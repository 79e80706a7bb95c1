"""Flows on a FireWorks LaunchPad."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from jobflow import Flow
from maggma.stores import MemoryStore

from al_workflows.errors import InputError, StoreError, require_extra, without_credentials
from al_workflows.flows.jobs import DFT_MARK
from al_workflows.flows.powerups import route
from al_workflows.stores.embedded import EmbeddedStore

_LOOPBACK = ("localhost", "127.", "::1")


class Progress(NamedTuple):
    """Where a workflow stands."""

    state: str
    """FireWorks's own word, such as RUNNING, FIZZLED or COMPLETED."""
    counts: dict[str, int]
    """The number of Fireworks in each state."""
    waiting_for: list[str]
    """The worker categories that ready Fireworks need."""
    failures: list[str]


def launchpad_file(given: bool | str | Path) -> Path:
    """Return the named file or, for True, the one that FireWorks's own settings lead to."""
    require_extra("hpc", "fireworks")
    from fireworks import fw_config

    named = fw_config.LAUNCHPAD_LOC if given is True else str(given)
    if not named:
        raise InputError(
            "no my_launchpad.yaml was found: name the file after --launchpad, or set FW_CONFIG_FILE"
        )
    if not (path := Path(named).expanduser().absolute()).is_file():
        raise InputError(f"there is no LaunchPad file named {named!r}")
    return path


def require_shared(store: Any) -> None:
    """Refuse a job store that lives in this process or on this machine's disk."""
    if store is None or any(
        isinstance(part, EmbeddedStore | MemoryStore)
        for part in (store.docs_store, *store.additional_stores.values())
    ):
        raise StoreError(
            "workers could not reach a workspace, a store in files or one in memory. "
            "With --launchpad, leave out --workspace and ALW_WORKSPACE, "
            "and name a MongoDB store in JOBFLOW_CONFIG_FILE or ~/.jobflow.yaml"
        )


class Pad:
    """A connected LaunchPad. A workflow is named by the id of any of its Fireworks."""

    def __init__(self, path: Path) -> None:
        require_extra("hpc", "fireworks")
        from fireworks import LaunchPad
        from monty.serialization import loadfn
        from pymongo.errors import PyMongoError

        self.path = path
        try:
            self.launchpad = LaunchPad.from_dict(loadfn(path) | {"strm_lvl": "WARNING"})
        except Exception as error:  # its text may quote the file, password and all
            raise InputError(f"{path} does not describe a LaunchPad ({type(error).__name__})") from None
        try:
            is_ready = self.launchpad.fw_id_assigner.find_one() is not None
        except PyMongoError as error:
            raise StoreError(
                f"the LaunchPad of {path} cannot be reached: {without_credentials(str(error)).split(',')[0]}"
            ) from None
        if not is_ready:
            raise StoreError(f"the LaunchPad of {path} is new: set it up once with lpad reset")

    def close(self) -> None:
        """Disconnect."""
        self.launchpad.connection.close()

    def require_reachable(self, store: Any) -> None:
        """Refuse a store on this machine's loopback if the LaunchPad, and so the workers, are elsewhere."""

        def is_loopback(client: Any) -> bool:
            return all(
                host.startswith(_LOOPBACK) for host, _ in client.topology_description.server_descriptions()
            )

        client = getattr(getattr(store.docs_store._collection, "database", None), "client", None)
        if client is not None and is_loopback(client) and not is_loopback(self.launchpad.connection):
            raise StoreError(
                "the jobflow store is on localhost, which workers elsewhere could not reach: "
                "give its host name"
            )

    def submit(self, flow: Flow, *, name: str, mark: str) -> int:
        """Add a flow. It carries no store, and so no password: workers use their own settings."""
        from jobflow.managers.fireworks import flow_to_workflow

        ids = self.launchpad.add_wf(flow_to_workflow(route(flow), name=name, metadata={"alw": mark}))
        return int(min(ids.values()))

    def progress(self, firework: int, mark: str) -> Progress | None:
        """Describe a workflow, or return None if this LaunchPad no longer has it."""
        workflow = self.launchpad.workflows.find_one(
            {"nodes": firework, "metadata.alw": mark}, {"state": 1, "nodes": 1}
        )
        if workflow is None or workflow["state"] == "ARCHIVED":
            return None
        fields = ["fw_id", "name", "state", "spec._category", "launches"]
        fireworks = list(self.launchpad.fireworks.find({"fw_id": {"$in": workflow["nodes"]}}, fields))
        ready = {
            firework.get("spec", {}).get("_category", "__none__")
            for firework in fireworks
            if firework["state"] == "READY"
        }
        failures = [self._failure(firework) for firework in fireworks if firework["state"] == "FIZZLED"]
        return Progress(
            workflow["state"],
            dict(Counter(firework["state"] for firework in fireworks)),
            sorted(ready),
            failures,
        )

    def revive(self, firework: int) -> int:
        """Queue a workflow's fizzled and lost jobs again, and return their number.

        A lost calculation is not queued again: its round has gone on without it.
        """
        from fireworks import fw_config

        own = {
            "fw_id": {"$in": self.launchpad.workflows.find_one({"nodes": firework}, {"nodes": 1})["nodes"]}
        }
        self.launchpad.detect_lostruns(
            fw_config.RUN_EXPIRATION_SECS, fizzle=True, refresh=True, query=dict(own), launch_query=dict(own)
        )
        fizzled = self.launchpad.fireworks.find(own | {"state": "FIZZLED"}, ["fw_id", "name"])
        again = [found["fw_id"] for found in fizzled if DFT_MARK not in found["name"]]
        for number in again:
            self.launchpad.rerun_fw(number)
        return len(again)

    def _failure(self, firework: dict[str, Any]) -> str:
        launch = self.launchpad.launches.find_one(
            {"launch_id": {"$in": firework["launches"]}}, sort=[("launch_id", -1)]
        )
        stored = ((launch or {}).get("action") or {}).get("stored_data") or {}
        lines = (stored.get("_exception", {}).get("_stacktrace") or "it was lost").strip().splitlines()
        return f"{firework['name']} (Firework {firework['fw_id']}): {without_credentials(lines[-1])}"
