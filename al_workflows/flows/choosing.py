"""Which materials to keep, and which to calculate next."""

import logging
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
from jobflow import Flow, Maker

from al_workflows.errors import InputError
from al_workflows.evaluation.labels import label_defects, read_labels
from al_workflows.evaluation.splits import MAX_E_FORM, Split
from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.inputs import MaterialsInput, stored
from al_workflows.flows.jobs import archive_job, current_archive
from al_workflows.flows.ranking import rank_job, store_ranks
from al_workflows.flows.splitting import as_pool, split_jobs
from al_workflows.materials import dropped_table
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.growing import Selector
from al_workflows.selection.ranking import Ranking, Strategy
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.documents import DatasetDoc, FeatureSet, SelectionDoc, SplitDoc
from al_workflows.stores.feature_cache import FeatureCache

logger = logging.getLogger(__name__)


@dataclass
class PruneMaker(Maker):
    """Rank a data set and keep the head. The output has a ``ranking`` and a ``split``."""

    name: str = "prune"
    strategy: Strategy | str = "prune"
    keep: float = 0.2
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        self.strategy = resolve_strategy(self.strategy)
        if not 0 < self.keep <= 1:
            raise InputError(f"keep is a share of the data, above 0 and at most 1, not {self.keep}")

    def make(self, data: MaterialsInput, target: str) -> Flow:
        """Prune a file, a named release or a stored data set."""
        readers, dataset = stored(data)
        features, split = split_jobs(self.featurizer, dataset, target, Split("random", 0, self.max_e_form))
        ranking = rank_job(
            split.output.pool, resolve_strategy(self.strategy), seed=self.seed, fraction=self.keep
        )
        output = {"ranking": ranking.output, "split": split.output}
        return Flow([*readers, features, split, ranking], output, name=self.name)


@dataclass
class SelectMaker(Maker):
    """Choose the candidates most worth labelling. The output has a ``selection`` and a ``split``."""

    name: str = "select"
    strategy: Strategy | str = "qbc"
    n: int = 200
    max_e_form: float | None = MAX_E_FORM
    seed: int = 0
    featurizer: FeaturizeMaker = field(default_factory=FeaturizeMaker)

    def __post_init__(self) -> None:
        # One round costs little, so it gets the paper's full models.
        self.strategy = resolve_strategy(self.strategy, "paper")
        if not isinstance(self.strategy, Selector):
            raise InputError(f"{self.strategy.name} needs every label, so it cannot choose among candidates")
        if self.n < 1:
            raise InputError(f"n must be at least 1, not {self.n}")

    def make(self, data: MaterialsInput, candidates: MaterialsInput, target: str) -> Flow:
        """Learn from the labelled ``data``, and choose among ``candidates``."""
        readers, dataset = stored(data)
        features, split = split_jobs(self.featurizer, dataset, target, Split("random", 0, self.max_e_form))
        offered = self.featurizer.make(candidates)
        selection = archive_job(
            self.name,
            select_batch,
            split=split.output.key,
            candidates=offered.output,
            strategy=self.strategy,
            n=self.n,
            seed=self.seed,
        )
        output = {"selection": selection.output, "split": split.output}
        return Flow([*readers, features, split, offered, selection], output, name=self.name)


def select_batch(split: str, candidates: FeatureSet, strategy: Selector, n: int, seed: int) -> SelectionDoc:
    """Choose ``n`` candidates that are not labelled yet. Their own labels, if they have any, are not read."""
    archive = current_archive()
    key = make_key("selection 1", split, candidates.dataset, strategy, n, seed)
    if found := archive.find(SelectionDoc, key):
        return found
    known = archive.get(SplitDoc, split)
    offered = archive.get(DatasetDoc, candidates.dataset)
    ids = archive.blobs.get_table(offered.columns)["material_id"]
    facts = archive.blobs.get_table(offered.facts)
    _, features, reasons = FeatureCache(archive, candidates.method).read(
        facts["structure_hash"], dtype=np.float32
    )
    reasons[_identities(ids, facts).isin(_labelled_identities(archive, known))] = "it is labelled already"
    rows = np.flatnonzero(reasons == "")
    if len(rows) < n:
        raise InputError(
            f"cannot select {n} materials: only {len(rows)} of the {len(ids)} candidates "
            "have a usable structure and an id that is not labelled already"
        )

    logger.info("Selecting %d of %s candidates by %s", n, f"{len(rows):,}", strategy.name)
    labelled = as_pool(archive.blobs.get_table(known.pool))
    batch = strategy.select(labelled, features[rows], n=n, rng=np.random.default_rng(seed))
    ranks = store_ranks(archive, Ranking(rows[batch.positions], batch.scores, np.zeros(n, np.int64)), ids)
    dropped = archive.blobs.put_table(dropped_table(ids.to_numpy(), reasons))
    return archive.put(
        SelectionDoc(key=key, strategy=asdict(strategy), seed=seed, n_ranked=n, ranks=ranks, dropped=dropped)
    )


def _identities(ids: pa.ChunkedArray, facts: pa.Table) -> pd.Index:
    """Pair each id with its composition, since two files may number unrelated materials alike."""
    return pd.Index(ids.to_numpy() + " " + facts["composition"].to_numpy())


def _labelled_identities(archive: Archive, known: SplitDoc) -> pd.Index:
    dataset = archive.get(DatasetDoc, known.dataset)
    columns = archive.blobs.get_table(dataset.columns)
    has_label = label_defects(known.target, read_labels(columns, known.target)) == ""
    return _identities(columns["material_id"], archive.blobs.get_table(dataset.facts))[has_label]
