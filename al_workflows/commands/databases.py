"""``alw datasets``, ``alw convert`` and ``alw diff``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from al_workflows.commands.delivery import deliver
from al_workflows.errors import require_number
from al_workflows.evaluation.labels import read_labels, read_targets
from al_workflows.materials import READ_ERROR, UNITS, dropped_table
from al_workflows.sources.databases.catalog import RELEASES
from al_workflows.sources.export import STRUCTURE_FORMATS, check_output, write_table
from al_workflows.sources.loading import Data, load, read_labelled_ids
from al_workflows.sources.names import former_ids, trace


def datasets() -> pd.DataFrame:
    """Return the named releases: what each is, its size, licence and citation, and the file behind it."""
    from al_workflows.sources.databases.cache import converted_path

    rows = [
        {
            "name": name,
            "title": release.title,
            "size": release.size,
            **release.credit._asdict(),
            "url": release.url,
            "file": release.file,
            "recipe": release.recipe,
            "note": release.note,
            "cached": converted_path(name).exists(),
        }
        for name, release in RELEASES.items()
    ]
    return pd.DataFrame(rows)


def convert(
    data: Data, *, target: str | None = None, allow_pickle: bool = False, output: str | Path | None = None
) -> pd.DataFrame:
    """Return any input as a table of materials, without those whose structure is unusable.

    Parameters
    ----------
    data, output
        As for `featurize`.
    target
        The name for a label that has none, and the label to write in a folder's ``id_prop.csv``.
    allow_pickle
        Open a pickled data frame. That runs whatever code the file holds.
    """
    check_output(output, inputs=[data], formats=STRUCTURE_FORMATS)
    materials = load(data, target=target, allow_pickle=allow_pickle).materials
    reasons = materials.defects() if materials.has_structures else np.full(len(materials), "", object)
    frame = materials.take(np.flatnonzero(reasons == "")).table.to_pandas(ignore_metadata=True)
    frame = frame[["material_id", *frame.columns.drop(["material_id", READ_ERROR], errors="ignore")]]
    targets = (
        read_targets(materials.table, target).names
        if target
        else [name for name in (*UNITS, "label") if name in frame][:1]
    )
    return deliver(frame, dropped_table(materials.ids, reasons), output, targets)


def diff(old: Data, new: Data, *, tolerance: float = 1e-6, output: str | Path | None = None) -> pd.DataFrame:
    """Return what changed between two releases. Either may be just a table of ids and labels.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, and ``change``: ``added``, ``removed``, ``renamed`` (from ``old_id``) or
        ``relabelled`` (``label`` went from ``old_value`` to ``new_value``, by more than ``tolerance``).
    """
    require_number("tolerance", tolerance, 0)
    check_output(output, inputs=[old, new])
    before, after = read_labelled_ids(old), read_labelled_ids(new)
    old_ids = before["material_id"].to_numpy()
    new_ids = after["material_id"].to_numpy()
    positions = trace(old_ids.tolist(), new_ids, former_ids(after))
    kept = np.flatnonzero(positions >= 0)
    pairs = pd.DataFrame({"material_id": new_ids[positions[kept]], "old_id": old_ids[kept]})
    changes = [
        pd.DataFrame({"material_id": np.delete(new_ids, positions[kept]), "change": "added"}),
        pd.DataFrame({"material_id": old_ids[positions < 0], "change": "removed"}),
        pairs[pairs["material_id"] != pairs["old_id"]].assign(change="renamed"),
    ]
    for field in before.schema:
        kinds = [table[field.name].type for table in (before, after) if field.name in table.column_names]
        if len(kinds) == 2 and (field.name in UNITS or all(map(pa.types.is_floating, kinds))):
            was = read_labels(before, field.name)[kept]
            now = read_labels(after, field.name)[positions[kept]]
            moved = ~np.isclose(was, now, rtol=0, atol=tolerance, equal_nan=True)
            changes.append(
                pairs.assign(change="relabelled", label=field.name, old_value=was, new_value=now)[moved]
            )
    columns = ["material_id", "change", "old_id", "label", "old_value", "new_value"]
    frame = pd.concat([part for part in changes if len(part)] or changes[:1], ignore_index=True).reindex(
        columns=columns
    )
    if output is not None:
        write_table(frame, output)
    return frame
