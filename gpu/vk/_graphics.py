"""A small graphics pipeline, for people with no renderer: one draw into colour and depth targets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._dtypes import DType, one_of
from .._errors import ArgumentError
from .._lifetime import Record, Resource, make_room
from ..code.shaders._bindings import merge_bindings
from ..code.shaders._push import merge_push
from ._api import Raw, new, vk
from ._descriptors import Layout
from ._image import ImageRange
from ._pipeline import create_pipeline, shader_stage
from ._storage import BufferRange

if TYPE_CHECKING:
    from ..code.shaders._shader import ShaderCode
    from ..code.shaders._varyings import Varying
    from ._device import Device

_TOPOLOGIES = {"points": 0, "lines": 1, "line_strip": 2, "triangles": 3, "triangle_strip": 4}
_ONE, _SRC_ALPHA, _ONE_MINUS_SRC_ALPHA = 1, 6, 7
_BLENDS = {
    None: (0, 0, 0, 0),
    "add": (_ONE,) * 4,
    "alpha": (_SRC_ALPHA, _ONE_MINUS_SRC_ALPHA, _ONE, _ONE_MINUS_SRC_ALPHA),
}
"""Source and destination factors, for colour and then for alpha."""
_NUMBERS = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}


class VertexLayout(NamedTuple):
    """VkVertexInputBindingDescription and VkVertexInputAttributeDescription, as tuples."""

    buffers: tuple[tuple[int, ...], ...]
    attributes: tuple[tuple[int, ...], ...]


class Pipeline(Resource):
    """A vertex and a fragment shader. Made by `Bridge.pipeline`; a VkPipeline is built for each way it is drawn."""

    def __init__(
        self,
        device: Device,
        vertex: ShaderCode,
        fragment: ShaderCode,
        *,
        topology: str,
        blend: str | None,
        label: str | None,
        group: Record,
    ) -> None:
        self._core = core = device._core
        core.require("dynamicRendering", "drawing")
        one_of(topology, _TOPOLOGIES, "topology")
        one_of(blend, _BLENDS, "blend")
        _check_stages(vertex, fragment)
        self._vertex, self._fragment, self._topology, self._blend = vertex, fragment, topology, blend
        self._pushed = merge_push(vertex, fragment)
        self._variants: dict[object, Raw] = {}
        stages = ((vertex, vk.SHADER_STAGE_VERTEX_BIT), (fragment, vk.SHADER_STAGE_FRAGMENT_BIT))
        make_room()
        with core.child("VkPipeline", label or vertex.name, group=group) as record:
            bindings = merge_bindings(vertex, fragment)
            self._layout = Layout(core, record, bindings, self._pushed.size, sum(bit for _, bit in stages))
            self._stages = [shader_stage(core, record, code, bit, code.specialize(None)) for code, bit in stages]
        self._record = record

    def _variant(self, targets: Sequence[ImageRange], depth: ImageRange | None, layout: VertexLayout) -> Raw:
        """The VkPipeline for these targets and vertex buffers. The caller holds this pipeline."""
        formats = [target._native.spec.format for target in targets]
        written = {output.location: output.dtype.kind for output in self._fragment.outputs}
        if written != {index: format.sampled_kind for index, format in enumerate(formats)}:
            outputs = ", ".join(f"{o.name} ({o.dtype})" for o in self._fragment.outputs) or "nothing"
            raise ArgumentError(f"{self._fragment.name} writes {outputs}, which does not fit the targets {targets}")
        if self._blend and not all(target._has_feature("COLOR_ATTACHMENT_BLEND") for target in targets):
            raise ArgumentError(f"blending is not possible in the format of {targets}")
        key = (tuple(format.raw for format in formats), depth._native.spec.format.raw if depth else 0, layout)
        with self._core.lock:
            if key not in self._variants:
                self._variants[key] = create_pipeline(self._core, self._record, "Graphics", self._info(*key))
            return self._variants[key]

    def _info(self, colours: tuple[int, ...], depth: int, layout: VertexLayout) -> Raw:
        source, destination, source_alpha, destination_alpha = _BLENDS[self._blend]
        blend = (self._blend is not None, source, destination, 0, source_alpha, destination_alpha, 0, 0b1111)
        return new(
            "VkGraphicsPipelineCreateInfo",
            pNext=new(
                "VkPipelineRenderingCreateInfo",
                colorAttachmentCount=len(colours),
                pColorAttachmentFormats=list(colours),
                depthAttachmentFormat=depth,
            ),
            stageCount=2,
            pStages=self._stages,
            pVertexInputState=new(
                "VkPipelineVertexInputStateCreateInfo",
                vertexBindingDescriptionCount=len(layout.buffers),
                pVertexBindingDescriptions=list(layout.buffers),
                vertexAttributeDescriptionCount=len(layout.attributes),
                pVertexAttributeDescriptions=list(layout.attributes),
            ),
            pInputAssemblyState=new("VkPipelineInputAssemblyStateCreateInfo", topology=_TOPOLOGIES[self._topology]),
            pViewportState=new("VkPipelineViewportStateCreateInfo", viewportCount=1, scissorCount=1),
            pRasterizationState=new("VkPipelineRasterizationStateCreateInfo", lineWidth=1.0),
            pMultisampleState=new("VkPipelineMultisampleStateCreateInfo", rasterizationSamples=1),
            pDepthStencilState=new(
                "VkPipelineDepthStencilStateCreateInfo",
                depthTestEnable=bool(depth),
                depthWriteEnable=bool(depth),
                depthCompareOp=vk.COMPARE_OP_LESS_OR_EQUAL,
            ),
            pColorBlendState=new(
                "VkPipelineColorBlendStateCreateInfo", attachmentCount=len(colours), pAttachments=[blend] * len(colours)
            ),
            pDynamicState=new(
                "VkPipelineDynamicStateCreateInfo",
                dynamicStateCount=2,
                pDynamicStates=[vk.DYNAMIC_STATE_VIEWPORT, vk.DYNAMIC_STATE_SCISSOR],
            ),
            layout=self._layout.raw,
        )

    def _lay_out(self, vertices: Sequence[BufferRange], instances: Sequence[BufferRange]) -> VertexLayout:
        """Deal the vertex shader's inputs, in order of location, along the rows of each buffer in turn."""
        inputs = list(self._vertex.inputs)
        buffers, attributes = [], []
        for index, buffer in enumerate([*vertices, *instances]):
            buffer._require("VERTEX_BUFFER")
            if not buffer.shape or not buffer.nbytes:
                raise ArgumentError(f"{buffer!r} has no rows to draw")
            stride = buffer.nbytes // len(buffer)
            if stride > self._core.limits.maxVertexInputBindingStride:
                raise ArgumentError(f"{buffer!r} has rows of {stride} bytes: it needs one row for each vertex")
            buffers.append((index, stride, int(index >= len(vertices))))
            for offset, dtype, count in _runs(buffer):
                while count:
                    wanted = self._take(inputs, buffer, dtype, count, buffer._start + offset)
                    attributes.append((wanted.location, index, _attribute_format(wanted), offset))
                    offset += wanted.components * dtype.itemsize
                    count -= wanted.components
        if inputs:
            raise ArgumentError(f"no buffer supplies {', '.join(each.name for each in inputs)} of {self._vertex.name}")
        return VertexLayout(tuple(buffers), tuple(attributes))

    def _take(self, inputs: list[Varying], buffer: BufferRange, dtype: DType, count: int, start: int) -> Varying:
        if not inputs:
            raise ArgumentError(f"{buffer!r} has more in each row than {self._vertex.name} has inputs for")
        wanted = inputs.pop(0)
        if wanted.dtype != dtype or wanted.components > count or start % dtype.itemsize:
            raise ArgumentError(
                f"input {wanted.name!r} of {self._vertex.name} is {wanted.components} aligned {wanted.dtype}, where "
                f"{buffer!r} has {count} {dtype}"
            )
        return wanted


def _runs(buffer: BufferRange) -> Iterator[tuple[int, DType, int]]:
    """The runs of one scalar type in a row: offset, type and length."""
    dtype, columns = buffer.dtype, math.prod(buffer.shape[1:])
    if not dtype.fields:
        yield 0, dtype, columns
        return
    for column in range(columns):
        for field, offset, *_ in dtype.fields.values():
            yield column * dtype.itemsize + offset, field.base, math.prod(field.shape)


def _attribute_format(wanted: Varying) -> int:
    layout = "".join(f"{letter}{wanted.dtype.itemsize * 8}" for letter in "RGBA"[: wanted.components])
    return int(getattr(vk, f"FORMAT_{layout}_{_NUMBERS[wanted.dtype.kind]}"))


def _check_stages(vertex: ShaderCode, fragment: ShaderCode) -> None:
    given = {output.location: output for output in vertex.outputs}
    for wanted in fragment.inputs:
        found = given.get(wanted.location)
        if found is None or found.dtype != wanted.dtype or found.components < wanted.components:
            raise ArgumentError(f"{fragment.name} reads {wanted.name!r}, which {vertex.name} does not write like that")
