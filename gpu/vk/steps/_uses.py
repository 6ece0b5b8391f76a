"""Which part of a buffer or image a step touches, and how."""

from __future__ import annotations

from ...work._access import Access
from ...work._steps import Use
from ..memory._image import ImageRange, Texture, image_of, part_of
from ..memory._storage import BufferRange
from ..pipelines._descriptors import Matched

_ACCESSES = {
    "storage_buffer": Access.STORAGE,
    "storage_image": Access.STORAGE,
    "storage_texel_buffer": Access.STORAGE,
    "uniform_buffer": Access.UNIFORM,
    "uniform_texel_buffer": Access.SAMPLED,
    "sampled_image": Access.SAMPLED,
    "texture": Access.SAMPLED,
}
"""For every kind of binding but a sampler, which is no memory."""


def use(operand: object, access: int, writes: bool = False, *, all_levels: bool = False) -> Use:
    """A use of just that slice, or of those layers: of the first level, unless `all_levels`."""
    if isinstance(operand, BufferRange):
        return Use(operand, access, writes, ((start := operand.offset, start + (operand.nbytes or 1)),))
    assert isinstance(operand, ImageRange | Texture)
    image, part = image_of(operand), part_of(operand)
    level, levels, layer, layers = part.span(all_levels=all_levels)
    starts = [each * (part.native.spec.layers or 1) + layer for each in range(level, level + levels)]
    return Use(image, access, writes, [(start, start + layers) for start in starts])


def of_descriptors(matched: Matched) -> list[Use]:
    """The uses of a shader's descriptors."""
    uses = []
    for binding, operands in matched:
        if binding.kind != "sampler":
            access = _ACCESSES[binding.kind]
            uses += [use(each, access, binding.writes, all_levels=access == Access.SAMPLED) for each in operands]
    return uses
