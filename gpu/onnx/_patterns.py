"""Finds attention in the separate ops that exporters write for it, so that it gets one kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._steps import Value, dtype_of, shape_of

_WIDEST_HEAD = 128
"""A wider one needs more shared memory than a queue has, and the separate products do not."""


def attention(weights: Any, value: Any) -> tuple[list[Any], dict[str, Any]] | None:
    """If the product of these ends an attention: its query, transposed key, value and mask, and its scale."""
    op, operands, attributes = _origin(weights)
    if op == "Where" and _origin(operands[0])[0] == "IsNaN" and _origin(operands[0])[1][0] is operands[2]:
        # PyTorch's exporters zero the rows that are wholly masked, and so does the kernel.
        op, operands, attributes = _origin(operands[2] if _scalar(operands[1]) == 0 else None)
    if op != "Softmax" or len(shape_of(weights)) != 4 or attributes["axis"] not in (-1, 3):
        return None
    scores, mask, scale = operands[0], None, 1.0
    op, operands, _ = _origin(scores)
    if op == "Add":
        scores, mask = operands
        op, operands, _ = _origin(scores)
    if op in ("Mul", "Div") and (factor := _scalar(operands[1])) and 0 < factor < math.inf:
        scores, scale = operands[0], factor if op == "Mul" else 1 / factor
        op, operands, _ = _origin(scores)
    if (
        op != "MatMul"
        or shape_of(scores) != shape_of(weights)
        or dtype_of(scores).name in ("float64", "int32", "int64")
    ):
        return None
    query, key = operands
    same_heads = all(len(shape_of(x)) == 4 and shape_of(x)[:2] == shape_of(weights)[:2] for x in (query, key, value))
    if not same_heads or max(shape_of(query)[-1], shape_of(value)[-1]) > _WIDEST_HEAD:
        return None
    return [query, key, value, mask], {"scale": scale}


def _origin(operand: Any) -> Any:
    return operand.origin if isinstance(operand, Value) else ("", (), {})


def _scalar(operand: Any) -> float | None:
    return float(operand.item()) if isinstance(operand, np.ndarray) and operand.size == 1 else None
