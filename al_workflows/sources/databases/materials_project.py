"""The Materials Project: its open-data snapshots, and the live database through mp-api."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from al_workflows.errors import InputError, require_extra
from al_workflows.sources.databases.download import cache_folder, fetch
from al_workflows.sources.json_files import json_records
from al_workflows.sources.names import mp_id
from al_workflows.sources.records import Record, tabulate
from al_workflows.sources.unpacking import check_unpacks

# A later summary's energy may come from a hull that mixes in r2SCAN, so it is read from thermo instead.
_LAST_GGA_SUMMARY, _GGA = "2022-10-28", "GGA_GGA+U"
_ENERGY = "formation_energy_per_atom"
_FIELDS = ["material_id", "formula_pretty", "structure", _ENERGY, "band_gap", "bulk_modulus", "task_ids"]
_FLAGS = ["deprecated", "builder_meta"]
logger = logging.getLogger(__name__)


def read_snapshot(url: str) -> pa.Table:
    """Read a dated folder of the open-data bucket, which needs no key."""
    require_extra("mp", "boto3")
    thermo = None if url.endswith(_LAST_GGA_SUMMARY) else _collection(url, "thermo")
    return _table(_collection(url, "summary"), thermo)


def live_version() -> str:
    """Return the version of the live database."""
    with _client() as client:
        if not client.db_version:
            raise InputError("the Materials Project refuses this address, or does not say its version")
        return str(client.db_version).replace("_", ".").replace("/", ".")


def read_live() -> pa.Table:
    """Read the live database. The key comes from the user's own mp-api settings and goes nowhere else."""
    with _client() as client:
        summary, thermo = client.materials.summary, client.materials.thermo
        # With no filter, mp-api would fetch every column of every version.
        materials = _whole(
            partial(summary.search, deprecated=False, include_gnome=False, fields=_FIELDS + _FLAGS),
            summary.count({"deprecated": False, "batch_id_not_eq": "gnome_r2scan_statics"}),
        )
        energies = _whole(
            partial(thermo.search, thermo_types=[_GGA], fields=["material_id", "thermo_type", _ENERGY]),
            thermo.count({"thermo_types": _GGA}),
        )
    return _table(materials, energies)


@contextmanager
def _client() -> Iterator[Any]:
    require_extra("mp", "mp_api")
    from mp_api.client import MPRester, MPRestError

    try:
        with MPRester(use_document_model=False, mute_progress_bars=False) as client:
            if not client.api_key:
                raise InputError("the live Materials Project needs a key: set MP_API_KEY")
            yield client
    except InputError:
        raise
    except (MPRestError, OSError, ValueError, KeyError) as error:
        cause = re.sub(r"\w{32}", "...", " ".join(str(error).split()))[:300]  # a server may repeat the key
        raise InputError(
            f"the Materials Project cannot be read ({cause}). Try again, or use a snapshot such as mp24"
        ) from None


def _whole(search: Any, count: int) -> list[Record]:
    records: list[Record] = search()
    if (found := len({record["material_id"] for record in records})) < count:
        raise InputError(f"the Materials Project sent only {found:,} of {count:,} records: try again")
    return records


def _collection(url: str, name: str) -> Iterator[Record]:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, prefix = f"{url.removeprefix('s3://')}/{name}/".split("/", 1)
    client = boto3.client("s3", region_name="us-east-1", config=Config(signature_version=UNSIGNED))
    try:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        files = [entry for page in pages for entry in page.get("Contents", [])]
        if not (files := [f for f in files if f["Key"].endswith(".gz") and "manifest" not in f["Key"]]):
            raise FileNotFoundError("it is empty")
    except (BotoCoreError, ClientError, FileNotFoundError) as error:
        raise InputError(
            f"{url}/{name} cannot be listed ({error}). Try again, or join its files into one .jsonl.gz "
            "and give that as DATA"
        ) from error
    for number, entry in enumerate(files):
        logger.info("Reading the %s collection: file %d of %d", name, number + 1, len(files))
        path = cache_folder() / "downloads" / quote(entry["Key"], safe="=")
        verify = partial(_verify, size=entry["Size"])
        try:
            verify(path)
        except OSError, ValueError:
            fetch(
                client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": entry["Key"]}),
                path,
                verify,
            )
        yield from json_records(path)


def _verify(path: Path, *, size: int) -> None:
    if path.stat().st_size != size:
        raise ValueError(f"{path} has {path.stat().st_size:,} of {size:,} bytes")
    check_unpacks(path)


def _table(summaries: Iterable[Record], thermo: Iterable[Record] | None) -> pa.Table:
    energies = {
        mp_id(doc["material_id"]): doc[_ENERGY] for doc in thermo or () if doc.get("thermo_type") == _GGA
    }
    if thermo is not None and not energies:
        raise InputError(f"this Materials Project release has no {_GGA} energies")
    left_out: Counter[str] = Counter()

    def records() -> Iterator[Record]:
        for doc in summaries:
            if reason := why_unwanted(doc):
                left_out[reason] += 1
                continue
            record = {name: doc.get(name) for name in _FIELDS} | {"material_id": mp_id(doc["material_id"])}
            record["task_ids"] = list(map(mp_id, doc.get("task_ids") or ()))
            record["bulk_modulus"] = doc.get("bulk_modulus") or doc.get("k_vrh")
            yield record if thermo is None else record | {_ENERGY: energies.get(str(record["material_id"]))}

    table = tabulate(records())
    for reason, count in left_out.items():
        logger.warning("Left out %s %s materials", f"{count:,}", reason)
    return table


def why_unwanted(doc: Record) -> str | None:
    """Say whether a summary is deprecated, or is GNoME's, whose licence forbids commercial use."""
    meta = doc.get("builder_meta") or {}
    if meta.get("batch_id") == "gnome_r2scan_statics" or meta.get("license") == "BY-NC":
        return "GNoME"
    return "deprecated" if doc.get("deprecated") else None
