"""Records a function's kernel launches once as a CUDA graph, and replays them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_WARM_UP_RUNS = 2  # so that kernels are compiled and chosen before the recording


class Replay:
    """For a function whose launches depend on its tensors' shapes alone. On a CPU it is just called."""

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if not inputs[0].is_cuda:
            return self._function(*inputs)
        with torch.cuda.device_of(inputs[0]):
            self._graph = self._graph or self._record(inputs)
            for recorded, given in zip(self._inputs, inputs, strict=True):
                recorded.copy_(given)
            self._graph.replay()
            return [output.clone() for output in self._outputs]

    def _record(self, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        self._inputs = [tensor.clone() for tensor in inputs]
        graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(_WARM_UP_RUNS):
                self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(aside)
        with torch.cuda.graph(graph, stream=aside, capture_error_mode="thread_local"):
            self._outputs = self._function(*self._inputs)
        return graph
