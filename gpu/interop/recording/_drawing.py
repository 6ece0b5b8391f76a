"""The steps of a bridge's recording that need a graphics queue."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ..._array import Operand
from ..._errors import ArgumentError
from ..._lifetime import creation
from ...code._packed import Param
from ...vk import _transfers
from ...vk._draw import draw
from ...vk._formats import format_holding
from ...vk._graphics import Pipeline
from ...vk._image import ImageRange, ImageSpec
from ...vk._storage import BufferRange
from ...work._drawing import Geometry, Targets
from ...work._steps import Engine
from ..memory._buffer import Buffer
from ..memory._image import Image, new_image
from ._builder import Builder

T = TypeVar("T", bound=Operand)


class DrawingBuilder(Builder):
    """Adds blits and draws."""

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
        self._tracker.queues.lane(Engine.GRAPHICS)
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
        count: int | Param | None = None,
        instance_count: int | Param | None = None,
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
        self._tracker.queues.lane(Engine.GRAPHICS)
        geometry = Geometry(
            self._several(vertices, BufferRange, "vertices"),
            self._several(instances, BufferRange, "instances"),
            None if indices is None else self._typed(indices, BufferRange, "indices"),
        )
        depth_image = None if depth is None else self._typed(depth, ImageRange, "depth")
        targets = Targets(self._several(target, ImageRange, "target"), depth_image, clear)
        matched, sets = self._bind(pipeline._layout, resources, named, f"pipeline {pipeline.label!r}")
        packed = pipeline._pushed.pack(push, self._address)
        self._add(draw(pipeline, geometry, (count, instance_count), targets, sets, matched, packed), label, uses)

    def _several(self, given: object, kind: type[T], what: str) -> list[T]:
        return [self._typed(each, kind, what) for each in (given if isinstance(given, list | tuple) else [given])]

    @creation
    def _image_like(self, buffer: BufferRange, other: ImageRange) -> Image:
        if len(buffer.shape) not in (2, 3):
            raise ArgumentError(f"a blit takes a buffer of height × width × channels, not {buffer!r}")
        height, width, channels = (*buffer.shape, 1)[:3]
        format = format_holding(buffer.dtype, channels, integer=other._native.spec.format.sampled_kind != "f")
        image = new_image(self._pool, ImageSpec(format, width, height), False, buffer.label)
        self._record.own(image)
        self._hold_private(image)
        return image
