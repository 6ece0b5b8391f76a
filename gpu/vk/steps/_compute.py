"""The Vulkan commands of launches and dispatches, and the binding of a pipeline, which draws share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ...work._actions import Dispatch, RoutedLaunch
from ...work._counts import COUNTS
from ..driver._api import Raw, vk
from ..driver._core import Core
from ..memory._storage import storage_of
from ..pipelines._descriptors import DescriptorSets, Layout
from ..pipelines._pipeline import compute_linker

Encoder: TypeAlias = Callable[[Raw, bytes], object]
"""Records one action, given a command buffer and a filled argument block."""


def prepare_dispatch(core: Core, descriptors: DescriptorSets, action: Dispatch) -> Encoder:
    """Make the pipeline and descriptor sets of a dispatch. Raises if a resource does not fit its binding."""
    shader, linker = action.shader, compute_linker(action.shader)
    linked = linker.linked_for(action.resources)
    sets = descriptors.get(linked.layout, action.resources, f"shader {shader.label!r}") if action.resources else None
    bind = binder(core, vk.PIPELINE_BIND_POINT_COMPUTE, linker.variant(linked), linked.layout, sets)
    size = linked.layout.push_size
    fn, command = core.fn, action.command

    def encode(cmd: Raw, block: bytes) -> None:
        bind(cmd, block)
        if command is None:
            fn.vkCmdDispatch(cmd, *COUNTS.unpack_from(block, size))
        else:
            fn.vkCmdDispatchIndirect(cmd, storage_of(command).raw, command.offset)

    return encode


def encode_launch(core: Core, action: RoutedLaunch) -> Encoder:
    """See `Encoder`."""
    record = action.function._record_launch

    def with_late_grid(cmd: Raw, block: bytes) -> None:
        geometry, arguments = action.split(block)
        record(geometry, cmd, arguments)

    return with_late_grid if action.late_grid else partial(record, action.geometry)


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
