"""Integers that follow from a program's named sizes, such as a picture's height."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

OPERATIONS: Mapping[str, Callable[..., int]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


class Expression(NamedTuple):
    """One of the `OPERATIONS` on two or more sizes."""

    operation: str
    operands: tuple[Size, ...]


Size: TypeAlias = int | str | Expression
"""A number, the name of a size, or an expression of those."""


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """The number that `size` stands for, given the value of each name."""
    if isinstance(size, Expression):
        return OPERATIONS[size.operation](*(evaluate(each, values) for each in size.operands))
    return values[size] if isinstance(size, str) else size
