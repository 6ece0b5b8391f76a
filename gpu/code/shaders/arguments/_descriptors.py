"""A shader's descriptor bindings, as its SPIR-V declares them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from ...._errors import ArgumentError, UnsupportedError
from ..._scalars import is_floating
from ..spirv._code import Uses
from ..spirv._constants import scalar_dtype
from ..spirv._module import Module, Variable
from ..spirv._subpass import SUBPASS_DIM
from ..spirv._types import Layouts, Struct
from ..spirv._words import Damaged, Decoration, Op, StorageClass

Kind: TypeAlias = Literal[
    "storage_buffer",
    "uniform_buffer",
    "storage_texel_buffer",
    "uniform_texel_buffer",
    "storage_image",
    "sampled_image",
    "texture",
    "sampler",
]

_DIMS = ("1d", "2d", "3d", "cube")
_BUFFER_DIM = 5
IMAGE_FORMATS = (
    None, "rgba32f", "rgba16f", "r32f", "rgba8", "rgba8_snorm", "rg32f", "rg16f", "r11f_g11f_b10f", "r16f", "rgba16",
    "rgb10_a2", "rg16", "rg8", "r16", "r8", "rgba16_snorm", "rg16_snorm", "rg8_snorm", "r16_snorm", "r8_snorm",
    "rgba32i", "rgba16i", "rgba8i", "r32i", "rg32i", "rg16i", "rg8i", "r16i", "r8i", "rgba32ui", "rgba16ui", "rgba8ui",
    "r32ui", "rgb10_a2ui", "rg32ui", "rg16ui", "rg8ui", "r16ui", "r8ui", "r64ui", "r64i",
)  # fmt: skip
_STORAGE = (StorageClass.UNIFORM_CONSTANT, StorageClass.UNIFORM, StorageClass.STORAGE_BUFFER)
_USED_WITHOUT_SAMPLER = 2
_LOOSE_BLOCKS = {"globalParams", "$Globals", "_Globals", "$Global", "gl_DefaultUniformBlock"}
"""What Slang, DXC and glslang call the block in which they gather uniforms that are declared outside any."""
_PARAMETER = "entryPointParams."


@dataclass(frozen=True)
class BindingInfo:
    """One entry of `shader.bindings`. Made by reflection.

    Attributes:
        set: Its descriptor set.
        binding: Its number in that set.
        name: The keyword that `dispatch` and `draw` take for it.
        names: All the names that it answers to.
        kind: What it takes. A "sampled_image" is a texture and its sampler in one.
        count: The length of an array of them, 1 for no array, and None for an array with no length.
        writes: Whether the shader may write to it.
        used: Whether the shader uses it. One that is not used needs no resource.
        dim: For an image, "1d", "2d", "3d" or "cube".
        arrayed: Whether an image has layers.
        multisampled: Whether an image has several samples.
        image_format: The format that an image is declared with, if any.
        sampled_kind: What is read from an image: "f", "i" or "u".
    """

    set: int
    binding: int
    name: str
    kind: Kind
    count: int | None
    writes: bool
    used: bool
    dim: str | None = field(repr=False)
    arrayed: bool = field(repr=False)
    multisampled: bool = field(repr=False)
    image_format: str | None = field(repr=False)
    sampled_kind: str | None = field(repr=False)
    names: tuple[str, ...] = field(repr=False)


class Source(NamedTuple):
    """A variable of one stage."""

    stage: str
    id: int


@dataclass(frozen=True, eq=False)
class Binding:
    """One descriptor, or one array of them. The fields are `BindingInfo`'s, but an open array has a `count` of 0."""

    set: int
    binding: int
    name: str
    kind: Kind
    count: int
    writes: bool
    used: bool
    names: tuple[str, ...]
    sources: tuple[Source, ...]
    dim: str | None = None
    arrayed: bool = False
    multisampled: bool = False
    image_format: str | None = None
    sampled_kind: str | None = None
    blocks: tuple[Struct, ...] = ()
    """How a buffer is read, by each of `sources`."""
    read_formatless: bool = False
    """Whether it is a storage image with no declared format, and is read."""
    compares: frozenset[bool] = frozenset()
    """Whether the reads through a sampler compare depths, as far as they can be traced."""
    textures: frozenset[Source] = frozenset()
    """What a sampler is known to read."""
    loose: frozenset[str] | None = None
    """If this block gathers the uniforms that are declared outside any block, the names of those that are used."""
    identity: object = None
    """Declarations at one place are the same resource only if this is equal too."""

    def info(self) -> BindingInfo:
        """What users see."""
        shown: dict[str, Any] = {each.name: getattr(self, each.name) for each in dataclasses.fields(BindingInfo)}
        shown.update(count=self.count or None, names=tuple(dict.fromkeys(self.names)))
        return BindingInfo(**shown)


