"""The job behind one point of a learning curve."""

import logging
from hashlib import sha256

import numpy as np
import pyarrow as pa

from al_workflows.arrays import Floats
from al_workflows.evaluation.curves import head_size, measure
from al_workflows.flows.jobs import checkpointing, current_archive
from al_workflows.flows.pools import read_pool
from al_workflows.flows.side_by_side import meanwhile
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import ModelSpec
from al_workflows.stores.archive import fit_key
from al_workflows.stores.documents import Errors, RankingDoc, ScoreDoc, SplitDoc

logger = logging.getLogger(__name__)


@checkpointing()
def score_head(
    split: str, ranking: str | None, fraction: float, model: ModelSpec, seed: int, column: int = 0
) -> ScoreDoc:
    """Fit a model on the head of a ranking, and measure it on everything else.

    With no ranking, the fit is on the pool's old release. ``column`` picks among several targets.
    The key names the subset and not the ranking, so strategies share the fit on the whole pool.
    """
    archive = current_archive()
    data = archive.get(SplitDoc, split)
    if ranking is None:
        chosen = archive.blobs.get_table(data.pool)["is_old"].to_numpy()
        name = "the old release"
    else:
        order = archive.get(RankingDoc, ranking)
        chosen = np.zeros(data.n_pool, bool)
        positions = archive.blobs.get_table(order.ranks)["position"].to_numpy()
        chosen[positions[: head_size(fraction, data.n_pool)]] = True
        name = f"the first {100 * fraction:g} % by {order.strategy['name']}"
    key = fit_key("score 3", split, sha256(chosen.tobytes()).hexdigest(), model, seed, column)
    if found := archive.find(ScoreDoc, key):
        return found

    logger.info("Scoring %s on %s", model.name, name)
    tables = [archive.blobs.get_table(blob) for blob in (data.pool, data.id_test, data.ood_test)]
    pool, id_test, ood_test = (read_pool(archive, table, [model], column) for table in tables)

    def predict(features: Rows) -> Floats:
        return np.asarray_chkfinite(fitted.predict(features), np.float64) if len(features) else np.empty(0)

    with meanwhile():
        fitted = model.fit(pool.features[chosen], pool.labels[chosen], seed=seed)
        on_id, on_unused, on_ood = map(predict, (id_test.features, pool.features[~chosen], ood_test.features))
    dense = ~tables[2]["near_empty"].to_numpy()
    errors = {
        "id": measure(on_id, id_test.labels),
        "unused": measure(on_unused, pool.labels[~chosen]),
        "ood": measure(on_ood, ood_test.labels),
        "ood_dense": measure(on_ood[dense], ood_test.labels[dense]),
    }
    residuals = archive.blobs.put_table(pa.table({"residual": on_id - id_test.labels}))
    return archive.put(
        ScoreDoc(
            key=key, n_train=int(chosen.sum()), errors=Errors.model_validate(errors), id_residuals=residuals
        )
    )
