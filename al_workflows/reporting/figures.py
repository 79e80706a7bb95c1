"""Learning curves as figures."""

from matplotlib.figure import Figure

from al_workflows.reporting.summary import TEST_SETS, percent, with_unit
from al_workflows.selection.growing import RandomSampling
from al_workflows.stores.documents import RunDoc

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^Dv<>"


def learning_curves(run: RunDoc, *, model: str, test_set: str) -> Figure:
    """Plot one model's RMSE on one of `TEST_SETS` against the share of the pool that it was trained on."""
    figure = Figure(figsize=(5, 3.7), layout="constrained")
    axes = figure.subplots()
    curves = [curve for curve in run.curves if curve.model == model]
    for number, curve in enumerate(curves):
        points = [point for point in curve.points if getattr(point, test_set)]
        axes.plot(
            [100 * point.fraction for point in points],
            [getattr(point, test_set).rmse for point in points],
            color="#555555"
            if curve.strategy == RandomSampling.name
            else _COLOURS[(number - 1) % len(_COLOURS)],
            marker=_MARKERS[number % len(_MARKERS)],
            markersize=4,
            label=_literal(curve.strategy),
        )
    if whole := getattr(curves[0].points[-1], test_set):
        label = f"whole pool + {percent(run.tolerance)}"
        axes.axhline((1 + run.tolerance) * whole.rmse, color="black", linestyle=":", linewidth=1, label=label)
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick >= 100 * curves[0].points[0].fraction]
    axes.set_xscale("log")
    axes.set_xticks(ticks, labels=map(str, ticks))
    axes.minorticks_off()
    axes.set(
        title=TEST_SETS[test_set],
        xlabel="Training set (% of the pool)",
        ylabel=_literal(f"RMSE ({with_unit(run.target)})"),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def _literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
