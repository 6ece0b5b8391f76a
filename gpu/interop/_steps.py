"""The steps that can be recorded on a bridge: launches on any route, blits and draws, beside those of `gpu.vk`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .._array import Operand
from .._dtypes import one_of
from .._errors import ArgumentError, UnsupportedError
from .._lifetime import Record, holding
from .._steps import Engine, Step
from ..vk import _transfers
from ..vk._draw import Draw, Geometry, Targets
from ..vk._formats import format_holding
from ..vk._graphics import Pipeline
from ..vk._image import ImageRange, Texture
from ..vk._recorder import Labelled, Recorder
from ..vk._storage import BufferRange
from ._buffer import Buffer
from ._image import Image
from ._module import Function
from ._routes import QUEUE_ROUTES, ROUTES, Program
from ._segments import Run
from ._track import Track

if TYPE_CHECKING:
    from ..code._packed import Locate
    from ._bridge import Bridge

T = TypeVar("T", bound=Operand)


class Steps(Recorder):
    """The steps that can be recorded on a bridge."""

    def __init__(self, bridge: Bridge, label: str | None) -> None:
        self._bridge, self._hub = bridge, bridge._hub
        self._choices: dict[object, tuple[Program, Locate]] = {}
        self._reasons: dict[object, str] = {}
        self._private: set[Record] = set()
        """The tracks that steps use and the user never named: staging, scratch images and modules' variables."""
        bridge._check_open()
        super().__init__(bridge._hub.core, Record("Recording", label, needs=[self._hub], group=bridge._record))

    def __enter__(self) -> Self:
        super().__enter__()
        self._bridge._open_blocks[self] = "an open recording"
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            super().__exit__(kind, error, traceback)
        finally:
            self._bridge._open_blocks.pop(self, None)

    def launch(
        self,
        function: Function,
        grid: int | Sequence[int],
        block: int | Sequence[int] | None,
        /,
        *arguments: object,
        shared_bytes: int | None = None,
        route: str | None = None,
        uses: Iterable[Operand] = (),
        label: str | None = None,
    ) -> None:
        """Run a CUDA kernel. Its arguments are checked and packed from its own signature.

        `route` insists on one. A kernel that follows addresses stored in buffers must name its route, since addresses
        differ between routes, and list what they point to in `uses`.
        """
        if not (type(function) is Function and function._record.owned and self._recording and self._record.owned):
            self._check_recording()
            if not isinstance(function, Function):
                raise ArgumentError(f"launch takes a kernel from bridge.module(...).function(...), not {function!r}")
            function._check_open()
        if route is not None or type(uses) is not tuple or uses:
            uses = self._listed(uses)
            one_of(route, (None, *ROUTES), "route")
            if uses and route is None:
                raise ArgumentError("stored addresses hold on one route only: give route= along with uses=")
        geometry = function._kernel.geometry(grid, block, shared_bytes)
        key = (function, geometry, route, Texture in map(type, arguments))
        program, locate = self._choices.get(key) or self._choose(*key)
        step = program.step(program.function, geometry, program.kernel.pack(arguments, locate))
        module = function._module
        if uses or module._globals is not None:
            for operand in uses:
                locate(operand)
                step.writes = [*step.writes, operand]
            if module._globals:
                module._pinned = program.route
                step.writes = [*step.writes, module._globals]
        step.label = label
        self._steps.append(step)

    def blit(self, *, src: Operand, dst: Operand, filter: str | None = None, label: str | None = None) -> None:
        """Copy with scaling and format conversion, between images or an image and an H×W×C buffer.

        `filter` is "linear" (the default, where the format allows it) or "nearest".
        """
        self._check_recording()
        source, target = self._memory(src, "src"), self._memory(dst, "dst")
        image = source if isinstance(source, ImageRange) else self._typed(target, ImageRange, "a blit from a buffer")
        first = source if isinstance(source, ImageRange) else self._image_like(source, image)
        last = target if isinstance(target, ImageRange) else self._image_like(target, image)
        blit = _transfers.blit(first, last, filter)
        before = None if first is source else _transfers.copy(source, first)
        after = None if last is target else _transfers.copy(last, target)
        self._hub.lane(Engine.GRAPHICS)
        for step in (before, blit, after):
            self._add(step, label)

    def draw(
        self,
        pipeline: Pipeline,
        /,
        *resources: Operand | Sequence[Operand],
        target: Image | Sequence[Image] = (),
        depth: Image | None = None,
        vertices: Buffer | Sequence[Buffer] = (),
        instances: Buffer | Sequence[Buffer] = (),
        indices: Buffer | None = None,
        count: int | None = None,
        instance_count: int | None = None,
        clear: float | Sequence[float] | None = None,
        push: Sequence[object] | Mapping[str, object] | None = None,
        uses: Iterable[Operand] = (),
        label: str | None = None,
        **named: Operand | Sequence[Operand],
    ) -> None:
        """Draw into colour and depth targets. With `clear`, they first become that colour and depth 1.

        The vertex shader's inputs are dealt, in order of location, along the rows of `vertices` and then `instances`.
        `count` and `instance_count` default to the number of rows, or of `indices`.
        """
        self._check_recording()
        if not isinstance(pipeline, Pipeline):
            raise ArgumentError(f"draw takes a pipeline from bridge.pipeline(...), not {pipeline!r}")
        self._hold_program(pipeline, pipeline._core)
        self._hub.lane(Engine.GRAPHICS)
        geometry = Geometry(
            self._several(vertices, BufferRange, "vertices"),
            self._several(instances, BufferRange, "instances"),
            None if indices is None else self._typed(indices, BufferRange, "indices"),
            count,
            instance_count,
        )
        depth_image = None if depth is None else self._typed(depth, ImageRange, "depth")
        targets = Targets(self._several(target, ImageRange, "target"), depth_image, clear)
        matched, sets = self._bind(pipeline._layout, resources, named, f"pipeline {pipeline.label!r}")
        packed = pipeline._pushed.pack(push, self._address)
        self._add(Draw(pipeline, geometry, targets, sets, matched, packed), label, uses)

    def _choose(self, function: Function, geometry: Any, route: str | None, textures: bool) -> tuple[Program, Locate]:
        if function._module._bridge is not self._bridge:
            raise ArgumentError(f"{function._name()} belongs to another bridge")
        self._hold_program(function, self._core)
        with self._hub.lock:
            program, reason = function._module._choose(function._kernel.symbol, geometry, route, textures)
        self._check_route(program, reason)
        self._reasons[program.function] = f"route {program.route} ({reason})"
        if variables := function._module._globals:
            self._hold_private(variables)
        choice = program, self._in_queue if program.route in QUEUE_ROUTES else self._outside_queue
        if not variables:  # whose route another recording may pin meanwhile
            self._choices[function, geometry, route, textures] = choice
        return choice

    def _check_route(self, program: Program, reason: str) -> None:
        """Raise if this kind of recording cannot take a launch on that route."""

    def _in_queue(self, operand: Operand) -> int:
        """A kernel argument's value inside a command buffer."""
        record = operand._record
        if record not in self._held or not record.owned or operand._view_closed:
            self._hold(operand)
        if isinstance(operand, Buffer):
            address = operand._storage.address
            return address + operand._start if address else operand._device_address()
        image, sampling = _for_kernel(operand)
        return image._kernel_handle(sampling)

    def _outside_queue(self, operand: Operand) -> int:
        """A kernel argument's value on a stream or the host."""
        self._hold(operand)
        if isinstance(operand, Buffer):
            return operand._cuda_address()
        image, sampling = _for_kernel(operand)
        return image._cuda_object(sampling)

    def _admit(self, operand: Operand) -> None:
        operand._check_open()
        record = operand._record
        if not isinstance(record, Track) or record.group not in (None, self._bridge._record):
            raise ArgumentError(f"{operand._name()} was not made by this bridge: copy it in with bridge.array()")

    def _hold_private(self, operand: Operand) -> None:
        self._hold(operand)
        self._private.add(operand._record)

    def _stage(self, data: Any) -> Buffer:
        with self._bridge._scratch(data.shape, data.dtype) as buffer, holding(buffer):
            buffer._host_array()[...] = data
            self._hold_private(buffer)
            return buffer

    def _several(self, given: object, kind: type[T], what: str) -> list[T]:
        return [self._typed(each, kind, what) for each in (given if isinstance(given, list | tuple) else [given])]

    def _image_like(self, buffer: BufferRange, other: ImageRange) -> Image:
        if len(buffer.shape) not in (2, 3):
            raise ArgumentError(f"a blit takes a buffer of height × width × channels, not {buffer!r}")
        height, width, channels = (*buffer.shape, 1)[:3]
        format = format_holding(buffer.dtype, channels, integer=other._native.spec.format.sampled_kind != "f")
        image = self._bridge.image(width=width, height=height, format=format.name, label=buffer.label)
        self._record.own(image)
        self._hold_private(image)
        return image

    def _wrap(self, step: Step) -> Run:
        labelled = step.label is not None and step.engine <= Engine.GRAPHICS and self._core.debug_utils
        return Labelled(self._core, step).run if labelled else step.run


def _for_kernel(operand: Operand) -> tuple[Image, Any]:
    image = operand._image if isinstance(operand, Texture) else operand
    assert isinstance(image, Image)
    if image._native.spec.format.is_depth:
        raise UnsupportedError(f"kernels cannot read the depth of {image!r}: work.copy() it to a buffer first")
    if image._layers != image._native.spec.layers:
        raise ArgumentError("a kernel takes a whole layered image, not a layer(): pass the layer's index beside it")
    return image, operand._sampling if isinstance(operand, Texture) else None
