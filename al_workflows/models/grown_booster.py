"""Predictions of the trees that our kernels grew, equal to XGBoost's to the last bit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from al_workflows.arrays import Bytes, Floats
from al_workflows.models.binning import bins_of
from al_workflows.models.histograms import Nodes
from al_workflows.models.tree_growing import Grown
from al_workflows.models.xgboost_format import as_json
from al_workflows.parallel import kernel, slices, thread_map

_ROWS_AT_ONCE = 4000


@kernel
def _add_leaves(trees: Nodes, columns: Bytes, sums: Floats) -> None:
    """Show each split every row. In vector instructions, that beats following each row's own path."""
    places = np.empty(len(sums), np.uint8)
    for tree in trees:
        places[:] = 0
        for place, node in enumerate(tree):
            if node["gain"] > 0:
                own, left, last_bin = np.uint8(place), node["left"], node["last_bin"]
                bins = columns[node["feature"]]
                for row in range(len(sums)):
                    child = np.uint8(left + (bins[row] > last_bin))
                    places[row] = child if places[row] == own else places[row]
        for row in range(len(sums)):
            sums[row] += np.float32(tree[places[row]]["weight"])


@dataclass(frozen=True)
class GrownBooster:
    """Stands for a fitted ``XGBRegressor``, which is slow to load and so is made only on demand."""

    unfitted: Any
    stub: Any
    """From `xgboost_format.stub_document`."""
    level: float
    grown: Grown
    threads: int

    def predict(self, features: Floats) -> Floats:
        """Return one prediction for each row."""
        sums = np.full(len(features), self.level, np.float32)

        def add(part: slice) -> None:
            _add_leaves(self.grown.trees, bins_of(features[part], self.grown.edges), sums[part])

        thread_map(add, slices(len(sums), _ROWS_AT_ONCE), threads=self.threads)
        return sums

    @cached_property
    def regressor(self) -> Any:
        """The same model as an ``XGBRegressor``."""
        self.unfitted.load_model(as_json(self.stub, self.grown))
        return self.unfitted

    def get_booster(self) -> Any:
        """Return XGBoost's own form of the trees."""
        return self.regressor.get_booster()

    def apply(self, features: Floats) -> Any:
        """Return the leaf that each row reaches in each tree."""
        return self.regressor.apply(features)
