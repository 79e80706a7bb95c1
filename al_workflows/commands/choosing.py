"""``alw prune`` and ``alw select``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from al_workflows.commands.delivery import deliver
from al_workflows.commands.staging import stage
from al_workflows.evaluation.splits import MAX_E_FORM
from al_workflows.flows.choosing import PruneMaker, SelectMaker
from al_workflows.flows.jobs import run_here
from al_workflows.materials import dropped_table
from al_workflows.selection.ranking import Strategy
from al_workflows.sources.export import check_output
from al_workflows.sources.loading import Data, load
from al_workflows.stores.queries import ranked_materials
from al_workflows.stores.workspace import open_archive

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer


def prune(
    data: Data,
    *,
    target: str,
    keep: float = 0.2,
    strategy: str | Strategy = "prune",
    seed: int = 0,
    max_e_form: float | None = MAX_E_FORM,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Return the most informative part of a labelled data set.

    Parameters
    ----------
    data
        A Parquet file, a named release or a data frame.
    target
        The column to learn.
    keep
        The share of the usable materials to return.
    strategy
        A name, which gets the ``fast`` preset's settings, or a `Strategy`.
    seed
        The same seed gives the same ranking.
    max_e_form
        Materials with a higher formation energy, in eV/atom, are dropped. None keeps them.
    output, featurizer, workspace
        As for `featurize`.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, ``rank`` (1 is the most valuable), and each material's own columns, so that the
        frame is ``data`` for any other command. ``attrs["dropped"]`` gives the unusable materials.
    """
    check_output(output, inputs=[data])
    maker = PruneMaker(strategy=strategy, keep=keep, max_e_form=max_e_form, seed=seed)
    source = load(data, target=target)
    with open_archive(workspace) as archive:
        (dataset,), features = stage(archive, source, featurizer=featurizer)
        result = run_here(replace(maker, featurizer=features).make(dataset, target), archive)
        kept = ranked_materials(archive, result["ranking"], dataset.key)
        return deliver(kept, archive.blobs.get_table(result["split"].dropped), output)


def select(
    data: Data,
    *,
    candidates: Data,
    target: str,
    n: int = 200,
    strategy: str | Strategy = "qbc",
    seed: int = 0,
    max_e_form: float | None = MAX_E_FORM,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Return the candidates whose labels would teach a model most.

    Parameters
    ----------
    data
        The materials that are labelled already.
    candidates
        Structures to choose from. Those whose id has a label in ``data`` are passed over.
    target
        The column of ``data`` to learn.
    n
        How many to choose.
    strategy
        A name, which gets the ``paper`` preset's models, or a `Selector`.
    seed, max_e_form, output, featurizer, workspace
        As for `prune`.

    Returns
    -------
    pandas.DataFrame
        The columns that `prune` returns.
    """
    check_output(output, inputs=[data, candidates])
    maker = SelectMaker(strategy=strategy, n=n, max_e_form=max_e_form, seed=seed)
    sources = load(data, target=target), load(candidates, id_prefix="candidate-")
    with open_archive(workspace) as archive:
        (known, offered), features = stage(archive, *sources, featurizer=featurizer)
        result = run_here(replace(maker, featurizer=features).make(known, offered, target), archive)
        chosen = ranked_materials(archive, result["selection"], offered.key)
        ids, reasons = [], []
        for part, role in (("split", "not learned from"), ("selection", "not a candidate")):
            dropped = archive.blobs.get_table(result[part].dropped).to_pydict()
            ids += dropped["material_id"]
            reasons += [f"{role}, as {reason}" for reason in dropped["reason"]]
        return deliver(chosen, dropped_table(ids, reasons), output)
