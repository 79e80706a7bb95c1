"""The paper's analyses of a finished run, each as a table."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from al_workflows.evaluation.curves import PowerLaw
from al_workflows.evaluation.labels import read_labels
from al_workflows.materials import SYMBOLS, element_fractions
from al_workflows.reporting.summary import headline_point
from al_workflows.selection.growing import RandomSampling
from al_workflows.stores.archive import Archive
from al_workflows.stores.datasets import get_listing, rows_in
from al_workflows.stores.documents import Curve, RankingDoc, RunDoc

Tables = dict[str, pd.DataFrame]

_BINS = 24
_MIN_IN_SYSTEM, _SYSTEMS_SHOWN = 10, 15


def analyse(archive: Archive, run: RunDoc) -> Tables:
    """Return a run's tables by name. One that the run has no data for is left out."""
    laws = {curve.model: _power_law(curve) for curve in run.curves if curve.strategy == RandomSampling.name}
    tables = {
        "subset_against_full": pd.DataFrame(
            _against_full(run, curve, laws[curve.model]) for curve in run.curves
        ),
        "power_law": pd.DataFrame({"model": model, **law._asdict()} for model, law in laws.items()),
        "transfer": _transfer(run),
        "id_to_ood": pd.DataFrame(_id_to_ood(run)),
        "new_against_old": pd.DataFrame(_new_against_old(run)),
        **_what_was_kept(archive, run),
    }
    return {name: table.assign(run=run.name) for name, table in tables.items() if len(table)}


def combine(runs: list[Tables]) -> Tables:
    """Join the tables of several runs."""
    names = dict.fromkeys(name for tables in runs for name in tables)
    return {
        name: pd.concat([tables[name] for tables in runs if name in tables], ignore_index=True)
        for name in names
    }


def of_run(tables: Tables, run: RunDoc) -> Tables:
    """Undo `combine` for one run."""
    own = {name: table[table["run"] == run.name] for name, table in tables.items()}
    return {name: table for name, table in own.items() if len(table)}


def featured_curve(run: RunDoc) -> Curve:
    """Return the curve whose subset is looked into: the first model's best, and random only if alone."""
    curves = [curve for curve in run.curves if curve.model == run.curves[0].model]
    return min(curves, key=lambda curve: (curve.strategy == RandomSampling.name, curve.informative.fraction))


def _power_law(curve: Curve) -> PowerLaw:
    return PowerLaw.fit(*np.array([(point.fraction, point.id.rmse) for point in curve.points]).T)


def _against_full(run: RunDoc, curve: Curve, law: PowerLaw) -> dict[str, Any]:
    part, whole = headline_point(curve), curve.points[-1]
    return {
        "release": run.source,
        "target": run.target,
        "seed": run.seed,
        "model": curve.model,
        "strategy": curve.strategy,
        "fraction": part.fraction,
        "subset_rmse": part.id.rmse,
        "full_rmse": whole.id.rmse,
        "rise": part.id.rmse / (whole.id.rmse or np.nan) - 1,
        "equals_random": law.fraction_at(part.id.rmse),
        "informative": curve.informative.fraction,
    }


def _transfer(run: RunDoc) -> pd.DataFrame:
    """Compare, for each model, the subsets that another model or another target has guided."""
    if not (
        run.settings["transfer_models"]
        or "," in run.labelled
        or len({curve.model for curve in run.curves}) > 1
    ):
        return pd.DataFrame()
    rows = pd.DataFrame((curve.strategy, curve.model, headline_point(curve).id.rmse) for curve in run.curves)
    return rows.pivot_table(2, 0, 1, sort=False).rename_axis(index="strategy", columns=None).reset_index()


def _id_to_ood(run: RunDoc) -> Iterator[dict[str, Any]]:
    points = {(curve.model, "whole pool"): curve.points[-1] for curve in run.curves}
    points |= {(curve.model, curve.strategy): headline_point(curve) for curve in run.curves}
    for (model, name), point in points.items():
        if point.ood:
            rmses = {"id_rmse": point.id.rmse, "ood_rmse": point.ood.rmse}
            rise = point.ood.rmse / (point.id.rmse or np.nan) - 1
            yield {"model": model, "trained_on": name, "fraction": point.fraction, **rmses, "rise": rise}


def _new_against_old(run: RunDoc) -> Iterator[dict[str, Any]]:
    for model, old in run.old_release.items():
        heads = [(f"new release, {c.strategy}", headline_point(c)) for c in run.curves if c.model == model]
        for name, point in [("whole old release", old), *heads]:
            rmses = {"old_test_rmse": point.id.rmse, "new_test_rmse": point.ood and point.ood.rmse}
            yield {"model": model, "trained_on": name, "materials": point.n_train, **rmses}


def _what_was_kept(archive: Archive, run: RunDoc) -> Tables:
    curve = featured_curve(run)
    columns, facts = get_listing(archive, run.dataset)
    labels = read_labels(columns, run.target)
    ranks = archive.blobs.get_table(archive.get(RankingDoc, curve.ranking).ranks)
    pool = rows_in(columns, ranks)
    n_kept = headline_point(curve).n_train

    edges = np.histogram_bin_edges(labels[pool], _BINS, tuple(np.quantile(labels[pool], [0.001, 0.999])))
    histogram = pd.DataFrame({"from": edges[:-1], "to": edges[1:]})
    for point in {
        point.fraction: point for point in (curve.points[-1], headline_point(curve), curve.points[0])
    }.values():
        counts = np.histogram(labels[pool[: point.n_train]].clip(edges[0], edges[-1]), edges)[0]
        histogram[f"{100 * point.fraction:g} %"] = counts / point.n_train

    kept = (
        pd.Series(np.arange(len(pool)) < n_kept)
        .groupby(facts["composition"].take(pool).to_numpy())
        .agg(["size", "sum"])
    )
    kept = kept.set_axis(["in_pool", "kept"], axis=1)
    present = element_fractions(kept.index) > 0
    elements = pd.DataFrame(np.einsum("ce,cn->en", present, kept.to_numpy()), SYMBOLS, kept.columns)
    systems = kept.groupby(lambda composition: "-".join(re.findall("[A-Z][a-z]*", composition))).sum()

    def with_shares(counts: pd.DataFrame, name: str, least: int) -> pd.DataFrame:
        counts = counts[(counts["in_pool"] >= least) & (counts.index != "")].rename_axis(name).reset_index()
        share = counts["kept"] / counts["in_pool"]
        counts = counts.assign(share_kept=share, times_average=share * len(pool) / n_kept)
        return counts.sort_values(["share_kept", "in_pool"], ascending=False, ignore_index=True)

    flagged = (archive.blobs.get_table(archive.get(RankingDoc, key).suspects) for _, key in run.rankings)
    suspects = np.unique(np.concatenate([rows_in(columns, table) for table in flagged])).astype(int)
    return {
        "label_distribution": histogram,
        "elements": with_shares(elements, "element", 1),
        "systems": with_shares(systems, "system", _MIN_IN_SYSTEM).head(_SYSTEMS_SHOWN),
        "suspects": columns.select(["material_id", "formula"])
        .take(suspects)
        .to_pandas()
        .assign(label=labels[suspects]),
    }
