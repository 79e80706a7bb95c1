"""Measure selection for two targets, by cost and with corrupted labels, and the coverage of intervals."""

import argparse

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import data_file
from tasks import TASKS, Task, load_task, size_at

import al_workflows
from al_workflows.arrays import rmse
from al_workflows.evaluation.curves import head_size
from al_workflows.evaluation.splits import MAX_E_FORM
from al_workflows.features.descriptors import LABELS
from al_workflows.materials import SYMBOLS, element_fractions, holds_any
from al_workflows.models.catalog import ENSEMBLE, XGB_FAST
from al_workflows.models.saving import ModelHeader, TrainedModel, train_to_bytes
from al_workflows.selection.ranking import Pool, Strategy, rank
from al_workflows.selection.reduction import ErrorReduction, VarianceReduction
from al_workflows.selection.screening import NEAR_EMPTY_VOLUME
from al_workflows.sources.loading import load

SHARE = 0.2
NEW_ELEMENTS = {"O and F": ["O", "F"], "Cr to Ni": SYMBOLS[24:29], "La and beyond": SYMBOLS[57:]}


def head(strategy: Strategy, pool: Pool, fraction: float, seed: int) -> np.ndarray:
    return rank(strategy, pool, seed=seed, head=head_size(fraction, len(pool.labels))).positions


def two_targets(tasks: list[Task], seed: int) -> str:
    """Size one subset that is as good, for both targets, as each target's own fifth."""
    singles = [head(ErrorReduction(), task.pool, SHARE, seed) for task in tasks]
    both = Pool(tasks[0].pool.features, np.column_stack([task.pool.labels for task in tasks]))
    order, sizes = head(ErrorReduction(), both, 0.45, seed), [0.15, 0.2, 0.26, 0.34, 0.45]
    needed = max(
        size_at(task.rmses(single, SHARE)[0], sizes, [task.rmses(order, size)[0] for size in sizes])
        for task, single in zip(tasks, singles, strict=True)
    )
    union = len(np.union1d(*singles)) / len(both.labels)
    return f"one subset needs {needed:.1%}; the union of two is {union:.1%}"


def by_cost(task: Task, seed: int) -> str:
    costs, sizes = task.materials.site_counts() ** 3.0, [0.14, 0.2, 0.3, 0.45, 0.67]
    plain = head(VarianceReduction(), task.pool, SHARE, seed)
    thrifty = head(VarianceReduction(), task.pool._replace(costs=costs), sizes[-1], seed)
    spent = [costs[thrifty[: head_size(size, len(costs))]].sum() for size in sizes]
    goal = task.rmses(plain, SHARE)[0]
    curve = [task.rmses(thrifty, size)[0] for size in sizes]
    if min(curve) > goal:
        return f"weighing costs does not reach an RMSE of {goal:.3f}: {np.round(curve, 3)}"
    share = size_at(goal, spent, curve) / costs[plain].sum()
    return f"weighing costs reaches the same RMSE for {share:.0%} of the cost"


