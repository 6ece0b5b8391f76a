"""A small graphics pipeline, for people with no renderer: a vertex shader, perhaps a fragment shader, and state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._dtypes import one_of
from ..._errors import ArgumentError, show
from ..._lifetime import Record, creation, make_room
from ...code.shaders._interface import Interface
from ..driver._api import Raw, new, vk
from ..driver._core import Core
from ..memory._image import ImageRange, part_of
from ..memory._sampler import COMPARISONS
from ..memory._storage import BufferRange
from ._linking import AnyPipeline, Linked, Linker
from ._vertices import VertexLayout, lay_out

if TYPE_CHECKING:
    from ...code.shaders._shader import ShaderCode
    from .._device import Device

_TOPOLOGIES = {"points": 0, "lines": 1, "line_strip": 2, "triangles": 3, "triangle_strip": 4}
_CULLS = {None: 0, "front": 1, "back": 2}
_WINDINGS = {"counter_clockwise": 0, "clockwise": 1}
_ONE, _SRC_ALPHA, _ONE_MINUS_SRC_ALPHA = 1, 6, 7
_BLENDS = {
    None: (0, 0, 0, 0),
    "add": (_ONE,) * 4,
    "alpha": (_SRC_ALPHA, _ONE_MINUS_SRC_ALPHA, _ONE, _ONE_MINUS_SRC_ALPHA),
    "premultiplied": (_ONE, _ONE_MINUS_SRC_ALPHA) * 2,
}
"""Source and destination factors, for colour and then for alpha."""


@dataclass(frozen=True)
class State:
    """The arguments of `Bridge.pipeline` that are not about its shaders."""

    topology: str = "triangles"
    blend: str | Sequence[str | None] | None = None
    depth_test: str | bool | None = True
    depth_write: bool | None = None
    cull: str | None = None
    front: str = "counter_clockwise"

    def __post_init__(self) -> None:
        one_of(self.topology, _TOPOLOGIES, "topology")
        one_of(self.cull, _CULLS, "cull")
        one_of(self.front, _WINDINGS, "front")
        if isinstance(self.blend, list):
            object.__setattr__(self, "blend", tuple(self.blend))
        for blend in self.blends(1):
            one_of(blend, _BLENDS, "blend")
        if not isinstance(self.depth_test, bool | None):
            one_of(self.depth_test, COMPARISONS, "depth_test")
        if not isinstance(self.depth_write, bool | None):
            raise ArgumentError(f"depth_write must be True, False or None, not {show(self.depth_write)}")

    @property
    def comparison(self) -> str:
        """How a fragment's depth must compare with the stored one."""
        return self.depth_test if isinstance(self.depth_test, str) else "less_equal" if self.depth_test else "always"

    @property
    def writes_depth(self) -> bool:
        """By default a draw that blends writes no depth, so that it hides nothing that is drawn behind it later."""
        return not any(self.blends(1)) if self.depth_write is None else self.depth_write

    def blends(self, targets: int) -> tuple[Any, ...]:
        """The blend of each target. If the user gave a list, it is returned whatever its length."""
        return self.blend if isinstance(self.blend, tuple) else (self.blend,) * targets


class _Shape(NamedTuple):
    """What a VkPipeline must know of a draw. A target that is left out has the format 0."""

    colours: tuple[int, ...]
    depth: int
    samples: int
    vertices: VertexLayout


