"""The reports' figures, each with the numbers that it shows."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from al_workflows.materials import SYMBOLS
from al_workflows.reporting.analyses import Tables, featured_curve
from al_workflows.reporting.summary import TEST_SETS, curve_table, headline_point, percent, with_unit
from al_workflows.selection.growing import RandomSampling
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import RunDoc

# Okabe and Ito's palette, which colour-blind readers can tell apart, and two of Tol's.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933")
_GREY, _MARKERS = "#555555", "os^Dv<>"
_LAST_OF_PERIOD = (2, 10, 18, 36, 54, 86, 118)


class Plot(NamedTuple):
    """A figure, the table behind it, and what it shows in words."""

    figure: Figure
    data: pd.DataFrame
    title: str


def plots_of(run: RunDoc, tables: Tables) -> dict[str, Plot]:
    """Return a run's figures, under names that can be those of files."""
    curves = curve_table(run)
    if not (run.split and run.split.n_ood_near_empty):
        curves = curves[curves["test_set"] != "ood_dense"]
    plots = {
        re.sub(r"[^\w.-]+", "-", f"curves-{model}-{test_set}"): _learning_curves(run, points)
        for (model, test_set), points in curves.groupby(["model", "test_set"], sort=False)
    }
    plots["labels"] = _label_distribution(
        run, tables["label_distribution"].drop(columns="run").dropna(axis=1)
    )
    if "elements" in tables:
        plots["elements"] = _periodic_table(run, tables["elements"])
    return plots


def campaign_plots(campaign: CampaignDoc, rounds: pd.DataFrame) -> dict[str, Plot]:
    """Return a campaign's error against what it has spent, if it has a test set."""
    data = rounds.assign(calculations=rounds["calculations"].cumsum()).dropna()[
        ["round", "calculations", "test_rmse"]
    ]
    if data.empty:
        return {}
    figure, axes = _axes("Error by round", "Calculations so far", f"Test RMSE ({with_unit(campaign.target)})")
    axes.plot(data["calculations"], data["test_rmse"], marker="o", color=_COLOURS[0])
    axes.set_ylim(bottom=0)
    return {"error": Plot(figure, data, "Test RMSE against the calculations spent")}


def _learning_curves(run: RunDoc, points: pd.DataFrame) -> Plot:
    model, name = points.iloc[0][["model", "test_set"]]
    figure, axes = _axes(
        f"{TEST_SETS[name]}, {model}", "Training set (% of the pool)", f"RMSE ({with_unit(run.target)})"
    )
    for number, (strategy, own) in enumerate(points.groupby("strategy", sort=False)):
        colour = _GREY if strategy == RandomSampling.name else _COLOURS[(number - 1) % len(_COLOURS)]
        size = 100 * own["fraction"]
        rmse = own["rmse"]
        reach = 1.96 * own["rmse_error"]
        axes.plot(
            size,
            rmse,
            color=colour,
            marker=_MARKERS[number % len(_MARKERS)],
            markersize=4,
            label=_literal(strategy),
        )
        axes.fill_between(size, rmse - reach, rmse + reach, color=colour, alpha=0.1, linewidth=0)
    if len(whole := points.loc[points["fraction"] == 1, "rmse"]):
        label = f"whole pool + {percent(run.tolerance)}"
        axes.axhline(
            (1 + run.tolerance) * whole.iloc[0], color="black", linestyle=":", linewidth=1, label=label
        )
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick >= 100 * points["fraction"].min()]
    axes.set_xscale("log")
    axes.set_xticks(ticks, labels=map(str, ticks))
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize="small")
    return Plot(figure, points, f"{TEST_SETS[name]}: RMSE of {model} against training size")


def _label_distribution(run: RunDoc, histogram: pd.DataFrame) -> Plot:
    figure, axes = _axes(
        f"Labels kept by {featured_curve(run).strategy}", with_unit(run.target), "Share of the subset"
    )
    edges = [*histogram["from"], histogram["to"].iloc[-1]]
    for name, colour in zip(histogram.columns[2:], ("#BBBBBB", *_COLOURS), strict=False):
        axes.stairs(
            histogram[name],
            edges,
            label=f"{name} of the pool",
            color=colour,
            fill=name == "100 %",
            linewidth=1.5,
        )
    axes.legend(frameon=False, fontsize="small")
    return Plot(figure, histogram, "The distribution of labels in the pool and in its heads")


def _periodic_table(run: RunDoc, elements: pd.DataFrame) -> Plot:
    curve, figure = featured_curve(run), Figure(figsize=(9, 4.9))
    average = 100 * headline_point(curve).fraction
    shares = 100 * elements.set_index("element")["share_kept"]
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.91))
    grid = np.full((2, 10, 18), np.nan)
    top = min(100, 3 * average)
    for number, symbol in enumerate(SYMBOLS[1:104], 1):
        row, column = _place(number)
        grid[:, row, column] = 0, shares.get(symbol, np.nan)
        is_dark = not 0.25 * average < shares.get(symbol, average) < 0.75 * top + 0.25 * average
        text, colour = (
            (f"{symbol}\n{shares[symbol]:.0f}", "white" if is_dark else "black")
            if symbol in shares
            else (symbol, "#999999")
        )
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=9, color=colour)
    axes.pcolormesh(grid[0], cmap="Greys", vmin=-0.1, vmax=1, edgecolors="white")
    cells = axes.pcolormesh(grid[1], cmap="RdBu_r", norm=TwoSlopeNorm(average, 0, top), edgecolors="white")
    figure.colorbar(
        cells,
        axes.inset_axes((0.18, 0.88, 0.42, 0.035)),
        orientation="horizontal",
        label="% of its materials kept",
    )
    axes.set(ylim=(10, 0), title=_literal(f"What {curve.strategy} keeps in {average:g} % of the pool"))
    axes.set_axis_off()
    return Plot(figure, elements, "The share of each element's materials that is kept")


def _place(number: int) -> tuple[int, int]:
    """Return an element's row and column, with the f-block in two rows below."""
    period = int(np.searchsorted(_LAST_OF_PERIOD, number))
    from_left = number - 1 - (0, *_LAST_OF_PERIOD)[period]
    from_right = _LAST_OF_PERIOD[period] - number
    if from_left < 2 and number != 2:
        return period, from_left
    return (period + 3, from_left) if period > 4 and from_left < 17 else (period, 17 - from_right)


def _axes(title: str, x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(5, 3.7))
    axes = figure.add_axes((0.15, 0.13, 0.82, 0.78))
    axes.set(title=_literal(title), xlabel=_literal(x_label), ylabel=_literal(y_label))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