def corrupt(labels: np.ndarray, seed: int) -> np.ndarray:
    """Move 0.5 % of the labels up or down by 2 to 10 standard deviations."""
    rng, labels = np.random.default_rng(seed), labels.copy()
    rows = rng.permutation(len(labels))[: len(labels) // 200]
    labels[rows] += labels.std() * rng.uniform(2, 10, len(rows)) * rng.choice([-1, 1], len(rows))
    return labels


def corrupted(task: Task, seed: int) -> str:
    spoiled = task._replace(pool=task.pool._replace(labels=corrupt(task.pool.labels, seed)))
    clean, dirty = (
        each.rmses(head(ErrorReduction(), each.pool, SHARE, seed), SHARE)[0] for each in (task, spoiled)
    )
    return f"corrupted labels change the subset's RMSE by {dirty / clean - 1:+.1%}"


def as_table(features: object, labels: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(np.asarray(features), columns=LABELS)
    return table.assign(material_id=table.index.astype(str), y=labels)


def trained(task: Task, seed: int) -> str:
    """Train the default model on descriptors with wrong labels, and judge it on clean test data."""
    features, labels, _ = task.pool
    one_wild = np.append(-100 * labels.std(), labels[1:])
    lines = []
    for name, given in (("clean", labels), ("corrupted", corrupt(labels, seed)), ("one wild", one_wild)):
        rmses = []
        for keep in (False, True):
            model = al_workflows.train(as_table(features, given), target="y", keep_suspects=keep, seed=seed)
            predicted = model.predict(np.asarray(task.id_test.features))[:, 0]
            rmses.append(rmse(predicted - task.id_test.labels))
        lines.append(f"{name} {rmses[0]:.3g} ({rmses[1]:.3g} with the suspects)")
    return f"train's RMSE: {'; '.join(lines)}"


def whole_rmse(task: Task) -> float:
    return task.rmses(np.arange(len(task.pool.labels)), 1, XGB_FAST)[0]


def pruned(task: Task, labels: np.ndarray, seed: int) -> tuple[float, float]:
    """Let ``prune`` find its size. Return that share, and its RMSE on test data that it never saw."""
    kept = al_workflows.prune(as_table(task.pool.features, labels), target="y", seed=seed)
    rows = kept["material_id"].to_numpy(int)
    share = len(rows) / len(labels)
    error, _ = task._replace(pool=task.pool._replace(labels=labels)).rmses(rows, share, XGB_FAST)
    return share, error


def own_size(task: Task, seed: int) -> str:
    whole, lines = whole_rmse(task), []
    for name, labels in (("clean", task.pool.labels), ("corrupted", corrupt(task.pool.labels, seed))):
        share, error = pruned(task, labels, seed)
        lines.append(f"{share:.0%} of {name} labels, for {error / whole - 1:+.1%} in RMSE")
    return f"prune keeps {'; '.join(lines)}"


def own_size_of_samples(task: Task, seed: int) -> str:
    """Prune six samples of each size, and test on 10,000 other materials, so that the loss is well known."""
    features, labels, _ = task.pool
    rng, lines = np.random.default_rng(seed), []
    for size in (size for size in (1500, 6000) if size + 10_000 <= len(labels)):
        losses = []
        for _ in range(6):
            drawn = np.split(rng.permutation(len(labels))[: size + 10_000], [size])
            sample, others, nothing = (Pool(features[rows], labels[rows]) for rows in (*drawn, slice(0)))
            small = Task(task.materials.take(drawn[0]), sample, others, nothing)
            losses.append(pruned(small, sample.labels, seed)[1] / whole_rmse(small) - 1)
        lines.append(f"{size:,} materials {np.mean(losses):+.1%} ({min(losses):+.1%} to {max(losses):+.1%})")
    return f"prune's loss on samples: {'; '.join(lines) or 'the pool is too small'}"


def coverage(task: Task, seed: int) -> str:
    header = ModelHeader(ENSEMBLE, "label", list(LABELS), len(task.materials), seed)
    model = TrainedModel.from_bytes(train_to_bytes(header, task.pool.features, task.pool.labels))
    lines = []
    for name, part in (("ID", task.id_test), ("OOD", task.ood_test)):
        if len(part.labels):
            predicted, low, high = model.predict(part.features).T
            covered = (low <= part.labels) & (part.labels <= high)
            novelty = model.fitted.predict_with_novelty(part.features)[:, 1]
            far = covered[novelty >= np.quantile(novelty, 0.9)]
            lines.append(
                f"{name} RMSE {rmse(predicted - part.labels):.3f}, {covered.mean():.1%} covered "
                f"({far.mean():.0%} of the farthest tenth)"
            )
    return f"ensemble: {'; '.join(lines)}"


def copies(task: Task, seed: int) -> str:
    """Train on 700 materials, given once or under three ids each, and predict 1,500 others."""
    rows = np.random.default_rng(seed).permutation(len(task.materials))
    features, labels, others, lines = np.asarray(task.pool.features), task.pool.labels, rows[700:2200], []
    for times in (1, 3):
        known = np.tile(rows[:700], times)
        model = al_workflows.train(as_table(features[known], labels[known]), target="y", seed=seed)
        predicted, low, high = model.predict(features[others]).T
        covered = np.mean((low <= labels[others]) & (labels[others] <= high))
        error = rmse(predicted - labels[others])
        lines.append(f"{times}: RMSE {error:.3g}, stated as {model.header.rmse:.3g}, {covered:.0%} covered")
    return f"by copies of each material, {'; '.join(lines)}"


def share_covered(known: pd.DataFrame, new: pd.DataFrame, target: str, seed: int) -> float:
    predicted = al_workflows.predict(al_workflows.train(known, target=target, seed=seed), new)
    labels = new[target].to_numpy()[predicted.index]
    return np.mean((predicted[f"{target}_low"] <= labels) & (labels <= predicted[f"{target}_high"]))


def new_kinds(task: Task, seed: int) -> str:
    """Train on 1,500 materials that are not of some kind, and predict up to 1,500 that are."""
    table = task.materials.with_columns({"y": pa.array(task.pool.labels)}).table.to_pandas()
    fractions, lines = element_fractions(task.materials.compositions()), []
    kinds = {name: holds_any(fractions, np.isin(SYMBOLS, group)) for name, group in NEW_ELEMENTS.items()}
    kinds["over three elements"] = np.count_nonzero(fractions, axis=1) > 3
    kinds["over half oxygen"] = fractions[:, SYMBOLS.index("O")] > 0.5
    for name, is_new in kinds.items():
        known, new = (table[rows].sample(frac=1, random_state=seed)[:1500] for rows in (~is_new, is_new))
        if len(known) == 1500 and len(new):
            lines.append(f"{name} {share_covered(known, new, 'y', seed):.0%}")
    return f"intervals cover, of new kinds: {'; '.join(lines)}"


def empty_cells(target: str, seed: int) -> str:
    """Train on 1,500 dense cells of the Materials Project, and predict 1,500 nearly empty ones."""
    materials = load(data_file("mp_2019.parquet")).materials
    table, is_empty = materials.table.to_pandas(), materials.volumes_per_site() > NEAR_EMPTY_VOLUME
    usable = table[target].notna() & ~(table["e_form"] > MAX_E_FORM)
    known, new = (table[usable & rows].sample(1500, random_state=seed) for rows in (~is_empty, is_empty))
    return f"intervals cover {share_covered(known, new, target, seed):.0%} of nearly empty cells"


def main() -> None:
    checks = {
        "cost": by_cost,
        "corrupted": corrupted,
        "size": own_size,
        "samples": own_size_of_samples,
        "train": trained,
        "coverage": coverage,
        "copies": copies,
        "kinds": new_kinds,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS)[:3], choices=TASKS)
    names = [*checks, "targets", "empty"]
    parser.add_argument("--checks", nargs="+", default=names, choices=names)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.tasks:
        for check in sorted(checks.keys() & options.checks):
            print(f"{name}: {checks[check](load_task(name, options.seed), options.seed)}", flush=True)
    if "targets" in options.checks:
        tasks = [load_task(name, options.seed) for name in ("jarvis-e_form", "jarvis-band_gap")]
        print(f"jarvis: {two_targets(tasks, options.seed)}")
    if "empty" in options.checks:
        for target in ("e_form", "band_gap"):
            print(f"mp-{target}: {empty_cells(target, options.seed)}")


if __name__ == "__main__":
    main()
