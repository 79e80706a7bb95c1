"""Structures from an OPTIMADE server, OQMD's among them."""

import logging
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import requests

from al_workflows.errors import InputError
from al_workflows.sources.databases.download import cause, get_json, retried
from al_workflows.sources.databases.oqmd_dump import lowest_per_entry
from al_workflows.sources.records import Record, tabulate

_PAGE_SIZE = 500
logger = logging.getLogger(__name__)


def read_structures(url: str) -> pa.Table:
    """Read every page of a ``/structures`` query. A set that is not whole is an error."""
    if "page_limit=" not in url:
        url += f"{'&' if '?' in url else '?'}page_limit={_PAGE_SIZE}"
    table = tabulate(_records(url))
    if not len(table):
        raise InputError("the OPTIMADE query has no results")
    # OQMD serves one record for each formation energy, and an entry can have several.
    return lowest_per_entry(table) if {"id", "e_form"} <= {*table.column_names} else table


def _records(url: str | None) -> Iterator[Record]:
    seen: set[object] = set()
    visited, total = set(), None
    # OQMD says more_data_available on its last page too, so only the link counts.
    while url and url not in visited:
        visited.add(url)
        try:
            page = _page(url)
        except (requests.RequestException, ValueError) as error:
            raise InputError(
                f"the OPTIMADE server failed after {len(seen):,} structures ({cause(error)}). Try again, "
                "or save its records in one JSON file and give that as DATA"
            ) from error
        total = total or page.get("meta", {}).get("data_returned")
        for record in page["data"]:
            if record["id"] not in seen:
                seen.add(record["id"])
                yield record
        logger.info("Reading OPTIMADE: %s of %s structures", f"{len(seen):,}", f"{total or 0:,}")
        link = (page.get("links") or {}).get("next")
        url = link["href"] if isinstance(link, dict) else link
    if url or len(seen) < (total or 0):
        raise InputError(f"the OPTIMADE server stopped after {len(seen):,} of {total} structures: try again")


@retried
def _page(url: str) -> Any:
    page = get_json(url)
    if not isinstance(page, dict) or not isinstance(page.get("data"), list):
        raise ValueError("the answer is not a page of OPTIMADE structures")
    return page
