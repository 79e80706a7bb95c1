"""A campaign's state, and how it opens and closes a round."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from al_workflows.arrays import Floats, Ints, rmse
from al_workflows.dft.calibration import MIN_MATERIALS, Calibration, calibrate, covering
from al_workflows.dft.catalog import LOOKUP, GivenLabels
from al_workflows.dft.recipe import Recipe
from al_workflows.errors import InputError, first_few
from al_workflows.evaluation.labels import read_targets
from al_workflows.evaluation.validation import hide_progress
from al_workflows.flows.dft.campaign_settings import Limits, Sampling
from al_workflows.flows.dft.labelling import Plan
from al_workflows.flows.dft.orders import Planner, label_rows
from al_workflows.flows.offers import Offer, read_offer
from al_workflows.materials import SYMBOLS, dropped_table, element_fractions, holds_any, site_cost
from al_workflows.models.inputs import stack
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.growing import MIN_START, Selector
from al_workflows.selection.ranking import Pool
from al_workflows.selection.suspects import find_spoilers
from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.batches import get_orders, get_rounds, put_orders
from al_workflows.stores.datasets import get_listing, take_materials
from al_workflows.stores.dft_documents import BatchDoc, CalculationDoc, CampaignDoc, Order, Role
from al_workflows.stores.documents import DatasetDoc, FeatureSet, SplitDoc

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    """Everything that a campaign's jobs need to know but its data."""

    recipe: Recipe | GivenLabels
    strategy: Selector
    model: ModelSpec
    sampling: Sampling
    limits: Limits

    @property
    def all_models(self) -> list[ModelSpec]:
        """The strategy's models, then the one that is tested."""
        return [*self.strategy.all_models, self.model]


class _Labelled(NamedTuple):
    ids: NDArray[np.object_]
    pool: Pool


