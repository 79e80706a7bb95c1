"""``alw replay``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from al_workflows.commands.results import Replay, write_report
from al_workflows.commands.staging import stage
from al_workflows.commands.study_file import read_study
from al_workflows.errors import InputError
from al_workflows.evaluation.splits import MAX_E_FORM, Grouping, Split
from al_workflows.flows.jobs import run_here
from al_workflows.flows.replaying import ReplayMaker
from al_workflows.models.catalog import ModelLike
from al_workflows.selection.ranking import Strategy
from al_workflows.sources.ids import Ids, load_ids, match_old_ids
from al_workflows.sources.loading import Data, load
from al_workflows.stores.datasets import put_ids
from al_workflows.stores.workspace import open_archive

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer


def replay(
    data: Data,
    *,
    target: str | None = None,
    new: "Data | None" = None,
    old_ids: Ids | None = None,
    preset: str | None = None,
    strategies: Sequence[str | Strategy] | None = None,
    models: Sequence[ModelLike] | None = None,
    fractions: Sequence[float] | None = None,
    split: Grouping | None = None,
    test_fraction: float | None = None,
    max_e_form: float | None = None,
    tolerance: float | None = None,
    seed: int | None = None,
    name: str | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    workspace: str | Path | None = None,
) -> Replay:
    """Measure how much of a release is redundant, and write the report. Calling it again resumes it.

    Parameters
    ----------
    data
        A Parquet file, a named release or a data frame; or a study's YAML file, whose settings give way
        to the arguments that are not None.
    target
        The column to learn.
    new
        A later release. ``data`` then supplies only the old ids; structures and labels come from here.
    old_ids
        The ids of an earlier release, as a file or a list. The other materials of ``data`` are new.
    preset
        ``"fast"`` (the default) or ``"paper"``.
    strategies, models, fractions
        In place of the preset's. A model is a name or any scikit-learn regressor.
    split
        ``"random"`` (the default), or ``"composition"`` or ``"chemsys"`` to keep those groups on one side.
    test_fraction
        The share of the old release held out as the ID test set; 0.1 by default.
    max_e_form
        Materials with a higher formation energy are dropped; 5 eV/atom by default.
    tolerance
        The relative rise in ID RMSE that counts as no loss; 0.1 by default.
    seed
        Seeds the split, the strategies and the models; 0 by default.
    name
        The run's name; by default it is made from the data, the target and the settings.
    featurizer, workspace
        As for `featurize`.
    """
    given = {key: value for key, value in locals().items() if value is not None}
    if isinstance(data, str | Path) and Path(data).suffix.lower() in (".yaml", ".yml"):
        given = read_study(Path(given.pop("data")).expanduser(), given)
    if isinstance(given["data"], str) and given["data"] == "demo" and "new" not in given:
        given = {"target": "e_form", "old_ids": "demo-old"} | given
    return _replay(given)


def _replay(given: dict[str, Any]) -> Replay:
    if "target" not in given:
        raise InputError("name the column to learn with --target, such as e_form or band_gap")
    if "new" in given and "old_ids" in given:
        raise InputError("give either --new or --old-ids, not both")
    for key in given.keys() & {"strategies", "models"}:
        given[key] = given[key] if isinstance(given[key], list | tuple) else [given[key]]
    max_e_form = given.get("max_e_form", MAX_E_FORM)
    maker = ReplayMaker(
        split=Split(
            given.get("split", Split.grouping),
            given.get("test_fraction", Split.test_fraction),
            None if max_e_form == float("inf") else max_e_form,
        ),
        **{
            key: given[key]
            for key in given.keys() & {"preset", "strategies", "models", "fractions", "tolerance", "seed"}
        },
    )

    old = given["data"] if "new" in given else given.get("old_ids")
    old_ids = None if old is None else load_ids(old)
    source = load(given.get("new", given["data"]), target=given["target"])
    if old_ids is not None:
        match_old_ids(old_ids, source.materials.ids)  # refuses unrelated releases before any long work
    with open_archive(given.get("workspace")) as archive:
        (dataset,), features = stage(archive, source, featurizer=given.get("featurizer"))
        flow = replace(maker, featurizer=features).make(
            dataset,
            given["target"],
            old_ids=None if old_ids is None else put_ids(archive, old_ids),
            run_name=given.get("name"),
        )
        return write_report(archive, run_here(flow, archive).name, None, given.get("workspace"))
