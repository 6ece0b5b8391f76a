"""The Vulkan commands of a draw."""

from __future__ import annotations

from ...work._drawing import Draw
from ..driver._api import Raw, array, vk
from ..driver._core import Core
from ..memory._image import ImageRange, Texture, image_of
from ..memory._storage import storage_of
from ..pipelines._descriptors import DescriptorSets
from ..pipelines._graphics import graphics_linker
from ._compute import Encoder, binder
from ._geometry import DRAW_COUNTS, INDEX_TYPES


def prepare_draw(core: Core, descriptors: DescriptorSets, action: Draw) -> Encoder:
    """Make the pipeline and descriptor sets of a draw. Raises if a resource, a buffer or a target does not fit."""
    pipeline, targets, geometry = action.pipeline, action.targets, action.geometry
    linker = graphics_linker(pipeline)
    linked = linker.linked_for(action.resources)
    what = f"pipeline {pipeline.label!r}"
    sets = descriptors.get(linked.layout, action.resources, what) if action.resources else None
    inputs = linker.lay_out(geometry.vertices, geometry.instances)
    given = (each for _, resources in action.resources for each in resources)
    targets.check(linker, (image_of(each) for each in given if isinstance(each, ImageRange | Texture)))
    rendering, (viewport, scissor) = targets.rendering(linker), targets.viewport(linker)
    variant = linker.variant(targets.colours, targets.depth, inputs, linked)
    bind = binder(core, vk.PIPELINE_BIND_POINT_GRAPHICS, variant, linked.layout, sets)
    fn, run, indices = core.fn, _draw_call(core, action, linked.layout.push_size), geometry.indices
    buffers = [*geometry.vertices, *geometry.instances]
    handles = array("VkBuffer", [storage_of(buffer).raw for buffer in buffers])
    offsets = array("VkDeviceSize", [buffer.offset for buffer in buffers])

    def encode(cmd: Raw, block: bytes) -> None:
        fn.vkCmdBeginRendering(cmd, rendering)
        bind(cmd, block)
        fn.vkCmdSetViewport(cmd, 0, 1, viewport)
        fn.vkCmdSetScissor(cmd, 0, 1, scissor)
        if buffers:
            fn.vkCmdBindVertexBuffers(cmd, 0, len(buffers), handles, offsets)
        if indices:
            fn.vkCmdBindIndexBuffer(cmd, storage_of(indices).raw, indices.offset, INDEX_TYPES[indices.dtype.name])
        run(cmd, block)
        fn.vkCmdEndRendering(cmd)

    return encode


def _draw_call(core: Core, action: Draw, push_size: int) -> Encoder:
    indexed, commands = action.geometry.indices is not None, action.commands
    name = "vkCmdDrawIndexed" if indexed else "vkCmdDraw"
    if commands is None:
        direct, firsts = getattr(core.fn, name), (0,) * (2 + indexed)
        return lambda cmd, block: direct(cmd, *DRAW_COUNTS.unpack_from(block, push_size), *firsts)
    indirect = getattr(core.fn, name + ("IndirectCount" if commands.counter else "Indirect"))
    places = [
        part for each in (commands.buffer, commands.counter) if each for part in (storage_of(each).raw, each.offset)
    ]
    return lambda cmd, _: indirect(cmd, *places, commands.most, commands.stride)
