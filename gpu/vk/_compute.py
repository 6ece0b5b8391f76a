"""The steps that run code in a queue, launches and dispatches, and the binding that draws share with them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._errors import ArgumentError
from ..code._packed import Packed
from ..code._scalars import show
from ..work._actions import Dispatch, Launch
from ..work._counts import COUNTS, counts_at
from ..work._steps import Step
from ._api import Raw, vk
from ._core import Core
from ._descriptors import Layout, Matched
from ._pipeline import ComputePipeline
from ._uses import bound

Encoder: TypeAlias = Callable[[Raw, bytes], object]
"""Records one action, given a command buffer and a filled argument block."""


def dispatch(shader: ComputePipeline, groups: Any, sets: Raw, matched: Matched, push: Packed) -> Step:
    """The step for a compute shader."""
    data, reads, writes, late = push
    size, most = shader._layout.push_size, shader._core.limits.maxComputeWorkGroupCount
    if type(groups) is int and 1 <= groups <= most[0]:
        counts: Sequence[int] = groups, 1, 1
    else:
        counts, late_counts = counts_at(size, groups, lambda given: _as_groups(given, most))
        late = [*late, *late_counts]
    block = data.ljust(size, b"\0") + COUNTS.pack(*counts)
    # An empty list would be one more object to collect.
    return Step(Dispatch(shader, sets), bound(matched) if matched else (), block, reads or (), writes or (), late or ())


def encode_dispatch(core: Core, action: Dispatch) -> Encoder:
    """See `Encoder`."""
    layout = action.shader._layout
    bind = binder(core, vk.PIPELINE_BIND_POINT_COMPUTE, action.shader._raw, layout, action.sets)
    run, size = core.fn.vkCmdDispatch, layout.push_size

    def encode(cmd: Raw, block: bytes) -> None:
        bind(cmd, block)
        run(cmd, *COUNTS.unpack_from(block, size))

    return encode


def encode_launch(core: Core, action: Launch) -> Encoder:
    """See `Encoder`."""
    record, geometry = action.function._record_launch, action.geometry
    if action.late_grid:
        return lambda cmd, block: record(cmd, *action.split(block))
    return lambda cmd, block: record(cmd, geometry, block)


def binder(core: Core, bind_point: int, pipeline: Raw, layout: Layout, sets: Raw) -> Encoder:
    """Binds a pipeline, its descriptor sets, and the push constants that an argument block starts with."""
    fn = core.fn

    def bind(cmd: Raw, block: bytes) -> None:
        fn.vkCmdBindPipeline(cmd, bind_point, pipeline)
        if sets:
            fn.vkCmdBindDescriptorSets(cmd, bind_point, layout.raw, 0, len(sets), sets, 0, vk.NULL)
        if layout.push_size:
            fn.vkCmdPushConstants(cmd, layout.raw, layout.stages, 0, layout.push_size, block)

    return bind


def _as_groups(groups: Any, most: Sequence[int]) -> tuple[int, ...]:
    """Check a number of work groups, or up to three of them, against the device's limits."""
    try:
        counts = tuple(map(operator.index, groups)) if isinstance(groups, Sequence) else (operator.index(groups),)
    except TypeError:
        counts = ()
    if not 1 <= len(counts) <= 3:
        raise ArgumentError(f"groups must be an integer, or one to three of them, not {show(groups)}")
    if not all(1 <= count <= limit for count, limit in zip(counts, most, strict=False)):
        raise ArgumentError(f"groups of {counts} are outside this device's range of 1 to {tuple(most)}")
    return (*counts, 1, 1)[:3]
