"""Pipeline layouts from a shader's own bindings, and the descriptor sets that fill them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ..._errors import ArgumentError, UnsupportedError
from ..._lifetime import Record
from ...code.shaders.arguments._bindings import texture_of
from ..driver._api import Raw, array, new, vk
from ..driver._core import Core
from ..memory._formats import buffer_features, texel_format
from ..memory._image import ImageRange, Texture, image_of, part_of, sampling_of
from ..memory._sampler import Sampler, Sampling, sampler_parts
from ..memory._storage import BufferRange, require_usage, storage_of

if TYPE_CHECKING:
    from ...code.shaders._interface import Interface
    from ...code.shaders.arguments._descriptors import Binding

Matched: TypeAlias = "Sequence[tuple[Binding, list[Any]]]"
"""Bindings with their buffers, images, textures or samplers."""

_TYPES = {
    "sampler": 0,
    "sampled_image": 1,
    "texture": 2,
    "storage_image": 3,
    "uniform_texel_buffer": 4,
    "storage_texel_buffer": 5,
    "uniform_buffer": 6,
    "storage_buffer": 7,
}
_LIMITS = {
    "maxPerStageDescriptorSamplers": ("sampler", "sampled_image"),
    "maxPerStageDescriptorSampledImages": ("sampled_image", "texture", "uniform_texel_buffer"),
    "maxPerStageDescriptorStorageImages": ("storage_image", "storage_texel_buffer"),
    "maxPerStageDescriptorUniformBuffers": ("uniform_buffer",),
    "maxPerStageDescriptorStorageBuffers": ("storage_buffer",),
}
_MAX_POOL = 256
_SAMPLED_KINDS = {"f": "floats", "i": "signed integers", "u": "unsigned integers"}


class Layout:
    """A VkPipelineLayout and its set layouts, destroyed by `record`. It leaves out bindings that are not used."""

    def __init__(
        self, core: Core, record: Record, interface: Interface, lengths: Mapping[Binding, int], stages: int
    ) -> None:
        """`lengths` are those of the arrays that the shader leaves open."""
        self.bindings, self.places = interface.bindings, interface.places
        self.stages = stages
        self.push_size = interface.push.size
        self.lengths = {binding: lengths.get(binding, binding.count) for binding in self.places}
        self.counts = count_kinds(self.lengths)
        sets = max((binding.set + 1 for binding in self.places), default=0)
        wanted = {"maxPushConstantsSize": self.push_size, "maxBoundDescriptorSets": sets}
        if excess := over_limit(core, self.counts, wanted):
            raise UnsupportedError(f"{interface.owner} needs {excess}")
        self.sets = [self._set_layout(core, record, index) for index in range(sets)]
        info = new(
            "VkPipelineLayoutCreateInfo",
            setLayoutCount=sets,
            pSetLayouts=self.sets,
            pushConstantRangeCount=int(self.push_size > 0),
            pPushConstantRanges=new("VkPushConstantRange", stageFlags=stages, size=self.push_size),
        )
        self.raw = core.create(record, "PipelineLayout", info)

    def _set_layout(self, core: Core, record: Record, index: int) -> Raw:
        entries = [(self.places[b], _TYPES[b.kind], n, self.stages) for b, n in self.lengths.items() if b.set == index]
        info = new("VkDescriptorSetLayoutCreateInfo", bindingCount=len(entries), pBindings=entries)
        return core.create(record, "DescriptorSetLayout", info)


def count_kinds(lengths: Mapping[Binding, int]) -> Counter[str]:
    """How many descriptors there are of each kind."""
    counts: Counter[str] = Counter()
    for binding, length in lengths.items():
        counts[binding.kind] += length
    return counts


def over_limit(core: Core, counts: Counter[str], others: Mapping[str, int]) -> str | None:
    """The first of the device's limits that those descriptors, or other amounts by limit, exceed."""
    wanted = {**others, **{limit: sum(counts[kind] for kind in kinds) for limit, kinds in _LIMITS.items()}}
    exceeded = ((limit, count) for limit, count in wanted.items() if count > getattr(core.limits, limit))
    return next((f"{count} where {limit} is {getattr(core.limits, limit)}" for limit, count in exceeded), None)


