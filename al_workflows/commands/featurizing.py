"""``alw featurize``."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from al_workflows.commands.delivery import deliver
from al_workflows.features.custom import describe_with
from al_workflows.features.descriptors import describe
from al_workflows.features.elements import has_imputed_data
from al_workflows.features.table import Features
from al_workflows.materials import Materials, dropped_table
from al_workflows.sources.export import check_output
from al_workflows.sources.loading import Data, load

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer

logger = logging.getLogger(__name__)


def featurize(
    data: Data,
    *,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Compute the paper's 273 descriptors, equal to matminer's.

    Parameters
    ----------
    data
        A Parquet file, a named release, a data frame, or pymatgen structures in a list or keyed by id.
    output
        A file to write; its extension picks the format.
    featurizer
        A matminer featurizer to use instead.
    workspace
        Where features are cached. Data that is in memory is cached only if this is given.

    Returns
    -------
    pandas.DataFrame
        ``material_id`` and the features, indexed by position in the input. A structure that fails has no
        row; ``attrs["dropped"]`` gives its reason.
    """
    check_output(output, inputs=[data])
    materials, (labels, values, reasons) = features_of(data, featurizer, workspace)
    good = np.flatnonzero(reasons == "")
    if featurizer is None and (imputed := has_imputed_data(materials)[good].sum()):
        logger.warning(
            "Materials with an element whose missing data was filled by the mean: %s", f"{imputed:,}"
        )
    frame = pd.DataFrame(values if len(good) == len(values) else values[good], good, labels, copy=False)
    frame.insert(0, "material_id", materials.ids[good])
    return deliver(frame, dropped_table(materials.ids, reasons), output)


def features_of(
    data: Data, featurizer: "BaseFeaturizer | None", workspace: str | Path | None
) -> tuple[Materials, Features]:
    """Return materials and their features, in the order of the input."""
    source = load(data)
    if featurizer is not None:
        return source.materials, describe_with(featurizer, source.materials)
    if workspace is None and not isinstance(data, str | Path):
        return source.materials, describe(source.materials)

    # Importing jobflow takes longer than featurizing thousands of structures.
    from al_workflows.commands.staging import stage
    from al_workflows.flows.jobs import run_here
    from al_workflows.stores.feature_cache import FeatureCache
    from al_workflows.stores.workspace import open_archive

    with open_archive(workspace) as archive:
        (dataset,), maker = stage(archive, source)
        method = run_here(maker.make(dataset), archive).method
        return source.materials, FeatureCache(archive, method).read(source.materials.structure_hashes)
