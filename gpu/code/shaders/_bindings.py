"""A shader's descriptor bindings, and matching the user's resources to them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ..._array import DeviceArray, Operand
from ..._errors import ArgumentError, UnsupportedError
from .._scalars import refuse, refuse_foreign
from ._spirv import Damaged, Decoration, Module, Op, Storage, Variable
from ._spirv_constants import scalar_dtype
from ._spirv_fit import misfit
from ._spirv_types import Layouts, Struct

if TYPE_CHECKING:
    from ._shader import ShaderCode

Kind: TypeAlias = Literal["storage_buffer", "uniform_buffer", "storage_image", "sampled_image"]

_DIMS = ("1d", "2d", "3d", "cube")
_FORMATS = (
    None, "rgba32f", "rgba16f", "r32f", "rgba8", "rgba8_snorm", "rg32f", "rg16f", "r11f_g11f_b10f", "r16f", "rgba16",
    "rgb10_a2", "rg16", "rg8", "r16", "r8", "rgba16_snorm", "rg16_snorm", "rg8_snorm", "r16_snorm", "r8_snorm",
    "rgba32i", "rgba16i", "rgba8i", "r32i", "rg32i", "rg16i", "rg8i", "r16i", "r8i", "rgba32ui", "rgba16ui", "rgba8ui",
    "r32ui", "rgb10_a2ui", "rg32ui", "rg16ui", "rg8ui", "r16ui", "r8ui", "r64ui", "r64i",
)  # fmt: skip
_STORAGE = (Storage.UNIFORM_CONSTANT, Storage.UNIFORM, Storage.STORAGE_BUFFER)
_USED_WITHOUT_SAMPLER = 2


@dataclass(frozen=True)
class Binding:
    """One descriptor, or one array of them."""

    set: int
    binding: int
    name: str
    kind: Kind
    count: int = 1
    writes: bool = False
    dim: str | None = None
    arrayed: bool = False
    image_format: str | None = None
    sampled_kind: str | None = None
    names: tuple[str, ...] = field(default=(), repr=False)
    """All that it answers to, the most specific first."""
    blocks: tuple[Struct, ...] = field(default=(), repr=False, compare=False)
    """How a buffer is read. There are several where declarations share the binding, and none for an image."""


def read_bindings(module: Module, variables: Iterable[Variable], layouts: Layouts) -> tuple[Binding, ...]:
    """The bindings among `variables`, sorted by set and binding."""
    return _merge(_read(module, variable, layouts) for variable in variables if variable.storage in _STORAGE)


def merge_bindings(*shaders: ShaderCode) -> tuple[Binding, ...]:
    """The bindings of a pipeline made of several stages. Raises `ArgumentError` where the stages disagree."""
    return _merge(binding for shader in shaders for binding in shader.bindings)


def match(
    bindings: Sequence[Binding], positional: Sequence[object], named: Mapping[str, object], what: str
) -> list[tuple[Binding, list[Operand]]]:
    """Pair each binding with its resources, given in binding order and then by name. `what` names the shader.

    Buffers are checked against the shader's layout. An image's kind and format are left to the caller, as is whether
    a resource is open and belongs to the device.
    """
    if len(positional) > len(bindings):
        for value in positional:
            refuse_foreign(value, what)
        raise ArgumentError(
            f"{what} takes {len(bindings)} resources ({_listing(bindings)}), not {len(positional)}; "
            "push constants go in push="
        )
    given = dict(enumerate(positional))
    for name, value in named.items():
        index = _find(bindings, name, what)
        if index in given:
            raise ArgumentError(f"{what} was given binding {bindings[index].name!r} twice")
        given[index] = value
    if len(given) < len(bindings):
        missing = _listing(binding for index, binding in enumerate(bindings) if index not in given)
        raise ArgumentError(f"{what} takes {len(bindings)} resources, not {len(given)}: it lacks {missing}")
    return [(binding, _check(binding, given[index], what)) for index, binding in enumerate(bindings)]


def _find(bindings: Sequence[Binding], name: str, what: str) -> int:
    found = [index for index, binding in enumerate(bindings) if binding.name == name]
    found = found or [index for index, binding in enumerate(bindings) if name in binding.names]
    if not found:
        raise ArgumentError(f"{what} has no binding {name!r}: it has {_listing(bindings)}")
    if len(found) > 1:
        raise ArgumentError(f"{what} has {len(found)} bindings called {name!r}: pass them in binding order")
    return found[0]


def _listing(bindings: Iterable[Binding]) -> str:
    return ", ".join(binding.name for binding in bindings) or "none"


def _check(binding: Binding, given: object, shader: str) -> list[Operand]:
    what = f"binding {binding.name!r} of {shader}"
    values: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for value in values:
        if not isinstance(value, Operand) or isinstance(value, DeviceArray) != bool(binding.blocks):
            refuse(value, what, "a buffer" if binding.blocks else "an image")
        if isinstance(value, DeviceArray):
            reasons = [misfit(block, value.dtype, value.shape) for block in binding.blocks]
            if all(reasons):
                raise ArgumentError(f"{what} cannot take {value!r}: {reasons[0]}")
    if len(values) != binding.count:
        wanted = "one resource" if binding.count == 1 else f"a list of {binding.count} resources"
        raise ArgumentError(f"{what} takes {wanted}, not {len(values)}")
    return values


def _merge(bindings: Iterable[Binding]) -> tuple[Binding, ...]:
    merged: dict[tuple[int, int], Binding] = {}
    for new in bindings:
        old = merged.setdefault((new.set, new.binding), new)
        if old is new:
            continue
        if _descriptor(old) != _descriptor(new):
            raise ArgumentError(
                f"{old.name!r} and {new.name!r} are declared differently, but share set {new.set}, "
                f"binding {new.binding}: give each a binding of its own"
            )
        merged[new.set, new.binding] = dataclasses.replace(
            old, writes=old.writes or new.writes, names=old.names + new.names, blocks=old.blocks + new.blocks
        )
    return tuple(merged[place] for place in sorted(merged))


def _descriptor(binding: Binding) -> tuple[object, ...]:
    return binding.kind, binding.count, binding.dim, binding.arrayed, binding.image_format, binding.sampled_kind


def _read(module: Module, variable: Variable, layouts: Layouts) -> Binding:
    decorations = module.decorations[variable.id]
    if Decoration.BINDING not in decorations:
        raise Damaged(f"resource %{variable.id} has no binding")
    set, number = decorations.get(Decoration.DESCRIPTOR_SET, 0), decorations[Decoration.BINDING]
    instance = module.names.get(variable.id, "")
    name = instance or (f"binding_{number}" if set == 0 else f"set_{set}_binding_{number}")
    type, count = variable.type, 1
    match module.type(type):
        case Op.TYPE_ARRAY, [element, length]:
            type, count = element, layouts.length(length)
        case Op.TYPE_RUNTIME_ARRAY, _:
            raise UnsupportedError(f"binding {name!r} is an array of descriptors with no length: give it one")
    writable = Decoration.NON_WRITABLE not in decorations
    if variable.storage == Storage.UNIFORM_CONSTANT:
        return _read_image(module, type, Binding(set, number, name, "storage_image", count, writable, names=(name,)))
    if module.type(type)[0] != Op.TYPE_STRUCT:
        raise Damaged(f"binding {name!r} is not a block")
    block = layouts.block(type)
    member = block.members[0].name if len(block.members) == 1 and not instance else ""
    names = tuple(filter(None, (instance, member, module.names.get(type)))) or (name,)
    if variable.storage == Storage.UNIFORM and Decoration.BUFFER_BLOCK not in module.decorations[type]:
        return Binding(set, number, names[0], "uniform_buffer", count, names=names, blocks=(block,))
    writes = writable and not block.readonly
    return Binding(set, number, names[0], "storage_buffer", count, writes, names=names, blocks=(block,))


def _read_image(module: Module, type: int, binding: Binding) -> Binding:
    match module.type(type):
        case Op.TYPE_SAMPLED_IMAGE, [image]:
            type, binding = image, dataclasses.replace(binding, kind="sampled_image", writes=False)
    match module.type(type):
        case Op.TYPE_IMAGE, [texel, dim, depth, arrayed, multisampled, use, format, *_] if format < len(_FORMATS):
            if dim >= len(_DIMS):
                problem = "a texel buffer or subpass input: use a storage buffer or an image"
            elif multisampled:
                problem = "a multisampled image: resolve it first"
            elif depth == 1 and binding.kind == "sampled_image":
                problem = "a shadow sampler: sample the depth with a plain sampler and compare it"
            elif binding.kind == "storage_image" and use != _USED_WITHOUT_SAMPLER:
                problem = "a texture without its sampler: declare a combined one, such as sampler2D"
            else:
                kind = scalar_dtype(module, texel).kind
                return dataclasses.replace(
                    binding, dim=_DIMS[dim], arrayed=bool(arrayed), image_format=_FORMATS[format], sampled_kind=kind
                )
        case Op.TYPE_SAMPLER, _:
            problem = "a sampler without its texture: declare a combined one, such as sampler2D"
        case _:
            problem = "neither a buffer nor an image"
    raise UnsupportedError(f"binding {binding.name!r} is {problem}")
