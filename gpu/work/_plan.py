"""Planning: pure functions from steps and last uses to barriers, waits and ownership transfers.

Nothing here calls a driver. Neither lavapipe nor the validation layer shows a missing barrier, so the tests check
these functions against a happens-before model, and each kind of barrier on a real GPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from ._hazards import Batch
from ._steps import Engine, Step


class Custody(IntEnum):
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
    after: Custody


class Used(Protocol):
    """A resource with its custody and its last use: a signaller, and the value that it signals afterwards."""

    last: tuple[Any, int] | None
    custody: Custody


class Moves(NamedTuple):
    """What a segment does about the ownership of all its resources."""

    acquire: tuple[Any, ...]
    release: tuple[Any, ...]
    """A Vulkan segment releases these at its end. For any other, a submission of its own releases them beforehand."""
    after: Sequence[tuple[Any, Custody]]


@dataclass
class Segment:
    """Consecutive steps for one signaller. `barriers[i]` says whether step i must wait for those before it.

    Barriers cut the steps into batches, and `accesses` has the `Access` bits of each. A barrier makes the writes of the
    batch before it available, and all available writes visible to the batch after it, so it needs no other bits. A
    Vulkan segment also starts with one, which orders it after the last batch on its queue.
    """

    engine: Engine
    steps: list[Step] = field(default_factory=list)
    barriers: list[bool] = field(default_factory=list)
    accesses: list[int] = field(default_factory=lambda: [0])
    resources: dict[Any, bool] = field(default_factory=dict)
    """The record of each resource used, and whether it may be written."""
    stream_next: set[Any] = field(default_factory=set)
    """The resources whose next use in the recording is outside Vulkan."""

    @property
    def in_queue(self) -> bool:
        """Whether a Vulkan queue runs it."""
        return self.engine <= Engine.GRAPHICS

    def written(self) -> list[Any]:
        """The resources that may be written."""
        return [resource for resource, writes in self.resources.items() if writes]


def split(steps: Iterable[Step], narrowest: Engine = Engine.TRANSFER) -> list[Segment]:
    """Cut steps into segments. Neighbouring Vulkan steps share one, on the narrowest queue that can run them all."""
    segments: list[Segment] = []
    segment, graphics, python = None, Engine.GRAPHICS, Engine.PYTHON
    for step in steps:
        engine, access = step.action.engine, step.action.access
        if segment is None or engine is not segment.engine or engine is python:
            if segment is not None and engine <= graphics and segment.engine <= graphics:
                segment.engine = max(engine, segment.engine)
            else:
                segments.append(segment := Segment(max(engine, narrowest)))
                batch = Batch(segment.resources)
        for use in step.uses:
            access |= use.access
        if hazard := batch.add(step):
            segment.accesses.append(access)
        else:
            segment.accesses[-1] |= access
        segment.steps.append(step)
        segment.barriers.append(hazard)
    if len(segments) > 1:
        _look_ahead(segments)
    return segments


def _look_ahead(segments: Sequence[Segment]) -> None:
    wanted: set[Any] = set()
    for segment in reversed(segments):
        if segment.in_queue:
            segment.stream_next = wanted.intersection(segment.resources)
            wanted -= segment.stream_next
        else:
            wanted.update(segment.resources)


def waits_for(resources: Iterable[Used], signaller: object) -> dict[Any, int]:
    """What a use by `signaller` must wait for. Its own earlier work needs no semaphore."""
    waits: dict[Any, int] = {}
    for resource in resources:
        last = resource.last
        if last is not None and last[0] is not signaller and last[1] > waits.get(last[0], 0):
            waits[last[0]] = last[1]
    return waits


def vulkan_turn(custody: Custody, stream_next: bool) -> Turn:
    """What a Vulkan segment does with a resource in some custody.

    Transfers are costly, so a resource stays with Vulkan unless CUDA is likely to want it next. That is likely if CUDA
    has used it since Vulkan last did. A wrong guess costs only time: a stream that finds a resource in Vulkan's custody
    has it released by an extra submission.
    """
    if custody in (Custody.PRIVATE, Custody.SHARED):
        return Turn(custody is Custody.SHARED, custody is Custody.SHARED, custody)
    release = stream_next or custody is Custody.CUDA
    return Turn(custody in (Custody.RELEASED, Custody.CUDA), release, Custody.RELEASED if release else Custody.VULKAN)


AFTER_STREAM = tuple(each if each in (Custody.PRIVATE, Custody.SHARED) else Custody.CUDA for each in Custody)
"""For each custody, the one that a use outside Vulkan leaves. Vulkan must have released the resource first."""


def vulkan_moves(resources: Iterable[Used], stream_next: Any = ()) -> Moves:
    """The moves of a Vulkan segment that starts now."""
    turns = [(each, vulkan_turn(each.custody, each in stream_next)) for each in resources]
    acquire = tuple([each for each, turn in turns if turn.acquire])
    release = tuple([each for each, turn in turns if turn.release])
    return Moves(acquire, release, [(each, turn.after) for each, turn in turns])


def stream_moves(resources: Sequence[Used]) -> Moves:
    """The moves of any other segment that starts now."""
    held = tuple([each for each in resources if each.custody is Custody.VULKAN])
    return Moves((), held, [(each, AFTER_STREAM[each.custody]) for each in resources])
