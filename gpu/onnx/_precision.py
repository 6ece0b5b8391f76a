"""Chooses the type in which each op runs.

With `dtype=`, products take their operands and weights in that narrow type, and whatever is computed from their results
has it too. All else stays float32: coordinates, masks, a normalisation's statistics, and squares and sums, which would
overflow. An op that meets both types computes in float32, and rounds its result.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ._steps import dtype_of, shape_of
from .ops import torch_type

_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN", "scaled attention")
_GROWING = re.compile(r"Cum(Prod|Sum)|Exp|Expm1|Pow|Reciprocal|Reduce(L1|L2|Prod|Sum|SumSquare)")
_COORDINATES = 4
"""A matrix product over no more terms than this transforms coordinates or positions."""
_STANDS_FOR_INFINITY = 1e9
_WITHOUT_ARITHMETIC = (torch.uint16, torch.uint32)
"""PyTorch only stores these, so ops on them run in int64."""


def conversions(op: str, tensors: Sequence[Any], narrow: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Which types become which others before an op on these tensors, and which after it."""
    types = {torch_type(dtype_of(each)) for each in tensors}
    if narrow is None or not types & {narrow, torch.float32}:
        unsigned = [each for each in _WITHOUT_ARITHMETIC if each in types and op not in ("Cast", "BitCast", "BitShift")]
        keeps_type = unsigned and op not in ("ArgMax", "ArgMin")
        return dict.fromkeys(unsigned, torch.int64), {torch.int64: unsigned[0]} if keeps_type else {}
    if _GROWING.fullmatch(op) or (op == "Mul" and tensors[0] is tensors[1]):
        return {narrow: torch.float32}, {}
    if op == "MatMul" and narrow not in types and shape_of(tensors[0])[-1] <= _COORDINATES:
        return {}, {}
    if op in _PRODUCTS or (op == "Gather" and isinstance(tensors[0], np.ndarray) and _is_embedding(tensors[0])):
        return {torch.float32: narrow}, {}
    return ({narrow: torch.float32}, {torch.float32: narrow}) if {narrow, torch.float32} <= types else ({}, {})


def within_range(constant: Any, narrow: Any) -> Any:
    """Attention masks use a huge number where they mean infinity but must not give NaN, so it has to stay finite."""
    if narrow is None or not isinstance(constant, np.ndarray) or constant.dtype != np.float32:
        return constant
    least = torch.finfo(narrow).min / 2
    masked = np.isfinite(constant) & (constant <= min(-_STANDS_FOR_INFINITY, least))
    return np.where(masked, np.float32(least), constant) if masked.any() else constant


def _is_embedding(table: Any) -> bool:
    return bool(table.ndim == 2 and table.shape[1] > _COORDINATES and np.abs(table).max(initial=0) < 1024)
