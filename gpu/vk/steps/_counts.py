"""How much a dispatch or a draw does: numbers, or buffers through which the GPU decides."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..._array import Operand
from ..._dtypes import whole_number
from ..._errors import ArgumentError, show
from ...code._packed import Param
from ..memory._storage import BufferRange, require_usage

MOST = (1 << 32) - 1
COMMAND_WORDS = 5

Count: TypeAlias = int | BufferRange | Param


@dataclass(frozen=True)
class Gathered:
    """Up to three counts, of which some are not known yet, with the most that each may be.

    A shader of ours writes them into a command, since the GPU's count could otherwise run past the end of a buffer.
    """

    counts: Sequence[Count]
    most: Sequence[int]

    def push(self, command: BufferRange) -> tuple[object, ...]:
        """The push constants of counts.comp."""
        counts = (*self.counts, 0, 0)[:3]
        # A driver may load from a source that the shader then ignores, so each is a real address.
        sources = [each.reshape(1).view("u4") if isinstance(each, BufferRange) else command for each in counts]
        kinds = [1 + (each.dtype.kind == "i") if isinstance(each, BufferRange) else 0 for each in counts]
        given = [0 if isinstance(each, BufferRange) else each for each in counts]
        return command, *sources, kinds, given, (*self.most, 0, 0)[:3]


def as_groups(groups: Any, most: Sequence[int]) -> tuple[int, ...]:
    """Check a number of work groups, or up to three of them, against the device's limits."""
    try:
        counts = tuple(map(operator.index, groups)) if isinstance(groups, Sequence) else (operator.index(groups),)
    except TypeError:
        counts = ()
    if not 1 <= len(counts) <= 3:
        raise ArgumentError(
            f"groups must be an integer, or one to three of them, or a uint32 buffer, not {show(groups)}"
        )
    if not all(1 <= count <= limit for count, limit in zip(counts, most, strict=False)):
        raise ArgumentError(f"groups of {counts} are outside this device's range of 1 to {tuple(most)}")
    return (*counts, 1, 1)[:3]


def from_buffers(groups: Any, most: Sequence[int]) -> Any:
    """Check work groups that have a buffer among them. One of three uint32 is a command as it is.

    Returns that buffer, a `Gathered`, or else `groups` unchanged.
    """
    if isinstance(groups, BufferRange):
        words = check_words(groups, "groups", (1, 2, 3)).reshape(groups.size)
        if groups.size == 3 and groups.dtype == np.uint32:
            require_usage(groups, "INDIRECT_BUFFER")
            return groups
        groups = [words[index] for index in range(groups.size)]
    if not isinstance(groups, tuple | list) or not any(isinstance(each, BufferRange) for each in groups):
        return groups
    as_groups([1 if isinstance(each, BufferRange | Param) else each for each in groups], most)
    return Gathered([as_count(each, "groups", MOST) for each in (*groups, 1, 1)[:3]], tuple(most))


def as_count(given: object, what: str, most: int) -> Count:
    """Check a count, which may be a buffer of one word or a `gpu.param`."""
    if isinstance(given, BufferRange):
        return check_words(given, what, (1,))
    if isinstance(given, Operand):
        raise ArgumentError(f"{what} must be an integer or a uint32 buffer of this device, not {show(given)}")
    return given if isinstance(given, Param) else whole_number(given, what, 0, most)


def check_words(buffer: BufferRange, what: str, sizes: Sequence[int]) -> BufferRange:
    """Check a buffer that holds counts."""
    if buffer.dtype not in (np.uint32, np.int32) or buffer.offset % 4 or buffer.size not in sizes:
        wanted = " or ".join(map(str, sizes))
        raise ArgumentError(f"a buffer for {what} holds {wanted} aligned uint32 or int32, unlike {buffer!r}")
    return buffer
