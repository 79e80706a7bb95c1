"""``alw prune`` and ``alw select``."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from al_workflows.commands.delivery import deliver, joined, with_suspects
from al_workflows.commands.running import LaunchPadLike, Submission, open_runner
from al_workflows.commands.staging import stage
from al_workflows.errors import InputError
from al_workflows.evaluation.labels import read_targets
from al_workflows.evaluation.splits import MAX_E_FORM
from al_workflows.flows.pruning import PruneMaker
from al_workflows.flows.selecting import Batch, SelectMaker
from al_workflows.materials import dropped_table
from al_workflows.models.catalog import ModelLike, Training, resolve_model
from al_workflows.selection.catalog import resolve_selector, resolve_strategy
from al_workflows.selection.ranking import Strategy
from al_workflows.selection.reduction import ErrorReduction
from al_workflows.sources.export import STRUCTURE_FORMATS, check_output
from al_workflows.sources.loading import Data, load
from al_workflows.stores.queries import ranked_materials

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer

logger = logging.getLogger(__name__)


def prune(
    data: Data,
    *,
    target: str | Sequence[str],
    keep: float | None = None,
    strategy: str | Strategy = "error-reduction",
    keep_suspects: bool = False,
    seed: int = 0,
    max_e_form: float | None = MAX_E_FORM,
    guide: ModelLike | Sequence[ModelLike] | None = None,
    epochs: int | None = None,
    device: str | None = None,
    bfloat16: bool = False,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    launchpad: LaunchPadLike = False,
    workspace: str | Path | None = None,
) -> pd.DataFrame | Submission:
    """Return the most informative part of a labelled data set.

    Parameters
    ----------
    data
        Any input: a file, a folder, a named release, a data frame or a maggma store.
    target
        The column to learn, or several that one subset must serve.
    keep
        The share of the usable materials to return. By default a tenth is held out, and the result is the
        smallest subset of the rest with which ``xgb-fast`` stays within 10 % of its full RMSE.
    strategy
        A name, which gets the ``fast`` preset's settings, or a `Strategy`.
    keep_suspects
        Rank even the labels that look wrong, as all strategies but ``error-reduction`` always do.
    seed
        The same seed gives the same ranking.
    max_e_form
        Materials with a higher formation energy, in eV/atom, are dropped. None keeps them.
    guide
        The strategy's model, in place of its own; for ``qbc``, the committee.
    epochs, device, bfloat16
        As for `train`, if a guide is ``alignn``.
    output, featurizer, launchpad, workspace
        As for `featurize`.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, ``rank`` (1 is the most valuable), and each material's own columns, so that the
        frame is ``data`` for any other command. ``attrs["dropped"]`` gives the materials that are unusable
        or whose labels are suspect.
    """
    check_output(output, inputs=[data], formats=STRUCTURE_FORMATS)
    strategy = _guided(resolve_strategy(strategy), guide, Training(epochs, device, bfloat16))
    if keep_suspects and isinstance(strategy, ErrorReduction):
        strategy = replace(strategy, keep_suspects=True)
    maker = PruneMaker(strategy=strategy, keep=keep, max_e_form=max_e_form, seed=seed)
    target = joined(target)
    source = load(data, target=target)
    with open_runner(workspace, launchpad) as runner:
        archive = runner.archive
        (dataset,), features = stage(archive, source, featurizer=featurizer)
        result = runner.run(replace(maker, featurizer=features).make(dataset, target))
        if isinstance(result, Submission):
            return result
        kept = result["kept"]
        split = result["split"]
        ranking = result["ranking"]
        frame = ranked_materials(archive, ranking, dataset.key, head=kept.n)
        suspects = archive.blobs.get_table(ranking.suspects)["material_id"].to_pandas()
        suspects = [*suspects[~suspects.isin(frame["material_id"])], *kept.suspects]
        dropped = with_suspects(archive.blobs.get_table(split.dropped), suspects)
    n_held_out = split.n_id_test - len(kept.suspects)
    for name, rmse, full in zip(split.targets, kept.rmses, kept.full_rmses, strict=False):
        logger.warning(
            "%s: xgb-fast has an RMSE of %.3g with these %s materials and %.3g with all %s, on %s held out",
            *(name, rmse, f"{kept.n:,}", full, f"{kept.n_full:,}", f"{n_held_out:,}"),
        )
    return deliver(frame, dropped, output, split.targets)


def select(
    data: Data | None = None,
    *,
    candidates: Data,
    target: str | Sequence[str] | None = None,
    n: int | None = None,
    budget: float | None = None,
    cost: str | None = None,
    keep_implausible: bool = False,
    strategy: str | Strategy = "variance-reduction",
    seed: int = 0,
    max_e_form: float | None = MAX_E_FORM,
    guide: ModelLike | Sequence[ModelLike] | None = None,
    epochs: int | None = None,
    device: str | None = None,
    bfloat16: bool = False,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    launchpad: LaunchPadLike = False,
    workspace: str | Path | None = None,
) -> pd.DataFrame | Submission:
    """Return the candidates whose labels would teach a model most.

    Parameters
    ----------
    data
        The materials that are labelled already, if there are any.
    candidates
        Structures to choose from. Labelled materials and their copies are passed over.
    target
        The column of ``data`` to learn, or several.
    n
        How many to choose: 200 by default, or as many as the budget pays for.
    budget
        The most that the batch may cost. Candidates are then valued per unit of cost.
    cost
        The column of ``candidates`` that holds each one's cost; by default, its number of sites cubed.
    keep_implausible
        Let nearly empty and far too small cells be chosen.
    strategy
        A name, which gets the ``paper`` preset's settings, or a `Selector`.
    seed, max_e_form, guide, epochs, device, bfloat16, output, featurizer, launchpad, workspace
        As for `prune`.

    Returns
    -------
    pandas.DataFrame
        The columns that `prune` returns.
    """
    check_output(output, inputs=[data, candidates], formats=STRUCTURE_FORMATS)
    strategy = _guided(resolve_selector(strategy), guide, Training(epochs, device, bfloat16))
    maker = SelectMaker(
        strategy=strategy, batch=Batch(n, budget, cost, keep_implausible), max_e_form=max_e_form, seed=seed
    )
    target = None if target is None else joined(target)
    sources = [load(candidates, id_prefix="candidate-")]
    if data is not None:
        if target is None:
            raise InputError("name the column to learn with --target, such as e_form or band_gap")
        known = load(data, target=target)
        if (read_targets(known.materials.table, target).reasons == "").any():
            sources.append(known)
        else:
            logger.warning("%s has no usable %s label, so nothing is learned from it", known.name, target)

    with open_runner(workspace, launchpad) as runner:
        archive = runner.archive
        (offered, *labelled), features = stage(archive, *sources, featurizer=featurizer)
        flow = replace(maker, featurizer=features).make(labelled[0] if labelled else None, offered, target)
        if isinstance(result := runner.run(flow), Submission):
            return result
        chosen = ranked_materials(archive, result["selection"], offered.key)
        ids, reasons = [], []
        for part, role in (("split", "not learned from"), ("selection", "not a candidate")):
            if result[part] is not None:
                dropped = archive.blobs.get_table(result[part].dropped).to_pydict()
                ids += dropped["material_id"]
                reasons += [f"{role}, as {reason}" for reason in dropped["reason"]]
    if result["selection"].cost is not None:
        logger.warning("The batch costs %.6g (%s)", result["selection"].cost, cost or "sites cubed")
    return deliver(chosen, dropped_table(ids, reasons), output)


def _guided(
    strategy: Strategy, guide: ModelLike | Sequence[ModelLike] | None, training: Training
) -> Strategy:
    given = strategy.models if guide is None else guide if isinstance(guide, list | tuple) else [guide]
    models = [training.apply(resolve_model(model)) for model in given]  # type: ignore[arg-type]
    training.check(models)
    return strategy.with_models(models) if models else strategy
