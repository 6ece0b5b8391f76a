"""Ops on each element, and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch.nn import functional

from ._table import Known, Number, Refusal, Tensor, only, op, torch_type, widened

_SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Mul Neg Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Sub Tan Tanh Where"  # fmt: skip # noqa: E501
_PLAIN: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name.lower()) for name in _SAME_NAME.split()} | {
    "And": torch.logical_and,
    "BitCast": lambda x, to: x.view(torch_type(to)),
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseNot": torch.bitwise_not,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Cast": lambda x, to, saturate=1, round_mode="up": x.to(torch_type(to)),  # the options are for 8-bit floats
    "Celu": lambda x, alpha: functional.celu(x, alpha),
    "Div": lambda a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"),
    "Elu": lambda x, alpha: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Gelu": lambda x, approximate: functional.gelu(x, approximate=approximate),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Max": lambda *all: reduce(torch.maximum, all),
    "Mean": lambda *all: reduce(torch.add, all) / len(all),
    "Min": lambda *all: reduce(torch.minimum, all),
    "Mish": functional.mish,
    "Mod": lambda a, b, fmod: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Selu": lambda x, alpha, gamma: functional.elu(x, alpha) * gamma,
    "Sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Sum": lambda *all: reduce(torch.add, all),
    "ThresholdedRelu": lambda x, alpha: torch.where(x > alpha, x, 0),
    "Xor": torch.logical_xor,
}
for _name, _function in _PLAIN.items():
    op(_name)(_function)


@op("Pow")
def power(x: Tensor, exponent: Number) -> Tensor:
    return torch.pow(x, exponent).to(x.dtype)


@op("Clip")
def clip(x: Tensor, least: Tensor = None, most: Tensor = None) -> Tensor:
    return x if least is None and most is None else x.clamp(least, most)


@op("IsInf")
def is_infinite(x: Tensor, detect_negative: int, detect_positive: int) -> Tensor:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


@op("BitShift")
def shift(x: Tensor, by: Tensor, direction: str) -> Tensor:
    wide, by = x.long(), by.long()
    fits = (by >= 0) & (by < x.itemsize * 8)
    if direction == "LEFT":
        return torch.where(fits, wide << by.clamp(0, 63), 0).to(x.dtype)
    return (wide >> torch.where(fits, by, 63)).to(x.dtype)


@op("Dropout")
def dropout(x: Tensor, ratio: Number = 0.5, training: Known = False, seed: int = 0) -> tuple[Tensor, Tensor]:
    if training and (isinstance(ratio, torch.Tensor) or ratio != 0):
        raise Refusal("draws random numbers, since it is in training mode", "export the model in eval mode")
    return x, torch.ones_like(x, dtype=torch.bool)


def _extreme(x: Tensor, axes: list[int], keep: bool, largest: bool) -> Tensor:
    if x.numel():
        return (torch.amax if largest else torch.amin)(x, axes, keep)
    if x.dtype == torch.bool:
        return torch.full_like(x.sum(axes, keep), not largest, dtype=x.dtype)
    ends = (-math.inf, math.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return torch.full_like(x.sum(axes, keep), ends[not largest], dtype=x.dtype)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keep)
    return x


def _add_reduction(name: str, function: Callable[[Tensor, list[int], bool], Tensor]) -> None:
    @op(name)
    def reduction(x: Tensor, axes: Known = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not x.dim() or (noop_with_empty_axes and not axes):
            return function(x[None], [0], False).to(x.dtype)  # each element on its own is still squared, for example
        axes = [axes] if isinstance(axes, int) else axes or range(x.dim())
        return function(x, [range(x.dim())[axis] for axis in axes], bool(keepdims)).to(x.dtype)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": lambda x, *how: x.abs().sum(*how),
    "ReduceL2": lambda x, *how: widened(x).square().sum(*how).sqrt(),
    "ReduceLogSum": lambda x, *how: widened(x).sum(*how).log(),
    "ReduceLogSumExp": lambda x, *how: widened(x).logsumexp(*how),
    "ReduceMax": lambda x, *how: _extreme(x, how[0], how[1], True),
    "ReduceMean": lambda x, *how: (x if x.is_floating_point() else x.double()).mean(*how),
    "ReduceMin": lambda x, *how: _extreme(x, how[0], how[1], False),
    "ReduceProd": _product,
    "ReduceSum": torch.sum,
    "ReduceSumSquare": lambda x, *how: x.square().sum(*how),
}
for _name, _function in _REDUCTIONS.items():
    _add_reduction(_name, _function)


def _add_position(name: str, function: Callable[..., Tensor]) -> None:
    @op(name)
    def position(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))


def _add_scan(name: str, function: Callable[..., Tensor], neutral: int) -> None:
    @op(name)
    def scan(x: Tensor, axis: Known, exclusive: int, reverse: int) -> Tensor:
        axis = only(axis)
        y = x.flip(axis) if reverse else x
        if exclusive:
            y = torch.cat([torch.full_like(y.narrow(axis, 0, 1), neutral), y.narrow(axis, 0, y.shape[axis] - 1)], axis)
        y = function(y, axis, dtype=x.dtype)
        return y.flip(axis) if reverse else y


_add_position("ArgMax", torch.argmax)
_add_position("ArgMin", torch.argmin)
_add_scan("CumSum", torch.cumsum, 0)
_add_scan("CumProd", torch.cumprod, 1)
