"""A network's outputs and gradients, in steps of bounded size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from al_workflows.features.packed_graph import Graph
from al_workflows.models.alignn.forward import GatedSum, Prepared, forward, gated_sum, prepare
from al_workflows.models.alignn.recording import Recorder, recorded_sizes
from al_workflows.models.alignn.steps import Sizes, Step, divide, filler, join, send
from al_workflows.parallel import thread_stream

_ANGLES_PER_CPU_STEP = {torch.float32: 8192, torch.bfloat16: 16_384}
_GPU_BYTES_PER_ANGLE = 100_000  # several times what an angle needs
_BFLOAT16_UNITS: Sizes = np.array([16, 64, 512])


@dataclass(frozen=True)
class Engine:
    """Runs a network where its weights are. They must not move once it has given them gradients.

    On the CPU each thread takes whole steps, so the result does not depend on the number of threads.
    """

    network: Any
    """An ``ALIGNNAtomWisePure`` with its table of species registered."""
    bfloat16: bool = False
    max_angles: int | None = None
    """The most in one step; by default, what fits a processor's cache or a GPU's memory."""
    _recorder: Recorder[tuple[list[Tensor], Tensor]] = field(default_factory=Recorder, init=False)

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
                return self._outputs(graphs[part], prepared).cpu()

            apply = thread_stream if self.device.type == "cpu" else map
            return torch.cat(list(apply(predict_step, self._divide(graphs)))).double().numpy()

    def set_gradients(self, graphs: Sequence[Graph], labels: NDArray[Any]) -> Tensor:
        """Give each weight its gradient of a batch's mean squared error, and return that error."""
        self.network.zero_grad()
        return (self._in_threads if self.device.type == "cpu" else self._by_replay)(graphs, labels)

    def _in_threads(self, graphs: Sequence[Graph], labels: NDArray[Any]) -> Tensor:
        truth = send(labels, torch.float32, self.device)
        prepared = prepare(self.network, self.precision)
        held = {key: tensor.detach().requires_grad_() for key, tensor in prepared.items()}
        weights, total = list(self.network.parameters()), truth.new_zeros(())

        def differentiate(part: slice) -> tuple[Tensor, Sequence[Tensor | None]]:
            loss = (self._outputs(graphs[part], held) - truth[part]).square().sum() / len(truth)
            return loss.detach(), torch.autograd.grad(loss, [*weights, *held.values()], allow_unused=True)

        sums: dict[Tensor, Tensor] = {}
        for loss, gradients in thread_stream(differentiate, self._divide(graphs)):
            total += loss
            for tensor, gradient in zip([*weights, *prepared.values()], gradients, strict=True):
                if gradient is not None and tensor in sums:
                    sums[tensor] += gradient
                elif gradient is not None:
                    sums[tensor] = gradient.to(torch.float32, copy=True)
        torch.autograd.backward(list(sums), list(sums.values()))
        return total

    def _by_replay(self, graphs: Sequence[Graph], labels: NDArray[Any]) -> Tensor:
        total = torch.zeros((), device=self.device)
        for part in self._divide(graphs):
            step = join([*graphs[part], filler(graphs[part], recorded_sizes)], self.device)
            # A recording has no fixed number of structures, so it has room for one to an atom.
            step, own = step._replace(n_structures=len(step.numbers)), labels[part]
            padded = np.zeros((2, step.n_structures))
            padded[0, : len(own)], padded[1, : len(own)] = own, 1 / len(labels)
            truth = send(padded, torch.float32, self.device)
            weights, joined = self._recorder.run(
                partial(self._joined_gradients, step, *truth), [*step.tensors, truth]
            )
            total = total + joined
        gradients = total[:-1].split([*map(torch.numel, weights)])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight)
        return total[-1]

    def _joined_gradients(self, step: Step, truth: Tensor, shares: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the weights that have a gradient, and one vector of those gradients and then the loss."""
        errors = self._forward(step, prepare(self.network, self.precision)) - truth
        loss = (shares * errors.square()).sum()
        weights = list(self.network.parameters())
        gradients = zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True)
        used = {weight: gradient.ravel() for weight, gradient in gradients if gradient is not None}
        return list(used), torch.cat([*used.values(), loss.detach()[None]])

    def _outputs(self, graphs: Sequence[Graph], prepared: Prepared) -> Tensor:
        # For bfloat16, torch compiles code for each new size of matrix.
        padding = [filler(graphs, _next_multiples)] if self.bfloat16 else []
        return self._forward(join([*graphs, *padding], self.device), prepared)[: len(graphs)]

    def _forward(self, step: Step, prepared: Prepared) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            return forward(self.network, step, prepared, fastest_gated_sum(self.device))

    def _divide(self, graphs: Sequence[Graph]) -> list[slice]:
        if self.device.type == "cpu":
            return divide(graphs, self.max_angles or _ANGLES_PER_CPU_STEP[self.precision])
        room = torch.cuda.get_device_properties(self.device).total_memory // _GPU_BYTES_PER_ANGLE
        return divide(graphs, self.max_angles or room)


def _next_multiples(sizes: Sizes) -> Sizes:
    return sizes + _BFLOAT16_UNITS - sizes % _BFLOAT16_UNITS


def fastest_gated_sum(device: torch.device) -> GatedSum:
    """Return our kernels for a device, or plain torch where they cannot be compiled."""
    if device.type == "cpu" and find_spec("numba"):
        from al_workflows.models.alignn.fused import fused_gated_sum

        return fused_gated_sum
    if device.type == "cuda" and find_spec("triton"):
        from al_workflows.models.alignn.fused_cuda import StepSums, compiles_for

        if compiles_for(device):
            return StepSums()
    return gated_sum


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep torch from starting threads of its own."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
