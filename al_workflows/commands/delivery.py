"""Handing a command's table back, with the materials that were left out of it."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from al_workflows.errors import first_few
from al_workflows.materials import dropped_table
from al_workflows.sources.export import dropped_path, write_table

logger = logging.getLogger(__name__)


def deliver(
    frame: pd.DataFrame, dropped: pa.Table, output: str | Path | None, targets: Sequence[str] = ()
) -> pd.DataFrame:
    """Write the table if asked, and return it with ``attrs["dropped"]``, each left-out id's reason."""
    if output is not None:
        write_table(frame, output, targets)
    frame.attrs["dropped"] = list_dropped(dropped, output)
    return frame


def joined(target: str | Sequence[str]) -> str:
    """Return one target, or several joined by commas."""
    return target if isinstance(target, str) else ",".join(target)


def with_suspects(dropped: pa.Table, ids: Sequence[str]) -> pa.Table:
    """Add the materials that were left out for their labels."""
    return pa.concat_tables([dropped, dropped_table(ids, ["its label is suspect"] * len(ids))])


def list_dropped(dropped: pa.Table, output: str | Path | None) -> dict[str, str]:
    """Log how many materials were left out and why, list them beside the output, and return them."""
    pairs = list(zip(dropped["material_id"].to_pylist(), dropped["reason"].to_pylist(), strict=True))
    by_reason = defaultdict(list)
    for material_id, reason in pairs:
        by_reason[reason].append(material_id)
    for reason, ids in sorted(by_reason.items(), key=lambda item: -len(item[1]))[:10]:
        logger.warning("Left out %s (%s): %s", f"{len(ids):,}", first_few(ids, 3), reason)
    if output is not None and pairs:
        write_table(dropped.to_pandas(), dropped_path(output))
        logger.warning("Listed the %s left out in %s", f"{len(pairs):,}", dropped_path(output))
    elif output is not None:
        dropped_path(output).unlink(missing_ok=True)
    return dict(pairs)
