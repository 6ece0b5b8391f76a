"""A network as PyTorch runs it: on the stream, as a CUDA graph where that is possible, or on the CPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch

from .._errors import DriverError
from .._libcuda import bindings, call
from ..networks._code import NetworkCode, Spec
from ..networks._weights import tensor_of
from ._settings import cudnn_tuning, inferring
from ._trace import torch_dtype

_TRIALS = 5


class Fallback:
    """Runs a traced graph on memory that it is given by address, and that its caller keeps alive and in order."""

    def __init__(self, code: NetworkCode, graph: Any, device: Any) -> None:
        self._code, self._device = code, device
        self._function: Callable[..., Sequence[Any]] = graph
        self._side: Any = None
        self._first: Any = None
        """A captured graph, whose pool of memory the later ones share. None if capturing does not work."""
        self.seconds = math.inf
        """What one run takes, if `tune` could tell."""

    def tune(self, weights: int, inputs: Sequence[int]) -> None:
        """Keep the faster of the graph and what `torch.compile` makes of it, if they can be captured."""
        self._side = torch.cuda.Stream(self._device)
        operands = self._operands(weights, inputs)
        outputs = [torch.empty(s.shape, dtype=torch_dtype(s), device=self._device) for s in self._code.outputs]
        eager = self._function
        compiled = torch.compile(eager, fullgraph=True, dynamic=False, options={"compile_threads": 1})
        trials = []
        self._side.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._side), cudnn_tuning():
            for function in (eager, compiled):
                with suppress(Exception):  # it may still run uncaptured, or say at a submit why not
                    run = partial(_run, function, operands, outputs)
                    run()
                    graph = self._capture(run)
                    trials.append((_seconds(graph), function, graph))
                if not trials:
                    break
        self._side.synchronize()
        if trials:
            self.seconds, self._function, self._first = min(trials, key=lambda trial: trial[0])

    def __call__(self, weights: int, inputs: Sequence[int], outputs: Sequence[int]) -> Callable[[], None]:
        """A function that runs the network on these addresses, on the current stream."""
        operands = self._operands(weights, inputs)
        results = list(map(self._tensor, outputs, self._code.outputs))
        captured: list[Any] = []

        def run() -> None:
            if captured:
                captured[0].replay()
                return
            with inferring(self._device):
                _run(self._function, operands, results)
                if self._first is not None:
                    captured.append(self._capture(partial(_run, self._function, operands, results)))

        return run

    def _capture(self, run: Callable[[], None]) -> Any:
        """`torch.cuda.graph` would also synchronize the device and empty PyTorch's cache."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._side):
            graph.capture_begin(self._first and self._first.pool(), capture_error_mode="relaxed")
            try:
                run()
            except Exception:
                self._restart_capture()
                raise
            finally:
                graph.capture_end()
        return graph

    def _restart_capture(self) -> None:
        """PyTorch cannot end a capture that a host wait has spoilt, and its random numbers then fail for good."""
        with suppress(DriverError):
            call("cuGraphDestroy", call("cuStreamEndCapture", self._side.cuda_stream))
        mode = bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call("cuStreamBeginCapture", self._side.cuda_stream, mode)

    def _operands(self, weights: int, inputs: Sequence[int]) -> list[Any]:
        memory, code = self._bytes(weights, self._code.weight_starts[-1]), self._code
        starts = zip(code.weights, code.weight_starts, strict=False)
        return [tensor_of(each, memory, start) for each, start in starts] + [*map(self._tensor, inputs, code.inputs)]

    def _tensor(self, address: int, spec: Spec) -> Any:
        return self._bytes(address, spec.nbytes).view(torch_dtype(spec)).view(spec.shape)

    def _bytes(self, address: int, count: int) -> Any:
        with torch.inference_mode(False):
            if not count:
                return torch.empty(0, dtype=torch.uint8, device=self._device)
            if self._device.type == "cpu":
                return torch.frombuffer((ctypes.c_char * count).from_address(address), dtype=torch.uint8)
            interface = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}
            return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=self._device)


def _run(function: Callable[..., Sequence[Any]], operands: Sequence[Any], outputs: Sequence[Any]) -> None:
    for output, result in zip(outputs, function(*operands), strict=True):
        output.copy_(result)


def _seconds(graph: Any) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_TRIALS + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return float(min(start.elapsed_time(end) for start, end in pairwise(events))) / 1e3
