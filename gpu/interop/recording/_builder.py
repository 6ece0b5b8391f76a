"""Building the steps of a bridge's recording, beside those that `gpu.vk` has too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._array import Operand
from ..._dtypes import ShapeLike, one_of
from ..._errors import ArgumentError, UnsupportedError, show
from ..._lifetime import Record, Watch, creation, holding
from ...code._packed import Late
from ...vk.steps._compute import dispatch
from ...vk.steps._counts import COMMAND_WORDS, Gathered
from ...vk.steps._recorder import Recorder
from ...vk.steps._transfer_commands import MAX_UPDATE
from ...vk.steps._transfers import copy
from ...work._access import Access
from ...work._actions import Call, Update
from ...work._steps import Step, Use
from .._routes import ROUTES, Route
from ..memory._buffer import Buffer
from ..memory._pool import Pool
from ..order._lending import check_shared
from ..order._track import Track
from ._shipped import shipped_shader

if TYPE_CHECKING:
    from ..networks._network import Network


class Builder(Recorder):
    """Checks each step, and holds whatever the steps use."""

    @creation
    def __init__(self, pool: Pool, label: str | None) -> None:
        self._pool = pool
        self._tracker = tracker = pool.tracker
        self._private: set[Record] = set()
        """The tracks that steps use and the user never named: staging, scratch images and modules' variables."""
        super().__init__(tracker.core, Record("Recording", label, needs=[tracker.queues._record], group=tracker.record))

    @creation
    def run(
        self,
        network: Network,
        /,
        *inputs: Buffer,
        out: Buffer | Sequence[Buffer],
        route: Route | None = None,
        label: str | None = None,
    ) -> None:
        """Run a network on buffers of its shapes and dtypes. `out` takes one buffer for each of its outputs.

        An output may overwrite an input. `route` insists on one.

        Raises:
            UnsupportedError: It cannot run on that route, or would have to leave a renderer's command buffer.
        """
        from ..networks._network import Network
        from ..networks._operands import checked, needing_copies

        self._check_recording()
        if not isinstance(network, Network):
            raise ArgumentError(
                f"run takes a network from gpu.torch.compile or bridge.network, not a {type(network).__name__}"
            )
        name = network._name()
        if network._pool is not self._pool:
            raise ArgumentError(f"{name} belongs to another bridge")
        one_of(route, (None, *ROUTES), "route")
        reads = checked(name, "input", inputs, network._code.inputs)
        writes = checked(name, "output", out if isinstance(out, list | tuple) else [out], network._code.outputs)
        for buffer in (*reads, *writes):
            self._hold(buffer)
        self._hold_program(network, self._core)
        way = network._way(route)
        self._check_route(name, way.route, way.reason, network._route_to_insist_on())
        copied = zip([*reads, *writes], needing_copies(name, way, reads, writes), strict=True)
        used = [self._stand_in(buffer) if needs_copy else buffer for buffer, needs_copy in copied]
        for memory in network._memories:
            self._hold_private(memory)
        before = [copy(src, dst) for src, dst in zip(reads, used, strict=False) if src is not dst]
        after = [copy(src, dst) for src, dst in zip(used[len(reads) :], writes, strict=True) if src is not dst]
        for step in [*before, *way.steps([*network._memories, *used]), *after]:
            self._add(step, label)

    def call(self, function: Callable[..., object], /, *resources: Operand, label: str | None = None) -> None:
        """Run `function(*resources)` at each submit, at this place in the work, as if inside `on_cuda(*resources)`.

        It runs on the submitting thread, with that thread's current stream. If it raises, so does the submit: the
        steps before it have run, and those after it do not.

        Raises:
            UnsupportedError: This is a renderer's command buffer, or the bridge has `cuda=False`.

        Examples:
            x, seen = bridge.zeros(4, "f4"), []
            with bridge.record() as work:
                work.call(lambda buffer: seen.append(buffer.shape), x)
            work.submit()
            assert seen == [(4,)]
        """
        self._check_recording()
        if not callable(function):
            raise ArgumentError(f"call takes a function and then its buffers and images, not {show(function)}")
        operands = [self._memory(each, "call") for each in resources]
        self._tracker.side.stream(None)  # raises where there is no far side
        check_shared(self._tracker, [self._track_of(each) for each in operands])
        self._add(Step(Call(function, operands), [Use(each, Access.UNKNOWN, True) for each in operands]), label)

    def _begin(self, watch: Watch) -> None:
        self._tracker.open_recordings.add(watch, self._record, self._held, self._steps)

    def _end(self, watch: Watch) -> None:
        self._tracker.open_recordings.pop(watch, None)

    def _check_route(self, what: str, route: str, reason: str, slower: str | None = None) -> None:
        """Raise if this kind of recording cannot take a kernel or a network on that route. `slower` would take it."""

    def _admit(self, operand: Operand) -> None:
        operand._check_open()
        self._track_of(operand)

    def _track_of(self, operand: Operand) -> Track:
        record = operand._record
        if not isinstance(record, Track) or record.group not in (None, self._tracker.record):
            raise ArgumentError(f"{operand._name()} was not made by this bridge: copy it in with bridge.array()")
        return record

    def _hold_private(self, operand: Operand) -> None:
        self._hold(operand)
        self._private.add(operand._record)

    def _stand_in(self, like: Buffer) -> Buffer:
        """A buffer that every route reaches, and that goes when this recording does."""
        buffer = self._pool.scratch(like.shape, like.dtype, "vulkan")
        self._record.own(buffer)
        self._hold_private(buffer)
        return buffer

    @creation
    def _stage(self, data: Any) -> Buffer:
        with self._pool.scratch(data.shape, data.dtype) as buffer, holding(buffer):
            buffer._host_array()[...] = data
            self._hold_private(buffer)
            return buffer

    def _updated(self, block: bytes, params: Sequence[Late], before: list[Step]) -> Buffer:
        if len(block) > MAX_UPDATE:
            raise UnsupportedError(f"a uniform block with a gpu.param has at most {MAX_UPDATE:,} bytes: pass a buffer")
        buffer = self._scratch(len(block), "u1")
        before.append(Step(Update(buffer), [Use(buffer, Access.TRANSFER, True)], block, late=params))
        return buffer

    def _gather(self, counts: Gathered, before: list[Step]) -> Buffer:
        shader, command = shipped_shader(self._tracker, "vk/steps/counts.spv"), self._scratch(COMMAND_WORDS, "u4")
        self._hold_program(shader, self._core)
        push = counts.push(command)
        before.append(dispatch(shader, 1, self._arguments(shader, "a count", (), {}, push, (), before)))
        return command

    @creation
    def _scratch(self, shape: ShapeLike, dtype: object) -> Buffer:
        """A buffer on the GPU that stays open for as long as this recording lives."""
        buffer = self._pool.scratch(shape, dtype, "vulkan")
        self._record.own(buffer)
        self._hold_private(buffer)
        return buffer
