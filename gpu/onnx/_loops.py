"""Unrolls the ops Loop and Scan, whose number of turns must follow from constants and sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .ops import Refusal

_MOST_TURNS = 1024


class Body(NamedTuple):
    """What unrolling needs of the translator."""

    run: Callable[[Sequence[Any]], list[Any]]
    """Translates the body once, on these operands."""
    apply: Callable[[str, Sequence[Any], dict[str, Any]], list[Any]]
    """Applies an op of the table."""
    settle: Callable[[Any], Any]
    """Gives the number that an operand of one element has."""


def loop(body: Body, operands: Sequence[Any]) -> list[Any]:
    """The last states, and then the other results of all turns, stacked."""
    count, condition, *states = (*operands, None)[: max(len(operands), 2)]
    count = None if count is None else body.settle(count)
    turns: list[list[Any]] = []
    going = np.array(True) if condition is None else condition
    while (count is None or len(turns) < count) and (condition is None or body.settle(going)):
        _check_length(len(turns) + 1)
        going, *results = body.run([np.array(len(turns), "i8"), going, *states])
        turns.append(results[len(states) :])
        states = results[: len(states)]
    return [*states, *(body.apply("stack", each, {"axis": 0})[0] for each in zip(*turns, strict=True))]


def scan(body: Body, operands: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """As `loop`, with one turn for each slice of the last few operands."""

    def layout(side: str, number: int) -> tuple[int, int]:
        axes, directions = (attributes.get(f"scan_{side}_{name}") for name in ("axes", "directions"))
        return axes[number] if axes else 0, -1 if directions and directions[number] else 1

    kept = len(operands) - attributes["num_scan_inputs"]
    states, slices, turns = list(operands[:kept]), [], []
    for number, operand in enumerate(operands[kept:]):
        axis, step = layout("input", number)
        slices.append(body.apply("pieces", [operand], {"axis": axis, "keepdims": 0})[::step])
    _check_length(len(slices[0]))
    for taken in zip(*slices, strict=True):
        results = body.run([*states, *taken])
        states = results[:kept]
        turns.append(results[kept:])
    for number, parts in enumerate(zip(*turns, strict=True)):
        axis, step = layout("output", number)
        states += body.apply("stack", parts[::step], {"axis": axis})
    return states


def _check_length(turns: int) -> None:
    if turns > _MOST_TURNS:
        raise Refusal(f"has more than {_MOST_TURNS:,} turns", "export one turn, and run the network once for each")
