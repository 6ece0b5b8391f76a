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


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with other sizes in place of some of its names."""
    if isinstance(size, Expression):
        return combine(size.operation, *(substitute(each, values) for each in size.operands))
    return values.get(size, size) if isinstance(size, str) else size


def combine(operation: str, *operands: Size) -> Size:
    """The expression of an operation on sizes, with the numbers among them worked out."""
    numbers = [each for each in operands if isinstance(each, int)]
    if len(numbers) == len(operands) and len(numbers) != 1:
        return OPERATIONS[operation](*numbers)
    if operation in ("+", "*"):
        number = OPERATIONS[operation](*numbers)
        others = [each for each in operands if not isinstance(each, int)]
        operands = (*others, number) if number != OPERATIONS[operation]() or not others else tuple(others)
    if len(operands) == 1 or (operation == "//" and operands[1] == 1):
        return operands[0]
    return Expression(operation, operands)


def spell(size: Size, inner: bool = False) -> str:
    """A size as Python would write it."""
    if not isinstance(size, Expression):
        return str(size)
    if size.operation in ("min", "max"):
        return f"{size.operation}({', '.join(map(spell, size.operands))})"
    text = f" {size.operation} ".join(spell(each, True) for each in size.operands).replace("+ -", "- ")
    return f"({text})" if inner else text
