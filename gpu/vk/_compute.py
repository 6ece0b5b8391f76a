"""Steps that run code: a kernel launch, a dispatch, and the binding that draws share with it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from .._errors import ArgumentError
from .._steps import Engine, Step
from ..code._packed import Packed
from ._api import Raw, vk
from ._core import Core
from ._cuda import CudaFunction
from ._descriptors import Layout, Matched
from ._pipeline import ComputePipeline

_COMPUTE = Engine.COMPUTE


class Launch(Step):
    """A CUDA kernel in the command buffer."""

    __slots__ = ("function", "geometry")

    def __init__(self, function: CudaFunction, geometry: tuple[int, ...], packed: Packed) -> None:
        self.engine = _COMPUTE
        self.function = function
        self.geometry = geometry
        self.data, self.reads, self.writes, self.late = packed

    def run(self, target: Raw) -> None:
        # The driver copies the arguments while recording, so each function has one block, used under the device's lock.
        function = self.function
        function._block[:] = self.data
        if self.geometry != function._geometry:
            function._set_geometry(self.geometry)
        function._launch(target, function._info)

    def __str__(self) -> str:
        return f"launch {self.function._kernel.name}"


class Bound(Step):
    """A step that binds a pipeline, descriptor sets and push constants."""

    __slots__ = ("bind_point", "fn", "layout", "pipeline", "sets")

    def __init__(
        self, engine: Engine, core: Core, pipeline: Raw, layout: Layout, sets: Raw, matched: Matched, push: Packed
    ) -> None:
        data, reads, writes, late = push
        for binding, operands in matched:
            if binding.writes:
                writes = [*writes, *operands]
            else:
                reads = [*reads, *operands]
        super().__init__(engine, reads or (), writes or ())  # an empty list would be one more object to collect
        self.data, self.late = data.ljust(layout.push_size, b"\0"), late
        self.fn = core.fn
        self.pipeline, self.layout, self.sets = pipeline, layout, sets
        self.bind_point = vk.PIPELINE_BIND_POINT_COMPUTE if engine is _COMPUTE else vk.PIPELINE_BIND_POINT_GRAPHICS

    def bind(self, cmd: Raw) -> None:
        fn, layout = self.fn, self.layout
        fn.vkCmdBindPipeline(cmd, self.bind_point, self.pipeline)
        if self.sets:
            fn.vkCmdBindDescriptorSets(cmd, self.bind_point, layout.raw, 0, len(self.sets), self.sets, 0, vk.NULL)
        if self.data:
            fn.vkCmdPushConstants(cmd, layout.raw, layout.stages, 0, layout.push_size, bytes(self.data))


class Dispatch(Bound):
    """A compute shader."""

    __slots__ = ("groups", "name")

    def __init__(
        self, shader: ComputePipeline, groups: tuple[int, ...], sets: Raw, matched: Matched, push: Packed
    ) -> None:
        super().__init__(_COMPUTE, shader._core, shader._raw, shader._layout, sets, matched, push)
        self.groups = groups
        self.name = shader.label

    def run(self, target: Raw) -> None:
        self.bind(target)
        self.fn.vkCmdDispatch(target, *self.groups)

    def __str__(self) -> str:
        return f"dispatch {self.name}"


def as_groups(groups: Any, most: Sequence[int]) -> tuple[int, ...]:
    """Check a number of work groups, or up to three of them, against the device's limits."""
    if type(groups) is int and 1 <= groups <= most[0]:
        return groups, 1, 1
    try:
        counts = tuple(map(operator.index, groups)) if isinstance(groups, Sequence) else (operator.index(groups),)
    except TypeError:
        counts = ()
    if not 1 <= len(counts) <= 3:
        raise ArgumentError(f"groups must be an integer, or one to three of them, not {groups!r}")
    if not all(1 <= count <= limit for count, limit in zip(counts, most, strict=False)):
        raise ArgumentError(f"groups of {counts} are outside this device's range of 1 to {tuple(most)}")
    return (*counts, 1, 1)[:3]
