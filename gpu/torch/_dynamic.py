"""Reads `dynamic_shapes=`: which axes of the inputs may change, under which names, and how far."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export.dynamic_shapes import Dim, _DerivedDim, _DimHint

from .._errors import ArgumentError, show
from ..code._sizes import Size, combine, evaluate
from ..networks._shapes import UNBOUNDED, NamedSize, Spec
from ..networks._trees import branches

_LONG = 32
"""`loosen` leaves a shorter axis fixed, since that saves the check little and the kernels gain from knowing it."""


class FreeSizes:
    """The inputs' shapes in terms of named sizes. `axes` has what the user gave for each flat input."""

    def __init__(self, inputs: Sequence[Spec], names: Sequence[str], axes: Sequence[Any]) -> None:
        self.named: dict[str, NamedSize] = {}
        self.loose: set[str] = set()
        """Those that may turn out to be fixed, as with `Dim.AUTO`."""
        self.inputs = tuple(map(self._spec, inputs, names, axes))

    @property
    def traced(self) -> dict[str, int]:
        """The values to trace at. PyTorch takes an axis of one element to be fixed."""
        return {name: min(max(each.example, 2), each.most) for name, each in self.named.items()}

    def fix(self, names: set[str]) -> None:
        """Keep some of the sizes at the examples' values."""
        values = {name: self.named.pop(name).example for name in names}
        self.inputs = tuple(spec.pinned(values) for spec in self.inputs)

    def loosen(self) -> None:
        """Free the long axes too, as far as the model allows. Those of one length get one name."""

        def loosened(size: Size) -> Size:
            return self._size(f"({size})", size, "") if isinstance(size, int) and size >= _LONG else size

        self.inputs = tuple(Spec(tuple(map(loosened, shape)), dtype) for shape, dtype in self.inputs)

    def assume(self, tensors: Sequence[Any]) -> None:
        """Tell the tracer which axes have one size, and how far that goes."""
        lengths: dict[str, Any] = {}
        pairs = [
            pair for x, spec in zip(tensors, self.inputs, strict=True) for pair in zip(spec.shape, x.shape, strict=True)
        ]
        for size, length in pairs:
            if isinstance(size, str) and lengths.setdefault(size, length) is length:
                _, least, most, _ = self.named[size]
                torch._check(length >= least)
                torch._check(most == UNBOUNDED or length <= most)
        for size, length in pairs:
            if not isinstance(size, int) and _root(size) in lengths:
                torch._check(length == evaluate(size, lengths))

    def _spec(self, spec: Spec, name: str, axes: Any) -> Spec:
        shape: list[Size] = list(spec.shape)
        if isinstance(axes, tuple | list) and len(axes) == len(shape):
            axes = dict(enumerate(axes))
        if not isinstance(axes, Mapping | None):
            raise ArgumentError(
                f"dynamic_shapes must give {name} None, a dict from axes to torch.export.Dim, or {len(shape)} of those "
                f"in a tuple, not {show(axes)}"
            )
        for axis, dim in (axes or {}).items():
            if type(axis) is not int or not -len(shape) <= axis < len(shape):
                raise ArgumentError(f"dynamic_shapes names the axis {show(axis)} of {name}, which is {spec}")
            shape[axis] = self._size(dim, spec.shape[axis], f"{name}.shape[{axis % len(shape)}]")
        return Spec(tuple(shape), spec.dtype)

    def _size(self, dim: Any, length: int, place: str) -> Size:
        if (
            dim is None
            or (type(dim) is int and dim == length)
            or (isinstance(dim, _DimHint) and dim.type.name == "STATIC")
        ):
            return length
        root, factor, constant = dim, 1, 0
        if isinstance(dim, _DerivedDim):
            root, factor, constant = dim.root, int(dim.fn(1) - dim.fn(0)), int(dim.fn(0))
        if isinstance(dim, str) and dim and dim.isprintable():
            name, least, most = dim, 1, UNBOUNDED
        elif isinstance(dim, Dim | _DimHint):
            name, least, most = getattr(root, "__name__", place), root.min or 1, min(root.max or UNBOUNDED, UNBOUNDED)
        else:
            raise ArgumentError(f"dynamic_shapes gives {place}, which is {length}, {show(dim)}: give a Dim, or None")
        if isinstance(dim, str) or (isinstance(dim, _DimHint) and dim.type.name == "AUTO"):
            self.loose.add(name)
        size = NamedSize(name, max(int(least), 1), int(most), (length - constant) // factor)
        if size.example * factor + constant != length or not size.least <= size.example <= size.most:
            raise ArgumentError(
                f"{place} is {length} in the example, which {getattr(dim, '__name__', name)} cannot be with {name} "
                f"from {size.least} to {size.most}"
            )
        if self.named.setdefault(name, size) != size:
            raise ArgumentError(
                f"{name} is {self.named[name].example} in one example and {size.example} in {place}, or has two "
                "ranges: give examples that agree, or use two names"
            )
        return combine("+", combine("*", name, factor), constant)


def _root(size: Any) -> Any:
    """The name in `name * factor + constant`."""
    return size if isinstance(size, int | str) else _root(size.operands[0])


def axes_of_leaves(tree: Any, given: Any, is_leaf: Callable[[object], bool], path: str) -> Iterator[Any]:
    """What `given` has in the place of each leaf of `tree`. A dict may leave branches out."""
    if is_leaf(tree):
        yield given
    elif (parts := branches(tree)) is not None:
        others = {} if given is None else branches(given)
        if isinstance(given, tuple | list) and len(given) == len(parts):
            others = dict(zip(parts, given, strict=True))
        if (
            others is None
            or others.keys() - parts.keys()
            or (isinstance(given, tuple | list) and len(given) != len(parts))
        ):
            raise ArgumentError(f"{path} must have an entry for each of {show([*parts])}, and it is {show(given)}")
        for key, part in parts.items():
            yield from axes_of_leaves(part, others.get(key), is_leaf, f"{path}[{key!r}]")


def axes_of_program(program: Any) -> list[dict[int, Any]]:
    """The axes that were free when a program was exported, for each of its tensors."""
    inputs, dims = set(program.graph_signature.user_inputs), dict[Any, Any]()

    def dim(expression: Any) -> Any:
        (symbol,) = expression.free_symbols
        limits = program.range_constraints.get(symbol)
        least = int(limits.lower) if limits and limits.lower > 2 else 1
        most = int(min(limits.upper, UNBOUNDED)) if limits else UNBOUNDED
        root = dims.setdefault(symbol, Dim(str(symbol), min=least, max=most))
        zero, one = (int(expression.subs(symbol, value)) for value in (0, 1))
        return root if expression == symbol else root * (one - zero) + zero

    values = (node.meta["val"] for node in program.graph.find_nodes(op="placeholder") if node.name in inputs)
    return [
        {
            axis: dim(size.node.expr) if len(size.node.expr.free_symbols) == 1 else Dim.AUTO
            for axis, size in enumerate(value.shape)
            if isinstance(size, torch.SymInt)
        }
        for value in values
        if isinstance(value, torch.Tensor)
    ]
