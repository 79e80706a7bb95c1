"""Runs and subsets, read back from the store."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from al_workflows.arrays import Floats, Mask
from al_workflows.errors import InputError, unknown
from al_workflows.evaluation.labels import read_labels
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.datasets import take_materials
from al_workflows.stores.documents import Curve, DatasetDoc, RankingDoc, RunDoc, SplitDoc


@dataclass(frozen=True)
class Filters:
    """Conditions on the materials of a subset. They narrow it; they do not refill it."""

    elements: Sequence[str] = ()
    """All of these are present."""
    chemsys: str | None = None
    """Exactly these elements are present, written like ``Fe-O``."""
    min_label: float | None = None
    max_label: float | None = None

    def accept(self, compositions: Sequence[str], labels: Floats) -> Mask:
        """Mark the materials that meet every condition."""
        required, system = _symbols(self.elements), _symbols(self.chemsys.split("-") if self.chemsys else ())
        accepted = np.ones(len(labels), bool)
        if required or system:
            present = (set(re.findall("[A-Z][a-z]*", composition)) for composition in compositions)
            accepted &= np.fromiter((required <= own and system in (own, set()) for own in present), bool)
        if self.min_label is not None:
            accepted &= labels >= self.min_label
        if self.max_label is not None:
            accepted &= labels <= self.max_label
        return accepted


def _symbols(names: Sequence[str]) -> set[str]:
    from pymatgen.core.periodic_table import Element

    symbols = {name.strip().capitalize() for name in names}
    for symbol in symbols - Element.__members__.keys():
        raise InputError(f"{symbol!r} is not the symbol of an element")
    return symbols


def run_key(name: str) -> str:
    """Return the key of the run with this name."""
    return make_key("run", name)


def finished_run(archive: Archive, name: str) -> tuple[RunDoc, SplitDoc]:
    """Return a finished run and its split."""
    run = archive.find(RunDoc, run_key(name))
    if run is None:
        raise unknown("run", name, (other.name for other in archive.search(RunDoc)))
    if run.split is None:
        raise InputError(f"the run {name!r} has not finished: repeat its command to resume it")
    return run, run.split


def find_curve(run: RunDoc, *, strategy: str, model: str | None) -> Curve:
    """Return a curve of a strategy's ranking. The model is needed only where each has its own ranking."""
    curves = [curve for curve in run.curves if curve.strategy.casefold() == strategy.casefold()]
    if not curves:
        raise unknown("strategy", strategy, dict.fromkeys(curve.strategy for curve in run.curves))
    models = [curve.model for curve in curves]
    if model is None and len({curve.ranking for curve in curves}) > 1:
        raise InputError(f"{strategy} has a ranking for each of {', '.join(models)}: name one with --model")
    if model is not None and model not in models:
        raise unknown("model", model, models)
    return curves[models.index(model) if model else 0]


def ranked_materials(
    archive: Archive,
    ranking: RankingDoc,
    dataset: str,
    *,
    head: int | None = None,
    only: tuple[str, Filters] | None = None,
) -> pd.DataFrame:
    """Return the head of a ranking with each material's columns and structure. Ranks start at 1.

    ``only`` is the target, and the filters to apply with it.
    """
    stored = archive.get(DatasetDoc, dataset)
    columns = archive.blobs.get_table(stored.columns)
    ranks = archive.blobs.get_table(ranking.ranks).slice(0, head)
    rows = pc.index_in(ranks["material_id"], columns["material_id"]).to_numpy()
    if only is not None:
        compositions = archive.blobs.get_table(stored.facts)["composition"].take(rows).to_pylist()
        accepted = only[1].accept(compositions, read_labels(columns, only[0])[rows])
        ranks, rows = ranks.filter(accepted), rows[accepted]
    table = take_materials(archive, stored, rows).table
    leading = {"material_id": ranks["material_id"], "rank": ranks["rank"], "formula": table["formula"]}
    scores = {"strategy_score": ranks["score"]}
    own = {name: table[name] for name in table.column_names if name not in leading | scores}
    return pa.table(leading | scores | own).to_pandas(ignore_metadata=True)
