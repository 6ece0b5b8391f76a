"""Dealing a vertex shader's inputs along the rows of buffers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..._dtypes import DType
from ..._errors import ArgumentError, UnsupportedError
from ..driver._api import vk
from ..driver._core import Core
from ..memory._formats import buffer_features, converting_format
from ..memory._storage import BufferRange, require_usage

if TYPE_CHECKING:
    from ...code.shaders._shader import ShaderCode
    from ...code.shaders.arguments._varyings import Varying


class VertexLayout(NamedTuple):
    """VkVertexInputBindingDescription and VkVertexInputAttributeDescription, as tuples."""

    buffers: tuple[tuple[int, ...], ...]
    attributes: tuple[tuple[int, ...], ...]


class _Attribute(NamedTuple):
    """Where component 0 of a location lies in a buffer's rows, even if the shader reads only later components."""

    buffer: int
    offset: int
    dtype: DType


def lay_out(
    core: Core, code: ShaderCode, vertices: Sequence[BufferRange], instances: Sequence[BufferRange]
) -> VertexLayout:
    """Deal the inputs, in order of location, along the rows of each buffer in turn."""
    inputs, buffers = list(code.inputs), []
    found: dict[int, tuple[_Attribute, int, str]] = {}
    for index, buffer in enumerate([*vertices, *instances]):
        require_usage(buffer, "VERTEX_BUFFER")
        if not buffer.shape or not buffer.nbytes:
            raise ArgumentError(f"{buffer!r} has no rows to draw")
        stride = buffer.nbytes // len(buffer)
        if stride > core.limits.maxVertexInputBindingStride:
            raise ArgumentError(f"{buffer!r} has rows of {stride} bytes: it needs one row for each vertex")
        buffers.append((index, stride, int(index >= len(vertices))))
        for name, offset, dtype, count in _runs(buffer):
            _check_name(code, inputs, buffer, name)
            while count:
                wanted = _take(code, inputs, buffer, dtype, count, (buffer.offset + offset) | stride)
                first = wanted.first // max(wanted.dtype.itemsize // 4, 1)
                attribute = _Attribute(index, offset - first * dtype.itemsize, dtype)
                if attribute.offset < 0 or found.get(wanted.location, [attribute])[0] != attribute:
                    raise ArgumentError(
                        f"input {wanted.name!r} of {code.owner} starts at component {wanted.first} of location "
                        f"{wanted.location}, so it must follow the components before it in one row, with their dtype"
                    )
                found[wanted.location] = attribute, first + wanted.components, wanted.dtype.kind
                offset += wanted.components * dtype.itemsize
                count -= wanted.components
    if missing := [each.name for each in inputs if each.location not in code.dropped_inputs]:
        raise ArgumentError(f"no buffer supplies {', '.join(missing)} of {code.owner}")
    attributes = (
        (location, attribute.buffer, _format(core, attribute.dtype, components, kind), attribute.offset)
        for location, (attribute, components, kind) in found.items()
        if location not in code.dropped_inputs
    )
    return VertexLayout(tuple(buffers), tuple(attributes))


def _check_name(code: ShaderCode, inputs: Sequence[Varying], buffer: BufferRange, field: str) -> None:
    """Raise if a record's field is named after one input, and another is next to be dealt."""

    def is_namesake(varying: Varying) -> bool:
        return varying.name.rpartition(".")[2].partition("[")[0].lower() == field.lower()

    if field and inputs and not is_namesake(inputs[0]) and any(map(is_namesake, code.inputs)):
        raise ArgumentError(
            f"the field {field!r} of {buffer!r} would go to input {inputs[0].name!r} of {code.owner}, since inputs are "
            "dealt in order of location: put the fields and buffers in that order, or rename the field with view()"
        )


def _take(
    code: ShaderCode, inputs: list[Varying], buffer: BufferRange, dtype: DType, count: int, start: int
) -> Varying:
    if not inputs:
        raise ArgumentError(f"{buffer!r} has more in each row than {code.owner} has inputs for")
    wanted = inputs.pop(0)
    same_width = (wanted.dtype.itemsize == 8) == (dtype.itemsize == 8)
    converts = same_width and converting_format(dtype, wanted.components, wanted.dtype.kind)
    if not converts or wanted.components > count or start % dtype.itemsize:
        raise ArgumentError(
            f"input {wanted.name!r} of {code.owner} is {wanted.components} aligned {wanted.dtype}, where "
            f"{buffer!r} has {count} {dtype}"
        )
    return wanted


def _runs(buffer: BufferRange) -> Iterator[tuple[str, int, DType, int]]:
    """The runs of one scalar type in a row: the field's name if there is one, offset, type and length."""
    dtype, columns = buffer.dtype, math.prod(buffer.shape[1:])
    if not dtype.fields:
        yield "", 0, dtype, columns
        return
    for column in range(columns):
        for name, (field, offset, *_) in dtype.fields.items():
            yield name * (columns == 1), column * dtype.itemsize + offset, field.base, math.prod(field.shape)


def _format(core: Core, dtype: DType, components: int, kind: str) -> int:
    format = getattr(vk, f"FORMAT_{converting_format(dtype, components, kind)}")
    if not buffer_features(core, format) & vk.FORMAT_FEATURE_VERTEX_BUFFER_BIT:
        raise UnsupportedError(f"{core.physical.info.name} has no vertex input of {components} {dtype}: try 4 of them")
    return int(format)
