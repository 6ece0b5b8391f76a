"""The elementwise ops that a product's kernel applies to its result before storing it, as Triton expressions.

Values are float32 or boolean, and are rounded after each op as eager PyTorch rounds them. An op that only selects among
values takes them from before their rounding. That gives the same result, and a select of 16 bits costs several of 32.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from .._graphs import value_of
from ._source import TYPES

aten = torch.ops.aten
Naming: TypeAlias = Callable[[Any, int], str]
"""Gives the variable for a node, which broadcasts against the result once that many axes are added behind it."""

_NAN = "propagate_nan=tl.PropagateNan.ALL"


def _clamp(x: str, min: str | None = None, max: str | None = None) -> str:
    x = x if min is None else f"tl.where({x} < {min}, {min}, {x})"
    return x if max is None else f"tl.where({x} > {max}, {max}, {x})"


def _gelu(x: str, approximate: str = "none") -> str:
    if approximate == "tanh":
        return f"0.5 * {x} * (1 + libdevice.tanh({math.sqrt(2 / math.pi)} * ({x} + 0.044715 * {x} * {x} * {x})))"
    return f"0.5 * {x} * (1 + tl.erf({x} * {math.sqrt(0.5)}))"


def _elu(x: str, alpha: str = "1", scale: str = "1", input_scale: str = "1") -> str:
    return f"tl.where({x} > 0, {x}, {alpha} * libdevice.expm1({x} * {input_scale})) * {scale}"


def _batch_norm(x: str, weight: str | None, bias: str | None, mean: str, variance: str, _: str, epsilon: str) -> str:
    return f"({x} - {mean}) * (tl.rsqrt({variance} + {epsilon}) * {weight or 1}) + {bias or 0}"


_OPS: dict[Any, Callable[..., str | None]] = {
    aten.relu: lambda x: f"tl.maximum({x}, 0.0, {_NAN})",
    aten.clamp: _clamp,
    aten.hardtanh: lambda x, min_val="-1.0", max_val="1.0": _clamp(x, min_val, max_val),
    aten.abs: "tl.abs({})".format,
    aten.neg: "-{}".format,
    aten.maximum: lambda x, y: f"tl.maximum({x}, {y}, {_NAN})",
    aten.minimum: lambda x, y: f"tl.minimum({x}, {y}, {_NAN})",
    aten.where: "tl.where({} != 0, {}, {})".format,
    aten.gt: "{} > {}".format,
    aten.ge: "{} >= {}".format,
    aten.lt: "{} < {}".format,
    aten.le: "{} <= {}".format,
    aten._to_copy: lambda x, **_: f"{x}.to(tl.float32)",
    aten.add: lambda x, y, alpha="1": f"{x} + {alpha} * {y}",
    aten.sub: lambda x, y, alpha="1": f"{x} - {alpha} * {y}",
    aten.mul: "{} * {}".format,
    aten.div: lambda x, y, rounding_mode=None: None if rounding_mode else f"libdevice.div_rn({x}, {y})",
    aten.pow: lambda x, y: f"{x} * {x}" if y == "(2.0)" else None,
    aten.leaky_relu: lambda x, negative_slope="0.01": f"tl.where({x} > 0, {x}, {x} * {negative_slope})",
    aten.sigmoid: "tl.sigmoid({})".format,
    aten.silu_backward: lambda change, x: f"{change} * tl.sigmoid({x}) * (1 + {x} * (1 - tl.sigmoid({x})))",
    aten.tanh: "libdevice.tanh({})".format,
    aten.exp: "tl.exp({})".format,
    aten.erf: "tl.erf({})".format,
    aten.log1p: "libdevice.log1p({})".format,
    aten.sin: "libdevice.sin({})".format,
    aten.cos: "libdevice.cos({})".format,
    aten.gelu: _gelu,
    aten.elu: _elu,
}
_SELECTED = {aten.relu: (0,), aten.where: (1, 2)}
"""The positions of the arguments that an op passes on."""
_BATCH_NORM = aten._native_batch_norm_legit_no_training.default


def expression(node: Any, naming: Naming) -> str | None:
    """What a node computes before it is rounded, or None if it is none of these ops."""
    if node.target is _BATCH_NORM:
        wanted = [user.args[1] for user in node.users]
        behind = value_of(node).dim() - 2
        spelled = [_spell(each, naming, behind * bool(position)) for position, each in enumerate(node.args)]
        return _batch_norm(*spelled) if wanted == [0] else None
    if node.target is operator.getitem:
        return _unrounded(naming(node.args[0], 0)) if node.args[0].target is _BATCH_NORM else None
    op = getattr(node.target, "overloadpacket", None)
    write = _OPS.get(op)
    if write is None:
        return None
    if not all(isinstance(each.meta["val"], torch.Tensor) for each in node.all_input_nodes):
        return None  # an operand is a size that changes
    dtype = value_of(node).dtype
    if dtype not in TYPES and not (dtype == torch.bool and op in (aten.gt, aten.ge, aten.lt, aten.le)):
        return None
    options = {name: _spell(each, naming, 0) for name, each in node.kwargs.items()}
    spelled = [_spell(each, naming, 0) for each in node.args]
    for position in _SELECTED.get(op, ()):
        if isinstance(node.args[position], torch.fx.Node) and value_of(node.args[position]).dtype == dtype:
            spelled[position] = _unrounded(spelled[position])
    return write(*spelled, **options)


def define(index: int, value: str, dtype: Any) -> tuple[str, str]:
    """A line that keeps a value in a numbered variable, rounded to its type, and what `Naming` then gives for it."""
    if dtype not in TYPES:
        return f"v{index} = {value}", f"v{index}"
    return f"u{index} = {value}; v{index} = u{index}.to({TYPES[dtype]})", f"v{index}.to(tl.float32)"


def number_of(operand: Any, operands: list[Any]) -> int:
    """Its place in the list, to which it is added if it is new."""
    if operand not in operands:
        operands.append(operand)
    return operands.index(operand)


def number(value: float) -> str:
    """A literal."""
    return f"({float(value)!r})" if math.isfinite(value) else f'float("{value}")'


def _unrounded(name: str) -> str:
    return re.sub(r"^v(?=\d+\.to)", "u", name)


def _spell(argument: Any, naming: Naming, behind: int) -> Any:
    if getattr(argument, "target", None) is aten.scalar_tensor.default and not argument.all_input_nodes:
        return number(
            torch.tensor(argument.args[0], dtype=torch.float64, device="cpu").to(value_of(argument).dtype).item()
        )
    if isinstance(argument, torch.fx.Node):
        return naming(argument, behind)
    return number(argument) if isinstance(argument, int | float) else argument
