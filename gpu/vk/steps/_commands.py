"""Command buffers for programs that use Vulkan alone. Barriers between steps are the caller's to place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..._array import Operand
from ..._errors import ArgumentError, UnsupportedError, show
from ..._lifetime import creation
from ...work._actions import FullBarrier, Launch
from ...work._steps import Step
from ..driver._api import to_int
from ..memory._buffer import Buffer
from ..pipelines._cuda import CudaFunction, queue_obstacle
from ..queues._barriers import all_memory, barrier
from ..queues._lane import SemaphoreUse
from ..queues._timeline import Submission
from ._encoding import commands_for
from ._recorder import Recorder

if TYPE_CHECKING:
    from ..queues._queue import Queue

_FIXED = "a command buffer is fixed once recorded: gpu.param needs a gpu.Bridge"


class CommandBuffer(Recorder):
    """Steps for one queue, recorded once and submitted at will. Made by `Queue.record` or `Device.record`.

    It starts with a barrier, so it follows the queue's earlier work, and ends with one for the host.
    """

    @creation
    def __init__(self, queue: Queue, label: str | None) -> None:
        self._queue = queue
        self._lane = queue._own_lane()
        super().__init__(queue._core, queue._core.child("VkCommandBuffer", label, needs=[self._lane._record]))

    @property
    def handle(self) -> int:
        """The VkCommandBuffer, once recorded."""
        self._check_finished()
        return to_int(self._raw)

    def launch(
        self,
        function: CudaFunction,
        grid: int | Sequence[int],
        block: int | Sequence[int] | None,
        /,
        *arguments: object,
        shared_bytes: int | None = None,
        uses: Iterable[Operand] = (),
        label: str | None = None,
    ) -> None:
        """Run a CUDA kernel. Its arguments are checked and packed from its own signature."""
        self._check_recording()
        if not isinstance(function, CudaFunction):
            raise ArgumentError(f"launch takes a gpu.vk.CudaFunction, not {show(function)}")
        self._hold_program(function, function._core)
        kernel = function._kernel
        geometry = kernel.geometry(grid, block, shared_bytes)
        if obstacle := queue_obstacle(self._core, function._route, kernel, geometry):
            raise UnsupportedError(f"kernel {kernel.name!r} cannot run in a Vulkan queue: {obstacle}")
        action = Launch(function, kernel.name, geometry, function._route)
        self._add(Step(action, (), *kernel.pack(arguments, self._address)), label, uses)

    def barrier(self) -> None:
        """Make the steps that follow wait for, and see the writes of, those before."""
        self._check_recording()
        self._add(Step(FullBarrier()), None)

    def submit(self, *, waits: Sequence[SemaphoreUse] = (), signals: Sequence[SemaphoreUse] = ()) -> Submission:
        """Enqueue this, from any thread. Each entry is a binary semaphore or a (timeline semaphore, value) pair."""
        return self._queue._submit(self, waits, signals)

    def _add(self, step: Step | None, label: str | None, uses: Iterable[Operand] = ()) -> None:
        if step is not None and step.late:
            raise ArgumentError(_FIXED)
        if step is not None and step.action.engine > self._queue._engine:
            raise UnsupportedError(f"a {self._queue._engine.name.lower()} queue cannot {step.action}")
        super()._add(step, label, uses)

    def _admit(self, operand: Operand) -> None:
        if not isinstance(operand, Buffer) or operand._storage.core is not self._core:
            raise ArgumentError(f"{operand._name()} was not made by this device's buffer()")

    @creation
    def _stage(self, data: Any) -> Buffer:
        buffer = Buffer(self._queue.device, data.shape, data.dtype, "host", "staging")
        buffer._host_array()[...] = data
        self._hold(buffer)
        buffer.close()
        return buffer

    def _updated(self, block: bytes, params: object, before: object) -> NoReturn:
        raise ArgumentError(_FIXED)

    def _gather(self, counts: object, before: object) -> NoReturn:
        raise ArgumentError("without a bridge, groups are integers or one buffer of three")

    def _finish(self) -> None:
        core = self._core
        first, last = barrier(core, all_memory()), barrier(core, all_memory(), to_host=True)
        recorded = self._lane.pools.to_keep([first, *commands_for(core, self._steps), last])
        self._record.on_destroy(recorded.give_back)
        self._raw, self._steps = recorded.raw, []
