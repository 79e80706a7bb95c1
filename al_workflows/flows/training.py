"""Training a model to keep."""

import logging
from dataclasses import dataclass, field

from jobflow import Flow, Maker

from al_workflows.errors import InputError
from al_workflows.evaluation.splits import MAX_E_FORM, Split
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.flows.splitting import as_pool, split_jobs
from al_workflows.models.catalog import ModelLike, resolve_model
from al_workflows.models.saving import ModelHeader, train_to_bytes
from al_workflows.models.spec import ModelSpec
from al_workflows.stores.archive import make_key
from al_workflows.stores.documents import ModelDoc, SplitDoc

logger = logging.getLogger(__name__)


@dataclass
class TrainMaker(Maker):
    """Fit a model on all usable materials. The output has a ``model`` and a ``split``."""

    name: str = "train"
    model: ModelLike = "ensemble"
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.model = resolve_model(self.model)

    def make(self, data: MaterialsInput, target: str) -> Flow:
        """Train on a file, a named release or a stored data set."""
        readers, dataset = stored(data)
        features, split = split_jobs(self.featurizer, dataset, target, Split("random", 0, self.max_e_form))
        spec = resolve_model(self.model)
        model = archive_job(
            f"train {spec.name}", train_model, split=split.output.key, model=spec, seed=self.seed
        )
        output = {"model": model.output, "split": split.output}
        return Flow([*readers, features, split, model], output, name=self.name)


def train_model(split: str, model: ModelSpec, seed: int) -> ModelDoc:
    """Fit a model on the pool of a split."""
    archive = current_archive()
    key = make_key("model 1", split, model, seed)
    if found := archive.find(ModelDoc, key):
        return found
    data = archive.get(SplitDoc, split)
    if len(data.targets) > 1:
        raise InputError(f"a model learns one target; name one of {', '.join(data.targets)}")
    logger.info("Training %s on %s materials", model.name, f"{data.n_pool:,}")
    header = ModelHeader(model, data.targets[0], data.feature_labels, data.n_pool, seed)
    features, labels, _ = as_pool(archive.blobs.get_table(data.pool))
    content = train_to_bytes(header, features, labels)
    return archive.put(ModelDoc(key=key, file=archive.blobs.put(content)))
