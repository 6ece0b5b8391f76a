"""`gpu.torch.compile`: traces a model, lowers it for the queue, and weighs that against the stream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import cuda
from .._callers import warn
from .._dtypes import as_dtype
from .._errors import ArgumentError, ClosedError, DriverError, UnavailableError, UnsupportedError, ValidationError, show
from .._lifetime import creation
from ..interop._bridge import Bridge, bridge_pool
from ..interop._routes import QUEUE_ROUTES
from ..interop.kernels._weighing import CROSSING
from ..interop.memory._buffer import Buffer
from ..interop.networks._network import Network
from ..interop.recording._measuring import Bench
from ..networks._code import NetworkCode, Obstacle, Spec, in_words
from ..networks._weights import pack
from ._caching import cached_code
from ._fallback import Fallback
from ._progress import Progress
from ._settings import allows_tf32, compiling
from ._trace import Traced, headline, name_of, needs_the_host, torch_dtype, trace

_RESERVED_SHARED = 1024


def compile(bridge: Bridge, model: Callable[..., Any], /, *examples: object, label: str | None = None) -> Network:
    """Make a `gpu.Network` of a module in eval mode, or of a function of tensors. The lowering is provisional.

    `examples` are buffers, tensors or arrays, of which only the shapes and dtypes count. The weights are copied. The
    first call for a model can take a minute, and its result is cached on disk.

    Raises:
        ArgumentError: The model is in training mode, or keeps state.
        CompileError: It does not take these examples, or its control flow or shapes depend on values.
        UnsupportedError: It needs the stream, and the bridge has `cuda=False`.
    """
    if not isinstance(bridge, Bridge):
        raise ArgumentError(f"gpu.torch.compile takes a bridge and then the model, not a {type(bridge).__name__}")
    if not callable(model):
        raise ArgumentError(f"gpu.torch.compile takes a module or a function, not {show(model)}")
    bridge_pool(bridge).tracker.check()
    inputs, device = [_spec(number, each) for number, each in enumerate(examples, 1)], device_of(bridge)
    with Progress(name_of(model)) as progress, compiling(device):
        progress.say("tracing")
        job = _Job(bridge, trace(model, inputs, device), device, progress)
        code = job.lowered() if bridge.route in QUEUE_ROUTES else job.traced.code
        if not code.launches and bridge.routes[-1] in QUEUE_ROUTES:
            raise UnsupportedError(
                f"{code.name} cannot run in a queue, since {in_words(code.obstacles)}, and a bridge with cuda=False "
                "has no stream: open it without that"
            )
        needs_pytorch = bridge.routes[-1] not in QUEUE_ROUTES and (code.obstacles or not code.launches)
        fallback = job.fallback if needs_pytorch else None
    if job.failure:
        warn(f"{code.name} takes the stream, since {in_words(code.obstacles)}", RuntimeWarning)
    return creation(Network)(bridge_pool(bridge), code, job.values, fallback, label)


def device_of(bridge: Bridge) -> Any:
    """PyTorch's name for where a bridge's tensors are."""
    if bridge.route == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UnavailableError(
            f"PyTorch {torch.__version__} cannot use this GPU: install a build with CUDA, or open the bridge with "
            "route='cpu'"
        )
    return torch.device("cuda", next(each.ordinal for each in cuda.devices() if each.uuid == bridge.device.info.uuid))


class _Job:
    """One model on its way to one bridge."""

    def __init__(self, bridge: Bridge, traced: Traced, device: Any, progress: Progress) -> None:
        self._bridge, self.traced, self._device, self._progress = bridge, traced, device, progress
        self.values = dict(enumerate(traced.values))
        self.failure = False
        """Whether the lowering broke, as opposed to finding an obstacle."""

    def lowered(self) -> NetworkCode:
        """The network with its launches, or its obstacles, or both if the stream is faster."""
        from .lowering._source import Machine

        gpu, limits = torch.cuda.get_device_properties(self._device), bridge_pool(self._bridge).tracker.core.limits
        shared = limits.maxComputeSharedMemorySize - _RESERVED_SHARED
        machine = Machine(gpu.major * 10 + gpu.minor, gpu.multi_processor_count, shared, *allows_tf32())
        context = repr((gpu.name, machine, self._bridge.routes))
        try:
            return cached_code(self.traced, self._device, context, lambda: self._lower(machine))
        except (ClosedError, DriverError, ValidationError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            self.failure = True
            reason = f"failed with PyTorch {torch.__version__} ({headline(error)})"
            return replace(self.traced.code, obstacles=(Obstacle("the lowering", reason),))

    @cached_property
    def fallback(self) -> Fallback:
        """The network as PyTorch runs it best."""
        code, device = self.traced.code, self._device
        graph = self.traced.graph(device)
        fallback = Fallback(code, graph, device)
        if device.type == "cuda" and not any(map(needs_the_host, graph.graph.nodes)):
            self._progress.say("compiling for the stream")
            parts = [torch.as_tensor(data).to(device) for _, data in pack(code, self.values)]
            inputs = [torch.from_numpy(each.reshape(-1).view("u1")).to(device) for each in self._inputs]
            fallback.tune(parts[0].data_ptr() if parts else 0, [each.data_ptr() for each in inputs])
        return fallback

    @cached_property
    def _inputs(self) -> list[NDArray[Any]]:
        """What trial runs get. The examples may hold anything, and constant data is faster than real data."""
        chance = np.random.default_rng(0)
        return [
            np.asarray(chance.random(shape, "f4")).astype(dtype) if "float" in dtype.name else np.zeros(shape, dtype)
            for shape, dtype in self.traced.code.inputs
        ]

    def _lower(self, machine: Any) -> NetworkCode:
        from .lowering._lower import lower

        bench = Bench(bridge_pool(self._bridge), self.values, self._inputs)
        code = lower(self.traced, machine, self._device, bench.each_launch, self._progress)
        if not code.launches or "stream" not in self._bridge.routes:
            return code
        times = bench.each_launch(code)
        in_queue = min(sum(times), bench.whole(code))  # the first has the timers' barriers, and the second the host
        if in_queue <= CROSSING or in_queue <= CROSSING + (on_stream := self.fallback.seconds):
            return code
        seconds, op = max(zip(times, (launch.name for launch in code.launches), strict=True))
        reason = (
            f"takes {seconds * 1e3:.2f} of the network's {in_queue * 1e3:.2f} ms in the queue, where the stream takes "
            f"{on_stream * 1e3:.2f} ms and crossing to it {CROSSING * 1e3:.2f}"
        )
        return replace(code, obstacles=(Obstacle(op, reason),))


def _spec(number: int, example: Any) -> Spec:
    if not isinstance(example, Buffer | torch.Tensor | np.ndarray):
        raise ArgumentError(
            f"example {number} must be a buffer, a tensor or an array, not {show(example)}: give other arguments to "
            "the model inside a function, and compile that"
        )
    spec = Spec(tuple(example.shape), as_dtype(example.dtype))
    torch_dtype(spec)
    return spec
