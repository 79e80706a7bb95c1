"""The jobs that record a replay as begun and as finished."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from al_workflows.errors import InputError
from al_workflows.evaluation.curves import informative_fraction
from al_workflows.evaluation.labels import single_target
from al_workflows.evaluation.validation import are_dominant
from al_workflows.flows.inputs import Key
from al_workflows.flows.jobs import current_archive
from al_workflows.parallel import slices
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.documents import (
    Curve,
    CurvePoint,
    DatasetDoc,
    RankingDoc,
    RanksDoc,
    RunDoc,
    ScoreDoc,
    SplitDoc,
)
from al_workflows.stores.queries import run_key

_IDS_PER_PAGE = 5000


class RunInputs(NamedTuple):
    """What a run is about, and what it is called."""

    dataset: Key
    old_ids: Key | None
    target: str
    name: str | None
    group: str | None


def check_name(name: str) -> None:
    """Refuse a name that could not be part of a file's."""
    if not re.fullmatch(r"\w[\w.+-]{0,199}", name):
        raise InputError(f"a run's name is up to 200 letters, digits and . + - _, not {name!r}")


def as_name(*parts: str) -> str:
    """Join any texts into a valid name."""
    return re.sub(r"[^\w.+]+", "-", "-".join(part[:40] for part in parts)).lstrip("-.+")


def stem(source: str) -> str:
    """Return a file's or release's name without its extensions."""
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", source)


def other_targets(target: str, transfer_targets: Sequence[str]) -> list[str]:
    """Return the guiding targets that are not the run's own."""
    return [other for other in transfer_targets if other.casefold() != target.casefold()]


def open_run(settings: dict[str, Any], archive: Archive | None = None, **given: Any) -> RunDoc:
    """Record a run, given its `RunInputs`, as begun. Another finished run keeps its name."""
    archive, inputs = archive or current_archive(), RunInputs(**given)
    data = archive.get(DatasetDoc, str(inputs.dataset))
    columns = archive.blobs.get_table(data.columns)
    wanted = [inputs.target, *other_targets(inputs.target, settings["transfer_targets"])]
    target, *others = (single_target(columns, name) for name in wanted)
    study = make_key("study", data.key, target, inputs.old_ids, settings)
    name = inputs.name or as_name(stem(data.name), target, study[:6])
    earlier = archive.find(RunDoc, run_key(name))
    if earlier and earlier.study == study:
        return earlier
    if earlier and earlier.curves:
        raise InputError(f"a finished run named {name!r} has other data or settings: choose another name")
    run = RunDoc(
        key=run_key(name),
        name=name,
        group=inputs.group or name,
        study=study,
        dataset=data.key,
        old_ids=inputs.old_ids,
        source=data.name,
        note=data.note,
        target=target,
        labelled=",".join([target, *others]),
        seed=settings["seed"],
        tolerance=settings["tolerance"],
        settings=settings,
    )
    return archive.put(run)


def close_run(run: RunDoc, split: str, arms: list[dict[str, Any]], old_release: dict[str, str]) -> RunDoc:
    """Gather each arm's scores into a curve, and record the run as finished."""
    archive = current_archive()
    earlier = archive.find(RunDoc, run.key)
    if earlier and earlier.curves:
        if earlier.study != run.study:
            raise InputError(
                f"another run took the name {run.name!r} meanwhile: repeat this one under another name"
            )
        return earlier
    data = archive.get(SplitDoc, split)
    id_test = archive.blobs.get_table(data.id_test)
    groups = id_test["group"].to_numpy()
    fractions = run.settings["fractions"]
    curves = []
    for arm in arms:
        scores = [archive.get(ScoreDoc, key) for key in arm["scores"]]
        residuals = np.array([archive.blobs.get_table(score.id_residuals)["residual"] for score in scores])
        informative = informative_fraction(
            np.array(fractions), residuals, groups=groups, tolerance=run.tolerance, seed=run.seed
        )
        points = list(map(_point, scores, fractions, strict=True))
        curves.append(
            Curve(
                strategy=arm["strategy"],
                model=arm["model"],
                ranking=arm["ranking"],
                points=points,
                informative=informative,
                wild=id_test["material_id"].filter(are_dominant(residuals[-1])).to_pylist(),
            )
        )
    old = {model: archive.get(ScoreDoc, key) for model, key in old_release.items()}
    on_old = {model: _point(score, score.n_train / data.n_pool) for model, score in old.items()}
    finished = run.model_copy(update={"split": data, "curves": curves, "old_release": on_old})
    _list_ranks(archive, finished)
    return archive.put(finished)


def _point(score: ScoreDoc, fraction: float) -> CurvePoint:
    return CurvePoint(fraction=fraction, n_train=score.n_train, score=score.key, **dict(score.errors))


def _list_ranks(archive: Archive, run: RunDoc) -> None:
    for (strategy, key), models in run.rankings.items():
        ranking = archive.get(RankingDoc, key)
        ids = archive.blobs.get_table(ranking.ranks)["material_id"]
        for page in slices(len(ids), _IDS_PER_PAGE):
            archive.put(
                RanksDoc(
                    key=make_key("ranks", run.name, strategy, key, page.start),
                    run=run.name,
                    source=run.source,
                    target=run.target,
                    strategy=strategy,
                    models=models,
                    settings=ranking.strategy,
                    seed=run.seed,
                    n_pool=len(ids),
                    first_rank=page.start + 1,
                    material_ids=ids[page].to_pylist(),
                )
            )
