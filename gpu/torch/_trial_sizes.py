"""The values of a network's named sizes at which it is tried."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from ..code._sizes import Size, evaluate
from ..networks._shapes import Sizes

Values: TypeAlias = dict[str, int]

_NEAR = 130
"""How far a size is moved in search of another that the network takes. Beyond that, powers of two are tried."""


def around(sizes: Sizes, start: Values) -> list[Values]:
    """`start`, some sizes near it, and the smallest. Each appears once, and the smallest come last."""
    other, smallest = near(sizes, start), reduced(sizes, 1)
    return [*(each for each in ([start] if other == start else [start, other]) if each != smallest), smallest]


def near(sizes: Sizes, start: Values) -> Values:
    """Sizes a little beside `start`, each by another amount, as far as the network allows."""
    # Sizes that must keep a relation can only move together, so that is tried before each moves by itself.
    found = _first(sizes, start, ({name: value + step for name, value in start.items()} for step in range(1, _NEAR)))
    for index, name in enumerate(start):
        if index or found == start:
            steps = (sign * step for step in range(2 * index or 1, _NEAR) for sign in (1, -1))
            found = _first(sizes, found, ({name: found[name] + step} for step in steps))
    return found


def reduced(sizes: Sizes, floor: int) -> Values:
    """The examples' sizes, each brought as far down towards `floor` as the network allows."""
    found = sizes.example
    for group in filter(None, (sizes.named, *([each] for each in sizes.named))):  # together, and then one by one
        least, names = max(floor, *(each.least for each in group)), [each.name for each in group]
        values = [*range(least, least + _NEAR), *(1 << power for power in range(_NEAR.bit_length(), 31))]
        most = min(found[name] for name in names)
        found = _first(sizes, found, (dict.fromkeys(names, value) for value in values if least <= value < most))
    return found


def elements(shapes: Iterable[Sequence[Size]], values: Values) -> int:
    """Of all these shapes together."""
    return sum(math.prod(evaluate(axis, values) for axis in shape) for shape in shapes)


def _first(sizes: Sizes, start: Values, changes: Iterable[Values]) -> Values:
    return next((start | each for each in changes if sizes.takes(start | each)), start)
