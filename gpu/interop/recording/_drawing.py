"""Checking what a draw is given, and making its steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from ..._errors import ArgumentError, show
from ..._lifetime import creation
from ...vk.driver._core import core_of
from ...vk.memory._allocation import Placement
from ...vk.memory._image import ImageRange
from ...vk.memory._storage import BufferRange
from ...vk.pipelines._graphics import Pipeline, State
from ...vk.pipelines._linking import interface_of
from ...vk.steps import _transfers
from ...vk.steps._counts import Gathered
from ...vk.steps._dispatching import shader_arguments
from ...vk.steps._geometry import Counts, check_indices, commands_in, counts_of, signed_counter
from ...vk.steps._targets import Targets
from ...vk.steps._uses import use
from ...work._access import Access
from ...work._drawing import Commands, Draw, Geometry
from ...work._steps import Engine, Step
from ..memory._buffer import Buffer, place
from ..memory._slabs import STAGING
from ._builder import BridgeBuilder

_KEYWORDS = (
    "target", "depth", "vertices", "instances", "indices", "count", "instance_count", "commands", "clear",
    "clear_depth", "resolve", "viewport", "push", "uses", "label",
)  # fmt: skip
_STATE = {field.name for field in fields(State)}


def draw(
    builder: BridgeBuilder,
    pipeline: object,
    geometry: Geometry,
    amount: Counts | Commands,
    targets: Targets,
    resources: Sequence[object],
    named: Mapping[str, object],
    push: object,
) -> list[Step]:
    """The steps of `Verbs.draw`, given what the functions below have made of its keywords."""
    if not isinstance(pipeline, Pipeline):
        raise ArgumentError(f"draw takes a pipeline from bridge.pipeline(...), not {show(pipeline)}")
    builder.hold_code(pipeline, core_of(pipeline))
    builder.tracker.queues.lane(Engine.GRAPHICS)
    for name in named:
        if name in _STATE and not interface_of(pipeline).takes(name):
            raise ArgumentError(f"{name}= belongs to bridge.pipeline(...), not to draw")
    given = shader_arguments(builder, pipeline, f"pipeline {pipeline.label!r}", resources, named, push, _KEYWORDS)
    matched, (data, relocations, late), uses, before = given
    if isinstance(amount, Commands):
        commands = amount
        uses += [use(buffer, Access.INDIRECT) for buffer in (amount.buffer, amount.counter) if buffer]
        if geometry.indices and geometry.indices.offset and "llvmpipe" in builder.core.physical.info.driver:
            indices = _at_offset_zero(builder, geometry.indices)
            before += _transfers.copies(geometry.indices, indices)
            geometry = replace(geometry, indices=indices)
    else:
        commands, late = None, [*late, *(each._replace(offset=len(data) + each.offset) for each in amount.late)]
        data += amount.data
    uses += [use(each, Access.VERTEX) for each in (*geometry.vertices, *geometry.instances, geometry.indices) if each]
    action = Draw(pipeline, matched, geometry, commands, targets)
    return [*before, Step(action, [*uses, *targets.uses()], data, relocations, late)]


def geometry(builder: BridgeBuilder, vertices: object, instances: object, indices: object) -> Geometry:
    """The buffers that are drawn, held."""

    def buffers(given: object, what: str) -> list[BufferRange]:
        several = given if isinstance(given, list | tuple) else [given]
        return [builder.typed(each, BufferRange, what) for each in several]

    checked = None if indices is None else check_indices(builder.typed(indices, BufferRange, "indices"))
    return Geometry(buffers(vertices, "vertices"), buffers(instances, "instances"), checked)


def amount(
    builder: BridgeBuilder, geometry: Geometry, commands: object, count: object, instance_count: object
) -> tuple[Counts | Commands, list[Step]]:
    """How much is drawn, and the steps that work this out where the GPU decides."""
    if commands is None:
        counts = counts_of(geometry, count, instance_count)
        if not isinstance(counts, Gathered):
            return counts, []
        command, steps = builder.gathered(counts)
        return Commands(command, 1, 0), steps
    buffer = builder.typed(commands, BufferRange, "commands")
    if isinstance(count, BufferRange):
        builder.hold(count)
    checked = commands_in(builder.core, buffer, geometry.indices is not None, count, instance_count)
    if not (signed := signed_counter(checked)):
        return checked, []
    counter, steps = builder.gathered(signed)
    return checked._replace(counter=counter[:1]), steps


def targets(
    builder: BridgeBuilder, target: object, depth: object, resolve: object, clear: object, far: object, area: object
) -> Targets:
    """The images that are drawn into, held. `far` is the depth to clear to, and `area` the viewport."""

    def images(given: object, what: str) -> list[ImageRange | None]:
        several = given if isinstance(given, list | tuple) else [given] * (given is not None)
        return [None if each is None else builder.typed(each, ImageRange, what) for each in several]

    depth_image = None if depth is None else builder.typed(depth, ImageRange, "depth")
    return Targets(images(target, "target"), depth_image, images(resolve, "resolve"), clear, far, area)


@creation
def _at_offset_zero(builder: BridgeBuilder, indices: BufferRange) -> Buffer:
    """Lavapipe 22 ignores an index buffer's offset in an indirect draw, so it gets a copy that has none."""
    copy = Buffer(builder.pool, indices.shape, indices.dtype)
    slab, track = builder.pool.alone(indices.nbytes, STAGING, "indices", Placement(mapped=True))
    place(copy, track, slab.pointer, 0)
    return builder.own(copy)
