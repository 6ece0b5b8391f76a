"""The arithmetic that a graph does on shapes. It stays on the host, so that sizes can be symbolic when it is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from .._dtypes import DType
from ..torch._coincidences import varies
from ._steps import Sizes, Steps, dtype_of, shape_of

_MOST = 256
"""An array with more elements than this is data, and is computed on the device."""
_WHOLE = 1 << 24
"""Up to here, float32 holds every whole number."""

_MOVING = ("Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze")
"""The ops that only rearrange their first operand."""


def _divide(a: Any, b: Any) -> Any:
    """Of integers. ONNX rounds towards zero."""
    if varies(a >= 0):
        return torch.sym_max(a, 0) // b - torch.sym_max(-a, 0) // b if b > 0 else -_divide(a, -b)
    return a // b if bool(a >= 0) == bool(b > 0) else -(-a // b)


def _multiply(a: Any, b: Any) -> Any:
    """Symbolic floats have 64 bits. A product that 32 bits would round differently fixes the size instead."""
    if any(isinstance(each, float) and not (each * 256).is_integer() for each in (a, b)):
        return float(a) * float(b)
    return a * b


_COMPARING: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = _COMPARING | {
    "Abs": abs,
    "Add": operator.add,
    "And": operator.and_,
    "Cast": lambda x: x,
    "Ceil": math.ceil,
    "Div": _divide,
    "Floor": math.floor,
    "Max": lambda *all: reduce(torch.sym_max, all),
    "Min": lambda *all: reduce(torch.sym_min, all),
    "Mod": operator.mod,
    "Mul": _multiply,
    "Neg": operator.neg,
    "Not": operator.not_,
    "Or": operator.or_,
    "Pow": operator.pow,
    "Reciprocal": lambda x: 1 / x,
    "Round": round,
    "Sqrt": torch.sym_sqrt,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition else b,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {"Div": operator.truediv, "Pow": lambda a, b: torch.sym_float(a) ** b}
_REDUCING = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


def measure(x: Any, start: int, end: int | None) -> NDArray[Any]:
    """What the op Shape gives."""
    return np.fromiter(x.shape[start:end], object)


def product(steps: Steps, sizes: Sizes) -> Sizes:
    """What the op Size gives for a tensor of these sizes."""
    return steps.add_sizes(sizes.dtype, _reduce, _multiply, sizes, 0)


def require(sizes: NDArray[Any], expected: object) -> tuple[()]:
    """A branch, a loop or a shape was settled for the examples. This limits symbolic sizes to where that holds."""
    if sizes.tolist() != expected:
        raise ValueError("these sizes take another way through the graph than the examples did")
    return ()


def on_the_host(
    steps: Steps, op: str, operands: Sequence[Any], attributes: dict[str, Any], fold: Callable[..., list[Any]]
) -> list[Sizes] | None:
    """The results of an op on sizes and constants, or None if it is for the device. `fold` runs it on constants."""
    if any(math.prod(shape_of(each)) > _MOST for each in operands if each is not None):
        return None
    dtype, are_fixed = (
        dtype_of(operands[-1 if op == "Where" else 0]),
        not any(isinstance(x, Sizes) for x in operands[1:]),
    )
    if op == "Concat" or (op in _MOVING and are_fixed):
        sources = operands if op == "Concat" else operands[:1]
        numbers, count = [], 0
        for shape in map(shape_of, sources):  # the op is run on the elements' numbers, to see where each one goes
            numbers.append(np.arange(count, count := count + math.prod(shape)).reshape(shape))
        places = fold([*numbers, *operands[len(sources) :]])
        if any(each.size > _MOST for each in places):
            return None
        return [steps.add_sizes(dtype, _pick, each, *sources) for each in places]
    if op in _REDUCING and are_fixed and len(shape_of(operands[0])) == 1 and not attributes.get("noop_with_empty_axes"):
        return [steps.add_sizes(dtype, _reduce, _ELEMENTWISE[_REDUCING[op]], operands[0], attributes["keepdims"])]
    if op == "Clip":
        least, most = (*operands[1:], None, None)[:2]
        return [steps.add_sizes(dtype, _clip, dtype, operands[0], least, most)]
    if op not in _ELEMENTWISE or attributes.get("fmod"):
        return None
    if op == "Cast":
        dtype = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"])
    dtype = np.dtype(bool) if op in _COMPARING else dtype
    if dtype.name not in ("bool", "int32", "int64", "float32", "float64"):
        return None
    function = _ON_FLOATS[op] if dtype.kind == "f" and op in _ON_FLOATS else _ELEMENTWISE[op]
    return [steps.add_sizes(dtype, partial(_map, function, dtype), *operands)]


def _pick(places: NDArray[Any], *sources: NDArray[Any]) -> NDArray[Any]:
    flat: NDArray[Any] = np.concatenate([each.astype(object).ravel() for each in sources])
    return np.reshape(flat[places.ravel()], places.shape)


def _reduce(function: Callable[..., Any], x: NDArray[Any], keepdims: int) -> NDArray[Any]:
    start = [] if len(x) else [int(function is _multiply)]
    return np.fromiter([reduce(function, [*start, *x])], object).reshape((1,) * keepdims)


def _map(function: Callable[..., Any], dtype: DType, *operands: NDArray[Any]) -> NDArray[Any]:
    rows = np.broadcast(*(each.astype(object) for each in operands))
    return np.fromiter((_rounded(function(*_whole(row)), dtype) for row in rows), object).reshape(rows.shape)


def _whole(row: Sequence[Any]) -> Sequence[Any]:
    """Exporters compute padding in floats. A whole size stays an integer here, since only those cancel in a sum."""
    if not any(isinstance(each, torch.SymInt) for each in row):
        return row
    return [int(each) if isinstance(each, float) and each.is_integer() and abs(each) < _WHOLE else each for each in row]


def _clip(dtype: DType, x: NDArray[Any], least: Any, most: Any) -> NDArray[Any]:
    x = x if least is None else _map(torch.sym_max, dtype, x, least)
    return x if most is None else _map(torch.sym_min, dtype, x, most)


def _rounded(number: Any, dtype: DType) -> Any:
    if dtype.kind == "b":
        return bool(number)
    if dtype.kind == "i":
        return torch.sym_int(number)
    return dtype.type(number).item() if isinstance(number, int | float) else number
