"""The builder of a bridge's recordings, which also owns their scratch memory and gives their launches routes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from ..._array import Operand
from ..._dtypes import ShapeLike
from ..._errors import ArgumentError, UnsupportedError
from ..._lifetime import Record, Watch, check_open, creation, holding, name_of, record_of
from ...code._packed import ArgumentBlock, Range, Relocation
from ...vk.memory._storage import host_array
from ...vk.steps._builder import Builder
from ...vk.steps._counts import COMMAND_WORDS, Gathered
from ...vk.steps._dispatching import dispatch
from ...vk.steps._transfer_commands import MAX_UPDATE
from ...work._access import Access
from ...work._actions import Launch, Update
from ...work._steps import Engine, Step, Use
from ..memory._buffer import Buffer
from ..memory._pointers import table_of
from ..memory._pool import Pool
from ..order._track import Track
from ._routing import Router
from ._shipped import shipped_shader

T = TypeVar("T", bound=Operand)


class BridgeBuilder(Builder):
    """With `inline`, the steps go into a renderer's command buffer, and so cannot leave the queue."""

    def __init__(self, kind: str, pool: Pool, label: str | None, *, inline: bool = False) -> None:
        self.pool, self.tracker, self.inline = pool, pool.tracker, inline
        self.private: set[Record] = set()
        """The tracks that steps use and the user never named: staging, scratch images and modules' variables."""
        self.router = Router(pool)
        self.launches: dict[object, Any] = {}
        """Those that a later launch may repeat."""
        self.has_tables = False
        record = Record("Recording", label, needs=[record_of(self.tracker.queues)], group=self.tracker.record)
        super().__init__(kind, self.tracker.core, record)

    def begin(self, watch: Watch) -> None:
        self.tracker.open_recordings.add(watch, self.record, self.held, self.bound)
        super().begin(watch)

    def end(self, watch: Watch) -> None:
        self.tracker.open_recordings.pop(watch, None)
        self.launches.clear()
        super().end(watch)

    def bind(self, step: Step) -> Sequence[Step]:
        steps = self.router.bind(step, self) if type(step.action) is Launch else super().bind(step)
        return [self._through_tables(each) for each in steps] if self.has_tables else steps

    def hold_targets(self, relocations: Sequence[Relocation]) -> Sequence[Relocation]:
        """An integer address inside one of the bridge's buffers becomes a pointer into that buffer."""
        for index, relocation in enumerate(relocations):
            if not isinstance(target := relocation.target, int):
                self.hold(target)  # type: ignore[arg-type]
            elif found := self.pool.buffer_at(target):
                self.hold(found[0])
                relocations = [*relocations]
                relocations[index] = relocation._replace(target=Range(*found))
        return relocations

    def admit(self, operand: Operand) -> None:
        check_open(operand)
        self.track_of(operand)
        self.has_tables |= table_of(operand) is not None

    def track_of(self, operand: Operand) -> Track:
        """Raises unless the operand is this bridge's."""
        record = record_of(operand)
        if not isinstance(record, Track) or record.group not in (None, self.tracker.record):
            raise ArgumentError(f"{name_of(operand)} was not made by this bridge: copy it in with bridge.array()")
        return record

    def hold_private(self, operand: Operand) -> None:
        """Hold something of the library's own."""
        self.hold(operand)
        self.private.add(record_of(operand))

    def own(self, operand: T) -> T:
        """Keep a new buffer or image open for as long as the recording lives."""
        self.record.own(operand)
        self.hold_private(operand)
        return operand

    @creation
    def scratch(self, shape: ShapeLike, dtype: object) -> Buffer:
        """A buffer that every route reaches, and that goes when the recording does."""
        return self.own(self.pool.scratch(shape, dtype, "vulkan"))

    @creation
    def stage(self, data: Any) -> Buffer:
        with self.pool.scratch(data.shape, data.dtype) as buffer, holding(buffer):
            host_array(buffer)[...] = data
            self.hold_private(buffer)
            return buffer

    def updated(self, block: ArgumentBlock) -> tuple[Buffer, Step]:
        if len(block.data) > MAX_UPDATE:
            raise UnsupportedError(f"a uniform block with a gpu.param has at most {MAX_UPDATE:,} bytes: pass a buffer")
        buffer = self.scratch(len(block.data), "u1")
        return buffer, Step(Update(buffer), [Use(buffer, Access.TRANSFER, True)], *block)

    def gathered(self, counts: Gathered) -> tuple[Buffer, list[Step]]:
        shader, command = shipped_shader(self.tracker, "vk/steps/counts.spv"), self.scratch(COMMAND_WORDS, "u4")
        return command, [*dispatch(self, shader, 1, (), {}, counts.push(command))]

    def _through_tables(self, step: Step) -> Step:
        """A bound step that also uses whatever its tables point to. The tables keep those buffers alive."""
        reached: dict[Buffer, None] = {}
        for use in step.uses:
            if (table := table_of(use.operand)) and use.access != Access.TRANSFER:
                table.note_use(repr(use.operand), far=step.action.engine >= Engine.STREAM, writes=use.writes)
                reached |= dict.fromkeys(table.reached())
        self.held.update(record_of(each) for each in reached)
        return step._replace(uses=[*step.uses, *(Use(each, 0, True) for each in reached)])
