"""The draw step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._dtypes import whole_number
from .._errors import ArgumentError
from .._steps import Engine
from ..code._packed import Packed
from ._api import Raw, array, new, vk
from ._compute import Bound
from ._descriptors import Matched
from ._graphics import Pipeline
from ._image import ImageRange, Texture
from ._storage import BufferRange
from ._transfers import clear_value

_INDEX_TYPES = {"uint16": 0, "uint32": 1, "int32": 1}


@dataclass
class Geometry:
    """What is drawn. A count of None is taken from the buffers."""

    vertices: Sequence[BufferRange]
    instances: Sequence[BufferRange]
    indices: BufferRange | None
    count: int | None
    instance_count: int | None


@dataclass
class Targets:
    """What is drawn into. With `clear`, colours start as that and depth as 1."""

    colours: Sequence[ImageRange]
    depth: ImageRange | None
    clear: object

    @property
    def all(self) -> list[ImageRange]:
        return [*self.colours, *([self.depth] if self.depth else [])]


class Draw(Bound):
    """One render pass with one draw in it."""

    __slots__ = ("buffers", "counts", "index", "name", "rendering", "scissor", "viewport")

    def __init__(
        self, pipeline: Pipeline, geometry: Geometry, targets: Targets, sets: Raw, matched: Matched, push: Packed
    ) -> None:
        width, height = _check_targets(targets, matched, pipeline._core.limits.maxColorAttachments)
        layout = pipeline._lay_out(geometry.vertices, geometry.instances)
        buffers, indices = [*geometry.vertices, *geometry.instances], geometry.indices
        self.index = None if indices is None else _index_binding(indices)
        rows = [indices.size] if indices else [len(buffer) for buffer in geometry.vertices]
        self.counts = (
            _count(geometry.count, rows, "count", None),
            _count(geometry.instance_count, [len(buffer) for buffer in geometry.instances], "instance_count", 1),
        )
        raw = pipeline._variant(targets.colours, targets.depth, layout)
        super().__init__(Engine.GRAPHICS, pipeline._core, raw, pipeline._layout, sets, matched, push)
        self.reads = [*self.reads, *buffers, *([indices] if indices else [])]
        self.writes = [*self.writes, *targets.all]
        self.name = pipeline.label
        handles, offsets = [buffer._storage.raw for buffer in buffers], [buffer._start for buffer in buffers]
        self.buffers = (len(buffers), array("VkBuffer", handles), array("VkDeviceSize", offsets))
        self.viewport = new("VkViewport", width=width, height=height, maxDepth=1.0)
        self.scissor = new("VkRect2D", extent=(width, height))
        self.rendering = new(
            "VkRenderingInfo",
            renderArea=self.scissor,
            layerCount=1,
            colorAttachmentCount=len(targets.colours),
            pColorAttachments=[_attachment(image, targets.clear) for image in targets.colours],
            pDepthAttachment=targets.depth and _attachment(targets.depth, None if targets.clear is None else 1.0),
        )

    def run(self, target: Raw) -> None:
        fn = self.fn
        fn.vkCmdBeginRendering(target, self.rendering)
        self.bind(target)
        fn.vkCmdSetViewport(target, 0, 1, self.viewport)
        fn.vkCmdSetScissor(target, 0, 1, self.scissor)
        if self.buffers[0]:
            fn.vkCmdBindVertexBuffers(target, 0, *self.buffers)
        if self.index:
            fn.vkCmdBindIndexBuffer(target, *self.index)
            fn.vkCmdDrawIndexed(target, *self.counts, 0, 0, 0)
        else:
            fn.vkCmdDraw(target, *self.counts, 0, 0)
        fn.vkCmdEndRendering(target)

    def __str__(self) -> str:
        return f"draw {self.name}"


def _check_targets(targets: Targets, matched: Matched, most: int) -> tuple[int, int]:
    images = targets.all
    if not images or len(targets.colours) > most:
        raise ArgumentError(f"a draw needs a depth target, or 1 to {most} colour targets")
    bound = [operand._image if isinstance(operand, Texture) else operand for _, each in matched for operand in each]
    for index, image in enumerate(images):
        if image._native.spec.format.is_depth != (index == len(targets.colours)):
            raise ArgumentError(f"{image!r} is the wrong kind: depth formats go in depth=, and the others in target=")
        if image._layers:
            raise ArgumentError(f"{image!r} is layered: draw into one layer(index) at a time")
        if image._extent != images[0]._extent:
            raise ArgumentError(f"{image!r} and {images[0]!r} differ in size")
        reread = any(isinstance(other, ImageRange) and other._overlaps(image, all_levels=True) for other in bound)
        if reread or any(other._overlaps(image) for other in images[:index]):
            raise ArgumentError(f"{image!r} is a target of this draw, so the draw cannot use it in another way too")
    return images[0].width, images[0].height


def _attachment(image: ImageRange, clear: object) -> Raw:
    return new(
        "VkRenderingAttachmentInfo",
        imageView=image._attachment_view(),
        imageLayout=vk.IMAGE_LAYOUT_GENERAL,
        loadOp=vk.ATTACHMENT_LOAD_OP_LOAD if clear is None else vk.ATTACHMENT_LOAD_OP_CLEAR,
        clearValue=None if clear is None else clear_value(image, clear),
    )


def _index_binding(indices: BufferRange) -> tuple[Raw, int, int]:
    indices._require("INDEX_BUFFER")
    if not indices.nbytes:
        raise ArgumentError(f"{indices!r} has no indices to draw")
    if indices.dtype.name not in _INDEX_TYPES or indices._start % indices.dtype.itemsize:
        raise ArgumentError(f"indices must be aligned {' or '.join(_INDEX_TYPES)}, unlike {indices!r}")
    return indices._storage.raw, indices._start, _INDEX_TYPES[indices.dtype.name]


def _count(given: Any, rows: list[int], name: str, default: int | None) -> int:
    if given is None:
        if len(set(rows)) > 1:
            raise ArgumentError(f"the buffers have {rows} rows: make them equal, or give {name}=")
        given = rows[0] if rows else default
    return whole_number(given, name, 0, min(rows, default=(1 << 32) - 1))