def read_bindings(
    module: Module, stage: str, variables: Iterable[Variable], uses: Uses, layouts: Layouts, *, by_name: bool
) -> list[Binding]:
    """The bindings among `variables`. One that cannot be bound is left out if it is not used.

    With `by_name`, two stages share a binding only if its name agrees too. That is for compilers that choose the
    numbers themselves, and may give one number to unrelated resources in two files.
    """
    samplings, found = list(module.code.samplings(uses)), []
    read, written = module.code.images_read(uses), module.code.written(uses)
    for variable in (each for each in variables if each.storage in _STORAGE):
        try:
            binding = _read(module, Source(stage, variable.id), variable, uses, layouts)
        except UnsupportedError:
            if variable.id in uses.variables:
                raise
            continue
        reads = [each for each in samplings if each.sampler == variable.id]
        binding = dataclasses.replace(
            binding,
            writes=binding.writes or variable.id in written,
            read_formatless=binding.kind == "storage_image" and not binding.image_format and variable.id in read,
            compares=binding.compares or frozenset(each.compares for each in reads),
            textures=frozenset(Source(stage, each.texture) for each in reads if not each.compares),
            identity=binding.identity or (binding.name if by_name else None),
        )
        found.append(binding)
    return found


def merge_bindings(bindings: Iterable[Binding], *, strict: bool) -> tuple[Binding, ...]:
    """One binding for each resource, in order of set and binding, with a sampler after the texture at its place.

    HLSL numbers each kind of resource by itself, so several can have one place. In GLSL that is a mistake, and
    `strict` raises `ArgumentError` for it.
    """
    merged: dict[object, Binding] = {}
    first: dict[tuple[int, int], Binding] = {}
    for new in bindings:
        key = new.set, new.binding, _descriptor(new), new.identity
        merged[key] = _joined(merged[key], new) if key in merged else new
        other = first.setdefault((new.set, new.binding), new) if new.used else new
        if strict and _descriptor(other) != _descriptor(new) and {other.kind, new.kind} != {"texture", "sampler"}:
            raise ArgumentError(
                f"{other.name!r} and {new.name!r} are declared differently, but share set {new.set}, "
                f"binding {new.binding}: give each a binding of its own"
            )
    return tuple(sorted(merged.values(), key=lambda each: (each.set, each.binding, each.kind == "sampler", each.name)))


def _joined(old: Binding, new: Binding) -> Binding:
    return dataclasses.replace(
        old,
        writes=old.writes or new.writes,
        used=old.used or new.used,
        names=old.names + new.names,
        sources=old.sources + new.sources,
        blocks=old.blocks + new.blocks,
        read_formatless=old.read_formatless or new.read_formatless,
        compares=old.compares | new.compares,
        textures=old.textures | new.textures,
        loose=None if old.loose is None or new.loose is None else old.loose | new.loose,
    )


def _descriptor(b: Binding) -> tuple[object, ...]:
    return b.kind, b.count, b.dim, b.arrayed, b.multisampled, b.image_format, b.sampled_kind


