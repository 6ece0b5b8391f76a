"""The table of ops.

An op's function takes the node's inputs by position and its attributes by name, with the defaults of the model's opset
filled in. What one opset has as an attribute and a later one as an input is therefore one parameter. It also gets
`device`, `outputs` (their number) and `version` (of the op), if it has parameters of those names.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
import torch

from ..._dtypes import DType

OLDEST_OPSET, NEWEST_OPSET = 11, 29

Tensor: TypeAlias = Any
Known: TypeAlias = Any
"""An input that decides shapes or steps. It comes as a Python number or a list of them, and sizes may be symbolic."""
Number: TypeAlias = Any
"""An input that comes as a Python number if it is a constant scalar, and otherwise as a tensor."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TYPES = re.compile(r"bool|u?int(8|16|32)|int64|b?float(16|32|64)")
_CUT = "cut the graph before it with onnx.utils.extract_model, and do the rest in a kernel or on the host"


class Refusal(Exception):
    """A node is not covered. The words follow its name in the error."""

    def __init__(self, reason: str, advice: str = _CUT) -> None:
        super().__init__(f"{reason}: {advice}")


class Op:
    """An op's function, and what its signature says about its inputs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _signature(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters) if inspect.isfunction(self.function) else {}

    def parameters(self, count: int) -> list[str]:
        """The names of the first `count` inputs."""
        names = [name for name, each in self._signature.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        return (names + [""] * count)[:count]

    def has(self, name: str) -> bool:
        """Whether it has a parameter of this name."""
        return name in self._signature

    def takes_known(self, name: str, operand: object) -> bool:
        """Whether this operand is passed as Python numbers."""
        kind = self._signature[name].annotation if name else None
        return kind == "Known" or (kind == "Number" and isinstance(operand, np.ndarray) and not operand.ndim)


OPS: dict[str, Op] = {}


def op(name: str) -> Callable[[_Function], _Function]:
    """Add a function to the table."""

    def add(function: _Function) -> _Function:
        OPS[name] = Op(function)
        return function

    return add


def refusal_of(name: str) -> Refusal:
    """Why an op is not in the table."""
    if name in ("Compress", "NonMaxSuppression", "NonZero", "Unique"):
        return Refusal("gives a shape that depends on a tensor's values, and a network's shapes cannot")
    if name.startswith(("Random", "Multinomial")):
        return Refusal("draws random numbers", "export the model with the noise as an input")
    if "Quantize" in name or name.startswith("QLinear") or name.endswith("Integer"):
        return Refusal("is quantised, which is not covered", "use the float32 model, with dtype='f2' for speed")
    return Refusal("is not covered")


def torch_type(dtype: DType | int) -> Any:
    """PyTorch's name for one of NumPy's types, or for one of ONNX's numbers for a type."""
    name = (onnx.helper.tensor_dtype_to_np_dtype(dtype) if isinstance(dtype, int) else dtype).name
    if not _TYPES.fullmatch(name):
        raise Refusal(
            f"uses {'strings' if name.startswith(('object', 'str')) else name}, which networks do not compute with"
        )
    return getattr(torch, name)


def only(known: Known) -> Any:
    """A single number, which exporters write either as a scalar or as a list of one."""
    (number,) = known if isinstance(known, list) else [known]
    return number


def widened(x: Tensor) -> Tensor:
    """In float32 at least, for sums that a 16-bit type would round badly or could not hold."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
