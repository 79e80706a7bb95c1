"""``alw replay``."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from jobflow import Job

from al_workflows.commands.delivery import joined
from al_workflows.commands.results import Replay, write_report
from al_workflows.commands.running import LaunchPadLike, Submission, open_runner
from al_workflows.commands.staging import stage
from al_workflows.commands.study_file import read_study
from al_workflows.errors import InputError, without_credentials
from al_workflows.evaluation.labels import read_targets
from al_workflows.evaluation.splits import MAX_E_FORM, Grouping, Split
from al_workflows.flows.presets import PRESETS
from al_workflows.flows.replaying import ReplayMaker
from al_workflows.flows.runs import as_name, open_run, stem
from al_workflows.flows.studying import StudyMaker
from al_workflows.models.catalog import ModelLike, Training, resolve_model
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.growing import Growing
from al_workflows.selection.ranking import Strategy
from al_workflows.sources.loading import Data, Ids, Source, load, load_ids
from al_workflows.sources.names import former_ids, match_old_ids
from al_workflows.stores.archive import make_key
from al_workflows.stores.batches import campaign_key
from al_workflows.stores.datasets import put_ids
from al_workflows.stores.dft_documents import CampaignDoc
from al_workflows.stores.documents import RunDoc

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer

_DEMO = {"target": "e_form", "old_ids": "demo-old"}
# Fewer sizes, a lighter judge and larger batches keep the demo under a minute.
_QUICK_STUDY = {
    "fractions": (0.05, 0.1, 0.2, 0.5),
    "models": ["xgb-light"],
    "strategies": [
        replace(strategy, growth=0.4) if isinstance(strategy, Growing) and strategy.growth else strategy
        for strategy in map(resolve_strategy, PRESETS["fast"].strategies)
    ],
}
_OPTIONS = {
    "data",
    "target",
    "new",
    "old_ids",
    "preset",
    "strategies",
    "models",
    "split",
    "seed",
    "epochs",
    "device",
    "bfloat16",
    "name",
}


def replay(
    data: Data,
    *,
    target: str | Sequence[str] | None = None,
    new: Data | list[str | Path] | None = None,
    old_ids: Ids | None = None,
    new_in_pool: bool | None = None,
    preset: str | None = None,
    strategies: Sequence[str | Strategy] | None = None,
    models: Sequence[ModelLike] | None = None,
    transfer_models: Sequence[ModelLike] | None = None,
    transfer_targets: Sequence[str] | None = None,
    fractions: Sequence[float] | None = None,
    split: Grouping | None = None,
    test_fraction: float | None = None,
    max_e_form: float | None = None,
    tolerance: float | None = None,
    seed: int | Sequence[int] | None = None,
    epochs: int | None = None,
    device: str | None = None,
    bfloat16: bool = False,
    name: str | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    launchpad: LaunchPadLike = False,
    workspace: str | Path | None = None,
) -> Replay | Submission:
    """Measure how much of a release is redundant, and write the report. Calling it again resumes it.

    Parameters
    ----------
    data
        Any input, as for `featurize`; or a study's YAML file, whose settings give way
        to the arguments that are not None.
    target
        The column to learn. Several make a study, with a run for each.
    new
        A later release. ``data`` then supplies only the old ids; structures and labels come from here.
        A list of files or names is a chain of releases, with a run for each step.
    old_ids
        The ids of an earlier release, as a file or a list. The other materials of ``data`` are new.
    new_in_pool
        Put nine tenths of the new materials in the pool too, and compare with the whole old release.
    preset
        ``"fast"`` (the default) or ``"paper"``.
    strategies, models, fractions
        In place of the preset's. A model is a name or any scikit-learn regressor.
    transfer_models, transfer_targets
        Also prune with each of these models as the guide, and for each of these other targets.
    split
        ``"random"`` (the default), or ``"copies"``, ``"composition"`` or ``"chemsys"`` to keep those groups
        on one side.
    test_fraction
        The share of the old release held out as the ID test set; 0.1 by default.
    max_e_form
        Materials with a higher formation energy are dropped; 5 eV/atom by default.
    tolerance
        The relative rise in ID RMSE that counts as no loss; 0.1 by default.
    seed
        Seeds the split, the strategies and the models; 0 by default. Several make a run for each.
    epochs, device, bfloat16
        As for `train`, wherever ``alignn`` is used.
    name
        The run's name; by default it is made from the data, the target and the settings.
    featurizer, launchpad, workspace
        As for `featurize`.
    """
    given = {key: value for key, value in locals().items() if value is not None and value is not False}
    given |= {key: own.tolist() for key, own in given.items() if isinstance(own, np.ndarray | np.generic)}
    call = _as_command(given)
    if isinstance(data, str | Path) and Path(data).suffix.lower() in (".yaml", ".yml"):
        given = read_study(path := Path(given.pop("data")).expanduser(), given)
        call += f"\n\n# {path.name}\n{path.read_text(encoding='utf-8-sig')}"
    if isinstance(given["data"], str) and given["data"] == "demo" and "new" not in given:
        given = _DEMO | ({} if "preset" in given else _QUICK_STUDY) | given
    if "target" not in given:
        raise InputError("name the column to learn with --target, such as e_form or band_gap")
    if "new" in given and "old_ids" in given:
        raise InputError("give either --new or --old-ids, not both")
    return _replay(given, call)


def _replay(given: dict[str, Any], call: str) -> Replay | Submission:
    maker = _maker(given)
    steps = _steps(given)
    workspace = given.get("workspace")
    targets = read_targets(steps[0][0].materials.table, joined(given["target"])).names
    with open_runner(workspace, given.get("launchpad", False)) as runner:
        archive = runner.archive
        datasets, features = stage(
            archive, *(source for source, _ in steps), featurizer=given.get("featurizer")
        )
        releases = [
            (dataset, None if old is None else put_ids(archive, old))
            for dataset, (_, old) in zip(datasets, steps, strict=True)
        ]
        study = StudyMaker(replay=replace(maker, featurizer=features), seeds=_listed(given.get("seed", [])))
        digest = make_key(
            "name", study, [[dataset.key, old and old.key] for dataset, old in releases], targets
        )
        name = given.get("name") or as_name(stem(datasets[-1].name), *targets[:3], digest[:6])
        if archive.find(CampaignDoc, campaign_key(name)):
            raise InputError(f"a campaign is named {name!r}: choose another name")
        flow = study.make(releases, targets, name)
        # Here too, so that a taken name is refused at once and a submitted run is listed.
        runs = [
            open_run(archive=archive, **job.function_kwargs)
            for job in cast("list[Job]", flow.jobs)
            if job.function is open_run
        ]
        is_done = all(run.curves for run in runs)
        if not is_done:
            together = maker.side_by_side(max(dataset.n_materials for dataset in datasets))
            if isinstance(result := runner.run(flow, name=name, call=call, together=together), Submission):
                return result
        runs = [archive.get(RunDoc, run.key) for run in runs]
        return write_report(archive, name, runs, None, workspace, reuse=is_done)


def _maker(given: dict[str, Any]) -> ReplayMaker:
    max_e_form = given.get("max_e_form", MAX_E_FORM)
    split = Split(
        given.get("split", Split.grouping),
        given.get("test_fraction", Split.test_fraction),
        None if max_e_form == float("inf") else max_e_form,
        given.get("new_in_pool", False),
    )
    if split.new_in_pool and not given.keys() & {"new", "old_ids"}:
        raise InputError("new_in_pool needs an old and a new release")
    lists: dict[str, Any] = {
        key: _listed(given[key])
        for key in given.keys() & {"strategies", "models", "transfer_models", "transfer_targets"}
    }
    maker = ReplayMaker(
        split=split,
        **lists,
        **{key: given[key] for key in given.keys() & {"preset", "fractions", "tolerance"}},
    )
    training = Training(given.get("epochs"), given.get("device"), given.get("bfloat16", False))
    training.check(maker.all_models)
    strategies = [resolve_strategy(each) for each in maker.strategies]
    return replace(
        maker,
        strategies=[
            each.with_models(list(map(training.apply, each.models))) if each.models else each
            for each in strategies
        ],
        models=[training.apply(resolve_model(model)) for model in maker.models],
        transfer_models=[training.apply(resolve_model(model)) for model in maker.transfer_models],
    )


def _steps(given: dict[str, Any]) -> list[tuple[Source, list[str] | None]]:
    """Load each release that is replayed, with the ids of the one before it."""
    later = given.get("new", given["data"])
    is_chain = isinstance(later, list) and all(isinstance(each, str | Path) for each in later)
    old = given["data"] if "new" in given else given.get("old_ids")
    steps, old_ids = [], None if old is None else load_ids(old)
    for data in later if is_chain else [later]:
        source = load(data, target=joined(given["target"]))
        if old_ids is not None:  # refuses unrelated releases before any long work
            match_old_ids(old_ids, source.materials.ids, former_ids(source.materials.table))
        steps.append((source, old_ids))
        old_ids = source.materials.ids.tolist()
    return steps


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _as_command(given: dict[str, Any]) -> str:
    """Spell the arguments as a command if they are plain, and else as a call with the rest left open."""
    shown = {key: value for key, value in given.items() if key not in ("workspace", "launchpad")}
    plain = {
        key: ",".join(map(str, _listed(value)))
        for key, value in shown.items()
        if all(isinstance(item, str | int | float | Path) for item in _listed(value))
        and len(_listed(value)) <= 30
    }
    if plain.keys() == shown.keys() and plain.keys() <= _OPTIONS:
        words = ["alw", "replay", plain.pop("data")]
        for key, value in plain.items():
            words += [f"--{key.replace('_', '-')}", *([] if shown[key] is True else [value])]
        return without_credentials(shlex.join(words))
    arguments = (f"{key}={json.dumps(shown[key], default=str) if key in plain else '...'}" for key in shown)
    return without_credentials(f"al_workflows.replay({', '.join(arguments)})".replace("=true", "=True"))
