"""CUDA graphs. Launching a step's 400 kernels one by one takes longer than running them."""

import gc
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from al_workflows.models.alignn.steps import Sizes

_PER_ANGLE = np.array([1 / 110, 1 / 12.4, 1])  # atoms, bonds and angles, with some to spare in real crystals
_SIZES_PER_DOUBLING, _FEWEST_ANGLES = 4, 8192
_MARGIN = 1.03  # so that the filler has enough nodes to spread its edges over


def recorded_sizes(sizes: Sizes) -> Sizes:
    """Round up a step's numbers of atoms, bonds and angles together, so that few recordings serve all."""
    angles = max(_MARGIN * np.max(sizes / _PER_ANGLE), _FEWEST_ANGLES)
    rung = np.ceil(_SIZES_PER_DOUBLING * np.log2(angles))
    rounded: Sizes = np.ceil(2 ** (rung / _SIZES_PER_DOUBLING) * _PER_ANGLE).astype(np.int64)
    return rounded


class _Recording[Result](NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    result: Result


class Recorder[Result]:
    """Records a computation once for each shape of its inputs, and replays it."""

    def __init__(self) -> None:
        self._recordings: dict[Any, _Recording[Result]] = {}

    def run(self, compute: Callable[[], Result], inputs: Sequence[Tensor]) -> Result:
        """Return what ``compute`` makes of the ``inputs``. Any other tensor that it reads must stay in place.

        The recordings share their memory, so the next call overwrites the result.
        """
        shapes = tuple(each.shape for each in inputs)
        with torch.cuda.device_of(inputs[0]):
            if shapes not in self._recordings:
                self._recordings[shapes] = self._record(compute, inputs)
            recording = self._recordings[shapes]
            for recorded, given in zip(recording.inputs, inputs, strict=True):
                recorded.copy_(given)
            recording.graph.replay()
        return recording.result

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Its own, since freeing any graph frees the cuBLAS workspace of that graph's stream."""
        return torch.cuda.Stream()

    def _record(self, compute: Callable[[], Result], inputs: Sequence[Tensor]) -> _Recording[Result]:
        stream, graph = self._stream, torch.cuda.CUDAGraph()
        pool = next((earlier.graph.pool() for earlier in self._recordings.values()), None)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            compute()  # compiles kernels and sets up libraries, which cannot be recorded
        was_collecting = gc.isenabled()
        gc.disable()  # freeing an abandoned graph would break the recording
        try:
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                return _Recording(graph, inputs, compute())
        finally:
            if was_collecting:
                gc.enable()
