"""A step: one checked piece of work, as data. It says what runs, what that touches, and with which arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._array import Operand
from ..code._packed import Late, Relocation
from ..code._sizes import Size

Spans: TypeAlias = Sequence[tuple[int, int]]
"""Half-open ranges: of a buffer's bytes, or of an image's layers, numbered level by level."""

WHOLE: Spans = ((0, 1 << 64),)


class Engine(IntEnum):
    """What runs a step. Each of the three kinds of Vulkan queue can also do the work of those before it."""

    TRANSFER = 0
    COMPUTE = 1
    GRAPHICS = 2
    STREAM = 3
    HOST = 4
    PYTHON = 5
    """A function of the user's, on their own stream or the host."""


class Use(NamedTuple):
    """Part of a buffer or image that a step touches. One that is reached by its address has no `access` bits."""

    operand: Operand
    access: int
    writes: bool
    spans: Spans = WHOLE


class Action(Protocol):
    """What a step runs: one of the classes in `_actions`."""

    @property
    def engine(self) -> Engine:
        """The narrowest that can run it."""

    @property
    def access(self) -> int:
        """How it reaches memory, beyond what the step's uses say."""


class Number(NamedTuple):
    """A signed integer of `nbytes` at offset `at` of an argument block, which follows from the named sizes."""

    at: int
    nbytes: int
    value: Size


class Step(NamedTuple):
    """An action with its argument block, `data`, and the places in that block which are still to be filled.

    Binding fills in the `relocations`, whose targets then join the `uses`. Each submit fills in the `late` values.
    """

    action: Action
    uses: Sequence[Use] = ()
    data: bytes = b""
    relocations: Sequence[Relocation] = ()
    late: Sequence[Late] = ()
    label: str | None = None
    numbers: Sequence[Number] = ()

    def filled(self, values: Mapping[str, object]) -> bytes:
        """The argument block with a value for each `gpu.param`. Raises for one that does not fit."""
        block = self.data
        for name, offset, encode, _ in self.late:
            encoded = encode(values[name])
            block = block[:offset] + encoded + block[offset + len(encoded) :]
        return block

    def touched(self) -> list[tuple[Operand, bool]]:
        """Every operand of a bound step, and whether it may be written."""
        return [(use.operand, use.writes) for use in self.uses]


new_step: Callable[[tuple[Any, ...]], Step] = partial(tuple.__new__, Step)
"""Makes a step from all its fields, in a third of the time."""
new_use: Callable[[tuple[Any, ...]], Use] = partial(tuple.__new__, Use)
