"""The values of a network's named sizes at which it is tried."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from ..networks._shapes import Sizes

Values: TypeAlias = dict[str, int]

_NEAR = 130
"""How far a size is moved in search of another that the network takes."""


def around(sizes: Sizes, start: Values) -> list[Values]:
    """`start`, some sizes near it, and the smallest. Each appears once, and the smallest come last."""
    # Sizes that must keep a relation can only move together, so that is tried before each moves by itself.
    near = _first(sizes, start, ({name: value + step for name, value in start.items()} for step in range(1, _NEAR)))
    for index, name in enumerate(start):
        if index or near == start:
            steps = (sign * step for step in range(2 * index or 1, _NEAR) for sign in (1, -1))
            near = _first(sizes, near, ({name: near[name] + step} for step in steps))
    smallest = reduced(sizes, 1)
    return [*(each for each in ([start] if near == start else [start, near]) if each != smallest), smallest]


def reduced(sizes: Sizes, floor: int) -> Values:
    """The examples' sizes, each brought as far down towards `floor` as the network allows."""
    found = sizes.example
    for group in filter(None, (sizes.named, *([each] for each in sizes.named))):  # together, and then one by one
        least, names = max(floor, *(each.least for each in group)), [each.name for each in group]
        values = range(least, min(least + _NEAR, *(found[name] for name in names)))
        found = _first(sizes, found, (dict.fromkeys(names, value) for value in values))
    return found


def _first(sizes: Sizes, start: Values, changes: Iterable[Values]) -> Values:
    return next((start | each for each in changes if sizes.takes(start | each)), start)