class DescriptorSets:
    """The sets of one recording: written once, shared between equal steps, and destroyed by `record`."""

    def __init__(self, core: Core, record: Record) -> None:
        self._core = core
        self._record = record
        self._sets: dict[object, Raw] = {}
        self._pools: dict[Layout, tuple[Raw, int, int]] = {}
        self._texel_views: dict[object, Raw] = {}

    def get(self, layout: Layout, matched: Matched, what: str) -> Raw:
        """Check resources against their bindings, and return the VkDescriptorSet array that binds them, or None."""
        contents = {
            binding: tuple(self._describe(binding, each, f"binding {binding.name!r} of {what}") for each in resources)
            for binding, resources in matched
        }
        if layout.counts["sampler"]:
            _complete_samplers(layout, dict(matched), contents, what)
        if not layout.sets:
            return None
        key = (layout, *(contents[binding] for binding in layout.lengths))
        if key not in self._sets:
            sets, core = self._allocate(layout), self._core
            writes = [_write(sets, layout, binding, contents[binding]) for binding in layout.lengths]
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

    def _describe(self, binding: Binding, resource: object, what: str) -> object:
        if isinstance(resource, BufferRange):
            describe = self._describe_buffer if binding.blocks else self._describe_texels
            return describe(binding, resource, what)
        if isinstance(resource, Sampler):
            raw, sampling = sampler_parts(resource)
            _check_comparison(binding, sampling, what, "bridge.sampler(compare='less_equal')")
            return raw, vk.NULL, 0
        assert isinstance(resource, ImageRange | Texture)
        return _describe_image(binding, resource, what)

    def _describe_buffer(self, binding: Binding, buffer: BufferRange, what: str) -> tuple[Raw, Raw, int]:
        word = "Storage" if binding.kind == "storage_buffer" else "Uniform"
        remedy = ", or pass it in push= as a buffer reference"
        self._check_start(binding, buffer, f"min{word}BufferOffsetAlignment", what, remedy)
        if buffer.nbytes > (most := getattr(self._core.limits, f"max{word}BufferRange")):
            raise ArgumentError(
                f"{what} can be at most {most:,} bytes, and {buffer!r} has {buffer.nbytes:,}: bind a slice{remedy}"
            )
        return storage_of(buffer).raw, buffer.offset, buffer.nbytes

    def _describe_texels(self, binding: Binding, buffer: BufferRange, what: str) -> Raw:
        core = self._core
        self._check_start(binding, buffer, "minTexelBufferOffsetAlignment", what, "")
        name, texel_size = texel_format(buffer, binding.image_format, str(binding.sampled_kind), what)
        format = getattr(vk, f"FORMAT_{name}")
        if not buffer_features(core, format) & getattr(vk, f"FORMAT_FEATURE_{binding.kind.upper()}_BIT"):
            raise UnsupportedError(f"{what} cannot take {buffer!r}: this device has no such texel buffer of {name}")
        if buffer.nbytes // texel_size > (most := core.limits.maxTexelBufferElements):
            raise ArgumentError(f"{what} can have at most {most:,} texels, unlike {buffer!r}: bind a slice")
        key = raw, start, nbytes, _ = storage_of(buffer).raw, buffer.offset, buffer.nbytes, format
        if key not in self._texel_views:
            info = new("VkBufferViewCreateInfo", buffer=raw, format=format, offset=start, range=nbytes)
            self._texel_views[key] = core.create(self._record, "BufferView", info)
        return self._texel_views[key]

    def _check_start(self, binding: Binding, buffer: BufferRange, limit: str, what: str, remedy: str) -> None:
        require_usage(buffer, binding.kind.upper())
        alignment = getattr(self._core.limits, limit)
        if not buffer.nbytes:
            raise ArgumentError(f"{what} cannot take the empty {buffer!r}")
        if buffer.offset % alignment:
            raise ArgumentError(
                f"{what} must start at a multiple of {alignment} bytes, which {buffer!r} misses by "
                f"{buffer.offset % alignment}: move the slice{remedy}"
            )


