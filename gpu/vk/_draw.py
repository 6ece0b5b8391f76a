"""The draw step."""

from __future__ import annotations

import struct
from typing import Any

from .._dtypes import whole_number
from .._errors import ArgumentError
from ..code._packed import Late, Packed, Param
from ..work._drawing import Draw, Geometry, Targets
from ..work._steps import Access, Step
from ._api import Raw, array, new, vk
from ._compute import Encoder, binder
from ._core import Core
from ._descriptors import Matched
from ._graphics import Pipeline
from ._image import ImageRange, Texture
from ._storage import BufferRange
from ._transfers import clear_value
from ._uses import bound, use

_INDEX_TYPES = {"uint16": 0, "uint32": 1, "int32": 1}
_COUNTS = struct.Struct("<2I")


def draw(
    pipeline: Pipeline,
    geometry: Geometry,
    counts: tuple[object, object],
    targets: Targets,
    sets: Raw,
    matched: Matched,
    push: Packed,
) -> Step:
    """The step for a draw. A count of None is taken from the buffers."""
    width, height = _check_targets(targets, matched, pipeline._core.limits.maxColorAttachments)
    layout = pipeline._lay_out(geometry.vertices, geometry.instances)
    indices = geometry.indices
    if indices is not None:
        _check_indices(indices)
    data, reads, writes, late = push
    block, late = data.ljust(pipeline._layout.push_size, b"\0"), [*late]
    rows = [indices.size] if indices else [len(buffer) for buffer in geometry.vertices]
    block += _count(counts[0], rows, "count", None, len(block), late)
    block += _count(counts[1], [len(buffer) for buffer in geometry.instances], "instance_count", 1, len(block), late)
    variant = pipeline._variant(targets.colours, targets.depth, layout)
    rendering = new(
        "VkRenderingInfo",
        renderArea=new("VkRect2D", extent=(width, height)),
        layerCount=1,
        colorAttachmentCount=len(targets.colours),
        pColorAttachments=[_attachment(image, targets.clear) for image in targets.colours],
        pDepthAttachment=targets.depth and _attachment(targets.depth, None if targets.clear is None else 1.0),
    )
    uses = bound(matched)
    uses += [use(buffer, Access.VERTEX) for buffer in (*geometry.vertices, *geometry.instances, indices) if buffer]
    uses += [use(image, Access.DEPTH if image is targets.depth else Access.COLOUR, True) for image in targets.all]
    return Step(Draw(pipeline, variant, sets, geometry, rendering), uses, block, reads, writes, late)


def encode_draw(core: Core, action: Draw) -> Encoder:
    """See `Encoder`."""
    fn, layout, rendering, indices = core.fn, action.pipeline._layout, action.rendering, action.geometry.indices
    bind = binder(core, vk.PIPELINE_BIND_POINT_GRAPHICS, action.variant, layout, action.sets)
    buffers = [*action.geometry.vertices, *action.geometry.instances]
    handles = array("VkBuffer", [buffer._storage.raw for buffer in buffers])
    offsets = array("VkDeviceSize", [buffer._start for buffer in buffers])
    extent = rendering.renderArea.extent
    viewport = new("VkViewport", width=extent.width, height=extent.height, maxDepth=1.0)
    scissor = new("VkRect2D", extent=(extent.width, extent.height))

    def encode(cmd: Raw, block: bytes) -> None:
        counts = _COUNTS.unpack_from(block, layout.push_size)
        fn.vkCmdBeginRendering(cmd, rendering)
        bind(cmd, block)
        fn.vkCmdSetViewport(cmd, 0, 1, viewport)
        fn.vkCmdSetScissor(cmd, 0, 1, scissor)
        if buffers:
            fn.vkCmdBindVertexBuffers(cmd, 0, len(buffers), handles, offsets)
        if indices:
            fn.vkCmdBindIndexBuffer(cmd, indices._storage.raw, indices._start, _INDEX_TYPES[indices.dtype.name])
            fn.vkCmdDrawIndexed(cmd, *counts, 0, 0, 0)
        else:
            fn.vkCmdDraw(cmd, *counts, 0, 0)
        fn.vkCmdEndRendering(cmd)

    return encode


def _check_targets(targets: Targets, matched: Matched, most: int) -> tuple[int, int]:
    images = targets.all
    if not images or len(targets.colours) > most:
        raise ArgumentError(f"a draw needs a depth target, or 1 to {most} colour targets")
    others = [operand._image if isinstance(operand, Texture) else operand for _, each in matched for operand in each]
    for index, image in enumerate(images):
        if image._native.spec.format.is_depth != (index == len(targets.colours)):
            raise ArgumentError(f"{image!r} is the wrong kind: depth formats go in depth=, and the others in target=")
        if image._layers:
            raise ArgumentError(f"{image!r} is layered: draw into one layer(index) at a time")
        if image._extent != images[0]._extent:
            raise ArgumentError(f"{image!r} and {images[0]!r} differ in size")
        reread = any(isinstance(other, ImageRange) and other._overlaps(image, all_levels=True) for other in others)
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


def _check_indices(indices: BufferRange) -> None:
    indices._require("INDEX_BUFFER")
    if not indices.nbytes:
        raise ArgumentError(f"{indices!r} has no indices to draw")
    if indices.dtype.name not in _INDEX_TYPES or indices._start % indices.dtype.itemsize:
        raise ArgumentError(f"indices must be aligned {' or '.join(_INDEX_TYPES)}, unlike {indices!r}")


def _count(given: Any, rows: list[int], name: str, default: int | None, offset: int, late: list[Late]) -> bytes:
    """A count's bytes. A `gpu.param` is added to `late`."""

    def encode(count: object) -> bytes:
        return whole_number(count, name, 0, min(rows, default=(1 << 32) - 1)).to_bytes(4, "little")

    if isinstance(given, Param):
        late.append(Late(given.name, offset, encode))
        return encode(0)
    if given is None and len(set(rows)) > 1:
        raise ArgumentError(f"the buffers have {rows} rows: make them equal, or give {name}=")
    return encode((rows[0] if rows else default) if given is None else given)
