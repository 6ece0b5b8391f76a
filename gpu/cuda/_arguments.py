"""Checks of plain arguments, made before a driver could misread them."""

from __future__ import annotations

import operator
from typing import Any

from .._errors import ArgumentError


def integer(value: Any, what: str, low: int = 0, high: int = (1 << 64) - 1) -> int:
    """`value` as an int from `low` to `high`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentError(f"{what} must be an integer, not {type(value).__name__}")
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be one integer, not {value!r}") from None
    if not low <= number <= high:
        raise ArgumentError(f"{what} must be from {low:,} to {high:,}, not {number:,}")
    return number


def address(value: Any, what: str) -> int:
    """A handle or pointer given as an integer, a `ctypes.c_void_p` or a cuda.bindings handle. Null is 0."""
    if hasattr(value, "getPtr"):
        value = int(value)
    elif type(value).__name__ == "c_void_p":
        value = value.value
    return 0 if value is None else integer(value, what)
