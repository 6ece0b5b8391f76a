"""A module's code loaded on each route, and the step that launches it there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._lifetime import Record
from .._steps import Engine, Step
from .._waiting import Deadline
from ..code._packed import Packed
from ..vk._compute import Launch
from ..vk._cuda import CudaFunction, CudaModule, queue_obstacle

if TYPE_CHECKING:
    from ..code.cuda._binary import Binary
    from ..code.cuda._kernel import Geometry, Kernel
    from ..code.cuda._module import ModuleCode
    from ..cuda import Context

QUEUE_ROUTES = ("nv", "nvx")
ROUTES = (*QUEUE_ROUTES, "stream", "cpu")


@dataclass(frozen=True, slots=True)
class Program:
    """One kernel on one route. `step(function, geometry, packed)` makes a launch of it."""

    route: str
    kernel: Kernel
    function: Any
    step: Callable[[Any, Geometry, Packed], Step]


class Loaded(ABC):
    """Whatever it makes belongs to `record`, the module's."""

    binary: Binary

    def __init__(self, route: str, record: Record) -> None:
        self.route = route
        self._record = record
        self._programs: dict[str, Program] = {}

    def program(self, symbol: str) -> Program:
        """The kernel with that name in the binary."""
        if symbol not in self._programs:
            self._programs[symbol] = self._make(self.binary.kernel(symbol))
        return self._programs[symbol]

    def for_textures(self) -> Loaded | None:
        """The code on this route that can sample textures, if any."""
        return self

    @abstractmethod
    def obstacle(self, symbol: str, geometry: Geometry) -> str | None:
        """Why this route cannot run a launch that another could. Raises for one that no route could."""

    @abstractmethod
    def _make(self, kernel: Kernel) -> Program: ...


class InQueue(Loaded):
    """The nv and nvx routes."""

    def __init__(self, route: str, record: Record, module: CudaModule, code: ModuleCode) -> None:
        super().__init__(route, record)
        self._module, self._code = module, code
        record.own(module)
        self.binary = module._binary
        self._from_ptx: InQueue | None = self if self.binary.format == "ptx" else None

    def for_textures(self) -> Loaded | None:
        """In a queue, a cubin ignores a texture's sampler. Only code that the driver built from PTX obeys it."""
        module, code = self._module, self._code
        if self._from_ptx is None and not self.binary.has_mutable_globals:  # a second module would copy the variables
            target, version = module._target, module._driver_version
            if code.build(target, want="ptx", driver_version=version).format == "ptx":
                second = CudaModule(
                    module.device, code, self.route, target=target, driver_version=version, prefer_ptx=True
                )
                self._from_ptx = InQueue(self.route, self._record, second, code)
        return self._from_ptx if self._from_ptx and self._from_ptx.binary.format == "ptx" else None

    def obstacle(self, symbol: str, geometry: Geometry) -> str | None:
        return queue_obstacle(self._module._core, self.binary.kernel(symbol), geometry)

    def _make(self, kernel: Kernel) -> Program:
        function = CudaFunction(self._module, kernel)
        self._record.own(function)
        return Program(self.route, kernel, function, Launch)


class OnStream(Loaded):
    """The stream route."""

    def __init__(self, record: Record, context: Context, code: ModuleCode) -> None:
        super().__init__("stream", record)
        self.module = context.load_module(code, label=record.label)
        record.own(self.module)
        self.binary = self.module._binary

    def obstacle(self, symbol: str, geometry: Geometry) -> None:
        self.program(symbol).function._admit(geometry)

    def access(self, name: str, data: NDArray[Any] | None, deadline: Deadline) -> NDArray[Any]:
        """Set a variable if there is `data`, and read its bytes. A stream of its own keeps this from other work."""
        with self.module.symbol(name) as variable, self.module._context.stream() as stream:
            if data is not None:
                variable.write(data, stream=stream, timeout=deadline.left)
            return variable.numpy(stream=stream, timeout=deadline.left)

    def _make(self, kernel: Kernel) -> Program:
        function = self.module.function(kernel.symbol)
        self._record.own(function)
        return Program(self.route, kernel, function, StreamLaunch)


class OnHost(Loaded):
    """The cpu route. NVRTC builds the source too, for its signatures and so that it is known to build for a GPU."""

    def __init__(self, record: Record, code: ModuleCode) -> None:
        from .. import cpu
        from ..cpu._module import require_source

        super().__init__("cpu", record)
        require_source(code)
        self.binary = code.build(cpu.TARGET)
        self.module = cpu.HostModule(code, self.binary)
        record.on_destroy(self.module.close)

    def obstacle(self, symbol: str, geometry: Geometry) -> None:
        self.program(symbol).function.check_shared(geometry[6])

    def access(self, name: str, data: NDArray[Any] | None) -> NDArray[Any]:
        """Set a variable if there is `data`, and read its bytes."""
        if data is not None:
            self.module.write_symbol(name, data.tobytes())
        return np.frombuffer(self.module.read_symbol(name), "u1").copy()

    def _make(self, kernel: Kernel) -> Program:
        return Program(self.route, kernel, self.module.function(kernel), HostLaunch)


class StreamLaunch(Step):
    """A kernel on a CUDA stream."""

    __slots__ = ("function", "geometry")

    def __init__(self, function: Any, geometry: Geometry, packed: Packed) -> None:
        self.engine, self.function, self.geometry = Engine.STREAM, function, geometry
        self.data, self.reads, self.writes, self.late = packed

    def run(self, target: int) -> None:
        self.function._enqueue(target, self.geometry, self.data)

    def __str__(self) -> str:
        return f"launch {self.function._kernel.name}"


class HostLaunch(StreamLaunch):
    """A kernel on the processor."""

    __slots__ = ()

    def __init__(self, function: Any, geometry: Geometry, packed: Packed) -> None:
        super().__init__(function, geometry, packed)
        self.engine = Engine.HOST

    def run(self, target: object) -> None:
        self.function.launch(self.geometry, bytes(self.data))