def _describe_image(binding: Binding, resource: ImageRange | Texture, what: str) -> tuple[Raw, Raw, int]:
    image, stored = image_of(resource), binding.kind == "storage_image"
    if resource is not image and stored:
        raise ArgumentError(f"{what} is a storage image: pass the image, not its texture()")
    format = part_of(image).native.spec.format
    declared = f"{binding.dim}{'_array' * binding.arrayed}".upper()
    if declared != part_of(image).view_type and not (declared == "2D_ARRAY" and part_of(image).layers):
        raise ArgumentError(f"{what} is declared {declared}, but {image!r} is {part_of(image).view_type}")
    if binding.multisampled != (image.samples > 1):
        remedy = "make it with samples=" if binding.multisampled else "draw with resolve=, and pass that image"
        raise ArgumentError(f"{what} is{' not' * (image.samples > 1)} multisampled, unlike {image!r}: {remedy}")
    if binding.sampled_kind != format.sampled_kind:
        raise ArgumentError(f"{what} holds {_SAMPLED_KINDS[str(binding.sampled_kind)]}, unlike {image!r}")
    if stored and binding.image_format not in (None, format.stored):
        raise ArgumentError(f"{what} is declared {binding.image_format}, but {image!r} needs {format.stored}")
    sampler = _own_sampler(binding, resource, what) if binding.kind == "sampled_image" else vk.NULL
    return sampler, part_of(image).shader_view(declared, "STORAGE" if stored else "SAMPLED"), vk.IMAGE_LAYOUT_GENERAL


def _own_sampler(binding: Binding, resource: ImageRange | Texture, what: str) -> Raw:
    texture = resource if isinstance(resource, Texture) else resource.texture()
    _check_comparison(binding, sampling_of(texture), what, "image.texture(compare='less_equal') of a depth image")
    return part_of(texture).native.sampler(sampling_of(texture))


def _check_comparison(binding: Binding, sampling: Sampling, what: str, comparing: str) -> None:
    if binding.compares == {True} and not sampling.compare:
        raise ArgumentError(f"{what} compares depths, so it takes {comparing}")
    if binding.compares == {False} and sampling.compare:
        raise ArgumentError(f"{what} compares no depths, so its sampler cannot have compare=")


def _complete_samplers(
    layout: Layout, given: Mapping[Binding, list[Any]], contents: dict[Binding, tuple[object, ...]], shader: str
) -> None:
    """Give a sampler that was left out its texture's own, and check the others against the textures that they read."""
    for binding in (each for each in layout.lengths if each.kind == "sampler"):
        what = f"binding {binding.name!r} of {shader}"
        if binding not in given and (texture := texture_of(binding, layout.bindings)):
            contents[binding] = tuple((_own_sampler(binding, each, what), vk.NULL, 0) for each in given[texture])
            continue
        read = [each for b, all in given.items() if not binding.textures.isdisjoint(b.sources) for each in all]
        if all(sampler_parts(sampler)[1].linear for sampler in given[binding]):
            for image in (image_of(each) for each in read if not part_of(each).can_filter):
                raise ArgumentError(f"{what} filters {image!r}, which cannot be: use bridge.sampler(filter='nearest')")


def _write(sets: Raw, layout: Layout, binding: Binding, infos: Sequence[object]) -> Raw:
    length = layout.lengths[binding]
    if len(infos) > length:
        raise ArgumentError(f"binding {binding.name!r} takes at most {length} resources here, not {len(infos)}")
    member = "pBufferInfo" if binding.blocks else "pTexelBufferView" if "texel" in binding.kind else "pImageInfo"
    return new(
        "VkWriteDescriptorSet",
        dstSet=sets[binding.set],
        dstBinding=layout.places[binding],
        descriptorCount=length,
        descriptorType=_TYPES[binding.kind],
        **{member: [*infos, *[infos[-1]] * (length - len(infos))]},
    )