def _read(module: Module, source: Source, variable: Variable, uses: Uses, layouts: Layouts) -> Binding:
    decorations, instance = module.decorations[variable.id], module.names.get(variable.id, "")
    if Decoration.BUILT_IN in decorations:
        raise UnsupportedError(f"{instance or variable.id!r} is a descriptor heap: declare bindings in its place")
    if Decoration.BINDING not in decorations:
        raise UnsupportedError(f"resource {instance or variable.id!r} has no binding: build the shader for Vulkan")
    set, number = decorations.get(Decoration.DESCRIPTOR_SET, 0), decorations[Decoration.BINDING]
    type, count = variable.type, 1
    match module.type(type):
        case Op.TYPE_ARRAY, [element, length]:
            type, count = element, layouts.length(length)
        case Op.TYPE_RUNTIME_ARRAY, [element]:
            type, count = element, 0
    is_block = variable.storage != StorageClass.UNIFORM_CONSTANT and module.type(type)[0] == Op.TYPE_STRUCT
    block = layouts.block(type) if is_block else None
    names = list(_aliases(instance))
    if block:
        names += [member.name for member in block.members if len(block.members) == 1 and not instance]
        names += [block.name, module.names[type]] if module.names.get(type) else []
    names = list(dict.fromkeys(filter(None, names))) or [f"set_{set}_binding_{number}".removeprefix("set_0_")]
    writes, used = Decoration.NON_WRITABLE not in decorations, variable.id in uses.variables
    identity = instance if instance.startswith(_PARAMETER) else None
    binding = Binding(set, number, names[0], "sampler", count, False, used, tuple(names), (source,), identity=identity)
    if block is None:
        return _read_opaque(module, type, binding, writes)
    if variable.storage == StorageClass.STORAGE_BUFFER or Decoration.BUFFER_BLOCK in module.decorations[type]:
        return dataclasses.replace(
            binding, kind="storage_buffer", writes=writes and not block.readonly, blocks=(block,)
        )
    binding = dataclasses.replace(binding, kind="uniform_buffer", blocks=(block,))
    if _LOOSE_BLOCKS.isdisjoint(names):
        return binding
    members = tuple(member.name for member in block.members)
    return dataclasses.replace(binding, loose=_used_members(module, variable, uses, members), identity=members)


def _aliases(name: str) -> Iterator[str]:
    """Slang names a resource in a struct or among an entry point's parameters by its path."""
    short = name.removeprefix(_PARAMETER).removeprefix("globalParams.")
    yield from (short, name)
    if "." in short and not short.startswith("counter.var."):  # DXC's counter is named after its buffer
        yield from (short.replace(".", "_"), short.removesuffix(".elements").rpartition(".")[2])


def _used_members(module: Module, variable: Variable, uses: Uses, members: tuple[str, ...]) -> frozenset[str]:
    indices = [module.constants.get(index or 0) for id, index in uses.parts if id == variable.id]
    if not all(indices) or len(module.type(variable.type)[1]) != len(members):
        return frozenset(members)
    numbers = {sum(index.operands[:1]) for index in indices if index}
    return frozenset(name for number, name in enumerate(members) if number in numbers)


def _read_opaque(module: Module, type: int, binding: Binding, writes: bool) -> Binding:
    combined = module.type(type)[0] == Op.TYPE_SAMPLED_IMAGE
    match module.type(sum(module.type(type)[1][:1]) if combined else type):
        case Op.TYPE_SAMPLER, _:
            return binding
        case Op.TYPE_IMAGE, [texel, dim, depth, arrayed, multisampled, use, format, *_]:
            if format >= len(IMAGE_FORMATS):
                raise Damaged(f"binding {binding.name!r} has the image format {format}")
            dim, use = (_DIMS.index("2d"), 0) if dim == SUBPASS_DIM else (dim, use)
            stored, dtype = use == _USED_WITHOUT_SAMPLER, scalar_dtype(module, texel)
            kind: Kind = "storage_image" if stored else "sampled_image" if combined else "texture"
            if dim == _BUFFER_DIM:
                kind = "storage_texel_buffer" if stored else "uniform_texel_buffer"
            if dim == _BUFFER_DIM or dim < len(_DIMS):
                return dataclasses.replace(
                    binding,
                    kind=kind,
                    writes=writes and stored,
                    dim=None if dim == _BUFFER_DIM else _DIMS[dim],
                    arrayed=bool(arrayed),
                    multisampled=bool(multisampled),
                    image_format=IMAGE_FORMATS[format],
                    sampled_kind="f" if is_floating(dtype) else dtype.kind,
                    compares=frozenset([True] if combined and depth == 1 else []),
                )
            problem = "a rectangle or tile image"
        case Op.TYPE_ACCELERATION_STRUCTURE, _:
            problem = "an acceleration structure, and this library does no ray tracing"
        case Op.TYPE_ARRAY | Op.TYPE_RUNTIME_ARRAY, _:
            problem = "an array of arrays, which Vulkan cannot bind: give it one dimension"
        case _:
            source = f", but a type of {' or '.join(sorted(module.extensions))}" * module.has_unknown_declarations
            problem = f"neither a buffer, an image nor a sampler{source}"
    raise UnsupportedError(f"binding {binding.name!r} is {problem}")
