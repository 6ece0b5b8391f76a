"""What a `gpu.vk.CommandBuffer` and a bridge's recording share: checking steps and collecting them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from ..._array import Operand
from ..._errors import ArgumentError, show
from ..._lifetime import Block, Record, Resource, Watch, hold, let_go, trim_closed, watched
from ...code._packed import Late, Param
from ...code._scalars import refuse
from ...code.shaders.arguments._bindings import Values
from ...work._steps import Step
from ..driver._core import Core
from ..memory._image import ImageRange
from ..memory._storage import BufferRange
from ..pipelines._descriptors import DescriptorSets
from ..pipelines._pipeline import ComputePipeline
from ..pipelines._program import Program
from . import _transfers
from ._compute import Arguments, dispatch, dispatch_again
from ._counts import Gathered, from_buffers

T = TypeVar("T", bound=Operand)

_KEYWORDS = ("push", "uses", "label")


class Recorder(Resource, Block, ABC):
    """Steps are added inside one `with` block, by one thread. A step that raises leaves the others as they were.

    Leaving the block finishes the recording, or closes it after an exception. It keeps alive whatever its steps use.
    """

    def __init__(self, core: Core, record: Record) -> None:
        self._core = core
        self._record = record
        self._steps: list[Step] = []
        self._held: set[Record] = set()
        self._dispatches: dict[object, tuple[Step, Sequence[object]]] = {}
        """A dispatch for each shader and resources, which the next one like it follows. This keeps their ids."""
        self._recording = self._finished = False
        self._watch: Watch | None = None

    def __enter__(self) -> Self:
        watch = self._start_watch()
        if not self._finished and not self._recording:
            self._watch = watch
            hold(watch, [self])  # steps write to its descriptor pools, whatever another thread closes
            self._begin(watch)
            self._recording = True
            return self  # if it has been closed since, its first step or its end says so, and `__exit__` lets go
        return super().__enter__()

    @watched
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        recording, self._recording = self._recording, False
        watch, self._watch, self._dispatches = self._watch, None, {}
        finished = False
        try:
            if recording and kind is None:
                self._check_open()
                self._finish()
                self._finished = finished = True
        finally:
            if watch is not None:
                self._end(watch)
                let_go(watch)
            if not finished:
                self.close()
                trim_closed()

    def dispatch(
        self,
        shader: ComputePipeline,
        groups: int | Param | Operand | Sequence[int | Param | Operand],
        /,
        *resources: object,
        push: Sequence[object] | Mapping[str, object] | None = None,
        uses: Iterable[Operand] = (),
        label: str | None = None,
        **named: object,
    ) -> None:
        """Run a compute shader.

        Args:
            groups: The number of work groups, as one to three integers. With a uint32 buffer in it, the GPU decides.
            *resources: A buffer, image, texture or sampler for each binding, in order. A uniform block also takes a
                dict or tuple of values.
            push: The push constants, in order or by name. A buffer among them passes its address.
            uses: The buffers that the shader reaches only through addresses stored in other buffers.
            **named: Resources by the names of their bindings.

        Raises:
            ArgumentError: A binding has no resource, or one of the wrong kind, or a push constant does not fit.

        Examples:
            source = '''#version 460
            layout(local_size_x = 4) in;
            layout(binding = 0) buffer Values { float x[]; };
            layout(push_constant) uniform Push { float offset; };
            void main() { x[gl_LocalInvocationIndex] += offset; }'''
            x = bridge.zeros(4, "f4")
            with bridge.record() as work:
                work.dispatch(bridge.shader(source=source), 1, x, push={"offset": 2})
            work.submit()
            assert x.numpy().tolist() == [2] * 4
        """
        self._check_recording()
        if not isinstance(shader, ComputePipeline):
            raise ArgumentError(f"dispatch takes a shader, not {show(shader)}")
        self._hold_program(shader, shader._core)
        plain = type(groups) is int and not named and shader._interface.is_plain
        key = (shader, groups, *map(id, resources)) if plain else None
        if key in self._dispatches:
            earlier = self._dispatches[key][0]
            for use in earlier.uses:
                self._hold(use.operand)
            self._add(dispatch_again(earlier, shader._interface.push.pack(push, self._address)), label, uses)
            return
        before: list[Step] = []
        if type(groups) is not int:
            groups = self._decided(from_buffers(groups, self._core.limits.maxComputeWorkGroupCount), before)
        arguments = self._arguments(shader, f"shader {shader.label!r}", resources, named, push, _KEYWORDS, before)
        self._add_after(before, step := dispatch(shader, groups, arguments), label, uses)
        if plain and all(isinstance(each, BufferRange | ImageRange) for each in resources):
            self._dispatches[key] = step, resources

    def copy(self, *, src: Operand, dst: Operand, label: str | None = None) -> None:
        """Copy between buffers and images of the same element type and shape, bit for bit.

        Raises:
            ArgumentError: The two differ in dtype or shape, or overlap.
        """
        self._check_recording()
        self._add(_transfers.copy(self._memory(src, "src"), self._memory(dst, "dst")), label)

    def fill(self, dst: Operand, value: object, *, label: str | None = None) -> None:
        """Set every element of a buffer to a value, or every texel of an image to a colour.

        Args:
            value: For a buffer, a number or a record. For an image, one number or one for each channel, from 0 to 1 in
                a normalized format.
        """
        self._check_recording()
        target = self._memory(dst, "fill")
        if isinstance(target, ImageRange):
            self._add(_transfers.fill_image(target, value), label)
        else:
            self._add(_transfers.fill_buffer(target, value, self._stage), label)

    def _details(self) -> str:
        state = "" if self._finished else ", being recorded" if self._recording else ", not recorded"
        return f"{len(self._steps)} step{'s' * (len(self._steps) != 1)}{state}"

    def _begin(self, watch: Watch) -> None:
        """The `with` block has begun."""

    def _end(self, watch: Watch) -> None:
        """The `with` block is ending."""

    @abstractmethod
    def _finish(self) -> None:
        """Turn the steps into commands."""

    @abstractmethod
    def _admit(self, operand: Operand) -> None:
        """Raise if an operand is not this recorder's to use."""

    @abstractmethod
    def _stage(self, data: Any) -> BufferRange:
        """A held buffer with this host array in it."""

    @cached_property
    def _descriptors(self) -> DescriptorSets:
        return DescriptorSets(self._core, self._record)

    def _check_recording(self) -> None:
        self._check_open()
        if not self._recording:
            state = "is finished, and cannot change: record a new one" if self._finished else "needs a `with` block"
            raise ArgumentError(f"{self._name()} {state}")

    def _check_finished(self) -> None:
        self._check_open()
        if not self._finished:
            raise ArgumentError(f"{self._name()} is still being recorded: leave its `with` block first")

    def _add(self, step: Step | None, label: str | None, uses: Iterable[Operand] = ()) -> None:
        if step is not None:
            if type(uses) is not tuple or uses:
                step = step._replace(writes=[*step.writes, *self._listed(uses)])
            self._steps.append(step if label is None else step._replace(label=label))

    def _add_after(self, before: Sequence[Step], step: Step, label: str | None, uses: Iterable[Operand]) -> None:
        """Add a step behind those that prepare its arguments, or none of them."""
        count = len(self._steps)
        try:
            for each in before:
                self._add(each, label)
            self._add(step, label, uses)
        except BaseException:
            del self._steps[count:]
            raise

    def _hold(self, operand: Operand) -> None:
        record = operand._record
        if record not in self._held:
            self._admit(operand)
            self._record.need(operand)
            self._held.add(record)
        elif operand._view_closed or not record.owned:
            operand._check_open()

    def _hold_program(self, program: Resource, core: Core) -> None:
        program._check_open()
        if program._record not in self._held:
            if core is not self._core:
                raise ArgumentError(f"{program._name()} belongs to another device")
            self._record.need(program)
            self._held.add(program._record)

    def _memory(self, operand: object, what: str) -> BufferRange | ImageRange:
        if not isinstance(operand, BufferRange | ImageRange):
            refuse(operand, what, "a buffer or an image of this device")
        self._hold(operand)
        return operand

    def _listed(self, uses: Any) -> Sequence[Operand]:
        several = isinstance(uses, Iterable) and not (isinstance(uses, Operand) or hasattr(uses, "shape"))
        return [self._memory(each, "uses") for each in (uses if several else [uses])]

    def _typed(self, operand: object, kind: type[T], what: str) -> T:
        if not isinstance(operand, kind):
            refuse(operand, what, "an image" if kind is ImageRange else "a buffer of this device")
        self._hold(operand)
        return operand

    def _address(self, operand: Operand) -> int:
        return self._typed(operand, BufferRange, "an address")._device_address()

    def _arguments(
        self,
        program: Program,
        what: str,
        resources: Sequence[object],
        named: Mapping[str, object],
        push: object,
        keywords: Sequence[str],
        before: list[Step],
    ) -> Arguments:
        """Check and hold what a shader is given. Steps that must run first are added to `before`."""
        interface = program._interface
        matched, push = interface.assign(resources, named, push, what, keywords)
        data, reads, writes, late = interface.push.pack(push, self._address)
        for binding, given in matched:
            for index, each in enumerate(given):
                if isinstance(each, Operand):
                    self._hold(each)
                elif isinstance(each, Values):
                    block, read, written, params = interface.pack_block(binding, each.given, self._address)
                    reads, writes = [*reads, *read], [*writes, *written]
                    block = block.ljust(-(-len(block) // 16) * 16 or 16, b"\0")
                    given[index] = (
                        self._updated(block, params, before) if params else self._stage(np.frombuffer(block, "u1"))
                    )
                else:
                    self._hold_program(each, each._core)
        linked = program._linker.linked_for(matched)
        sets = self._descriptors.get(linked.layout, matched, what) if matched else None
        return Arguments(linked, matched, sets, (data, reads, writes, late))

    def _decided(self, counts: Any, before: list[Step]) -> Any:
        """Counts as a step takes them: as they are, or as a held buffer with a command in it."""
        if isinstance(counts, Gathered):
            return self._gather(counts, before)
        if isinstance(counts, BufferRange):
            self._hold(counts)
        return counts

    @abstractmethod
    def _updated(self, block: bytes, params: Sequence[Late], before: list[Step]) -> BufferRange:
        """A held buffer that a step in `before` sets to `block`, with the values of each submit."""

    @abstractmethod
    def _gather(self, counts: Gathered, before: list[Step]) -> BufferRange:
        """A held buffer in which a step in `before` builds the command for `counts`."""
