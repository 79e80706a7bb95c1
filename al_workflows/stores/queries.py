"""Runs and subsets, read back from the store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from al_workflows.arrays import Floats, Mask
from al_workflows.errors import InputError, first_few, require_known, require_number, unknown
from al_workflows.evaluation.labels import read_labels
from al_workflows.materials import READ_ERROR, element_symbols
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.datasets import rows_in, take_materials
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import Curve, DatasetDoc, RankingDoc, RunDoc


@dataclass(frozen=True)
class Filters:
    """Conditions on the materials of a subset. They narrow it; they do not refill it."""

    elements: Sequence[str] = ()
    """All of these are present."""
    chemsys: str | None = None
    """Exactly these elements are present, written like ``Fe-O``."""
    min_label: float | None = None
    max_label: float | None = None
    round: int | None = None
    """The round that placed them."""

    def __post_init__(self) -> None:
        if self.min_label is not None:
            require_number("min_label", self.min_label)
        if self.max_label is not None:
            require_number("max_label", self.max_label)

    def accept(self, compositions: pa.Array | pa.ChunkedArray, labels: Floats) -> Mask:
        """Mark the materials that meet every condition on elements and labels."""
        system = element_symbols(self.chemsys.split("-") if self.chemsys else ())
        patterns = [f"{symbol}([^a-z]|$)" for symbol in element_symbols(self.elements)]
        patterns += ["^" + "".join(f"{symbol}[0-9.]*" for symbol in system) + "$"] * bool(system)
        accepted = np.ones(len(labels), bool)
        for pattern in patterns:
            accepted &= np.asarray(pc.match_substring_regex(compositions, pattern))
        if self.min_label is not None:
            accepted &= labels >= self.min_label
        if self.max_label is not None:
            accepted &= labels <= self.max_label
        return accepted


def attempt_key(name: str) -> str:
    """Return the key of the latest start of the run, campaign or command with this name."""
    return make_key("attempt", name)


def named_results(archive: Archive) -> list[RunDoc | CampaignDoc]:
    """Return the stored runs and campaigns."""
    return [*archive.search(RunDoc), *archive.search(CampaignDoc)]


def run_names(archive: Archive) -> list[str]:
    """Return the names of the stored runs and campaigns."""
    return [doc.name for doc in named_results(archive)]


def run_key(name: str) -> str:
    """Return the key of the run with this name."""
    return make_key("run", name)


def runs_named(archive: Archive, name: str) -> list[RunDoc]:
    """Return the runs of the study with this name, or else the run with it."""
    return archive.search(RunDoc, group=name) or archive.search(RunDoc, name=name)


def finished_run(archive: Archive, name: str) -> RunDoc:
    """Return the run with this name, which must have finished."""
    run = archive.find(RunDoc, run_key(name))
    if run is None:
        if members := archive.search(RunDoc, group=name):
            raise InputError(
                f"{name!r} is a study: name one of its runs ({first_few((run.name for run in members), 20)})"
            )
        raise unknown("run", name, (other.name for other in archive.search(RunDoc)))
    if run.split is None:
        raise InputError(f"the run {name!r} has not finished: repeat its command to resume it")
    return run


def find_curve(run: RunDoc, *, strategy: str, model: str | None) -> Curve:
    """Return a curve of a strategy's ranking. The model is needed only where each has its own ranking."""
    curves = [curve for curve in run.curves if curve.strategy.casefold() == strategy.casefold()]
    if not curves:
        raise unknown("strategy", strategy, dict.fromkeys(curve.strategy for curve in run.curves))
    models = [curve.model for curve in curves]
    if model is None and len({curve.ranking for curve in curves}) > 1:
        raise InputError(f"{strategy} has a ranking for each of {', '.join(models)}: name one with --model")
    require_known("model", [] if model is None else [model], models)
    return curves[models.index(model) if model else 0]


def ranked_materials(
    archive: Archive,
    ranking: RankingDoc,
    dataset: str,
    *,
    head: int | None = None,
    only: tuple[str, Filters] | None = None,
    structures: bool = True,
) -> pd.DataFrame:
    """Return the head of a ranking with each material's columns and structure. Ranks start at 1.

    ``only`` is the target, and the filters to apply with it.
    """
    stored = archive.get(DatasetDoc, dataset)
    columns = archive.blobs.get_table(stored.columns)
    ranks = archive.blobs.get_table(ranking.ranks).slice(0, head)
    rows = rows_in(columns, ranks)
    if only is not None:
        compositions = archive.blobs.get_table(stored.facts)["composition"].take(rows)
        accepted = only[1].accept(compositions, read_labels(columns, only[0])[rows])
        if only[1].round is not None:
            accepted &= ranks["round"].to_numpy() == only[1].round
        ranks, rows = ranks.filter(accepted), rows[accepted]
    table = take_materials(archive, stored, rows).table if structures else columns.take(rows)
    leading = {"material_id": ranks["material_id"], "rank": ranks["rank"], "formula": table["formula"]}
    scores = {"strategy_score": ranks["score"]}
    own = {name: table[name] for name in table.column_names if name not in (*leading, *scores, READ_ERROR)}
    return pa.table(leading | scores | own).to_pandas(ignore_metadata=True)
