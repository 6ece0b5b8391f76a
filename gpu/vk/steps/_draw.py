"""The draw step."""

from __future__ import annotations

from ...work._access import Access
from ...work._drawing import Commands, Draw, Geometry
from ...work._steps import Step
from ..driver._api import Raw, array, vk
from ..driver._core import Core
from ..memory._image import ImageRange, Texture
from ..pipelines._descriptors import image_of
from ..pipelines._graphics import Pipeline
from ..pipelines._vertices import VertexLayout
from ._compute import Arguments, Bound, Encoder, binder
from ._geometry import DRAW_COUNTS, INDEX_TYPES, Counts
from ._targets import Targets
from ._uses import bound, use


def draw(
    pipeline: Pipeline,
    geometry: Geometry,
    layout: VertexLayout,
    amount: Counts | Commands,
    targets: Targets,
    arguments: Arguments,
) -> Step:
    """The step for a draw."""
    linked, matched, sets, (block, reads, writes, late) = arguments
    given = (each for _, resources in matched for each in resources)
    targets.check(pipeline, (image_of(each) for each in given if isinstance(each, ImageRange | Texture)))
    rendering, viewport = targets.rendering(pipeline), targets.viewport(pipeline)
    variant = Bound(pipeline._variant(targets.colours, targets.depth, layout, linked), linked.layout, sets)
    buffers = (*geometry.vertices, *geometry.instances, geometry.indices)
    uses = [*bound(matched), *(use(buffer, Access.VERTEX) for buffer in buffers if buffer), *targets.uses()]
    if isinstance(amount, Commands):
        commands = amount
        uses += [use(buffer, Access.INDIRECT) for buffer in (amount.buffer, amount.counter) if buffer]
    else:
        commands, late = None, [*late, *(each._replace(offset=len(block) + each.offset) for each in amount.late)]
        block += amount.data
    return Step(Draw(pipeline, variant, geometry, commands, rendering, viewport), uses, block, reads, writes, late)


def encode_draw(core: Core, action: Draw) -> Encoder:
    """See `Encoder`."""
    fn, rendering, (viewport, scissor), indices = core.fn, action.rendering, action.viewport, action.geometry.indices
    bind, run = binder(core, vk.PIPELINE_BIND_POINT_GRAPHICS, action.bound), _draw_call(core, action)
    buffers = [*action.geometry.vertices, *action.geometry.instances]
    handles = array("VkBuffer", [buffer._storage.raw for buffer in buffers])
    offsets = array("VkDeviceSize", [buffer._start for buffer in buffers])

    def encode(cmd: Raw, block: bytes) -> None:
        fn.vkCmdBeginRendering(cmd, rendering)
        bind(cmd, block)
        fn.vkCmdSetViewport(cmd, 0, 1, viewport)
        fn.vkCmdSetScissor(cmd, 0, 1, scissor)
        if buffers:
            fn.vkCmdBindVertexBuffers(cmd, 0, len(buffers), handles, offsets)
        if indices:
            fn.vkCmdBindIndexBuffer(cmd, indices._storage.raw, indices._start, INDEX_TYPES[indices.dtype.name])
        run(cmd, block)
        fn.vkCmdEndRendering(cmd)

    return encode


def _draw_call(core: Core, action: Draw) -> Encoder:
    indexed, commands = action.geometry.indices is not None, action.commands
    name = "vkCmdDrawIndexed" if indexed else "vkCmdDraw"
    if commands is None:
        direct, size, firsts = getattr(core.fn, name), action.bound.layout.push_size, (0,) * (2 + indexed)
        return lambda cmd, block: direct(cmd, *DRAW_COUNTS.unpack_from(block, size), *firsts)
    indirect = getattr(core.fn, name + ("IndirectCount" if commands.counter else "Indirect"))
    places = [part for each in (commands.buffer, commands.counter) if each for part in (each._storage.raw, each._start)]
    return lambda cmd, _: indirect(cmd, *places, commands.most, commands.stride)
