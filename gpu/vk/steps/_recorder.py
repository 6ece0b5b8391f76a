"""The `with` block and the verbs that a `gpu.vk.CommandBuffer` and a bridge's recordings share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Self

from ..._array import Operand
from ..._lifetime import Block, Resource, Watch, hold, let_go, trim_closed, watched
from ...code._packed import Param
from ..pipelines._pipeline import ComputePipeline
from . import _dispatching, _transfers
from ._builder import Builder


class Recorder(Resource, Block, ABC):
    """Steps are added inside one `with` block, by one thread. A step that raises leaves the others as they were.

    Leaving the block finishes the recording, or closes it after an exception. It keeps alive whatever its steps use.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder, self._record = builder, builder.record
        self._watch: Watch | None = None

    def __enter__(self) -> Self:
        builder, watch = self._builder, self._start_watch()
        if not builder.finished and not builder.recording:
            self._watch = watch
            hold(watch, [self])  # steps write to its descriptor pools, whatever another thread closes
            builder.begin(watch)
            return self  # if it has been closed since, its first step or its end says so, and `__exit__` lets go
        return super().__enter__()

    @watched
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        builder = self._builder
        recording, builder.recording = builder.recording, False
        watch, self._watch = self._watch, None
        finished = False
        try:
            if recording and kind is None:
                self._check_open()
                self._finish()
                builder.finished = finished = True
        finally:
            if watch is not None:
                builder.end(watch)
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
            **named: Resources by the names of their bindings. One that has a keyword's name takes an underscore
                after it.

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
        builder = self._builder
        builder.check_recording()
        builder.add(_dispatching.dispatch(builder, shader, groups, resources, named, push), label, builder.listed(uses))

    def copy(self, *, src: Operand, dst: Operand, label: str | None = None) -> None:
        """Copy between buffers and images of the same element type and shape, bit for bit.

        Raises:
            ArgumentError: The two differ in dtype or shape, or overlap.
        """
        builder = self._builder
        builder.check_recording()
        builder.add(_transfers.copies(builder.memory(src, "src"), builder.memory(dst, "dst")), label)

    def fill(self, dst: Operand, value: object, *, label: str | None = None) -> None:
        """Set every element of a buffer to a value, or every texel of an image to a colour.

        Args:
            value: For a buffer, a number or a record. For an image, one number or one for each channel, from 0 to 1 in
                a normalized format.
        """
        builder = self._builder
        builder.check_recording()
        builder.add(_transfers.fill(builder.memory(dst, "fill"), value, builder.stage), label)

    def _details(self) -> str:
        builder = self._builder
        state = "" if builder.finished else ", being recorded" if builder.recording else ", not recorded"
        return f"{len(builder.steps)} step{'s' * (len(builder.steps) != 1)}{state}"

    @abstractmethod
    def _finish(self) -> None:
        """Turn the steps into commands."""
