"""The steps that run code in a queue, launches and dispatches, and the binding that draws share with them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ...code._packed import Packed
from ...work._access import Access
from ...work._actions import Dispatch, Launch
from ...work._counts import COUNTS, counts_at
from ...work._steps import Step, new_step
from ..driver._api import Raw, vk
from ..driver._core import Core
from ..memory._storage import BufferRange
from ..pipelines._descriptors import Layout, Matched
from ..pipelines._pipeline import ComputePipeline
from ..pipelines._program import Linked
from ._counts import as_groups
from ._uses import bound, use

Encoder: TypeAlias = Callable[[Raw, bytes], object]
"""Records one action, given a command buffer and a filled argument block."""


class Arguments(NamedTuple):
    """What a dispatch or a draw is given, checked and packed."""

    linked: Linked
    matched: Matched
    sets: Raw
    push: Packed


class Bound(NamedTuple):
    """A VkPipeline with its layout, and the VkDescriptorSet array to bind with it, if any."""

    pipeline: Raw
    layout: Layout
    sets: Raw


def dispatch(shader: ComputePipeline, groups: Any, arguments: Arguments) -> Step:
    """The step for a compute shader. A buffer in place of `groups` holds a VkDispatchIndirectCommand."""
    linked, matched, sets, (block, reads, writes, late) = arguments
    most, uses, command = shader._core.limits.maxComputeWorkGroupCount, bound(matched) if matched else (), None
    if type(groups) is int and 1 <= groups <= most[0]:
        block += COUNTS.pack(groups, 1, 1)
    elif isinstance(groups, BufferRange):
        command, uses = groups, [*uses, use(groups, Access.INDIRECT)]
    else:
        counts, late_counts = counts_at(len(block), groups, lambda given: as_groups(given, most))
        block, late = block + COUNTS.pack(*counts), [*late, *late_counts]
    action = Dispatch(shader, Bound(shader._variant(linked, shader._record), linked.layout, sets), command)
    return Step(action, uses, block, reads or (), writes or (), late or ())  # an empty list is one more to collect


def dispatch_again(earlier: Step, push: Packed) -> Step:
    """A dispatch with a plain number of groups once more, with other push constants."""
    block, reads, writes, late = push
    block += earlier.data[-COUNTS.size :]
    return new_step((earlier.action, earlier.uses, block, reads or (), writes or (), late or (), None))


def encode_dispatch(core: Core, action: Dispatch) -> Encoder:
    """See `Encoder`."""
    bind, size = binder(core, vk.PIPELINE_BIND_POINT_COMPUTE, action.bound), action.bound.layout.push_size
    fn, command = core.fn, action.command

    def encode(cmd: Raw, block: bytes) -> None:
        bind(cmd, block)
        if command is None:
            fn.vkCmdDispatch(cmd, *COUNTS.unpack_from(block, size))
        else:
            fn.vkCmdDispatchIndirect(cmd, command._storage.raw, command._start)

    return encode


def encode_launch(core: Core, action: Launch) -> Encoder:
    """See `Encoder`."""
    record = action.function._record_launch

    def with_late_grid(cmd: Raw, block: bytes) -> None:
        geometry, arguments = action.split(block)
        record(geometry, cmd, arguments)

    return with_late_grid if action.late_grid else partial(record, action.geometry)


def binder(core: Core, bind_point: int, what: Bound) -> Encoder:
    """Binds a pipeline, its descriptor sets, and the push constants that an argument block starts with."""
    fn, (pipeline, layout, sets) = core.fn, what

    def bind(cmd: Raw, block: bytes) -> None:
        fn.vkCmdBindPipeline(cmd, bind_point, pipeline)
        if sets:
            fn.vkCmdBindDescriptorSets(cmd, bind_point, layout.raw, 0, len(sets), sets, 0, vk.NULL)
        if layout.push_size:
            fn.vkCmdPushConstants(cmd, layout.raw, layout.stages, 0, layout.push_size, block)

    return bind
