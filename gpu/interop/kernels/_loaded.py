"""A module's code, loaded on one route."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ..._lifetime import Record, creation
from ..._waiting import Deadline
from ...vk.driver._core import core_of
from ...vk.pipelines._cuda import CudaFunction, CudaModule, queue_obstacle
from ...vk.queues._barriers import Command
from ...work._actions import RoutedLaunch
from ...work._steps import Step

if TYPE_CHECKING:
    from ...code.cuda._module import ModuleCode
    from ...code.cuda.kernels._binary import Binary
    from ...code.cuda.kernels._kernel import Geometry, Kernel
    from ...cuda import Context


@dataclass(frozen=True, slots=True)
class LoadedKernel:
    """One kernel on one route. `function` is that route's own object for it."""

    route: str
    kernel: Kernel
    function: Any


class Loaded(ABC):
    """Whatever it makes belongs to `record`, the module's."""

    binary: Binary

    def __init__(self, route: str, record: Record) -> None:
        self.route = route
        self._record = record
        self._kernels: dict[str, LoadedKernel] = {}

    @creation
    def kernel(self, symbol: str) -> LoadedKernel:
        """The kernel with that name in the binary."""
        if symbol not in self._kernels:
            self._kernels[symbol] = self._make(self.binary.kernel(symbol))
        return self._kernels[symbol]

    def for_textures(self) -> Loaded | None:
        """The code on this route that can sample textures, if any."""
        return self

    def access(self, name: str, data: NDArray[Any] | None, deadline: Deadline) -> NDArray[Any]:
        """Set a variable if there is `data`, and read its bytes. No launch of the module is running."""
        raise NotImplementedError(f"the {self.route} route cannot reach variables")

    @abstractmethod
    def obstacle(self, symbol: str, geometry: Geometry) -> str | None:
        """Why this route cannot run a launch that another could. Raises for one that no route could."""

    @abstractmethod
    def _make(self, kernel: Kernel) -> LoadedKernel: ...


class InQueue(Loaded):
    """The nv and nvx routes."""

    def __init__(self, route: str, record: Record, module: CudaModule, code: ModuleCode) -> None:
        super().__init__(route, record)
        self._module, self._code = module, code
        record.own(module)
        self.binary = module._binary
        self._from_ptx: InQueue | None = self if self.binary.format == "ptx" else None

    @creation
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
        return queue_obstacle(core_of(self._module), self.route, self.binary.kernel(symbol), geometry)

    def _make(self, kernel: Kernel) -> LoadedKernel:
        function = CudaFunction(self._module, kernel)
        self._record.own(function)
        return LoadedKernel(self.route, kernel, function)


class OnStream(Loaded):
    """The stream route."""

    def __init__(self, record: Record, context: Context, code: ModuleCode) -> None:
        super().__init__("stream", record)
        self.module = context.load_module(code, label=record.label)
        record.own(self.module)
        self.binary = self.module._binary

    def obstacle(self, symbol: str, geometry: Geometry) -> None:
        self.kernel(symbol).function._admit(geometry)

    @creation
    def access(self, name: str, data: NDArray[Any] | None, deadline: Deadline) -> NDArray[Any]:
        """A stream of its own keeps this from other work."""
        with self.module.symbol(name) as variable, variable.context.stream() as stream:
            if data is not None:
                variable.write(data, stream=stream, timeout=deadline.left)
            return variable.numpy(stream=stream, timeout=deadline.left)

    def _make(self, kernel: Kernel) -> LoadedKernel:
        function = self.module.function(kernel.symbol)
        self._record.own(function)
        return LoadedKernel(self.route, kernel, function)


def stream_command(step: Step) -> Command:
    """What enqueues a launch, given the stream and its argument block."""
    action = step.action
    assert isinstance(action, RoutedLaunch)
    return lambda stream, block: action.function._enqueue(stream, *action.split(block)), step.data
