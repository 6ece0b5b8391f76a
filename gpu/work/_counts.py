"""Grids, group counts and draw counts, which a `gpu.param` may stand for, whole or in part."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._dtypes import as_dtype
from ..code._packed import Late, Param

_WORD = as_dtype("u4")
COUNTS = struct.Struct("<3I")


def has_param(given: object) -> bool:
    """Whether a count, or one of several, is a `gpu.param`."""
    return type(given) is Param or (isinstance(given, tuple | list) and Param in map(type, given))


def stand_in(given: Any, least: Sequence[int]) -> tuple[Any, ...]:
    """Counts that have params, with values from `least` in their place."""
    if type(given) is Param:
        return tuple(least)
    return tuple(least[axis % 3] if type(each) is Param else each for axis, each in enumerate(given))


def counts_at(
    offset: int, given: Any, check: Callable[[Any], Sequence[int]], least: Sequence[int] = (1, 1, 1)
) -> tuple[Sequence[int], list[Late]]:
    """Check counts that will be 32-bit words at `offset` of an argument block. Returns them, and where params go.

    `check` turns what a user gives into the counts, or raises.
    """
    if not has_param(given):
        return check(given), []
    fixed = stand_in(given, least)
    if type(given) is Param:
        return check(fixed), [Late(given.name, offset, lambda value: _words(check(value)), _WORD)]

    def encode(axis: int, value: object) -> bytes:
        return _words([check((*fixed[:axis], value, *fixed[axis + 1 :]))[axis]])

    params = [(axis, each) for axis, each in enumerate(given) if type(each) is Param]
    return check(fixed), [Late(each.name, offset + 4 * axis, partial(encode, axis), _WORD) for axis, each in params]


def _words(counts: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(counts)}I", *counts)
