"""``alw report``, and what a finished replay or campaign returns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from al_workflows.atomic import replacing
from al_workflows.reporting import analyses, campaigns
from al_workflows.reporting.summary import conclusion, curve_table
from al_workflows.sources.export import check_output, dropped_path, write_table
from al_workflows.stores.archive import Archive
from al_workflows.stores.batches import campaign_key
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import RunDoc
from al_workflows.stores.queries import finished_run, runs_named
from al_workflows.stores.workspace import open_archive, workspace_folder

if TYPE_CHECKING:
    from al_workflows.reporting.figures import Plot


@dataclass(frozen=True, repr=False)
class Replay:
    """A finished run or study, and where its report is."""

    name: str
    runs: list[RunDoc]
    report: Path
    workspace: str | Path | None

    def __repr__(self) -> str:
        return f"<Replay {self.name}: {self.conclusion}>"

    @property
    def run(self) -> RunDoc:
        """The first run, which is the only one unless there are several releases, targets or seeds."""
        return self.runs[0]

    @property
    def conclusion(self) -> str:
        """The answer, in one sentence for each run."""
        return " ".join(map(conclusion, self.runs))

    @property
    def curves(self) -> pd.DataFrame:
        """RMSE, MAE and R² for each run, model, strategy, size and set of materials."""
        return pd.concat([curve_table(run).assign(run=run.name) for run in self.runs], ignore_index=True)

    @cached_property
    def analyses(self) -> dict[str, pd.DataFrame]:
        """The report's tables, by name."""
        with open_archive(self.workspace, must_exist=True) as archive:
            return analyses.combine([analyses.analyse(archive, run) for run in self.runs])

    def figures(self) -> dict[str, "Plot"]:
        """Return the report's figures by name, each as a matplotlib ``figure`` with its ``data``."""
        from al_workflows.reporting.figures import plots_of

        return {
            f"{run.name}-" * (len(self.runs) > 1) + name: plot
            for run in self.runs
            for name, plot in plots_of(run, analyses.of_run(self.analyses, run)).items()
        }


@dataclass(frozen=True, repr=False)
class CampaignResult:
    """A campaign that has stopped or is waiting, and where its report is."""

    campaign: CampaignDoc
    rounds: pd.DataFrame
    """Labels, failures, calculations, cost and test RMSE by round."""
    report: Path
    batch: pd.DataFrame | None = None
    """The structures whose labels it is waiting for."""

    def __repr__(self) -> str:
        return f"<Campaign {self.campaign.name}: {self.conclusion}>"

    @property
    def conclusion(self) -> str:
        """Where it stands, in a sentence or two."""
        return campaigns.conclusion(self.campaign, self.rounds)

    def figures(self) -> dict[str, "Plot"]:
        """Return the report's figures, as `Replay.figures` does."""
        from al_workflows.reporting.figures import campaign_plots

        return campaign_plots(self.campaign, self.rounds)


def report(
    run: str,
    *,
    output: str | Path | None = None,
    figures: str | Path | None = None,
    workspace: str | Path | None = None,
) -> Replay | CampaignResult:
    """Write the HTML report of a finished run or study, or of a campaign.

    Parameters
    ----------
    run
        Its name.
    output
        The page; by default it goes to ``reports`` in the workspace.
    figures
        A folder in which to save each figure as PNG, SVG and CSV.
    workspace
        As for `featurize`.
    """
    check_output(output, formats=(".html", ".htm"))
    result: Replay | CampaignResult
    with open_archive(workspace, must_exist=True) as archive:
        if campaign := archive.find(CampaignDoc, campaign_key(run)):
            result = write_campaign_report(archive, campaign, output, workspace)
        else:
            names = sorted(member.name for member in runs_named(archive, run)) or [run]
            result = write_report(
                archive, run, [finished_run(archive, name) for name in names], output, workspace
            )
    if figures is not None:
        (folder := Path(figures).expanduser()).mkdir(parents=True, exist_ok=True)
        for name, plot in result.figures().items():
            for extension in ("png", "svg"):
                plot.figure.savefig(folder / f"{name}.{extension}", dpi=200)
            write_table(plot.data, folder / f"{name}.csv")
    return result


def write_report(
    archive: Archive,
    name: str,
    runs: list[RunDoc],
    output: str | Path | None,
    workspace: str | Path | None,
    *,
    reuse: bool = False,
) -> Replay:
    """Write some runs' page and their dropped materials. ``reuse`` keeps a page that is theirs already."""
    path = _page_path(name, output, workspace)
    if not (reuse and path.exists() and all(run.study in path.read_text(encoding="utf-8") for run in runs)):
        from al_workflows.reporting.page import render_replay

        dropped = {
            run.name: archive.blobs.get_table(run.split.dropped).to_pandas() for run in runs if run.split
        }
        listed = (
            dropped[runs[0].name] if len(runs) == 1 else pd.concat(dropped, names=["run"]).reset_index("run")
        )
        _write(path, render_replay(archive, name, runs, dropped, dropped_path(path).name), listed)
    return Replay(name, runs, path, workspace)


def write_campaign_report(
    archive: Archive, campaign: CampaignDoc, output: str | Path | None, workspace: str | Path | None
) -> CampaignResult:
    """Write a campaign's page and, beside it, the candidates that it left out."""
    from al_workflows.reporting.page import render_campaign

    path = _page_path(campaign.name, output, workspace)
    rounds = campaigns.round_table(archive, campaign)
    _write(
        path,
        render_campaign(archive, campaign, rounds, dropped_path(path).name),
        campaigns.left_out(archive, campaign),
    )
    return CampaignResult(campaign, rounds, path)


def _page_path(name: str, output: str | Path | None, workspace: str | Path | None) -> Path:
    return Path(output).expanduser() if output else workspace_folder(workspace) / "reports" / f"{name}.html"


def _write(path: Path, page: str, dropped: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if len(dropped):
        write_table(dropped, dropped_path(path))
    else:
        dropped_path(path).unlink(missing_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
