"""Candidates beside what is labelled, with why some cannot be chosen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from al_workflows.arrays import Mask
from al_workflows.evaluation.labels import read_targets
from al_workflows.features.packed_graph import Graph
from al_workflows.flows.pools import read_pool, with_extras
from al_workflows.materials import Materials
from al_workflows.models.inputs import Inputs, Rows
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.ranking import Pool
from al_workflows.selection.screening import copies_of, implausible
from al_workflows.stores.archive import Archive
from al_workflows.stores.datasets import get_listing, rows_in, take_materials
from al_workflows.stores.documents import DatasetDoc, FeatureSet, SplitDoc
from al_workflows.stores.feature_cache import FeatureCache

_SAME_FINGERPRINT = 0.005


class Offer(NamedTuple):
    """What a strategy chooses from. All but the first two have a row for each candidate."""

    labelled: Pool
    labelled_ids: NDArray[np.object_]
    features: Rows
    columns: pa.Table
    facts: pa.Table
    compositions: NDArray[np.object_]
    reasons: NDArray[np.object_]
    """Why each cannot be chosen; empty where it can."""

    def leave_out(self, unwanted: Mask, reason: str) -> None:
        """Give a reason to the unwanted candidates that have none yet."""
        self.reasons[unwanted & (self.reasons == "")] = reason


def read_offer(
    archive: Archive,
    split: SplitDoc | None,
    candidates: FeatureSet,
    models: Sequence[ModelSpec],
    *,
    keep_implausible: bool,
) -> Offer:
    """Read both sides, and leave out the candidates that are known already or implausible."""
    columns, facts = get_listing(archive, candidates.dataset)
    _, descriptors, reasons = FeatureCache(archive, candidates.method).read(
        facts["structure_hash"], dtype=np.float32
    )
    sides = [archive.get(DatasetDoc, side.dataset) for side in (candidates, split) if side]
    if not all(side.has_structures for side in sides):
        models = ()
    named = facts.append_column("material_id", columns["material_id"])
    features = _at_like_volume(
        with_extras(archive, descriptors, named, models, ignoring=reasons != ""), facts
    )
    nothing = Pool(features[:0], np.empty(0)), np.empty(0, object)
    offer = Offer(*nothing, features, columns, facts, facts["composition"].to_numpy(), reasons)
    if split is not None:
        offer = _beside_known(archive, split, offer, models, sides)
    if not keep_implausible:
        volumes = facts["volume_per_site"].to_numpy(), facts["elemental_volume"].to_numpy()
        offer.reasons[:] = np.where(offer.reasons == "", implausible(*volumes), offer.reasons)
    return offer


def _beside_known(
    archive: Archive, split: SplitDoc, offer: Offer, models: Sequence[ModelSpec], sides: list[DatasetDoc]
) -> Offer:
    columns, facts = get_listing(archive, split.dataset)
    pool = archive.blobs.get_table(split.pool)
    in_pool, labelled = rows_in(columns, pool), read_pool(archive, pool, models)
    compositions = facts["composition"].to_numpy()

    # An id alone is not enough, since two files may number unrelated materials alike.
    identities = columns["material_id"].to_numpy() + " " + compositions
    has_label = read_targets(columns, ",".join(split.targets)).reasons == ""
    offered = pd.Index(offer.columns["material_id"].to_numpy() + " " + offer.compositions)
    offer.leave_out(offered.isin(identities[has_label]), "it is labelled already")
    known = np.asarray(labelled.features), compositions[in_pool]
    is_copy = copies_of(*known, np.asarray(offer.features), offer.compositions) & (offer.reasons == "")
    is_same = pc.is_in(offer.facts["structure_hash"], facts["structure_hash"].take(in_pool)).to_numpy()
    if all(side.has_structures for side in sides) and len(rows := np.flatnonzero(is_copy & ~is_same)):
        kin = in_pool[copies_of(np.asarray(offer.features)[rows], offer.compositions[rows], *known)]
        is_copy[rows] = _have_twins(
            take_materials(archive, sides[0], rows), take_materials(archive, sides[1], kin)
        )
    offer.leave_out(is_copy, "it is a copy of a labelled material")
    return offer._replace(
        labelled=labelled._replace(features=_at_like_volume(labelled.features, facts.take(in_pool))),
        labelled_ids=pool["material_id"].to_numpy(),
    )


def _have_twins(candidates: Materials, known: Materials) -> list[bool]:
    """Look beyond the first neighbours, since two stackings or orderings can share all their descriptors."""
    from al_workflows.dft.lookalikes import Lookalikes

    seen: dict[str, Lookalikes[None]] = defaultdict(Lookalikes)
    for composition, structure in zip(known.compositions(), known.structures(), strict=True):
        seen[composition].add(structure.copy, None)
    return [
        any(seen[composition].nearest(structure, within=_SAME_FINGERPRINT))
        for composition, structure in zip(candidates.compositions(), candidates.structures(), strict=True)
    ]


def _at_like_volume(features: Rows, facts: pa.Table) -> Rows:
    """Scale graphs to their elements' own volume, so that an unrelaxed cell does not pass for a new kind.

    The other features do not depend on a cell's scale.
    """
    if not isinstance(features, Inputs) or "graphs" not in features.extras:
        return features
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = np.cbrt(facts["elemental_volume"].to_numpy() / facts["volume_per_site"].to_numpy())
    pairs = zip(features.extras["graphs"], scales, strict=True)
    graphs = np.array(
        [packed and Graph.unpack(packed).scaled(scale).pack() for packed, scale in pairs], object
    )
    return Inputs(features.descriptors, features.extras | {"graphs": graphs})
