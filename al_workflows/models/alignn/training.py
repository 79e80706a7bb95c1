"""The paper's training, with checkpoints."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from al_workflows.features.packed_graph import Graph
from al_workflows.models.alignn.engine import Engine, single_threaded


@dataclass(frozen=True)
class Schedule:
    """The paper's training: AdamW on a one-cycle schedule."""

    epochs: int = 50
    batch_size: int = 128
    learning_rate: float = 1e-3
    weight_decay: float = 1e-5
    seed: int = 0

    def optimizer(self, network: Any) -> torch.optim.AdamW:
        """Return AdamW, with no decay on the weights that the alignn package exempts."""
        groups: list[dict[str, Any]] = [{"params": []}, {"params": [], "weight_decay": 0}]
        for name, weight in network.named_parameters():
            groups["bias" in name or ".bn_" in name]["params"].append(weight)
        return torch.optim.AdamW(groups, self.learning_rate, weight_decay=self.weight_decay, fused=True)

    def batches(self, n_rows: int, epoch: int) -> list[NDArray[np.int64]]:
        """Return the rows of each batch of an epoch. The last may be short."""
        order = np.random.default_rng([self.seed, epoch]).permutation(n_rows)
        return np.split(order, range(self.batch_size, n_rows, self.batch_size))

    def cycle(self, optimizer: torch.optim.AdamW, n_rows: int, epochs_done: int = 0) -> Any:
        """Return the scheduler, to be stepped after each batch."""
        per_epoch = math.ceil(n_rows / self.batch_size)
        # Only a scheduler that starts at the beginning writes its rates into the optimizer.
        for last_step in (-1, epochs_done * per_epoch - 1):
            scheduler = torch.optim.lr_scheduler.OneCycleLR(
                optimizer, self.learning_rate, self.epochs * per_epoch, last_epoch=last_step
            )
        return scheduler


def train(
    engine: Engine,
    graphs: Sequence[Graph],
    labels: NDArray[Any],
    schedule: Schedule,
    checkpoint: bytes | None = None,
) -> Iterator[tuple[int, float, Callable[[], bytes]]]:
    """Train in place. Yield each epoch's number, its error, and a function that makes a checkpoint."""
    network = engine.network
    optimizer = schedule.optimizer(engine.network)
    done = 0 if checkpoint is None else _restore(network, optimizer, checkpoint)
    scheduler = schedule.cycle(optimizer, len(graphs), done)
    for epoch in range(done + 1, schedule.epochs + 1):
        squares = torch.zeros((), device=engine.device)  # read once, since that waits for a GPU
        with single_threaded():
            for rows in schedule.batches(len(graphs), epoch):
                squares += engine.set_gradients([graphs[row] for row in rows], labels[rows]) * len(rows)
                optimizer.step()
                scheduler.step()
        if not math.isfinite(error := squares.item()):
            raise FloatingPointError(f"the training error became {error} in epoch {epoch}")
        yield epoch, error / len(graphs), partial(_snapshot, network, optimizer, epoch)


def _snapshot(network: Any, optimizer: torch.optim.AdamW, epoch: int) -> bytes:
    arrays: dict[str, Any] = {
        f"{name} {part}": tensor.detach().cpu().numpy()
        for name, weight in network.named_parameters()
        for part, tensor in ({"weight": weight} | optimizer.state.get(weight, {})).items()
    }
    buffer = io.BytesIO()
    np.savez(buffer, epoch=epoch, **arrays)
    return buffer.getvalue()


@torch.no_grad()
def _restore(network: Any, optimizer: torch.optim.AdamW, checkpoint: bytes) -> int:
    with np.load(io.BytesIO(checkpoint)) as arrays:
        for name, weight in network.named_parameters():
            own = {
                key.split()[1]: torch.from_numpy(arrays[key]).to(weight.device)
                for key in arrays
                if key.startswith(f"{name} ")
            }
            weight.copy_(own.pop("weight"))
            optimizer.state[weight] = own
        return int(arrays["epoch"])
