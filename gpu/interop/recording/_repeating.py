"""A short way for a launch that repeats an earlier one of its recording with other buffers and numbers.

Such a launch needs no new check of its sizes, and no choice of route. The short way never refuses: whatever it is
unsure of goes the long way, which does the explaining.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._lifetime import Record, record_of
from ...code._packed import ArgumentBlock, Relocation
from ...work._actions import Launch, RoutedLaunch
from ...work._steps import Step, Use
from ..kernels._module import kernel_of
from ..memory._buffer import Buffer
from ._builder import BridgeBuilder

_new = tuple.__new__  # makes a NamedTuple in half the time that calling its class takes
_put_address = struct.Struct("<Q").pack_into
_only_ints = frozenset({int}).issuperset


class _Earlier(NamedTuple):
    launch: Launch
    routed: RoutedLaunch
    locate: Callable[[Buffer], int]
    function: Record
    lay_out: Callable[[tuple[Any, ...]], ArgumentBlock]
    seen: dict[tuple[Any, ...], tuple[tuple[Relocation, ...], list[tuple[int, int]], list[Use]]]
    """Each set of pointers so far, with their places and addresses, and their uses. Launches share these."""


def key_of(function: object, grid: Any, block: Any) -> object:
    """What launches that repeat one another share, or None. Only exact ints count, since True would pass for 1."""
    if (type(grid) is int or (type(grid) is tuple and _only_ints(map(type, grid)))) and (
        type(block) is int or block is None or (type(block) is tuple and _only_ints(map(type, block)))
    ):
        return id(function), grid, block  # `_Earlier` keeps the function, so its id stays its own
    return None


def remember(builder: BridgeBuilder, key: object, function: object, launch: Any) -> None:
    """Note a launch that has just been added, unless its arguments had a say in its kernel or its route."""
    is_plain = launch.kernel is function and not launch.reason and not launch.textures
    if is_plain and (choice := builder.router.lasting_choice(launch)):
        builder.launches[key] = _Earlier(
            launch, *choice, record_of(launch.kernel), kernel_of(launch.kernel).arguments, {}
        )


def repeat(builder: BridgeBuilder, earlier: _Earlier, arguments: tuple[object, ...]) -> bool:
    """Add the launch if all its pointers are plain buffers, and say whether they are."""
    launch, routed, locate, function, lay_out, seen = earlier
    data, given, late = lay_out(arguments)
    for relocation in given:
        if type(relocation.target) is not Buffer:
            return False
        builder.hold(relocation.target)
    slots: tuple[Any, ...] = tuple(given)
    if (pointers := seen.get(slots)) is None:
        addresses = [(each.at, locate(each.target)) for each in slots]
        if any(each.table or address % each.align for each, (_, address) in zip(slots, addresses, strict=True)):
            return False
        pointers = seen[slots] = slots, addresses, [Use(each.target, 0, each.writes) for each in slots]
    if builder.has_tables or not function.owned:
        return False
    (slots, addresses, uses), block = pointers, bytearray(data)
    for at, address in addresses:
        _put_address(block, at, address)
    builder.steps.append(_new(Step, (launch, (), data, slots, late or (), None, ())))
    builder.bound.append(_new(Step, (routed, uses, bytes(block), (), late or (), None, ())))
    return True
