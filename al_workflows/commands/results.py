"""``alw runs``, ``alw subset`` and ``alw report``."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from al_workflows.atomic import replacing
from al_workflows.errors import InputError
from al_workflows.evaluation.curves import head_size
from al_workflows.reporting.summary import conclusion, curve_table
from al_workflows.sources.export import check_output, dropped_path, write_table
from al_workflows.stores.archive import Archive
from al_workflows.stores.documents import RankingDoc, RunDoc
from al_workflows.stores.queries import Filters, find_curve, finished_run, ranked_materials
from al_workflows.stores.workspace import NoWorkspaceError, open_archive, workspace_folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Replay:
    """A finished run, and where its report is."""

    run: RunDoc
    report: Path

    def __repr__(self) -> str:
        return f"<Replay {self.run.name}: {self.conclusion}>"

    @property
    def conclusion(self) -> str:
        """The answer in one sentence."""
        return conclusion(self.run)

    @property
    def curves(self) -> pd.DataFrame:
        """RMSE, MAE and R² for each model, strategy, size and set of materials."""
        return curve_table(self.run)


def runs(*, workspace: str | Path | None = None) -> pd.DataFrame:
    """Return the stored replays, oldest first: name, source, target, preset, seed, status and start."""
    try:
        with open_archive(workspace, must_exist=True) as archive:
            found = sorted(archive.search(RunDoc), key=lambda run: run.created)
    except NoWorkspaceError:
        found = []
    rows = [
        (
            run.name,
            run.source,
            run.target,
            run.settings["preset"],
            run.seed,
            "finished" if run.curves else "unfinished",
            run.created,
        )
        for run in found
    ]
    return pd.DataFrame(rows, columns=["name", "source", "target", "preset", "seed", "status", "created"])


def subset(
    run: str,
    *,
    strategy: str,
    fraction: float = 0.2,
    model: str | None = None,
    elements: Sequence[str] = (),
    chemsys: str | None = None,
    min_label: float | None = None,
    max_label: float | None = None,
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
    fraction
        The share of the pool.
    model
        Needed only where each model pruned for itself, as in the ``paper`` preset.
    elements, chemsys, min_label, max_label
        Of that head, keep the materials with all these elements, with exactly the elements of a system
        such as ``"Fe-O"``, or with the target in this range.
    output, workspace
        As for `featurize`.
    """
    check_output(output)
    if not 0 < fraction <= 1:
        raise InputError(f"fraction is a share of the pool, above 0 and at most 1, not {fraction}")
    filters = Filters([elements] if isinstance(elements, str) else elements, chemsys, min_label, max_label)
    with open_archive(workspace, must_exist=True) as archive:
        doc, split = finished_run(archive, run)
        ranking = archive.get(RankingDoc, find_curve(doc, strategy=strategy, model=model).ranking)
        head = head_size(fraction, split.n_pool)
        frame = ranked_materials(archive, ranking, doc.dataset, head=head, only=(doc.target, filters))
    if doc.note:
        logger.warning(doc.note)
    if output is not None:
        write_table(frame, output)
    return frame


def report(run: str, *, output: str | Path | None = None, workspace: str | Path | None = None) -> Replay:
    """Write a finished run's HTML report, by default to ``reports`` in the workspace."""
    check_output(output, formats=(".html", ".htm"))
    with open_archive(workspace, must_exist=True) as archive:
        return write_report(archive, run, output, workspace)


def write_report(
    archive: Archive, name: str, output: str | Path | None, workspace: str | Path | None
) -> Replay:
    """Write a run's page and, beside it, the full list of its dropped materials."""
    from al_workflows.reporting.page import render_page

    run, split = finished_run(archive, name)
    path = (
        Path(output).expanduser() if output else workspace_folder(workspace) / "reports" / f"{run.name}.html"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    dropped = archive.blobs.get_table(split.dropped).to_pandas()
    if len(dropped):
        write_table(dropped, dropped_path(path))
    with replacing(path) as scratch:
        scratch.write_text(render_page(run, split, dropped, dropped_path(path).name), encoding="utf-8")
    return Replay(run, path)