class GraphicsLinker(Linker):
    """Makes a VkPipeline for each set of targets and vertex buffers that a pipeline is drawn with."""

    def __init__(self, core: Core, record: Record, interface: Interface, state: State) -> None:
        super().__init__(core, record, interface)
        self.state, self.vertex, self._fragment = state, interface.stages["vertex"], interface.stages.get("fragment")
        self._variants: dict[object, Raw] = {}

    def lay_out(self, vertices: Sequence[BufferRange], instances: Sequence[BufferRange]) -> VertexLayout:
        """How the vertex shader reads its inputs from those buffers."""
        return lay_out(self.core, self.vertex, vertices, instances)

    def variant(
        self,
        targets: Sequence[ImageRange | None],
        depth: ImageRange | None,
        vertices: VertexLayout,
        linked: Linked,
    ) -> Raw:
        """The VkPipeline for these targets and vertex buffers. The caller keeps the pipeline alive."""
        formats = [part_of(image).native.spec.format.raw if image else 0 for image in (*targets, depth)]
        samples = next(image.samples for image in (*targets, depth) if image)
        key = linked.layout, _Shape(tuple(formats[:-1]), formats[-1], samples, vertices)
        if key not in self._variants:
            self._check_targets(targets)
            self._variants[key] = self.create("Graphics", self._info(linked, key[1]))
        return self._variants[key]

    def _check_targets(self, targets: Sequence[ImageRange | None]) -> None:
        outputs = self._fragment.outputs if self._fragment else ()
        kinds = {index: part_of(image).native.spec.format.sampled_kind for index, image in enumerate(targets) if image}
        if {output.location: output.dtype.kind for output in outputs} != kinds:
            writer = self._fragment.owner if self._fragment else "a pipeline with no fragment shader"
            written = ", ".join(f"{o.name} ({o.dtype} at location {o.location})" for o in outputs) or "no colour"
            raise ArgumentError(f"{writer} writes {written}, which does not fit the targets {list(targets)}")
        blends = self.state.blends(len(targets))
        if len(blends) != len(targets):
            raise ArgumentError(f"the pipeline's blend= lists {len(blends)} targets, and the draw has {len(targets)}")
        for image, blend in zip(targets, blends, strict=True):
            if image and blend and not part_of(image).has_feature("COLOR_ATTACHMENT_BLEND"):
                raise ArgumentError(
                    f"blending is not possible in the format of {image!r}: give blend= a list, with None for it"
                )

    def _info(self, linked: Linked, shape: _Shape) -> Raw:
        state, vertices = self.state, shape.vertices
        blends = list(map(_blending, state.blends(len(shape.colours)), shape.colours))
        return new(
            "VkGraphicsPipelineCreateInfo",
            pNext=new(
                "VkPipelineRenderingCreateInfo",
                colorAttachmentCount=len(shape.colours),
                pColorAttachmentFormats=list(shape.colours),
                depthAttachmentFormat=shape.depth,
            ),
            stageCount=len(linked.stages),
            pStages=linked.stages,
            pVertexInputState=new(
                "VkPipelineVertexInputStateCreateInfo",
                vertexBindingDescriptionCount=len(vertices.buffers),
                pVertexBindingDescriptions=list(vertices.buffers),
                vertexAttributeDescriptionCount=len(vertices.attributes),
                pVertexAttributeDescriptions=list(vertices.attributes),
            ),
            pInputAssemblyState=new("VkPipelineInputAssemblyStateCreateInfo", topology=_TOPOLOGIES[state.topology]),
            pViewportState=new("VkPipelineViewportStateCreateInfo", viewportCount=1, scissorCount=1),
            pRasterizationState=new(
                "VkPipelineRasterizationStateCreateInfo",
                cullMode=_CULLS[state.cull],
                frontFace=_WINDINGS[state.front],
                lineWidth=1.0,
            ),
            pMultisampleState=new("VkPipelineMultisampleStateCreateInfo", rasterizationSamples=shape.samples),
            pDepthStencilState=new(
                "VkPipelineDepthStencilStateCreateInfo",
                depthTestEnable=bool(shape.depth),
                depthWriteEnable=bool(shape.depth) and state.writes_depth,
                depthCompareOp=COMPARISONS[state.comparison],
            ),
            pColorBlendState=new(
                "VkPipelineColorBlendStateCreateInfo", attachmentCount=len(blends), pAttachments=blends
            ),
            pDynamicState=new(
                "VkPipelineDynamicStateCreateInfo",
                dynamicStateCount=2,
                pDynamicStates=[vk.DYNAMIC_STATE_VIEWPORT, vk.DYNAMIC_STATE_SCISSOR],
            ),
            layout=linked.layout.raw,
        )


class Pipeline(AnyPipeline):
    """Shaders and state for `draw`. Made by `Bridge.pipeline`; a VkPipeline is built for each way it is drawn."""

    _linker: GraphicsLinker

    @creation
    def __init__(
        self,
        device: Device,
        vertex: ShaderCode,
        fragment: ShaderCode | None,
        state: State,
        constants: Mapping[Any, object] | None,
        label: str | None,
        group: Record,
    ) -> None:
        self._core = core = device._core
        core.require("dynamicRendering", "drawing")
        if state.topology == "points" and not vertex.sets_point_size:
            raise ArgumentError(
                f"{vertex.owner} draws points of no defined size: set gl_PointSize, or in HLSL and Slang an output "
                "with the semantic SV_PointSize"
            )
        if len(set(state.blends(1))) > 1:
            core.require("independentBlend", "a different blend for each target")
        interface = Interface([vertex, fragment] if fragment else [vertex], constants)
        make_room()
        with core.child("VkPipeline", label or vertex.name, group=group) as record:
            self._linker = GraphicsLinker(core, record, interface, state)
        self._record = record

    def _details(self) -> str:
        return f"{self._linker.state.topology}, bindings {[each.name for each in self.bindings]}"


def graphics_linker(pipeline: Pipeline) -> GraphicsLinker:
    """What makes a pipeline's Vulkan objects."""
    return pipeline._linker


def _blending(blend: str | None, format: int) -> tuple[int, ...]:
    """A VkPipelineColorBlendAttachmentState."""
    source, destination, source_alpha, destination_alpha = _BLENDS[blend]
    return blend is not None, source, destination, 0, source_alpha, destination_alpha, 0, 0b1111 * bool(format)
