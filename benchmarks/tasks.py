"""The five tasks on which strategies are compared, split as a replay splits them."""

from functools import cache
from typing import NamedTuple

import numpy as np
from harness import data_file
from xgboost import XGBRegressor

import al_workflows
from al_workflows.evaluation.curves import head_size, measure
from al_workflows.evaluation.labels import read_targets
from al_workflows.evaluation.splits import Split
from al_workflows.features.kinds import compute_features
from al_workflows.materials import Materials
from al_workflows.models.catalog import XGB_SINGLE
from al_workflows.models.inputs import Inputs
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.ranking import Pool
from al_workflows.sources.loading import load, load_ids
from al_workflows.sources.names import match_old_ids

# XGBoost itself grows these trees, so the judge shares no code with our strategies' guides.
JUDGE = ModelSpec.from_estimator(XGBRegressor(**XGB_SINGLE.params, n_jobs=1))
TASKS = {
    "jarvis-e_form": ("jarvis_2021_sample", "e_form"),
    "jarvis-band_gap": ("jarvis_2021_sample", "band_gap"),
    "mp-bulk_modulus": ("mp_2025_elasticity", "bulk_modulus"),
    "mp-e_form": ("mp_2019", "e_form"),
    "mp-band_gap": ("mp_2019", "band_gap"),
}


class Task(NamedTuple):
    """A pool, its materials, and the two test sets."""

    materials: Materials
    pool: Pool
    id_test: Pool
    ood_test: Pool

    def rmses(self, order: np.ndarray, fraction: float, model: ModelSpec = JUDGE) -> tuple[float, float]:
        """Return the ID and OOD RMSE of a model fitted on the head of an order; NaN without an OOD set."""
        rows = np.sort(order[: head_size(fraction, len(self.pool.labels))])
        fitted = model.fit(self.pool.features[rows], self.pool.labels[rows], seed=0)
        return tuple(
            measure(fitted.predict(part.features), part.labels).rmse if len(part.labels) else np.nan
            for part in (self.id_test, self.ood_test)
        )


@cache
def _described(file: str) -> tuple[Materials, Inputs]:
    path = data_file(f"{file}.parquet")
    materials = load(path).materials
    order = materials.ids.argsort()
    features = al_workflows.featurize(path).drop(columns="material_id").loc[order].to_numpy(np.float32)
    materials = materials.take(order)
    return materials, Inputs(
        features, {"environments": compute_features(materials, "environments")[0].values}
    )


def load_task(name: str, seed: int) -> Task:
    file, target = TASKS[name]
    materials, features = _described(file)
    _, labels, reasons = read_targets(materials.table, target)
    is_old = np.ones(len(materials), bool)
    if file == "mp_2019":
        is_old, _ = match_old_ids(load_ids(data_file("mp_2018_ids.csv.gz")), materials.ids)
    e_form = materials.table["e_form"].to_numpy() if target != "bulk_modulus" else np.zeros(len(materials))
    parts = Split().apply(
        ids=materials.ids,
        compositions=materials.ids,
        is_old=is_old,
        e_form=e_form,
        reasons=reasons,
        seed=seed,
    )
    return Task(materials.take(parts.pool), *(Pool(features[rows], labels[rows]) for rows in parts[:3]))


def size_at(rmse: float, sizes: list[float], curve: list[float]) -> float:
    """Return the size at which a curve first comes down to an RMSE, interpolated in log size."""
    best_so_far = np.minimum.accumulate(curve)
    return float(np.exp(np.interp(-rmse, -best_so_far, np.log(sizes))))
