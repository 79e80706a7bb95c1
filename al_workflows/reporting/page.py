"""The reports: each one HTML file that needs no network."""

import io
import json
from base64 import b64encode
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from al_workflows.reporting import analyses, campaigns, summary
from al_workflows.reporting.figures import campaign_plots, plots_of
from al_workflows.selection.screening import NEAR_EMPTY_VOLUME
from al_workflows.stores.archive import Archive
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import AttemptDoc, RunDoc
from al_workflows.stores.queries import attempt_key

_SHARES = ("fraction", "rise", "equals_random", "informative", "share_kept")


def render_replay(
    archive: Archive, name: str, runs: list[RunDoc], dropped: dict[str, pd.DataFrame], dropped_file: str
) -> str:
    """Return the page of some finished runs. ``dropped_file`` names the full list of dropped materials."""
    tables = [analyses.analyse(archive, run) for run in runs]
    sections = [
        {"run": run, "tables": own, "plots": plots_of(run, own), "dropped": _by_reason(dropped[run.name])}
        for run, own in zip(runs, tables, strict=True)
    ]
    attempt = archive.find(AttemptDoc, attempt_key(runs[0].group))
    return _render(
        "replay",
        name=name,
        sections=sections,
        overview=analyses.combine(tables)["subset_against_full"],
        call=attempt and attempt.call,
        dropped_file=dropped_file,
        featured_curve=analyses.featured_curve,
        near_empty_volume=NEAR_EMPTY_VOLUME,
    )


def render_campaign(archive: Archive, campaign: CampaignDoc, rounds: pd.DataFrame, dropped_file: str) -> str:
    """Return a campaign's page."""
    return _render(
        "campaign",
        campaign=campaign,
        conclusion=campaigns.conclusion(campaign, rounds),
        rounds=rounds,
        plots=campaign_plots(campaign, rounds),
        failures=campaigns.failure_table(archive, campaign),
        shifts=pd.DataFrame(campaign.shifts.items(), columns=["element", "added per atom"]),
        dropped=_by_reason(campaigns.left_out(archive, campaign)),
        dropped_file=dropped_file,
    )


def _render(template: str, **values: Any) -> str:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {
        "uri": _as_uri,
        "cell": _as_cell,
        "unbroken": lambda text: text.replace(" %", "\N{NO-BREAK SPACE}%"),
        "json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    }
    templates.globals["summary"] = summary
    return templates.get_template(f"{template}.html.jinja").render(values)


def _by_reason(dropped: pd.DataFrame) -> pd.DataFrame:
    ids = dropped.groupby("reason")["material_id"]
    table = pd.DataFrame({"materials": ids.size(), "for example": ids.agg(lambda own: ", ".join(own[:5]))})
    return table.sort_values("materials", ascending=False).head(30).reset_index()


def _as_cell(value: Any, column: str) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        if column in _SHARES:
            return f"{100 * value:.0f} %"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and column != "seed" else str(value)


def _as_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
