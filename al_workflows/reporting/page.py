"""The report: one HTML file that needs no network."""

import io
import json
from base64 import b64encode

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from al_workflows.reporting import summary
from al_workflows.reporting.figures import learning_curves
from al_workflows.selection.screening import NEAR_EMPTY_VOLUME
from al_workflows.stores.documents import RunDoc, SplitDoc


def render_page(run: RunDoc, split: SplitDoc, dropped: pd.DataFrame, dropped_file: str) -> str:
    """Return the page of a finished run. ``dropped_file`` names the full list of dropped materials."""
    curves = summary.curve_table(run)
    test_sets = [
        name for name in curves["test_set"].unique() if name != "ood_dense" or split.n_ood_near_empty
    ]
    figures = {
        model: {
            summary.TEST_SETS[name]: _as_uri(learning_curves(run, model=model, test_set=name))
            for name in test_sets
        }
        for model in curves["model"].unique()
    }
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html.jinja").render(
        run=run,
        split=split,
        conclusion=summary.conclusion(run),
        counts=summary.describe_split(split),
        target=summary.with_unit(run.target),
        tolerance=summary.percent(run.tolerance),
        headlines=summary.headline_table(run),
        figures=figures,
        curves=curves[curves["test_set"].isin(test_sets)],
        test_sets=summary.TEST_SETS,
        near_empty_volume=NEAR_EMPTY_VOLUME,
        examples=dropped.groupby("reason").head(5).groupby("reason")["material_id"].agg(", ".join),
        dropped_file=dropped_file,
        settings=json.dumps(run.settings, indent=2, ensure_ascii=False),
    )


def _as_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
