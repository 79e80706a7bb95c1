"""Tables of materials in the store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from al_workflows.arrays import Ints
from al_workflows.features.elements import elemental_volumes, has_imputed_data
from al_workflows.materials import Materials
from al_workflows.parallel import slices, thread_map
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.documents import DatasetDoc, IdsDoc

PART_SIZE = 5000


class Listing(NamedTuple):
    """All of a stored data set but its structures."""

    columns: pa.Table
    facts: pa.Table


def get_listing(archive: Archive, dataset: str) -> Listing:
    """Read the columns and facts of the data set with this key."""
    doc = archive.get(DatasetDoc, dataset)
    return Listing(*map(archive.blobs.get_table, (doc.columns, doc.facts)))


def rows_in(columns: pa.Table, part: pa.Table) -> Ints:
    """Return the row, in a data set's columns, of each material of a split's part or of a ranking."""
    rows: Ints = pc.index_in(part["material_id"], columns["material_id"]).to_numpy()
    return rows


def put_materials(archive: Archive, materials: Materials, name: str, note: str = "") -> DatasetDoc:
    """Store materials sorted by id, so that nothing downstream depends on the order they came in."""
    order = pc.sort_indices(materials.table["material_id"])
    compositions = pa.array(materials.compositions(), pa.string())
    columns = materials.table.drop_columns(materials.defining_columns)
    if "formula" not in columns.column_names:
        columns = columns.append_column("formula", compositions)
    facts = pa.table(
        {
            "structure_hash": materials.structure_hashes,
            "composition": compositions,
            "n_sites": materials.site_counts(),
            "volume_per_site": materials.volumes_per_site(),
            "elemental_volume": elemental_volumes(materials),
            "imputed": has_imputed_data(materials),
        }
    )
    columns_blob, facts_blob = (archive.blobs.put_table(table.take(order)) for table in (columns, facts))
    key = make_key("dataset 1", columns_blob, facts_blob)

    def store_structures() -> DatasetDoc:
        structures = materials.table.select(["material_id", *materials.defining_columns])
        return DatasetDoc(
            key=key,
            name=name,
            note=note,
            n_materials=len(materials),
            has_structures=materials.has_structures,
            columns=columns_blob,
            facts=facts_blob,
            parts=[
                archive.blobs.put_table(structures.take(order[part]))
                for part in slices(len(order), PART_SIZE)
            ],
            part_size=PART_SIZE,
        )

    dataset = archive.once(DatasetDoc, key, store_structures)
    # The same content may come under another file name.
    return dataset if dataset.name == name else archive.put(dataset.model_copy(update={"name": name}))


def take_materials(archive: Archive, dataset: DatasetDoc, rows: Ints) -> Materials:
    """Return the given rows with all their columns, reading only the parts that hold them."""
    part_of_row, within = np.divmod(rows, dataset.part_size)
    pieces = thread_map(
        lambda part: archive.blobs.get_table(dataset.parts[part]).take(within[part_of_row == part]),
        np.unique(part_of_row).tolist() or [0],
    )
    structures = pa.concat_tables(pieces).take(np.argsort(np.argsort(part_of_row, kind="stable")))
    columns = archive.blobs.get_table(dataset.columns).take(rows)
    return Materials(columns).with_columns({name: structures[name] for name in structures.column_names})


def put_ids(archive: Archive, ids: Sequence[str]) -> IdsDoc:
    """Store the ids of a release."""
    blob = archive.blobs.put_table(pa.table({"material_id": pa.array(sorted(ids), pa.string())}))
    key = make_key("ids 1", blob)
    return archive.once(IdsDoc, key, lambda: IdsDoc(key=key, ids=blob))
