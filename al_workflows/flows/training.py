"""Training a model to keep."""

import logging
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pyarrow as pa
from jobflow import Flow, Maker

from al_workflows.errors import InputError, as_seed
from al_workflows.evaluation.splits import MAX_E_FORM, Split
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, checkpointing, current_archive, fitting
from al_workflows.flows.pools import read_pool
from al_workflows.flows.splitting import split_job
from al_workflows.materials import SYMBOLS, element_fractions
from al_workflows.models.catalog import ModelLike, resolve_model
from al_workflows.models.inputs import Inputs
from al_workflows.models.saving import ModelHeader, n_set_aside, train_to_bytes
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.screening import implausible
from al_workflows.selection.suspects import find_spoilers
from al_workflows.stores.archive import fit_key
from al_workflows.stores.datasets import get_listing, rows_in
from al_workflows.stores.documents import ModelDoc, SplitDoc

logger = logging.getLogger(__name__)

_ENOUGH_TO_LEARN = 20


@dataclass
class TrainMaker(Maker):
    """Fit a model on all usable materials. The output has a ``model`` and a ``split``."""

    name: str = "train"
    model: ModelLike = "ensemble"
    max_e_form: float | None = MAX_E_FORM
    keep_suspects: bool = False
    """Learn even from the suspect labels that would spoil the model."""
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.seed = as_seed(self.seed)
        self.model = resolve_model(self.model)

    def make(self, data: MaterialsInput, target: str) -> Flow:
        """Train on a file, a named release or a stored data set."""
        readers, dataset = stored(data, target=target)
        spec = resolve_model(self.model)
        features = self.featurizer.job_for(dataset, target, models=[spec])
        split = split_job(features.output, target, Split("random", 0, self.max_e_form))
        model = archive_job(
            fitting(f"train {spec.name}", [spec]),
            train_model,
            split=split.output.key,
            model=spec,
            keep_suspects=self.keep_suspects,
            seed=self.seed,
        )
        output = {"model": model.output, "split": split.output}
        return Flow([*readers, features, split, model], output, name=self.name)


@checkpointing()
def train_model(split: str, model: ModelSpec, keep_suspects: bool, seed: int) -> ModelDoc:
    """Fit a model on the pool of a split."""
    archive = current_archive()
    key = fit_key("model 5", split, model, keep_suspects, seed)
    if found := archive.find(ModelDoc, key):
        return found
    data = archive.get(SplitDoc, split)
    if len(data.targets) > 1:
        raise InputError(f"a model learns one target; name one of {', '.join(data.targets)}")
    pool, suspects = archive.blobs.get_table(data.pool), []
    if not keep_suspects:
        logger.info("Looking for wrong labels")
        descriptors, labels, _ = read_pool(archive, pool, [])
        spoils = find_spoilers(np.asarray(descriptors), labels, rng=np.random.default_rng(seed))
        if suspects := pool["material_id"].filter(spoils).to_pylist():
            pool = pool.filter(~spoils)
    logger.info("Training %s on %s materials", model.name, f"{len(pool):,}")
    features, labels, _ = read_pool(archive, pool, [model])
    if not isinstance(features, Inputs):
        model = replace(model, reads="descriptors")
    n_rows = len(pool) - n_set_aside(model, len(pool))
    columns, facts = get_listing(archive, data.dataset)
    facts = facts.take(rows_in(columns, pool))
    header = ModelHeader(
        model, data.targets[0], data.feature_labels, n_rows, seed, _elements(facts), _lacks_implausible(facts)
    )
    content = train_to_bytes(header, features, labels)
    return archive.put(ModelDoc(key=key, file=archive.blobs.put(content), suspects=suspects))


def _elements(facts: pa.Table) -> list[str] | None:
    """Return the elements of some rows, or None if any has no composition, as a table of features may not."""
    held = element_fractions(facts["composition"].unique().to_pylist()) > 0
    return list(compress(SYMBOLS, held.any(axis=0))) if held.any(axis=1).all() else None


def _lacks_implausible(facts: pa.Table) -> bool:
    volumes = facts["volume_per_site"].to_numpy()
    reasons = implausible(volumes, facts["elemental_volume"].to_numpy())
    return bool(np.isfinite(volumes).all() and np.sum(reasons != "") < _ENOUGH_TO_LEARN)
