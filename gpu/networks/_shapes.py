"""The shapes that a network takes: its named sizes, and what must hold for them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._dtypes import DType
from ..code._sizes import Size, evaluate, spell, substitute

UNBOUNDED = (1 << 31) - 1
"""The most of a named size that was given no limit."""


class Spec(NamedTuple):
    """The shape and element type of an input, an output or a weight."""

    shape: tuple[Any, ...]
    """Numbers, or in a network with named sizes any `Size`."""
    dtype: DType

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape)) * self.dtype.itemsize

    def at(self, values: Mapping[str, int]) -> Spec:
        """With a number for each named size."""
        return Spec(tuple(evaluate(each, values) for each in self.shape), self.dtype)

    def pinned(self, values: Mapping[str, int]) -> Spec:
        """With a number for some of the named sizes."""
        return Spec(tuple(substitute(each, values) for each in self.shape), self.dtype)

    def __str__(self) -> str:
        return f"({', '.join(map(spell, self.shape))}{',' * (len(self.shape) == 1)}) {self.dtype}"


class NamedSize(NamedTuple):
    """A size that the inputs of each run settle, such as the batch or a picture's height."""

    name: str
    least: int
    most: int
    example: int


class Condition(NamedTuple):
    """Something that tracing or lowering has assumed of the named sizes. It holds where `value` is zero."""

    value: Size
    text: str


class Misfit(ValueError):
    """Says why a network does not take some sizes."""


class Sizes(NamedTuple):
    """All empty for a network of fixed shapes."""

    named: tuple[NamedSize, ...] = ()
    conditions: tuple[Condition, ...] = ()
    derived: tuple[tuple[str, Size], ...] = ()
    """Further names, such as where each intermediate starts. Each follows from those before it."""

    @property
    def example(self) -> dict[str, int]:
        """The value of each named size for the examples."""
        return {each.name: each.example for each in self.named}

    def read(self, specs: Sequence[Spec], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """Each named size, from the first axis that is a multiple of it plus a number. The other axes may disagree."""
        values = self.example
        for name in values:
            if found := axis_of(name, specs, values):
                number, axis, factor, constant = found
                if len(shapes[number]) == len(specs[number].shape):
                    values[name] = (shapes[number][axis] - constant) // factor
        return values

    def settle(self, values: Mapping[str, int]) -> dict[str, int]:
        """The named sizes together with the derived ones. Raises `Misfit` for those that the network does not take."""
        for name, least, most, _ in self.named:
            if not least <= values[name] <= most:
                limits = f"at least {least}" if most == UNBOUNDED > values[name] else f"from {least} to {most}"
                raise Misfit(f"{name} must be {limits}, not {values[name]}")
        settled = dict(values)
        for value, text in self.conditions:
            try:
                holds = not evaluate(value, settled)
            except ZeroDivisionError:
                holds = False
            if not holds:
                given = ", ".join(f"{name} = {number}" for name, number in values.items())
                raise Misfit(f"it needs {text}, which does not hold for {given}")
        for name, size in self.derived:
            settled[name] = evaluate(size, settled)
            if abs(settled[name]) >> 62:
                raise Misfit("no GPU holds its intermediates")
        return settled

    def pinned(self, values: Mapping[str, int]) -> Sizes:
        """Some of the named sizes become derived ones, with these values. They must meet the conditions."""
        named = tuple(each for each in self.named if each.name not in values)
        conditions = (Condition(substitute(value, values), text) for value, text in self.conditions)
        return Sizes(named, tuple(each for each in conditions if each.value != 0), (*values.items(), *self.derived))

    def takes(self, values: Mapping[str, int]) -> bool:
        """Whether these named sizes are in range, and meet every condition."""
        try:
            self.settle(values)
        except Misfit:
            return False
        return True


def axis_of(name: str, specs: Sequence[Spec], example: Mapping[str, int]) -> tuple[int, int, int, int] | None:
    """The first input and axis whose length grows with a named size, and that length's factor and constant."""
    for number, spec in enumerate(specs):
        for axis, size in enumerate(spec.shape):
            zero, one = (evaluate(size, {**example, name: value}) for value in (0, 1))
            if one > zero:
                return number, axis, one - zero, zero
    return None
