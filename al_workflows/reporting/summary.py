"""A run in a sentence and in tables."""

import pandas as pd

from al_workflows.errors import first_few
from al_workflows.evaluation.curves import InformativeFraction
from al_workflows.materials import UNITS
from al_workflows.selection.growing import RandomSampling
from al_workflows.stores.documents import Curve, CurvePoint, RunDoc, SplitDoc

TEST_SETS = {
    "id": "ID test set",
    "unused": "Unused pool",
    "ood": "New materials (OOD)",
    "ood_dense": "OOD without near-empty cells",
}
_HEADLINE_FRACTION = 0.2


def percent(fraction: float) -> str:
    """Write a share as a percentage."""
    return f"{100 * fraction:.{0 if fraction >= 0.01 else 1}f} %"


def with_unit(target: str) -> str:
    """Return a target's name, with its unit if that is known."""
    return f"{target}, {UNITS[target]}" if target in UNITS else target


def conclusion(run: RunDoc) -> str:
    """State the first model's best result, beside random sampling."""
    curves = [curve for curve in run.curves if curve.model == run.curves[0].model]
    best = min(curves, key=lambda curve: curve.informative.fraction)
    baseline = next(curve for curve in curves if curve.strategy == RandomSampling.name)
    redundant = f"{'at least ' * best.informative.is_upper_bound}{percent(1 - best.informative.fraction)}"
    against = (
        "no strategy beats random" if best is baseline else f"random needs {_share(baseline.informative)}"
    )
    caveat = (
        f" That may overstate the redundancy, as most of the error is on {first_few(best.wild, 3)}: "
        "look for wrong labels there and on similar materials."
    )
    return (
        f"For {run.target} with the model {best.model} and the strategy {best.strategy}, "
        f"{redundant} of the pool is redundant: {_share(best.informative)} "
        f"(interval {_interval(best.informative)}) comes within "
        f"{percent(run.tolerance)} of the full RMSE, and {against}.{caveat if best.wild else ''}"
    )


def describe_split(split: SplitDoc) -> str:
    """Count the materials of each part."""
    new = f", {split.n_ood_test:,} new ({split.n_ood_near_empty:,} near-empty)" if split.n_ood_test else ""
    dropped = sum(entry.count for entry in split.dropped_counts)
    old = f"{split.n_pool:,} materials in the pool, {split.n_id_test:,} in the ID test set"
    copies = f" ({split.n_id_copies:,} with a copy in the pool, which --split copies prevents)"
    return f"{old}{copies if split.n_id_copies else ''}{new}, {dropped:,} dropped."


def headline_table(run: RunDoc) -> pd.DataFrame:
    """Return one row of text per curve: its informative share, and RMSEs at a fifth and in full."""
    return pd.DataFrame([_headline(curve) for curve in run.curves])


def curve_table(run: RunDoc) -> pd.DataFrame:
    """Return every measured error, one row per model, strategy, size and set of materials."""
    rows = [
        {
            "model": curve.model,
            "strategy": curve.strategy,
            "fraction": point.fraction,
            "n_train": point.n_train,
            "test_set": name,
        }
        | metrics.model_dump()
        for curve in run.curves
        for point in curve.points
        for name in TEST_SETS
        if (metrics := getattr(point, name))
    ]
    return pd.DataFrame(rows)


def headline_point(curve: Curve) -> CurvePoint:
    """Return the point nearest to a fifth of the pool."""
    return min(curve.points[:-1], key=lambda point: abs(point.fraction - _HEADLINE_FRACTION))


def _headline(curve: Curve) -> dict[str, str]:
    part, whole = headline_point(curve), curve.points[-1]
    row = {
        "model": curve.model,
        "strategy": curve.strategy,
        "informative (95 % interval)": f"{_share(curve.informative)} ({_interval(curve.informative)})",
    }
    for name, title in (("id", "ID"), ("ood", "OOD"), ("ood_dense", "OOD, no near-empty")):
        if getattr(part, name) and (name != "ood_dense" or part.ood_dense != part.ood):
            rmses = f"{getattr(part, name).rmse:#.3g} / {getattr(whole, name).rmse:#.3g}"
            row[f"{title} RMSE, {percent(part.fraction)} / all"] = rmses
    return row


def _share(informative: InformativeFraction) -> str:
    return f"{'at most ' * informative.is_upper_bound}{percent(informative.fraction)}"


def _interval(informative: InformativeFraction) -> str:
    return f"{percent(informative.low).removesuffix(' %')} to {percent(informative.high)}"
