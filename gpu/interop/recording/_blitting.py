"""Blits. A buffer at either end goes through an image of its own size."""

from __future__ import annotations

from ..._array import Operand
from ..._lifetime import creation
from ..._pictures import Axes, Layout, find_axes
from ...vk.memory._formats import format_holding
from ...vk.memory._image import ImageRange, part_of
from ...vk.memory._native_image import ImageSpec
from ...vk.memory._storage import BufferRange
from ...vk.steps import _transfers
from ...work._steps import Engine, Step
from ..memory._image import Image, new_image
from ._builder import BridgeBuilder
from ._repacking import from_texels, to_texels


def blit(builder: BridgeBuilder, src: Operand, dst: Operand, filter: str | None, layout: Layout | None) -> list[Step]:
    """The steps of `Verbs.blit`."""
    source, target = builder.memory(src, "src"), builder.memory(dst, "dst")
    builder.tracker.queues.lane(Engine.GRAPHICS)
    if isinstance(source, BufferRange):
        target = builder.typed(target, ImageRange, "a blit from a buffer")
        image, axes, texels = _image_for(builder, source, layout, target)
        steps = [*to_texels(builder, source, axes, texels, part_of(image).native.spec.format)] if texels else []
        return [*steps, *_transfers.copies(texels or source, image), _transfers.blit(image, target, filter)]
    if isinstance(target, BufferRange):
        image, axes, texels = _image_for(builder, target, layout, source)
        steps = [_transfers.blit(source, image, filter), *_transfers.copies(image, texels or target)]
        return [*steps, *from_texels(builder, texels, target, axes)] if texels else steps
    return [_transfers.blit(source, target, filter)]


@creation
def _image_for(
    builder: BridgeBuilder, buffer: BufferRange, layout: Layout | None, other: ImageRange
) -> tuple[Image, Axes, BufferRange | None]:
    """An image of the buffer's size, the buffer's axes, and room for its texels unless it is laid out as they are."""
    axes, its = find_axes(buffer.shape, layout, (1, 2, 3, 4)), part_of(other).native.spec
    format = format_holding(buffer.dtype, axes.channels, integer=its.format.sampled_kind != "f")
    leading = {"depth" if its.depth else "layers": axes.count} if axes.count > 1 else {}
    spec = ImageSpec(format, axes.width, axes.height, **leading)  # type: ignore[arg-type]
    image = builder.own(new_image(builder.pool, spec, False, buffer.label, private=True))
    return image, axes, builder.scratch(image.shape, image.dtype) if axes.planar or axes.channels == 3 else None
