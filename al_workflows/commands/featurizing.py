"""``alw featurize``."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from al_workflows.commands.delivery import deliver
from al_workflows.features.custom import describe_with
from al_workflows.features.elements import has_imputed_data
from al_workflows.features.kinds import KINDS, compute_features
from al_workflows.features.table import Features
from al_workflows.materials import Materials, dropped_table
from al_workflows.models.inputs import extra_kinds
from al_workflows.sources.export import check_output
from al_workflows.sources.loading import Data, load

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer

    from al_workflows.commands.running import LaunchPadLike, Submission
    from al_workflows.models.spec import ModelSpec

logger = logging.getLogger(__name__)


def featurize(
    data: Data,
    *,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    launchpad: "LaunchPadLike" = False,
    workspace: str | Path | None = None,
) -> "pd.DataFrame | Submission":
    """Compute the paper's 273 descriptors, equal to matminer's.

    Parameters
    ----------
    data
        A file, a folder, a named release, a data frame, a maggma store, or structures in a list or by id.
    output
        A file to write; its extension picks the format.
    featurizer
        A matminer featurizer to use instead.
    launchpad
        Send the work to FireWorks, and return a `Submission` until it is done: the LaunchPad's file, or
        True for the one that FireWorks finds itself.
    workspace
        A folder for results, or a ``jobflow.yaml``. Data that is in memory is cached only if this is given.

    Returns
    -------
    pandas.DataFrame
        ``material_id`` and the features, indexed by position in the input. A structure that fails has no
        row; ``attrs["dropped"]`` gives its reason.
    """
    check_output(output, inputs=[data])
    if not isinstance(result := features_of(data, featurizer, workspace, launchpad), tuple):
        return result
    materials, [(labels, values, reasons)] = result
    good = np.flatnonzero(reasons == "")
    if featurizer is None and (imputed := has_imputed_data(materials)[good].sum()):
        logger.warning(
            "Materials with an element whose missing data was filled by the mean: %s", f"{imputed:,}"
        )
    frame = pd.DataFrame(values if len(good) == len(values) else values[good], good, labels, copy=False)
    frame.insert(0, "material_id", materials.ids[good])
    return deliver(frame, dropped_table(materials.ids, reasons), output)


def features_of(
    data: Data,
    featurizer: "BaseFeaturizer | None",
    workspace: str | Path | None,
    launchpad: "LaunchPadLike" = False,
    *,
    models: "Sequence[ModelSpec]" = (),
) -> "tuple[Materials, list[Features]] | Submission":
    """Return materials, their descriptors and then what else ``models`` read, in the order of the input."""
    source = load(data)
    materials = source.materials
    extras = extra_kinds(models) * materials.has_structures
    if featurizer is not None:
        more = compute_features(materials, *extras) if extras else []
        return materials, [describe_with(featurizer, materials), *more]
    if workspace is None and not launchpad and not isinstance(data, str | Path):
        return materials, compute_features(materials, "descriptors", *extras)

    # Importing jobflow takes longer than featurizing thousands of structures.
    from al_workflows.commands.running import Submission, open_runner
    from al_workflows.commands.staging import stage
    from al_workflows.stores.feature_cache import FeatureCache

    with open_runner(workspace, launchpad) as runner:
        (dataset,), maker = stage(runner.archive, source)
        if isinstance(result := runner.run(maker.make(dataset, models)), Submission):
            return result
        return materials, [
            FeatureCache(runner.archive, KINDS[kind].method_name()).read(materials.structure_hashes)
            for kind in ("descriptors", *extras)
        ]
