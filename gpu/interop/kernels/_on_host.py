"""The cpu route, as a bridge uses it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._lifetime import Record
from ..._waiting import Deadline
from ...vk.queues._barriers import Command
from ...work._actions import RoutedLaunch
from ...work._steps import Step
from ..order._far_side import FarSide, HostSide
from ._loaded import Loaded, LoadedKernel

if TYPE_CHECKING:
    from ...code.cuda._module import ModuleCode
    from ...code.cuda.kernels._kernel import Geometry, Kernel
    from ...cpu import HostFunction, HostImage


@dataclass(frozen=True)
class HostKernel:
    """What a `RoutedLaunch` runs on the cpu route."""

    function: HostFunction
    side: HostSide
    images: tuple[HostImage, ...] = ()


class OnHost(Loaded):
    """A module's PTX, which is translated kernel by kernel as launches are recorded."""

    def __init__(self, record: Record, side: FarSide, code: ModuleCode) -> None:
        from ...cpu import HostModule

        super().__init__("cpu", record)
        assert isinstance(side, HostSide)
        self._side = side
        self.module = HostModule(code)
        self.binary = self.module.binary
        record.on_destroy(self.module.close, repeatable=True)

    def obstacle(self, symbol: str, geometry: Geometry) -> None:
        self.kernel(symbol).function.function.check_shared(geometry[6])

    def access(self, name: str, data: NDArray[Any] | None, deadline: Deadline) -> NDArray[Any]:
        if data is not None:
            self.module.write_symbol(name, data.tobytes())
        return np.frombuffer(self.module.read_symbol(name), "u1").copy()

    def _make(self, kernel: Kernel) -> LoadedKernel:
        function = self.module.function(kernel, sanitize=self._side.sanitizer is not None)
        return LoadedKernel(self.route, kernel, HostKernel(function, self._side))


def host_command(step: Step) -> Command:
    """What runs a launch, given its argument block. The submit has claimed its operands, and holds no lock."""
    return partial(_run, step), step.data


def _run(step: Step, _: object, block: bytes) -> None:
    action = step.action
    assert isinstance(action, RoutedLaunch)
    kernel: HostKernel = action.function
    geometry: Any
    geometry, data = action.split(block)
    sanitizer = kernel.side.sanitizer
    watched = sanitizer([use.operand for use in step.uses]) if sanitizer else None
    kernel.function.launch(geometry, data, kernel.images, watched)
