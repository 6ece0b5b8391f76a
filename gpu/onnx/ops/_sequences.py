"""Sequences of tensors. They are Python lists while a graph is translated, and leave nothing behind in its steps.

Each function first takes one that applies an op of the table.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ._table import Refusal


def _position(operand: Any) -> int:
    if not isinstance(operand, np.ndarray):
        raise Refusal("takes a position in a sequence that is no constant")
    return int(operand.item())


def _insert(_: object, items: list[Any], item: Any, position: Any = None) -> list[Any]:
    at = len(items) if position is None else _position(position)
    return [*items[:at], item, *items[at:]]


def _join(apply: Callable[..., list[Any]], items: list[Any], axis: int, new_axis: int) -> Any:
    return apply("stack" if new_axis else "Concat", items, {"axis": axis})[0]


SEQUENCE_OPS: dict[str, Callable[..., Any]] = {
    "ConcatFromSequence": _join,
    "SequenceAt": lambda _, items, position: items[_position(position)],
    "SequenceConstruct": lambda _, *items: list(items),
    "SequenceEmpty": lambda _, dtype=None: [],
    "SequenceInsert": _insert,
    "SequenceLength": lambda _, items: np.array(len(items), "i8"),
    "SplitToSequence": lambda apply, *operands, **attributes: apply("pieces", operands, attributes),
}
