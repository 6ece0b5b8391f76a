"""Planning: pure functions from steps and last uses to barriers, waits and ownership transfers.

Nothing here calls a driver. Neither lavapipe nor the validation layer shows a missing barrier, so the tests check
these functions against a happens-before model instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from .._steps import Engine, Step


class Side(IntEnum):
    """Who owns a resource, as far as VK_QUEUE_FAMILY_EXTERNAL is concerned."""

    PRIVATE = 0
    """Never leaves Vulkan."""
    FRESH = 1
    """Has no contents yet, so either side may take it without a transfer."""
    VULKAN = 2
    RELEASED = 3
    """Released for CUDA, which has not used it since."""
    CUDA = 4
    SHARED = 5
    """Another process has a handle to it, so it is outside Vulkan whenever none of our commands runs."""


class Turn(NamedTuple):
    """What a Vulkan segment does about a resource's ownership."""

    acquire: bool
    release: bool
    after: Side


class Used(Protocol):
    """A resource with its last use: a signaller, and the value that it signals afterwards."""

    last: tuple[Any, int] | None


@dataclass
class Segment:
    """Consecutive steps for one signaller. `barriers[i]` says whether step i must wait for those before it.

    A Vulkan segment also starts with a barrier, which orders it after the earlier segments on its queue.
    """

    engine: Engine
    steps: list[Step] = field(default_factory=list)
    barriers: list[bool] = field(default_factory=list)
    resources: dict[Any, bool] = field(default_factory=dict)
    """The record of each resource used, and whether it may be written."""
    stream_next: set[Any] = field(default_factory=set)
    """The resources whose next use in the recording is on a stream."""

    def written(self) -> list[Any]:
        """The resources that may be written."""
        return [resource for resource, writes in self.resources.items() if writes]


def split(steps: Iterable[Step]) -> list[Segment]:
    """Cut steps into segments. Neighbouring Vulkan steps share one, on the narrowest queue that can run them all."""
    segments: list[Segment] = []
    segment, graphics = None, Engine.GRAPHICS
    since_barrier: dict[Any, bool] = {}  # what has been used since the last barrier, and whether written
    for step in steps:
        engine = step.engine
        if segment is None or engine is not segment.engine:
            if segment is not None and engine <= graphics and segment.engine <= graphics:
                segment.engine = max(engine, segment.engine)
            else:
                segments.append(segment := Segment(engine))
                since_barrier = {}
        reads, writes, hazard = step.reads, step.writes, False
        for operand in writes:
            if operand._record in since_barrier:
                hazard = True
        for operand in reads:
            if since_barrier.get(operand._record):
                hazard = True
        if hazard:
            since_barrier.clear()
        for operand in reads:
            since_barrier[operand._record] = False
            segment.resources.setdefault(operand._record, False)
        for operand in writes:
            since_barrier[operand._record] = segment.resources[operand._record] = True
        segment.steps.append(step)
        segment.barriers.append(hazard)

    wanted: set[Any] = set()
    for segment in reversed(segments):
        if segment.engine is Engine.STREAM:
            wanted.update(segment.resources)
        else:
            segment.stream_next = wanted.intersection(segment.resources)
            wanted -= segment.stream_next
    return segments


def waits_for(resources: Sequence[Used], signaller: object) -> dict[Any, int]:
    """What a use by `signaller` must wait for. Its own earlier work needs no semaphore."""
    waits: dict[Any, int] = {}
    for resource in resources:
        last = resource.last
        if last is not None and last[0] is not signaller and last[1] > waits.get(last[0], 0):
            waits[last[0]] = last[1]
    return waits


def vulkan_turn(side: Side, stream_next: bool) -> Turn:
    """Transfers are costly, so a resource stays with Vulkan unless CUDA is likely to want it next.

    CUDA's having used it since our last turn is taken as the sign. A wrong guess costs time, never correctness: a
    stream that finds a resource on the Vulkan side has it released by a submission of its own.
    """
    if side in (Side.PRIVATE, Side.SHARED):
        return Turn(side is Side.SHARED, side is Side.SHARED, side)
    release = stream_next or side is Side.CUDA
    return Turn(side in (Side.RELEASED, Side.CUDA), release, Side.RELEASED if release else Side.VULKAN)


def stream_turn(side: Side) -> Side:
    """A resource's side after a stream has used it. One on the Vulkan side must have been released first."""
    return side if side in (Side.PRIVATE, Side.SHARED) else Side.CUDA
