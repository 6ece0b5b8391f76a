"""A program while it is being recorded: its steps, their bound forms, and everything that they keep alive."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from ..._array import Operand
from ..._errors import ArgumentError
from ..._lifetime import Record, Resource, Watch, check_open, closed_error, name_of
from ...code._packed import ArgumentBlock, Relocation
from ...code._scalars import refuse
from ...work._actions import Dispatch, Prepared
from ...work._drawing import Draw
from ...work._program import bound
from ...work._steps import Action, Step, Use
from ..driver._core import Core
from ..memory._image import ImageRange
from ..memory._storage import BufferRange, device_address
from ..pipelines._descriptors import DescriptorSets
from ._compute import prepare_dispatch
from ._counts import Gathered
from ._draw import prepare_draw

T = TypeVar("T", bound=Operand)


class Builder(ABC):
    """What the verbs of a recording work on. They check and hold their arguments through it, and then `add` steps.

    Each step is bound as it is added, so that whatever is wrong with it is raised from the user's own line.
    """

    def __init__(self, kind: str, core: Core, record: Record) -> None:
        self.core, self.record = core, record
        self.name = f"{kind} {record.label!r}" if record.label else kind
        self.steps: list[Step] = []
        self.bound: list[Step] = []
        self.held: set[Record] = set()
        self.dispatches: dict[object, tuple[Step, Sequence[object]]] = {}
        """The first dispatch of each shader on the same objects, with those objects so that their ids stay unique."""
        self.recording = self.finished = False
        self._prepared: dict[Action, Prepared] = {}

    def begin(self, watch: Watch) -> None:
        """The `with` block has begun."""
        self.recording = True

    def end(self, watch: Watch) -> None:
        """The `with` block is ending."""
        self.dispatches.clear()
        self._prepared.clear()

    def check_recording(self) -> None:
        """Raise unless steps may be added now."""
        if not self.record.owned:
            raise closed_error(self.name)
        if not self.recording:
            state = "is finished, and cannot change: record a new one" if self.finished else "needs a `with` block"
            raise ArgumentError(f"{self.name} {state}")

    def check_finished(self) -> None:
        """Raise unless it may be submitted now."""
        if not self.record.owned:
            raise closed_error(self.name)
        if not self.finished:
            raise ArgumentError(f"{self.name} is still being recorded: leave its `with` block first")

    def add(self, steps: Sequence[Step], label: str | None, uses: Sequence[Operand] = ()) -> None:
        """Add all of the steps, or none. The last one may also read and write `uses`."""
        if uses:
            steps = [*steps[:-1], steps[-1]._replace(uses=[*steps[-1].uses, *(Use(each, 0, True) for each in uses)])]
        if label is not None:
            steps = [step._replace(label=label) for step in steps]
        ready: list[Step] = []
        for step in steps:
            ready += self.bind(step)
        self.steps += steps
        self.bound += ready

    def bind(self, step: Step) -> Sequence[Step]:
        """What runs for a step: itself with its addresses and handles, and any steps that its route needs around it."""
        action = step.action
        if isinstance(action, Dispatch | Draw):
            if action not in self._prepared:
                prepare: Any = prepare_dispatch if isinstance(action, Dispatch) else prepare_draw
                encode = prepare(self.core, self._descriptors, action)
                self._prepared[action] = Prepared(action, encode, action.engine, action.access)
            action = self._prepared[action]
        return (bound(step, action, in_shader),)

    def hold(self, operand: Operand) -> None:
        """Keep a buffer or image alive. Raises if it is closed, or is not this recording's to use."""
        record = operand._record
        if record not in self.held:
            self.admit(operand)
            self.record.need(operand)
            self.held.add(record)
        elif operand._view_closed or not record.owned:
            check_open(operand)

    def hold_code(self, code: Resource, core: Core) -> None:
        """Keep a kernel, a pipeline, a sampler or a network alive. `core` is that of its device."""
        check_open(code)
        if code._record not in self.held:
            if core is not self.core:
                raise ArgumentError(f"{name_of(code)} belongs to another device")
            self.record.need(code)
            self.held.add(code._record)

    def hold_targets(self, relocations: Sequence[Relocation]) -> Sequence[Relocation]:
        """Hold what the pointers in an argument block point to."""
        for relocation in relocations:
            if isinstance(target := relocation.target, Operand):
                self.hold(target)
        return relocations

    def memory(self, operand: object, what: str) -> BufferRange | ImageRange:
        """A buffer or an image, held."""
        if not isinstance(operand, BufferRange | ImageRange):
            refuse(operand, what, "a buffer or an image of this device")
        self.hold(operand)
        return operand

    def typed(self, operand: object, kind: type[T], what: str) -> T:
        """An operand of that kind, held."""
        if not isinstance(operand, kind):
            refuse(operand, what, "an image" if kind is ImageRange else "a buffer of this device")
        self.hold(operand)
        return operand

    def listed(self, uses: Any) -> Sequence[Operand]:
        """What was given as `uses=`, held."""
        if type(uses) is tuple and not uses:
            return ()
        several = isinstance(uses, Iterable) and not (isinstance(uses, Operand) or hasattr(uses, "shape"))
        return [self.memory(each, "uses") for each in (uses if several else [uses])]

    @abstractmethod
    def admit(self, operand: Operand) -> None:
        """Raise if an operand is not this recording's to use."""

    @abstractmethod
    def stage(self, data: Any) -> BufferRange:
        """A held buffer with this host array in it."""

    @abstractmethod
    def updated(self, block: ArgumentBlock) -> tuple[BufferRange, Step]:
        """A held buffer, and the step that sets it to `block` with the values of each submit."""

    @abstractmethod
    def gathered(self, counts: Gathered) -> tuple[BufferRange, list[Step]]:
        """A held buffer, and the steps that build the command for `counts` in it."""

    @cached_property
    def _descriptors(self) -> DescriptorSets:
        return DescriptorSets(self.core, self.record)


def in_shader(operand: Operand) -> int:
    """The value of a pointer in a shader's arguments, or in those of a kernel with no bridge."""
    if not isinstance(operand, BufferRange):
        refuse(operand, "an address", "a buffer of this device")
    return device_address(operand)