class Campaign:
    """A stored campaign, with its data at hand."""

    def __init__(
        self, archive: Archive, doc: CampaignDoc, method: Method, candidates: FeatureSet, split: str | None
    ) -> None:
        self.archive = archive
        self.doc = doc
        self.method = method
        self.candidates = candidates
        self.split = None if split is None else archive.get(SplitDoc, split)
        self.rounds = get_rounds(archive, doc)
        self.is_exhausted = False
        """Whether `plan` has found no candidate left."""
        self.is_lookup = method.recipe == LOOKUP

    @cached_property
    def offer(self) -> Offer:
        """The labelled data and the candidates."""
        sampling = self.method.sampling
        offer = read_offer(
            self.archive,
            self.split,
            self.candidates,
            self.method.all_models,
            keep_implausible=sampling.keep_implausible or self.is_lookup,
        )
        offer.leave_out(
            offer.facts["n_sites"].to_numpy() > (sampling.max_sites or math.inf),
            f"it has over {sampling.max_sites} sites",
        )
        if sampling.elements:
            fractions = element_fractions(offer.compositions)
            offer.leave_out(
                holds_any(fractions, ~np.isin(SYMBOLS, sampling.elements)), "it has another element"
            )
        return offer

    def orders(self) -> list[Order]:
        """Return every order that stands."""
        return [
            order
            for batch in self.rounds
            if batch.key not in self.doc.retried
            for order in get_orders(self.archive, batch)
        ]

    def plan(self) -> Plan:
        """Choose the next round within what is left of the budget. It may be empty."""
        earlier, offer = self.orders(), self.offer
        if self.method.sampling.calibrate and self.doc.scatter is None:
            return self._order({"calibration": self._to_recalculate()}, str(self.doc.data), earlier)
        is_open = offer.reasons == ""
        is_open[[order.row for order in earlier if order.role != "calibration"]] = False
        for batch in (batch for batch in self.rounds if batch.n_passed_over):
            passed = self.archive.blobs.get_table(batch.passed_over)["material_id"]
            is_open &= ~pc.is_in(offer.columns["material_id"], passed).to_numpy()
        if self.doc.shifts:
            offer.leave_out(
                ~self._calibration().covers(element_fractions(offer.compositions)),
                "an element is not calibrated",
            )
        is_open &= offer.reasons == ""
        self.is_exhausted = not is_open.any()

        limits = self.method.limits
        costs = site_cost(offer.facts["n_sites"].to_numpy())
        calculations_left, cost_left = limits.left(self.rounds)
        is_open &= costs <= cost_left
        if not is_open.any() or calculations_left < 1:
            return self._order({"selected": np.empty(0, np.int64)}, self.doc.candidates, earlier)
        affordable = min(
            limits.budget or math.inf,
            (limits.cost_budget or math.inf) / np.median(costs[is_open]),
            len(costs),
        )
        number = sum(batch.is_selection and batch.key not in self.doc.retried for batch in self.rounds)
        test = np.empty(0, np.int64)
        if not number:
            size = limits.test_size(self.method.sampling.test, affordable)
            test = np.random.default_rng([self.doc.seed, 0, 2]).permutation(np.flatnonzero(is_open))[:size]
            is_open[test] = False

        rows, strategy = np.flatnonzero(is_open), self.method.strategy
        n_chosen = sum(order.role == "selected" for order in earlier)
        usual = min(
            strategy.batch_size(len(rows) + n_chosen, n_chosen), max(MIN_START, math.ceil(affordable / 5))
        )
        n, picks = min(self.method.sampling.batch or usual, len(rows)), rows
        if n:
            logger.info(
                "Round %d: selecting %s of %s candidates", len(self.rounds) + 1, f"{n:,}", f"{len(rows):,}"
            )
            rng = np.random.default_rng([self.doc.seed, number])
            weights = costs[rows] if limits.cost_budget else None
            picks = rows[
                strategy.choose(
                    self._training(earlier).pool, offer.features[rows], n=n, rng=rng, costs=weights
                ).positions
            ]
        return self._order({"test": test, "selected": picks}, self.doc.candidates, earlier)

    def open(self, plan: Plan) -> None:
        """Store a round. The campaign is written last, so that a round exists whole or not at all."""
        for doc in (*plan.calculations, plan.batch):
            self.archive.put(doc)
        self.rounds.append(plan.batch)
        self.update(rounds=[*self.doc.rounds, plan.batch.key])

    def due(self) -> list[str]:
        """Return the keys of the open round's unfinished calculations."""
        orders = get_orders(self.archive, self.rounds[-1])
        keys = list(
            dict.fromkeys(key for order in orders for key in (*order.references.values(), order.calculation))
        )
        due = {doc.key for doc in self.archive.search(CalculationDoc, uuid={"$in": keys}) if doc.is_due}
        return [key for key in keys if key in due]

    def close(self) -> None:
        """Read the open round's labels, and measure what they have taught."""
        batch, target = self.rounds[-1], self.doc.target
        orders = get_orders(self.archive, batch)
        rows = label_rows(self.archive, orders, [target], self.doc.references)
        orders = [
            order.model_copy(
                update={"label": None if row["failure"] else row[target], "failure": row["failure"]}
            )
            for order, row in zip(orders, rows, strict=True)
        ]
        n_failed = sum(order.label is None for order in orders)
        changes = {
            "orders": put_orders(self.archive, orders),
            "n_labels": len(orders) - n_failed,
            "n_failed": n_failed,
        }
        self.rounds[-1] = batch.model_copy(update=changes)
        if not batch.is_selection and len(orders) - n_failed >= MIN_MATERIALS:
            self._calibrate([order for order in orders if order.label is not None])
        self.rounds[-1] = self.archive.put(
            self.rounds[-1].model_copy(
                update={"is_closed": True, "rmse": self._rmse() if len(orders) > n_failed else None}
            )
        )

    def failure(self) -> str | None:
        """Say why the last round gave too little to go on, if it did."""
        if not self.rounds or (batch := self.rounds[-1]).key in self.doc.retried:
            return None
        if batch.n_labels >= (min(1, batch.n_orders) if batch.is_selection else MIN_MATERIALS):
            return None
        reasons = Counter(order.failure for order in get_orders(self.archive, batch) if order.failure)
        causes = first_few((f"{count} as {reason}" for reason, count in reasons.most_common()), 3)
        if batch.is_selection:
            return f"all {batch.n_failed} materials of round {len(self.rounds)} failed: {causes}"
        return (
            f"calibration needs {MIN_MATERIALS} labels and got {batch.n_labels}. Failed: {causes or 'none'}"
        )

    def update(self, **changes: object) -> None:
        """Change the stored campaign."""
        self.doc = self.archive.put(self.doc.model_copy(update=changes))

    def list_left_out(self) -> None:
        """Record the candidates that cannot be chosen."""
        dropped = dropped_table(self.offer.columns["material_id"].to_numpy(), self.offer.reasons)
        self.update(dropped=self.archive.blobs.put_table(dropped))

    def _order(self, by_role: dict[Role, Ints], dataset: str, earlier: list[Order]) -> Plan:
        """Order the picks that are no copies, for as long as the budget lasts."""
        picks = [(row, role) for role, own in by_role.items() for row in own.tolist()]
        recipe = self.method.recipe
        rows = np.array([row for row, _ in picks], np.int64)
        materials = take_materials(self.archive, self.archive.get(DatasetDoc, dataset), rows)
        planner = Planner(self.archive, recipe, [self.doc.target])
        values = (
            read_targets(materials.table, self.doc.target).labels if self.is_lookup else [None] * len(rows)
        )
        calculations_left, cost_left = self.method.limits.left(self.rounds)
        owners = {order.calculation: order.material_id for order in earlier}
        orders = []
        passed = {}
        for (row, role), name, structure, value in zip(
            picks, materials.ids, materials.structures(), values, strict=True
        ):
            order, needed = (
                planner.quote(name, structure) if value is None else planner.look_up(name, structure, value)
            )
            cost = sum(doc.cost for doc in needed)
            if order.failure or order.calculation in owners:
                passed[name] = order.failure or f"it is a copy of {owners[order.calculation]}"
            elif len(needed) <= calculations_left and cost <= cost_left:
                planner.accept(needed)
                calculations_left -= len(needed)
                cost_left -= cost
                owners[order.calculation] = name
                orders.append(order.model_copy(update={"row": row, "role": role}))
        due = list(planner.planned.values())
        batch = BatchDoc(
            key=make_key("batch 1", self.doc.key, self.doc.study, len(self.rounds)),
            orders=put_orders(self.archive, orders),
            passed_over=self.archive.blobs.put_table(dropped_table(list(passed), list(passed.values()))),
            n_orders=len(orders),
            n_passed_over=len(passed),
            n_calculations=len(due),
            cost=sum(doc.cost for doc in due),
            is_selection="calibration" not in by_role,
        )
        return Plan(batch, due)

    def _bought(self, orders: Iterable[Order], role: Role) -> _Labelled:
        """Return the labels of one role. The features are those of the structures as they were offered."""
        done = (order for order in orders if order.role == role and order.label is not None)
        labelled = sorted(done, key=lambda order: order.row)
        rows = np.array([order.row for order in labelled], np.int64)
        labels = np.array([order.label for order in labelled], float)
        if self.doc.shifts:
            labels = self._calibration().apply(
                element_fractions(self.offer.compositions[rows]), labels, self.doc.target
            )
        ids = np.array([order.material_id for order in labelled], object)
        return _Labelled(ids, Pool(self.offer.features[rows], labels))

    def _training(self, orders: list[Order]) -> _Labelled:
        known, (ids, bought) = self.offer.labelled, self._bought(orders, "selected")
        both = Pool(stack(known.features, bought.features), np.concatenate([known.labels, bought.labels]))
        return _Labelled(np.concatenate([self.offer.labelled_ids, ids]), both)

    def _rmse(self) -> float | None:
        """Return the test RMSE, and record the suspect labels that were not learned from or not counted."""
        orders, model = self.orders(), self.method.model
        ids, (features, labels, _) = self._training(orders)
        test_ids, test = self._bought(orders, "test")
        if len(labels) < MIN_START or not len(test.labels):
            return None
        spoils = find_spoilers(np.asarray(features), labels, rng=np.random.default_rng(self.doc.seed))
        if spoils.any():
            features, labels = features[~spoils], labels[~spoils]
        logger.info("Round %d: training %s on %s labels", len(self.rounds), model.name, f"{len(labels):,}")
        errors = model.fit(features, labels, seed=self.doc.seed).predict(test.features) - test.labels
        wild = hide_progress(errors, test.labels, learned=labels)
        self.update(suspects=[*ids[spoils], *test_ids[wild]])
        return rmse(errors[~wild])

    @cached_property
    def _known(self) -> tuple[Floats, Floats, Floats]:
        """The element fractions, costs and labels of the labelled data; NaN for a row that is not used."""
        columns, facts = get_listing(self.archive, str(self.doc.data))
        is_used = columns["material_id"].to_pandas().isin(self.offer.labelled_ids)
        labels = np.where(is_used, read_targets(columns, self.doc.target).labels, np.nan)
        return (
            element_fractions(facts["composition"].to_numpy()),
            site_cost(facts["n_sites"].to_numpy()),
            labels,
        )

    def _to_recalculate(self) -> Ints:
        fractions, costs, labels = self._known
        offered = element_fractions(self.offer.compositions[self.offer.reasons == ""]).any(axis=0)
        rows = np.flatnonzero(np.isfinite(labels) & ~holds_any(fractions, ~np.asarray(offered)))
        if len(rows) < MIN_MATERIALS:
            raise InputError(
                f"calibration needs {MIN_MATERIALS} labelled materials of the candidates' elements, and "
                f"there are {len(rows)}"
            )
        rng = np.random.default_rng([self.doc.seed, 0, 3])
        return rows[covering(fractions[rows], costs[rows], n=self.method.sampling.calibrate, rng=rng)]

    def _calibrate(self, orders: list[Order]) -> None:
        fractions, _, known = self._known
        rows = [order.row for order in orders]
        shifts, scatter = calibrate(
            fractions[rows], np.array([order.label for order in orders]), known[rows], self.doc.target
        )
        self.update(
            shifts={
                symbol: shift
                for symbol, shift in zip(SYMBOLS, shifts.tolist(), strict=True)
                if not math.isnan(shift)
            },
            scatter=scatter,
        )

    def _calibration(self) -> Calibration:
        return Calibration.from_shifts(self.doc.shifts)
