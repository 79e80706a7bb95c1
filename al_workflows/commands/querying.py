"""``alw subset``, ``alw find`` and ``alw overlap``."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow.compute as pc

from al_workflows.errors import InputError, whole_number
from al_workflows.evaluation.curves import head_size
from al_workflows.sources.export import STRUCTURE_FORMATS, check_output, needs_structures, write_table
from al_workflows.sources.loading import load
from al_workflows.stores.archive import Archive
from al_workflows.stores.documents import RankingDoc, RunDoc
from al_workflows.stores.queries import Filters, find_curve, finished_run, ranked_materials
from al_workflows.stores.workspace import open_archive

if TYPE_CHECKING:
    from pymatgen.core import Structure

_DEFAULT_FRACTION = 0.2
logger = logging.getLogger(__name__)


def subset(
    run: str,
    *,
    strategy: str,
    fraction: float | None = None,
    count: int | None = None,
    round: int | None = None,
    model: str | None = None,
    elements: Sequence[str] = (),
    chemsys: str | None = None,
    min_label: float | None = None,
    max_label: float | None = None,
    structures: bool = True,
    output: str | Path | None = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Return the head of one of a run's rankings, with the columns that `prune` returns.

    Parameters
    ----------
    run
        The run's name.
    strategy
        Whose ranking to take.
    fraction, count, round
        One of: a share of the pool (0.2 by default), a number of materials, or the materials that one
        round placed, counted from 0.
    model
        Needed only where the run's models were pruned for by different guides.
    elements, chemsys, min_label, max_label
        Of that head, keep the materials with all these elements, with exactly the elements of a system
        such as ``"Fe-O"``, or with the target in this range.
    structures
        Without them, a query of a large pool is several times quicker. CSV and TSV never read them.
    output, workspace
        As for `featurize`.
    """
    check_output(output, formats=STRUCTURE_FORMATS)
    if sum(given is not None for given in (fraction, count, round)) > 1:
        raise InputError("give only one of fraction, count and round")
    filters = Filters(elements, chemsys, min_label, max_label, round)
    with open_archive(workspace, must_exist=True) as archive:
        doc, ranking = _ranking(archive, run, strategy, model)
        head = None if round is not None else _head(ranking, fraction, count)
        if round is not None and round not in range(len(ranking.rounds)):
            raise InputError(f"{strategy} has the rounds 0 to {len(ranking.rounds) - 1}, not {round}")
        wanted = structures if output is None else needs_structures(output)
        frame = ranked_materials(
            archive, ranking, doc.dataset, head=head, only=(doc.target, filters), structures=wanted
        )
    if doc.note:
        logger.warning(doc.note)
    if output is not None:
        write_table(frame, output, [doc.target])
    return frame


def find(material_id: str, *, workspace: str | Path | None = None) -> pd.DataFrame:
    """Return a material's place in each ranking of each finished run.

    Returns
    -------
    pandas.DataFrame
        ``run``, ``strategy``, ``models``, ``rank``, ``round``, and ``fraction``: the material is in every
        subset of at least that share of the pool.
    """
    rows = []
    with open_archive(workspace, must_exist=True) as archive:
        for run in sorted(archive.search(RunDoc), key=lambda run: run.name):
            for (strategy, key), models in run.rankings.items():
                ranks = archive.blobs.get_table(archive.get(RankingDoc, key).ranks)
                for place in ranks.filter(pc.field("material_id") == material_id.strip()).to_pylist():
                    rows.append(
                        (
                            run.name,
                            strategy,
                            ",".join(models),
                            place["rank"],
                            place["round"],
                            place["rank"] / len(ranks),
                        )
                    )
    return pd.DataFrame(rows, columns=["run", "strategy", "models", "rank", "round", "fraction"])


def overlap(
    first: str,
    second: str,
    *,
    fraction: float | None = None,
    count: int | None = None,
    output: str | Path | None = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Return what two subsets share. Each is written ``RUN:STRATEGY`` or ``RUN:STRATEGY:MODEL``.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, ``first_rank`` and ``second_rank``. ``attrs["sizes"]`` holds the subsets' sizes.
    """
    check_output(output)
    if fraction is not None and count is not None:
        raise InputError("give only one of fraction and count")
    heads = []
    with open_archive(workspace, must_exist=True) as archive:
        for side, given in (("first", first), ("second", second)):
            if not 2 <= len(parts := given.split(":")) <= 3:
                raise InputError(f"a subset is written RUN:STRATEGY or RUN:STRATEGY:MODEL, not {given!r}")
            _, ranking = _ranking(archive, *parts)
            ranks = archive.blobs.get_table(ranking.ranks).slice(0, _head(ranking, fraction, count))
            heads.append(
                ranks.select(["material_id", "rank"]).to_pandas().rename(columns={"rank": f"{side}_rank"})
            )
    frame = heads[0].merge(heads[1], on="material_id")
    if output is not None:
        write_table(frame, output)
    frame.attrs["sizes"] = [len(head) for head in heads]
    return frame


def to_structures(frame: pd.DataFrame) -> dict[str, "Structure"]:
    """Return the pymatgen structure of each row of a subset, a selection or a table of labels, by id."""
    if frame.empty:
        return {}
    materials = load(frame).materials
    if not materials.has_structures:
        raise InputError("these materials have features but no structures")
    return dict(zip(materials.ids, materials.structures(), strict=True))


def _ranking(
    archive: Archive, run: str, strategy: str, model: str | None = None
) -> tuple[RunDoc, RankingDoc]:
    doc = finished_run(archive, run)
    return doc, archive.get(RankingDoc, find_curve(doc, strategy=strategy, model=model).ranking)


def _head(ranking: RankingDoc, fraction: float | None, count: int | None) -> int:
    if count is not None:
        return whole_number("count", count, 1, ranking.n_ranked)
    if fraction is not None and not 0 < fraction <= 1:
        raise InputError(f"fraction is a share of the pool, above 0 and at most 1, not {fraction}")
    return head_size(fraction or _DEFAULT_FRACTION, ranking.n_ranked)
