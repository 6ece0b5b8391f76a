"""The cpu route, as a bridge uses it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._lifetime import Record
from ..._waiting import Deadline
from ...vk._barriers import Command
from ...work._actions import Launch
from ...work._steps import Step
from ._loaded import Loaded, Program

if TYPE_CHECKING:
    from ...code.cuda._kernel import Geometry, Kernel
    from ...code.cuda._module import ModuleCode


class OnHost(Loaded):
    """The source is built for a GPU too, for its signatures and so that it is known to build for one."""

    def __init__(self, record: Record, code: ModuleCode) -> None:
        from ... import cpu
        from ...cpu._module import require_source

        super().__init__("cpu", record)
        require_source(code)
        self.binary = code.build(cpu.TARGET)
        self.module = cpu.HostModule(code, self.binary)
        record.on_destroy(self.module.close, repeatable=True)

    def obstacle(self, symbol: str, geometry: Geometry) -> None:
        self.program(symbol).function.check_shared(geometry[6])

    def access(self, name: str, data: NDArray[Any] | None, deadline: Deadline) -> NDArray[Any]:
        if data is not None:
            self.module.write_symbol(name, data.tobytes())
        return np.frombuffer(self.module.read_symbol(name), "u1").copy()

    def _make(self, kernel: Kernel) -> Program:
        return Program(self.route, kernel, self.module.function(kernel))


def host_command(step: Step) -> Command:
    """What runs a launch, given its argument block. The submit has claimed its operands, and holds no lock."""
    action = step.action
    assert isinstance(action, Launch)
    return lambda _, block: action.function.launch(*action.split(block)), step.data
