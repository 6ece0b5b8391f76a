"""Checks of plain arguments, made before a driver could misread them."""

from __future__ import annotations

from typing import Any

from .._dtypes import whole_number


def address(value: Any, what: str) -> int:
    """A handle or pointer given as an integer, a `ctypes.c_void_p` or a cuda.bindings handle. Null is 0."""
    if hasattr(value, "getPtr"):
        value = int(value)
    elif type(value).__name__ == "c_void_p":
        value = value.value
    return 0 if value is None else whole_number(value, what)
