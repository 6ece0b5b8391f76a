"""The one form of recordings, networks and saved files: steps as plain data, with slots where addresses will go.

A slot is an operand, a range of a numbered memory, a `gpu.param` or a named size. A recording names its operands. A
network names only numbered memories and sizes, and `Program.given` turns its steps into those of a recording.
`bound` is the part of binding that every route shares.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._array import DeviceArray, Operand
from .._errors import ArgumentError
from ..code._packed import Locate, Range, Relocation
from ..code._sizes import evaluate
from ._actions import Launch
from ._steps import WHOLE, Action, Step, Use, new_step, new_use

_put_address = struct.Struct("<Q").pack_into


@dataclass(frozen=True)
class Program:
    """Steps in order. It holds no address, and touches no driver."""

    steps: tuple[Step, ...] = ()

    @cached_property
    def launches(self) -> tuple[Launch, ...]:
        """The actions of the steps that run CUDA kernels."""
        return tuple(step.action for step in self.steps if isinstance(step.action, Launch))

    @cached_property
    def code(self) -> tuple[Any, ...]:
        """The kernels that it launches, each once."""
        return tuple(dict.fromkeys(launch.kernel for launch in self.launches))

    @cached_property
    def params(self) -> frozenset[str]:
        """The names that each submit gives values to."""
        return frozenset(late.name for step in self.steps for late in step.late)

    def given(
        self, memories: Sequence[DeviceArray], sizes: Mapping[str, int], place: Callable[[Launch], Launch]
    ) -> list[Step]:
        """Its steps with a buffer for each numbered memory, and a number for each size.

        `place` is given each launch with its geometry worked out, and says where its kernel is loaded.
        """
        return [_given(step, memories, sizes, place) for step in self.steps]


def bound(step: Step, action: Action, locate: Locate) -> Step:
    """The step that runs `action` on the addresses that `locate` gives, and uses whatever they point to."""
    _, uses, data, relocations, late, label, _ = step
    if action is step.action and not relocations:
        return step
    if relocations:
        data, addressed = relocate(data, relocations, locate)
        uses = [*uses, *addressed] if uses else addressed
    return new_step((action, uses, data, (), late, label, ()))


def relocate(data: bytes, relocations: Sequence[Relocation], locate: Locate) -> tuple[bytes, list[Use]]:
    """An argument block with its addresses filled in, and the use of each operand that they point to."""
    block, uses = bytearray(data), []
    for at, target, writes, align, what, _ in relocations:
        if isinstance(target, Operand):
            address = locate(target)
            uses.append(new_use((target, 0, writes, WHOLE)))
        elif isinstance(target, Range):
            part: Any = target  # its sizes are numbers by now
            address, first = locate(part.memory) + part.start, part.memory._start + part.start
            uses.append(Use(part.memory, 0, writes, WHOLE if part.size is None else ((first, first + part.size),)))
        else:
            address = target
        if address % align:
            given = repr(target) if isinstance(target, Operand) else f"{address:#x}"
            raise ArgumentError(
                f"{what} must be aligned to {align} bytes, and {given} starts {address % align} bytes past that: "
                f"slice to a multiple of {align} bytes"
            )
        _put_address(block, at, address)
    return bytes(block), uses


def _given(
    step: Step, memories: Sequence[DeviceArray], sizes: Mapping[str, int], place: Callable[[Launch], Launch]
) -> Step:
    def in_buffer(relocation: Relocation) -> Relocation:
        assert isinstance(relocation.target, Range)
        number, start, size = relocation.target
        target = Range(memories[number], evaluate(start, sizes), size and evaluate(size, sizes))
        return relocation._replace(target=target)

    data, action = bytearray(step.data), step.action
    for at, nbytes, value in step.numbers:
        data[at : at + nbytes] = evaluate(value, sizes).to_bytes(nbytes, "little", signed=True)
    if isinstance(action, Launch):
        action = place(action._replace(geometry=tuple(evaluate(each, sizes) for each in action.geometry)))
    return step._replace(action=action, data=bytes(data), relocations=[*map(in_buffer, step.relocations)], numbers=())
