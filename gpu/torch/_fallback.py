"""A network as PyTorch runs it: on the stream, as a CUDA graph where that is possible, or on the CPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

from .._errors import DriverError
from .._libcuda import bindings, call
from ..networks._code import FIRST_INPUT, WEIGHTS, NetworkCode
from ..networks._shapes import Spec
from ..networks._weights import pack, tensor_of
from ._model import torch_dtype
from ._settings import cudnn_tuning, exact_options, inferring
from ._trial import Reference

Check: TypeAlias = Callable[[Callable[[Sequence[Any]], Sequence[Any]]], Reference | None]
"""Is given a function from inputs to outputs, and returns a trial that it gets wrong."""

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
        self.note = ""

    def tune(self, weights: Sequence[Any], inputs: Sequence[Any], check: Check | None) -> None:
        """Keep the faster of the graph and what `torch.compile` makes of it, if they can be captured.

        The latter is tried only with a `check`, and kept only if that finds no trial which it gets wrong.
        """
        code, device, eager = self._code, self._device, self._function
        self._side = torch.cuda.Stream(device)
        memory = [torch.as_tensor(data).to(device) for _, data in pack(code, dict(enumerate(weights)))]
        laid_out = self._weights(memory[0].data_ptr() if memory else 0)
        operands = [*laid_out, *(x.to(device) for x in inputs)]
        specs = (spec.at(code.sizes.example) for spec in code.outputs)
        outputs = [torch.empty(spec.shape, dtype=torch_dtype(spec), device=device) for spec in specs]
        trials = []
        self._side.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(self._side), cudnn_tuning():
            for function in (eager, _compiled(eager))[: 2 if check else 1]:
                with suppress(Exception):  # it may still run uncaptured, or say at a submit why not
                    run = partial(_run, function, operands, outputs, None)
                    run()
                    if check and function is not eager and (miss := check(partial(_call, function, laid_out))):
                        self.note = "op by op, since torch.compile gives other values"
                        self.note += (
                            f" for {miss.first_wrong_op(lambda graph, given: _compiled(graph)(*given)) or 'some op'}"
                        )
                        break
                    graph = self._capture(run)
                    trials.append((_seconds(graph), function, graph))
                if not trials:
                    break
        self._side.synchronize()
        if trials:
            self.seconds, self._function, self._first = min(trials, key=lambda trial: trial[0])

    def __call__(
        self, addresses: Sequence[int], sizes: Mapping[str, int], borrowed: Mapping[int, int]
    ) -> Callable[[], None]:
        """A function that runs the network on the memories at these addresses, on the current stream."""
        code, count = self._code, len(self._code.inputs)
        specs = [spec.at(sizes) for spec in code.inputs + code.outputs]
        tensors = [*map(self._tensor, addresses[FIRST_INPUT:], specs)]
        alarm = self._bytes(addresses[-1], 1) if code.has_alarm else None
        weights = self._weights(addresses[WEIGHTS])
        for number, address in borrowed.items():
            weights[number] = self._tensor(address, code.weights[number].spec)
        targets = [*tensors[count:], *weights[: code.state]]
        once = partial(_run, self._function, [*weights, *tensors[:count]], targets, alarm)
        captured: list[Any] = []

        def run() -> None:
            if captured:
                captured[0].replay()
                return
            with inferring(self._device):
                once()
                if self._first is not None:
                    captured.append(self._capture(once))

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

    def _weights(self, address: int) -> list[Any]:
        memory, code = self._bytes(address, self._code.weight_starts[-1]), self._code
        return [tensor_of(each, memory, start) for each, start in zip(code.weights, code.weight_starts, strict=False)]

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


def _compiled(graph: Any) -> Any:
    """PyTorch counts compiles by the code that it is given, and stops at a limit, so each graph has code of its own."""
    return torch.compile(graph.forward, fullgraph=True, dynamic=False, options=exact_options())


def _call(function: Callable[..., Sequence[Any]], weights: Sequence[Any], inputs: Sequence[Any]) -> Sequence[Any]:
    return function(*weights, *inputs)


def _run(function: Callable[..., Sequence[Any]], operands: Sequence[Any], outputs: Sequence[Any], alarm: Any) -> None:
    """A result after the outputs says whether an index was out of range."""
    results = function(*operands)
    for output, result in zip(outputs, results, strict=False):
        output.copy_(result)
    if alarm is not None:
        alarm.masked_fill_(results[-1], 1)


def _seconds(graph: Any) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_TRIALS + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return float(min(start.elapsed_time(end) for start, end in pairwise(events))) / 1e3
