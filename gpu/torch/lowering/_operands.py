"""A product as its kernels see it: `out[group, row, column] = Σ x[group, row, k] · w[group, column, k]`.

A convolution's rows are its pixels, and its k runs over taps and channels. Shapes and strides are compiled in, so any
layout works without a copy.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._symbols import always, hint
from ._source import TYPES, below, load, offset, store, text
from ._tiles import Problem


class Window(NamedTuple):
    """How a convolution's filter moves over its input."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    groups: int


class Layer(NamedTuple):
    """A product and what follows it, by the numbers of their operands."""

    weight: int
    shape: tuple[int, ...]
    """Of its result."""
    dtype: Any
    """Of its result, after `lines`."""
    sides: tuple[tuple[int, int], ...]
    """The other tensors that `lines` use, each with the number of axes to add behind it."""
    lines: tuple[str, ...]
    """From `total`, and the sides as s0, s1 and so on, to `value`."""


class Operands:
    """Sees every operand as [group, rows..., column], and every weight as [group, column, k...].

    The source that it writes expects a tile's indices in `group`, `row`, `column` and `k`.
    """

    def __init__(self, kind: str, window: Window | None, layers: Sequence[Layer], tensors: Sequence[Any]) -> None:
        self.kind, self.window, self.layers, self.tensors = kind, window, layers, tensors
        self.depthwise = bool(window and 1 < window.groups == tensors[0].shape[1] == layers[0].shape[1])
        self.x, self.out, self.dtype = self._as_rows(tensors[0]), self._as_rows(tensors[-1]), tensors[0].dtype
        self.weights = [self._as_weight(tensors[layer.weight], not i) for i, layer in enumerate(layers)]
        self.rows, self.depth = math.prod(self.out.shape[1:-1]), math.prod(self.weights[0].shape[2:])
        self.width, widths = self.weights[0].shape[1], tuple(hint(weight.shape[1]) for weight in self.weights)
        groups, rows, depth = map(hint, (self.out.shape[0], self.rows, self.depth))
        self.problem = Problem(groups, rows, widths, depth, self.dtype.itemsize, self.depthwise)

    @property
    def is_pointwise(self) -> bool:
        """Whether each row of the result comes from the same row of the input."""
        if not (window := self.window):
            return True
        has_one_tap = always(math.prod(self.weights[0].shape[2:-1]) == 1)
        pairs = zip(self.x.shape[1:-1], self.out.shape[1:-1], strict=True)
        return has_one_tap and max(window.stride) == 1 > max(window.padding) and all(always(a == b) for a, b in pairs)

    def tap_and_channel(self, step: int, positions: str) -> str:
        """Splits `k`, which is `start` plus the `positions` in a step."""
        channels = self.x.shape[-1]
        if always(self.depth == channels):
            return "tap, channel = 0, k"
        if not isinstance(channels, int) or channels % step:
            return f"tap, channel = k // {text(channels)}, k % {text(channels)}"
        # Triton widens a load only if it can see that the first channel is a multiple of the step.
        return f"tap, channel = start // {channels}, start // {step} % {channels // step} * {step} + {positions}"

    def load_weight(self, index: int, depth: int, columns: int, line: int | None = None) -> str:
        """A tile of a layer's weight, or of one `line` of its filter, with `k` down and `column` across."""
        weight = self.weights[index]
        terms = [*offset("group", weight.shape[:1], weight.stride()[:1]), f"column * {text(weight.stride(1))}"]
        if line is not None:
            terms, weight = [*terms, text(line * weight.stride(2))], weight[:, :, line]
        terms += offset("k", weight.shape[2:], weight.stride()[2:]) or ["k * 0"]
        conditions = below("k", math.prod(weight.shape[2:]), depth) + below("column", weight.shape[1], columns)
        return load(self.layers[index].weight, terms, conditions)

    def load_sides(self, index: int, rows: int | None, columns: int) -> Iterator[str]:
        """A tile of each of a layer's sides."""
        layer = self.layers[index]
        for operand, behind in layer.sides:
            side = self._as_rows(self.tensors[operand][(..., *[None] * behind)].expand(layer.shape))
            yield f"{load(operand, *self.elements(side, rows, columns))}.to(tl.float32)"

    def finish(self, index: int, rows: int | None, columns: int, sides: Sequence[str] = ()) -> Iterator[str]:
        """From a layer's `total` to its `value`, which is stored if the layer is the last."""
        yield from (f"s{number} = {each}" for number, each in enumerate(sides or self.load_sides(index, rows, columns)))
        yield from self.layers[index].lines
        if index == len(self.layers) - 1:
            place = self.elements(self.out, rows, columns, whole=True)
            yield store(len(self.tensors) - 1, *place, f"value.to({TYPES[self.out.dtype]})")

    def elements(self, tensor: Any, rows: int | None, columns: int, whole: bool = False) -> tuple[list[str], list[str]]:
        """The offsets and conditions of a tile. Unless `whole`, it has no axis along which the tensor is broadcast."""
        terms, conditions = offset("group", tensor.shape[:1], tensor.stride()[:1]), []
        for index, axes, step in (("row", slice(1, -1), rows), ("column", slice(-1, None), columns)):
            if (along := offset(index, tensor.shape[axes], tensor.stride()[axes])) or whole:
                terms += along or [f"{index} * 0"]
                conditions += below(index, math.prod(tensor.shape[axes]), step)
        return terms, conditions

    def _as_rows(self, tensor: Any) -> Any:
        if self.window:
            groups = 1 if self.depthwise else self.window.groups
            return tensor.movedim(1, -1).unflatten(-1, (groups, -1)).movedim(-2, 0)
        return tensor if self.kind == "matmul" and tensor.dim() == 3 else tensor[None]

    def _as_weight(self, tensor: Any, first: bool) -> Any:
        if not self.window:
            return self._as_rows(tensor).mT if self.kind == "matmul" else tensor[None]
        if self.depthwise:
            return tensor.movedim(1, -1)[None]
        grouped = tensor.unflatten(0, (self.window.groups, -1))
        return grouped.movedim(1 if self.window.transposed and first else 2, -1)
