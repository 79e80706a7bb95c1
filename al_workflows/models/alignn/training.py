"""Training and prediction in steps of bounded size."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from al_workflows.features.packed_graph import Graph
from al_workflows.models.alignn.forward import GatedSum, Prepared, forward, gated_sum, prepare
from al_workflows.models.alignn.steps import divide, filler, join, send
from al_workflows.parallel import thread_stream

_ANGLES_PER_CPU_STEP = {torch.float32: 8192, torch.bfloat16: 16_384}
_GPU_BYTES_PER_ANGLE = 100_000  # several times what an angle needs


@dataclass(frozen=True)
class Engine:
    """Runs a network where its weights are.

    On the CPU each thread takes whole steps, so the result does not depend on the number of threads.
    """

    network: Any
    """An ``ALIGNNAtomWisePure`` with its table of species registered."""
    bfloat16: bool = False
    max_angles: int | None = None
    """The most in one step; by default, what fits a processor's cache or a GPU's memory."""

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.fc.weight.device)

    @property
    def precision(self) -> torch.dtype:
        return torch.bfloat16 if self.bfloat16 else torch.float32

    def predict(self, graphs: Sequence[Graph]) -> NDArray[np.float64]:
        """Return the network's output for each graph."""
        with torch.no_grad(), single_threaded():
            prepared = prepare(self.network, self.precision)

            @torch.no_grad()
            def predict_step(part: slice) -> Tensor:
                return self._forward(graphs[part], prepared).cpu()

            return torch.cat(list(self._map(predict_step, self._divide(graphs)))).double().numpy()

    def set_gradients(self, graphs: Sequence[Graph], labels: NDArray[Any]) -> Tensor:
        """Give each weight its gradient of a batch's mean squared error, and return that error."""
        self.network.zero_grad()
        truth = send(labels, torch.float32, self.device)
        prepared = prepare(self.network, self.precision)
        steps = self._divide(graphs)

        def loss_of(part: slice, shared: Prepared) -> Tensor:
            return (self._forward(graphs[part], shared) - truth[part]).square().sum() / len(truth)

        if len(steps) == 1:  # the usual case on a GPU, where adding up gradients would take much of the time
            loss = loss_of(steps[0], prepared)
            loss.backward()
            return loss.detach()

        held = {key: tensor.detach().requires_grad_() for key, tensor in prepared.items()}
        weights, total = list(self.network.parameters()), truth.new_zeros(())

        def differentiate(part: slice) -> tuple[Tensor, Sequence[Tensor | None]]:
            loss = loss_of(part, held)
            return loss.detach(), torch.autograd.grad(loss, [*weights, *held.values()], allow_unused=True)

        sums: dict[Tensor, Tensor] = {}
        for loss, gradients in self._map(differentiate, steps):
            total += loss
            for tensor, gradient in zip([*weights, *prepared.values()], gradients, strict=True):
                if gradient is not None and tensor in sums:
                    sums[tensor] += gradient
                elif gradient is not None:
                    sums[tensor] = gradient.to(torch.float32, copy=True)
        torch.autograd.backward(list(sums), list(sums.values()))
        return total

    def _forward(self, graphs: Sequence[Graph], prepared: Prepared) -> Tensor:
        # For bfloat16, torch compiles code for each new size of matrix.
        step = join([*graphs, filler(graphs)] if self.bfloat16 else graphs, self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            return forward(self.network, step, prepared, _fastest_gated_sum(self.device))[: len(graphs)]

    def _divide(self, graphs: Sequence[Graph]) -> list[slice]:
        if self.device.type == "cpu":
            return divide(graphs, self.max_angles or _ANGLES_PER_CPU_STEP[self.precision])
        room = torch.cuda.get_device_properties(self.device).total_memory // _GPU_BYTES_PER_ANGLE
        return divide(graphs, self.max_angles or room)

    def _map[Result](self, function: Callable[[slice], Result], steps: list[slice]) -> Iterator[Result]:
        return thread_stream(function, steps) if self.device.type == "cpu" else map(function, steps)


def _fastest_gated_sum(device: torch.device) -> GatedSum:
    if device.type == "cpu" and find_spec("numba"):
        from al_workflows.models.alignn.fused import fused_gated_sum

        return fused_gated_sum
    if device.type == "cuda" and find_spec("triton"):
        from al_workflows.models.alignn.fused_cuda import StepSums, compiles_for

        if compiles_for(device):
            return StepSums()
    return gated_sum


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
        squares = torch.zeros((), device=engine.device)
        with single_threaded():
            for rows in schedule.batches(len(graphs), epoch):
                squares += engine.set_gradients([graphs[row] for row in rows], labels[rows]) * len(rows)
                optimizer.step()
                scheduler.step()
        if not math.isfinite(error := squares.item()):
            raise FloatingPointError(f"the training error became {error} in epoch {epoch}")
        yield epoch, error / len(graphs), partial(_snapshot, network, optimizer, epoch)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep torch from starting threads of its own."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
