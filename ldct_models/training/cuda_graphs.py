"""Record a step's kernels once, and replay them. Python takes far longer to launch them than a GPU to run them."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import torch
from torch import Tensor, cuda

Work = Callable[[Sequence[Tensor]], None]

_turn = threading.Lock()
"""Simulated sites are threads. Their graphs share a device's scratch memory, so only one may run at a time."""
_living: defaultdict[torch.device, weakref.WeakSet[cuda.CUDAGraph]] = defaultdict(weakref.WeakSet)


class Graphs:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._recorded: dict[Hashable, tuple[cuda.CUDAGraph, list[Tensor]]] = {}

    def run(self, key: Hashable, work: Work, batch: Sequence[Tensor]) -> None:
        """For one `key`, `work` must always run the same kernels, and leave its results in the same tensors."""
        with _turn:
            if key in self._recorded:
                graph, inputs = self._recorded[key]
                torch._foreach_copy_(inputs, list(batch))
                graph.replay()
            else:
                inputs = [part.clone() for part in batch]
                self._recorded[key] = self._run_and_record(work, inputs), inputs

    def _run_and_record(self, work: Work, inputs: Sequence[Tensor]) -> cuda.CUDAGraph:
        """The run lets CUDA's libraries set themselves up, which they cannot do in a recording."""
        usual, own = cuda.current_stream(self._device), _recording_stream(self._device)
        graph, other = cuda.CUDAGraph(), next(iter(_living[self._device]), None)
        own.wait_stream(usual)
        with cuda.stream(own), torch.autograd.set_multithreading_enabled(False):
            work(inputs)
            usual.wait_stream(own)
            # Other threads go on drawing batches and scoring models meanwhile.
            graph.capture_begin(pool=other.pool() if other else None, capture_error_mode="relaxed")
            try:
                work(inputs)
            finally:
                graph.capture_end()
        _living[self._device].add(graph)
        return graph


@cache
def _recording_stream(device: torch.device) -> cuda.Stream:
    return cuda.Stream(device)
