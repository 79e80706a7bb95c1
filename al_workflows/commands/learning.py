"""``alw train`` and ``alw predict``."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from al_workflows.arrays import Floats, Ints
from al_workflows.atomic import replacing
from al_workflows.commands.delivery import deliver, list_dropped, with_suspects
from al_workflows.commands.featurizing import features_of
from al_workflows.commands.running import LaunchPadLike, Submission, open_runner
from al_workflows.commands.staging import stage
from al_workflows.errors import InputError, first_few
from al_workflows.evaluation.labels import single_target
from al_workflows.evaluation.splits import MAX_E_FORM
from al_workflows.features.elements import elemental_volumes
from al_workflows.features.table import Features
from al_workflows.flows.training import TrainMaker
from al_workflows.materials import Materials, dropped_table
from al_workflows.models.catalog import ModelLike, Training, resolve_model
from al_workflows.models.inputs import Inputs, Rows
from al_workflows.models.saving import TrainedModel
from al_workflows.parallel import slices
from al_workflows.selection.screening import implausible
from al_workflows.sources.export import check_output
from al_workflows.sources.loading import Data, load

if TYPE_CHECKING:
    from matminer.featurizers.base import BaseFeaturizer

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 65_536  # a model copies its rows several times


def train(
    data: Data,
    *,
    target: str,
    model: ModelLike = "ensemble",
    seed: int = 0,
    max_e_form: float | None = MAX_E_FORM,
    keep_suspects: bool = False,
    epochs: int | None = None,
    device: str | None = None,
    bfloat16: bool = False,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    launchpad: LaunchPadLike = False,
    workspace: str | Path | None = None,
) -> TrainedModel | Submission:
    """Fit a model on every usable material.

    Parameters
    ----------
    data, target, seed, max_e_form, featurizer, launchpad, workspace
        As for `prune`.
    model
        A name, or any scikit-learn regressor.
    keep_suspects
        Learn even from the labels that look wrong enough to spoil the model.
    epochs, device, bfloat16
        For ``alignn``: 50 epochs by default, on CUDA if it is there and else on the CPU, in float32.
    output
        The model file to write. It holds no pickle.
    """
    check_output(output, inputs=[data], formats=())
    training = Training(epochs, device, bfloat16)
    training.check([model := training.apply(resolve_model(model))])
    maker = TrainMaker(model=model, max_e_form=max_e_form, keep_suspects=keep_suspects, seed=seed)
    source = load(data, target=target)
    target = single_target(source.materials.table, target)
    with open_runner(workspace, launchpad) as runner:
        archive = runner.archive
        (dataset,), features = stage(archive, source, featurizer=featurizer)
        result = runner.run(replace(maker, featurizer=features).make(dataset, target))
        if isinstance(result, Submission):
            return result
        content = archive.blobs.get(result["model"].file)
        if output is not None:
            with replacing(Path(output).expanduser()) as scratch:
                scratch.write_bytes(content)
        unusable = archive.blobs.get_table(result["split"].dropped)
        list_dropped(with_suspects(unusable, result["model"].suspects), output)
    return TrainedModel.from_bytes(content)


def predict(
    model: TrainedModel | str | Path,
    data: Data,
    *,
    device: str | None = None,
    output: str | Path | None = None,
    featurizer: "BaseFeaturizer | None" = None,
    workspace: str | Path | None = None,
) -> pd.DataFrame:
    """Predict a trained model's target.

    Parameters
    ----------
    model
        What `train` returned, or the file that it wrote.
    device
        As for `train`.
    data, output, workspace
        As for `featurize`.
    featurizer
        The featurizer that the model was trained with, if that was not the default.

    Returns
    -------
    pandas.DataFrame
        ``material_id``, the target, and the ends of its 90 % interval as ``TARGET_low`` and ``TARGET_high``.
        The rows and index are those that `featurize` gives.
    """
    check_output(output, inputs=[model, data])
    if not isinstance(model, TrainedModel):
        if not Path(model).expanduser().is_file():
            raise InputError(f"there is no model file named {str(model)!r}")
        model = TrainedModel.from_bytes(Path(model).expanduser().read_bytes(), origin=str(model))
    spec = model.header.spec
    Training(device=device).check([spec])
    if device and spec.is_network:
        model.estimator.set_params(device=device)
    materials, [(labels, values, reasons), *extras] = cast(
        "tuple[Materials, list[Features]]", features_of(data, featurizer, workspace, models=[spec])
    )
    if list(labels) != model.header.feature_labels:
        raise InputError(
            f"the model was trained on other features ({first_few(model.header.feature_labels, 3)}): "
            "pass the same featurizer to al_workflows.predict"
        )
    inputs: Rows = values.astype(np.float32)
    if spec.reads != "descriptors":
        if not materials.has_structures:
            raise InputError(f"this {spec.name} model needs structures, and the table has only features")
        (more,) = extras
        inputs = Inputs(np.asarray(inputs), {spec.reads: more.values})
        reasons = np.where(reasons == "", more.reasons, reasons)
    good = np.flatnonzero(reasons == "")
    columns = [model.header.target + end for end in ("", "_low", "_high")]
    unseen = _unseen_shares(model, materials, good)
    predictions = np.empty((len(good), len(columns)))
    for part in slices(len(good), _ROWS_AT_ONCE):
        predictions[part] = model.predict(inputs[good[part]], unseen[part])
    frame = pd.DataFrame(predictions, good, columns)
    frame.insert(0, "material_id", materials.ids[good])
    return deliver(frame, dropped_table(materials.ids, reasons), output)


def _unseen_shares(model: TrainedModel, materials: Materials, rows: Ints) -> Floats:
    """Return the share of each row's atoms that are unlike any in the training set, and warn of them."""
    by_element = model.unseen_shares(materials.compositions())[rows]
    # No feature tells a cell's scale, so the model cannot see for itself that these are new.
    is_implausible = implausible(materials.volumes_per_site(), elemental_volumes(materials))[rows] != ""
    by_cell = is_implausible & model.header.lacks_implausible
    effect = "a wide interval" if model.intervals else "a doubtful prediction"
    for cause, shares in (
        ("an element that the model has never seen", by_element),
        ("a nearly empty or far too small cell, unlike the training set", by_cell),
    ):
        if len(ids := materials.ids[rows][shares > 0]):
            listed = f"{len(ids):,} ({first_few(ids, 3)})"
            logger.warning("Materials with %s, and so %s: %s", cause, effect, listed)
    return np.where(by_cell, 1, by_element)
