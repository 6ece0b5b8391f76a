"""Pipeline layouts from a shader's own bindings, and the descriptor sets that fill them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from .._array import Operand
from .._errors import ArgumentError, UnsupportedError
from .._lifetime import Record
from ._api import Raw, array, new, vk
from ._core import Core
from ._image import ImageRange, Texture
from ._storage import BufferRange

if TYPE_CHECKING:
    from ..code.shaders._bindings import Binding

Matched: TypeAlias = "Sequence[tuple[Binding, list[Operand]]]"

_TYPES = {"sampled_image": 1, "storage_image": 3, "uniform_buffer": 6, "storage_buffer": 7}
_LIMITS = {
    "sampled_image": "maxPerStageDescriptorSampledImages",
    "storage_image": "maxPerStageDescriptorStorageImages",
    "uniform_buffer": "maxPerStageDescriptorUniformBuffers",
    "storage_buffer": "maxPerStageDescriptorStorageBuffers",
}
_MAX_POOL = 256
_SAMPLED_KINDS = {"f": "floats", "i": "signed integers", "u": "unsigned integers"}


class Layout:
    """A VkPipelineLayout and its set layouts, destroyed by `record`."""

    def __init__(self, core: Core, record: Record, bindings: Sequence[Binding], push_size: int, stages: int) -> None:
        self.bindings = bindings
        self.stages = stages
        self.push_size = -(-push_size // 4) * 4
        self.counts: Counter[str] = Counter()
        for binding in bindings:
            self.counts[binding.kind] += binding.count
        sets = max((binding.set + 1 for binding in bindings), default=0)
        wanted = {"maxPushConstantsSize": push_size, "maxBoundDescriptorSets": sets}
        for limit, count in (wanted | {_LIMITS[kind]: count for kind, count in self.counts.items()}).items():
            if count > getattr(core.limits, limit):
                raise UnsupportedError(f"{record} needs {count} where {limit} is {getattr(core.limits, limit)}")
        self.sets = [self._set_layout(core, record, index) for index in range(sets)]
        info = new(
            "VkPipelineLayoutCreateInfo",
            setLayoutCount=sets,
            pSetLayouts=self.sets,
            pushConstantRangeCount=int(push_size > 0),
            pPushConstantRanges=new("VkPushConstantRange", stageFlags=stages, size=self.push_size),
        )
        self.raw = core.create(record, "PipelineLayout", info)

    def _set_layout(self, core: Core, record: Record, index: int) -> Raw:
        entries = [(b.binding, _TYPES[b.kind], b.count, self.stages) for b in self.bindings if b.set == index]
        info = new("VkDescriptorSetLayoutCreateInfo", bindingCount=len(entries), pBindings=entries)
        return core.create(record, "DescriptorSetLayout", info)


class DescriptorSets:
    """The sets of one recording: written once, shared between equal steps, and destroyed by `record`."""

    def __init__(self, core: Core, record: Record) -> None:
        self._core = core
        self._record = record
        self._sets: dict[object, Raw] = {}
        self._pools: dict[Layout, tuple[Raw, int, int]] = {}

    def get(self, layout: Layout, matched: Matched, what: str) -> Raw:
        """Check resources against their bindings, and return the VkDescriptorSet array that binds them."""
        contents = tuple(
            tuple(self._describe(binding, operand, what) for operand in operands) for binding, operands in matched
        )
        key = (layout, contents)
        if key not in self._sets:
            sets = self._allocate(layout)
            writes = [_write(sets, binding, infos) for (binding, _), infos in zip(matched, contents, strict=True)]
            core = self._core
            core.fn.vkUpdateDescriptorSets(core.raw, len(writes), array("VkWriteDescriptorSet", writes), 0, vk.NULL)
            self._sets[key] = sets
        return self._sets[key]

    def _allocate(self, layout: Layout) -> Raw:
        pool, capacity, used = self._pools.get(layout, (None, 0, 0))
        if used == capacity:
            capacity, used = min(2 * capacity, _MAX_POOL) or 1, 0
            sizes = [(_TYPES[kind], count * capacity) for kind, count in layout.counts.items()]
            info = new(
                "VkDescriptorPoolCreateInfo",
                maxSets=capacity * len(layout.sets),
                poolSizeCount=len(sizes),
                pPoolSizes=sizes,
            )
            pool = self._core.create(self._record, "DescriptorPool", info)
        self._pools[layout] = pool, capacity, used + 1
        sets = vk.ffi.new("VkDescriptorSet[]", len(layout.sets))
        info = new(
            "VkDescriptorSetAllocateInfo", descriptorPool=pool, descriptorSetCount=len(sets), pSetLayouts=layout.sets
        )
        self._core.call("vkAllocateDescriptorSets", info, sets)
        return sets

    def _describe(self, binding: Binding, operand: Operand, shader: str) -> tuple[Raw, Raw, int]:
        what = f"binding {binding.name!r} of {shader}"
        if isinstance(operand, BufferRange):
            return self._describe_buffer(binding, operand, what)
        assert isinstance(operand, ImageRange | Texture)
        return _describe_image(binding, operand, what)

    def _describe_buffer(self, binding: Binding, buffer: BufferRange, what: str) -> tuple[Raw, Raw, int]:
        buffer._require(binding.kind.upper())
        word = "Storage" if binding.kind == "storage_buffer" else "Uniform"
        alignment = getattr(self._core.limits, f"min{word}BufferOffsetAlignment")
        most = getattr(self._core.limits, f"max{word}BufferRange")
        if not buffer.nbytes:
            raise ArgumentError(f"{what} cannot take the empty {buffer!r}")
        if buffer._start % alignment:
            raise ArgumentError(
                f"{what} must start at a multiple of {alignment} bytes, which {buffer!r} misses by "
                f"{buffer._start % alignment}: move the slice, or pass it in push= as a buffer reference"
            )
        if buffer.nbytes > most:
            raise ArgumentError(
                f"{what} can be at most {most:,} bytes, and {buffer!r} has {buffer.nbytes:,}: bind a slice, or pass it "
                "in push= as a buffer reference"
            )
        return buffer._storage.raw, buffer._start, buffer.nbytes


def _describe_image(binding: Binding, operand: ImageRange | Texture, what: str) -> tuple[Raw, Raw, int]:
    sampled = binding.kind == "sampled_image"
    if isinstance(operand, Texture) and not sampled:
        raise ArgumentError(f"{what} is a storage image: pass the image, not its texture()")
    image = operand._image if isinstance(operand, Texture) else operand
    format = image._native.spec.format
    declared = f"{binding.dim}{'_array' * binding.arrayed}".upper()
    if declared != image._view_type and not (declared == "2D_ARRAY" and image._layers):
        raise ArgumentError(f"{what} is declared {declared}, but {image!r} is {image._view_type}")
    if binding.sampled_kind != format.sampled_kind:
        raise ArgumentError(f"{what} holds {_SAMPLED_KINDS[str(binding.sampled_kind)]}, unlike {image!r}")
    if not sampled:
        if binding.image_format not in (None, format.stored):
            raise ArgumentError(f"{what} is declared {binding.image_format}, but {image!r} needs {format.stored}")
        return vk.NULL, image._shader_view(declared, "STORAGE"), vk.IMAGE_LAYOUT_GENERAL
    texture = operand if isinstance(operand, Texture) else image.texture()
    return image._native.sampler(texture._sampling), image._shader_view(declared, "SAMPLED"), vk.IMAGE_LAYOUT_GENERAL


def _write(sets: Raw, binding: Binding, infos: Sequence[object]) -> Raw:
    return new(
        "VkWriteDescriptorSet",
        dstSet=sets[binding.set],
        dstBinding=binding.binding,
        descriptorCount=len(infos),
        descriptorType=_TYPES[binding.kind],
        **{"pBufferInfo" if binding.kind.endswith("buffer") else "pImageInfo": list(infos)},
    )
