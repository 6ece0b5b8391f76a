"""Command buffers for programs that use Vulkan alone. Barriers between steps are the caller's to place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from ..._array import Operand
from ..._errors import ArgumentError, UnsupportedError, show
from ..._lifetime import Record, creation, name_of, record_of
from ...work._actions import FullBarrier, RoutedLaunch
from ...work._steps import Step
from ..driver._api import to_int
from ..driver._core import core_of
from ..memory._buffer import Buffer
from ..memory._storage import host_array, storage_of
from ..pipelines._cuda import CudaFunction, queue_obstacle
from ..queues._barriers import all_memory, barrier
from ..queues._lane import NativeQueue
from ..queues._semaphore import SemaphoreUse
from ..queues._timeline import Submission
from ._builder import Builder
from ._encoding import commands_for
from ._recorder import Recorder

_FIXED = "a command buffer is fixed once recorded: gpu.param needs a gpu.Bridge"


class CommandBuffer(Recorder):
    """Steps for one queue, recorded once and submitted at will. Made by `Queue.record` or `Device.record`.

    It starts with a barrier, so it follows the queue's earlier work, and ends with one for the host.
    """

    @creation
    def __init__(self, queue: NativeQueue, label: str | None) -> None:
        self._lane = queue.own_lane()
        record = core_of(queue.device).child("VkCommandBuffer", label, needs=[record_of(self._lane)])
        super().__init__(_QueueBuilder(queue, record))

    @property
    def handle(self) -> int:
        """The VkCommandBuffer, once recorded."""
        self._builder.check_finished()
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
        builder = self._builder
        builder.check_recording()
        if not isinstance(function, CudaFunction):
            raise ArgumentError(f"launch takes a gpu.vk.CudaFunction, not {show(function)}")
        builder.hold_code(function, core_of(function))
        kernel = function._kernel
        geometry = kernel.geometry(grid, block, shared_bytes)
        if obstacle := queue_obstacle(builder.core, function._route, kernel, geometry):
            raise UnsupportedError(f"kernel {kernel.name!r} cannot run in a Vulkan queue: {obstacle}")
        data, relocations, late = kernel.arguments(arguments)
        action = RoutedLaunch(function, kernel.name, geometry, function._route)
        builder.add([Step(action, (), data, builder.hold_targets(relocations), late)], label, builder.listed(uses))

    def barrier(self) -> None:
        """Make the steps that follow wait for, and see the writes of, those before."""
        self._builder.check_recording()
        self._builder.add([Step(FullBarrier())], None)

    def submit(self, *, waits: Sequence[SemaphoreUse] = (), signals: Sequence[SemaphoreUse] = ()) -> Submission:
        """Enqueue this, from any thread. Each entry is a binary semaphore or a (timeline semaphore, value) pair."""
        self._builder.check_finished()
        return self._lane.submit_alone([self._raw], self, waits, signals)

    def _finish(self) -> None:
        core = self._builder.core
        first, last = barrier(core, all_memory()), barrier(core, all_memory(), to_host=True)
        recorded = self._lane.pools.to_keep([first, *commands_for(core, self._builder.bound), last])
        self._record.on_destroy(recorded.give_back)
        self._raw = recorded.raw


class _QueueBuilder(Builder):
    """Takes what one queue can run with no bridge: its device's own buffers, and no `gpu.param`."""

    def __init__(self, queue: NativeQueue, record: Record) -> None:
        super().__init__("CommandBuffer", core_of(queue.device), record)
        self._device, self._engine = queue.device, queue.engine

    def bind(self, step: Step) -> Sequence[Step]:
        if step.late:
            raise ArgumentError(_FIXED)
        if step.action.engine > self._engine:
            raise UnsupportedError(f"a {self._engine.name.lower()} queue cannot {step.action}")
        return super().bind(step)

    def admit(self, operand: Operand) -> None:
        if not isinstance(operand, Buffer) or storage_of(operand).core is not self.core:
            raise ArgumentError(f"{name_of(operand)} was not made by this device's buffer()")

    @creation
    def stage(self, data: Any) -> Buffer:
        buffer = Buffer(self._device, data.shape, data.dtype, "host", "staging")
        host_array(buffer)[...] = data
        self.hold(buffer)
        buffer.close()
        return buffer

    def updated(self, block: object) -> NoReturn:
        raise ArgumentError(_FIXED)

    def gathered(self, counts: object) -> NoReturn:
        raise ArgumentError("without a bridge, groups are integers or one buffer of three uint32")
