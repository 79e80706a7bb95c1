"""The stored results. A field that names a blob holds its key; docs/storage.md gives the columns."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from al_workflows.evaluation.curves import InformativeFraction, Metrics

FORMAT_VERSION = 1


class Result(BaseModel):
    """What every stored result has."""

    kind: ClassVar[str]

    key: str = Field(description="A hash of the inputs, the settings and the method's version.")
    format_version: int = FORMAT_VERSION
    package_version: str = version("al-workflows")
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


class DatasetDoc(Result):
    """A table of materials, sorted by id."""

    kind = "dataset"

    name: str
    note: str
    n_materials: int
    has_structures: bool = Field(description="False for a table that came with features instead.")
    columns: str = Field(description="Blob: every column but the structures.")
    facts: str = Field(description="Blob: what was derived from each structure.")
    parts: list[str] = Field(description="Blobs: the structures, part_size rows in each.")
    part_size: int


class IdsDoc(Result):
    """The ids of an old release."""

    kind = "ids"

    ids: str = Field(description="Blob.")


class FeatureShardDoc(Result):
    """Features of some structures: one piece of the feature cache."""

    kind = "features"

    method: str
    labels: list[str]
    hashes: str = Field(description="Blob: the structures' hashes.")
    rows: str = Field(description="Blob: their features, or why they have none.")


class FeatureSet(BaseModel):
    """Says that the cache holds a data set's features."""

    dataset: str
    method: str


class ReasonCount(BaseModel):
    """How many materials were dropped for one reason."""

    reason: str
    count: int


class SplitDoc(Result):
    """A data set's usable materials with their features and labels, in three parts."""

    kind = "split"

    dataset: str
    targets: list[str]
    feature_labels: list[str]
    feature_shards: list[str]
    pool: str = Field(description="Blob: the only part that a strategy is given.")
    id_test: str = Field(description="Blob.")
    ood_test: str = Field(description="Blob: the materials that are new in this release.")
    dropped: str = Field(description="Blob: each dropped material and its reason.")
    n_pool: int
    n_id_test: int
    n_id_copies: int = Field(description="ID test materials that have a copy in the pool.")
    n_ood_test: int
    n_ood_near_empty: int
    n_imputed: int = Field(description="Usable materials with an element whose data has filled holes.")
    dropped_counts: list[ReasonCount]


class RoundDoc(Result):
    """One round of a ranking, kept so that an interrupted ranking resumes."""

    kind = "round"

    placed: str = Field(description="Blob: the positions and scores.")
    threshold: float | None
    suspects: list[int] = Field(description="Positions; at most 1 % of the pool per target.")


class RankingDoc(Result):
    """Materials in order, most valuable first."""

    kind = "ranking"

    strategy: dict[str, Any]
    seed: int
    n_ranked: int
    rounds: list[str] = Field([], description="The keys of its RoundDocs.")
    ranks: str = Field(description="Blob.")
    suspects: str = Field(description="Blob: the materials whose labels look like errors.")


class SelectionDoc(RankingDoc):
    """The candidates most worth labelling."""

    kind = "selection"

    dropped: str = Field(description="Blob: each candidate that was passed over, and why.")
    cost: float | None = Field(description="Of the whole batch, if costs were weighed.")


class Errors(BaseModel):
    """One fit's errors on each set of materials; None where the set is empty."""

    id: Metrics
    unused: Metrics | None = Field(description="The rest of the pool.")
    ood: Metrics | None
    ood_dense: Metrics | None = Field(description="The OOD set without its near-empty cells.")


class ScoreDoc(Result):
    """The errors of one model fitted on one subset of a pool."""

    kind = "score"

    n_train: int
    errors: Errors
    id_residuals: str = Field(description="Blob: prediction minus label for each ID test material.")


class CheckpointDoc(Result):
    """The state of an unfinished ALIGNN fit after its latest epoch."""

    kind = "checkpoint"

    state: str = Field(description="Blob: a NumPy archive of the weights and the optimizer's moments.")


class ModelDoc(Result):
    """A trained model."""

    kind = "model"

    file: str = Field(description="Blob: the model file.")
    suspects: list[str] = Field(description="Materials left out because their labels would spoil it.")


class CurvePoint(Errors):
    """One size of a learning curve."""

    fraction: float
    n_train: int
    score: str = Field(description="The key of the ScoreDoc.")


class Curve(BaseModel):
    """One model fitted on heads of one ranking."""

    strategy: str
    model: str
    ranking: str = Field(description="The key of the RankingDoc.")
    points: list[CurvePoint]
    informative: InformativeFraction
    wild: list[str] = Field(
        [], description="ID test materials whose wild errors make up most of the whole pool's squared error."
    )


class RunDoc(Result):
    """A replay. Its key comes from its name; it has a split and curves once it has finished."""

    kind = "run"

    name: str
    group: str = Field(description="The name that it shares with the other runs of its study.")
    study: str = Field(description="A hash of the inputs and settings.")
    dataset: str
    old_ids: str | None
    source: str = Field(description="The release, or the file's name.")
    note: str
    target: str
    labelled: str = Field(description="The labels that a material needs: the target, then any that guide.")
    seed: int
    tolerance: float
    settings: dict[str, Any]
    split: SplitDoc | None = None
    curves: list[Curve] = []
    old_release: dict[str, CurvePoint] = Field(
        {}, description="Where new materials joined the pool: each model's fit on the old part alone."
    )

    @property
    def rankings(self) -> dict[tuple[str, str], list[str]]:
        """The models that were scored on each strategy and ranking key."""
        judges: dict[tuple[str, str], list[str]] = {}
        for curve in self.curves:
            judges.setdefault((curve.strategy, curve.ranking), []).append(curve.model)
        return judges


class RanksDoc(Result):
    """A page of one of a run's rankings, as plain ids for those who query the store themselves."""

    kind = "ranks"

    run: str
    source: str
    target: str
    strategy: str
    models: list[str] = Field(description="The models that were scored on this ranking.")
    settings: dict[str, Any]
    seed: int
    n_pool: int
    first_rank: int
    material_ids: list[str]


class AttemptDoc(Result):
    """The latest start of a named flow, here or on a LaunchPad."""

    kind = "attempt"

    name: str
    flow: str = Field(description="A hash of its jobs.")
    call: str = Field(description="The command that started it.")
    output: str = Field(description="JSON: the references that lead to its output.")
    hosts: list[str] = Field(description="The uuid of each start's flow, which its jobs' documents name.")
    n_jobs: int = Field(description="Not counting those that jobs add.")
    finished: bool = False
    error: str | None = None
    launchpad: str | None = Field(None, description="The file that describes it.")
    firework: int | None = Field(None, description="The id of one Firework of the workflow.")
