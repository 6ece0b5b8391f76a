"""Checking what a shader is given, and making the steps of a dispatch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._array import Operand
from ..._errors import ArgumentError, show
from ...code._packed import ArgumentBlock
from ...code.shaders.arguments._bindings import Values
from ...work._access import Access
from ...work._actions import Dispatch
from ...work._counts import COUNTS, counts_at
from ...work._program import relocate
from ...work._steps import Step, Use, new_step
from ..driver._core import core_of
from ..memory._image import ImageRange
from ..memory._storage import BufferRange
from ..pipelines._descriptors import Matched
from ..pipelines._linking import AnyPipeline, interface_of
from ..pipelines._pipeline import ComputePipeline
from ._builder import Builder, in_shader
from ._counts import Gathered, as_groups, from_buffers
from ._uses import of_descriptors, use

_KEYWORDS = ("push", "uses", "label")


class ShaderArguments(NamedTuple):
    """What a dispatch or a draw is given, checked and held. The steps in `before` prepare it."""

    resources: Matched
    push: ArgumentBlock
    uses: list[Use]
    before: list[Step]


def dispatch(
    builder: Builder,
    shader: object,
    groups: Any,
    resources: Sequence[object],
    named: Mapping[str, object],
    push: object,
) -> Sequence[Step]:
    """The steps of `Recorder.dispatch`."""
    if not isinstance(shader, ComputePipeline):
        raise ArgumentError(f"dispatch takes a shader, not {show(shader)}")
    builder.hold_code(shader, core_of(shader))
    interface = interface_of(shader)
    plain = type(groups) is int and not named and interface.is_plain
    key = (shader, groups, *map(id, resources)) if plain else None
    if key in builder.dispatches:  # only the push constants can differ, so the rest is not checked again
        action, uses, earlier, *_ = builder.dispatches[key][0]
        for each in uses:
            builder.hold(each.operand)
        data, relocations, late = interface.push.arguments(push)
        relocations = relocations and builder.hold_targets(relocations)
        return (new_step((action, uses, data + earlier[-COUNTS.size :], relocations or (), late or (), None, ())),)
    most, command = builder.core.limits.maxComputeWorkGroupCount, None
    groups, gathering = from_buffers(groups, most), list[Step]()
    if isinstance(groups, Gathered):
        groups, gathering = builder.gathered(groups)
    given = shader_arguments(builder, shader, f"shader {shader.label!r}", resources, named, push, _KEYWORDS)
    (data, relocations, late), uses = given.push, given.uses
    if isinstance(groups, BufferRange):
        builder.hold(command := groups)
        uses.append(use(command, Access.INDIRECT))
    else:
        counts, late_counts = counts_at(len(data), groups, lambda value: as_groups(value, most))
        data, late = data + COUNTS.pack(*counts), [*late, *late_counts]
    step = Step(Dispatch(shader, given.resources, command), uses, data, relocations, late)
    if plain and all(isinstance(each, BufferRange | ImageRange) for each in resources):
        builder.dispatches[key] = step, resources
    return [*gathering, *given.before, step]


def shader_arguments(
    builder: Builder,
    pipeline: AnyPipeline,
    what: str,
    resources: Sequence[object],
    named: Mapping[str, object],
    push: object,
    keywords: Sequence[str],
) -> ShaderArguments:
    """Match resources to bindings. A uniform block that is given as values gets a buffer."""
    interface, before, addressed = interface_of(pipeline), list[Step](), list[Use]()
    matched, push = interface.assign(resources, named, push, what, keywords)
    data, relocations, late = interface.push.arguments(push)
    for binding, given in matched:
        for index, each in enumerate(given):
            if isinstance(each, Operand):
                builder.hold(each)
            elif isinstance(each, Values):
                given[index] = _in_buffer(builder, interface.block_arguments(binding, each.given), before, addressed)
            else:
                builder.hold_code(each, core_of(each))
    block = ArgumentBlock(data, builder.hold_targets(relocations), late)
    return ShaderArguments(matched, block, [*of_descriptors(matched), *addressed], before)


def _in_buffer(builder: Builder, block: ArgumentBlock, before: list[Step], addressed: list[Use]) -> BufferRange:
    """Shaders see one address on every route, so a uniform block's pointers are filled in at once."""
    padded = block.data.ljust(-(-len(block.data) // 16) * 16 or 16, b"\0")
    data, uses = relocate(padded, builder.hold_targets(block.relocations), in_shader)
    addressed += uses
    if not block.late:
        return builder.stage(np.frombuffer(data, "u1"))
    buffer, update = builder.updated(ArgumentBlock(data, (), block.late))
    before.append(update)
    return buffer
