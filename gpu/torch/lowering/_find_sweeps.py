"""Finds the parts of a training step in which each row of the batch depends on no other, and makes each one a sweep.

With a loss that is elementwise, a narrow network's forward pass, the loss's gradient and the backward pass are one such
part. What the weights' gradients need of it is stored on the way, and is not read again by the part itself.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from .._graphs import emit, same_shape, value_of
from ._elementwise import define, expression, number_of
from ._fuse import factors, has_kernel, scaled_total
from ._source import TYPES
from ._sweep import Load, Multiply, Store, Sweep

aten = torch.ops.aten

_MOST_PRODUCTS = 12
"""With more, the activations that wait for the backward pass would overflow the registers."""
_WIDEST = 128
"""The bytes of a layer's row. With twice as many, a block overflows its registers or a queue's shared memory."""


@torch.library.custom_op("vkcuda::sweep", mutates_args=(), tags=(torch.Tag.needs_exact_strides,))  # type: ignore[untyped-decorator]
def sweep(
    operands: Sequence[torch.Tensor], number: int, rows: int, widths: Sequence[int], types: str
) -> list[torch.Tensor]:
    """Stands for a sweep while Inductor has the graph. It is never run. Each result has a width and a type's name."""
    raise NotImplementedError


@sweep.register_fake  # type: ignore[untyped-decorator]
def results_of(operands: Sequence[Any], number: int, rows: int, widths: Sequence[int], types: str) -> list[Any]:
    """Empty matrices, on the operands' device."""
    dtypes = (getattr(torch, name) for name in types.split())
    return [operands[0].new_empty(rows, width, dtype=dtype) for width, dtype in zip(widths, dtypes, strict=True)]


SWEEP = torch.ops.vkcuda.sweep.default


def find_sweeps(graph: Any, device: Any) -> list[Sweep]:
    """Rewrite a graph of core ATen ops with fixed shapes. Each call of `SWEEP` has its number in the list."""
    _free_the_first_gradient(graph, device)
    sweeps: list[Sweep] = []
    for node in list(graph.nodes):
        if node.users and _is_narrow_product(node):  # one that went into an earlier sweep has no users
            members = _trimmed(_grown(node))
            if sum(map(_is_narrow_product, members)) > 1:
                writer = _Writer(members)
                _replace(members[-1], writer.operands, writer.results, len(sweeps))
                sweeps.append(writer.sweep)
    return sweeps


def _free_the_first_gradient(graph: Any, device: Any) -> None:
    """Autograd starts from `ones_like(loss)`, which would make the backward pass wait for the loss's sum."""
    for node in graph.find_nodes(op="call_function", target=aten.full_like.default):
        if not (value := value_of(node)).dim():
            node.target, node.args = aten.scalar_tensor.default, node.args[1:]
            node.kwargs = {"dtype": value.dtype, "device": device}


def _is_narrow_product(node: Any) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default) or not has_kernel(node):
        return False
    return bool(max(value_of(factors(node)[1]).shape) * value_of(node).itemsize <= _WIDEST)


def _taken_by_rows(node: Any) -> list[Any]:
    """The inputs that may be in registers when a sweep computes a node. There are none if it cannot compute that."""
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    if not all(isinstance(each, torch.Tensor) and each.dtype in (*TYPES, torch.bool) for each in values):
        return []
    if _is_narrow_product(node):
        return [each for each in factors(node)[:1] if node.args.count(each) == 1]
    if node.target is aten.reshape.default:
        return [node.args[0]] * (values[0].shape[-1:] == values[1].shape[-1:])
    if node.target is operator.getitem or expression(node, lambda *_: "x") is None:
        return []
    return [each for each in node.all_input_nodes if same_shape(each, node)]


def _grown(first: Any) -> list[Any]:
    """All that can follow a product in its kernel, in order. None of it needs what has to wait for the kernel."""
    members, waiting, products = {first: None}, set[Any](), 1
    node = first.next
    while node.op != "output" and products < _MOST_PRODUCTS:
        inside = members.keys() & node.all_input_nodes
        if not waiting.isdisjoint(node.all_input_nodes) or (inside and not inside.issubset(_taken_by_rows(node))):
            waiting.add(node)
        elif inside:
            members[node] = None
            products += _is_narrow_product(node)
        node = node.next
    return [*members]


def _trimmed(members: list[Any]) -> list[Any]:
    """The products, the ops that alone use their results and do not widen them, and all that those need.

    Any other op would only add to the bytes that are stored, so it is left to its user's kernel.
    """
    kept, inside = set(), set(members)
    for node in filter(_is_narrow_product, members):
        itemsize = value_of(node).itemsize
        kept.add(node)
        while len(node.users) == 1 and inside.issuperset(node.users):
            (node,) = node.users
            if value_of(node).itemsize <= itemsize:
                kept.add(node)
    for node in reversed(members):
        if node in kept:
            kept.update(node.all_input_nodes)
    return [node for node in members if node in kept]


def _made_of_results(graph: Any) -> set[Any]:
    """The elementwise ops on earlier sweeps' results, such as the slopes of activations. A sweep computes them anew."""
    results = {user for call in graph.find_nodes(op="call_function", target=SWEEP) for user in call.users}
    found = set(results)
    for node in graph.nodes:
        inputs = [] if found.isdisjoint(node.all_input_nodes) or _is_narrow_product(node) else _taken_by_rows(node)
        if inputs and found.issuperset(inputs):
            found.add(node)
    return found - results


class _Writer:
    """Turns members into lines. Operands are what they read from memory, and results what others read of them."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.operands: list[Any] = []
        self._recomputed = _made_of_results(members[0].graph)
        self.results = [node for node in members if node.users.keys() - members]
        self._lines: list[Load | Multiply | Store | str] = []
        self._names: dict[tuple[Any, tuple[int, ...]], str] = {}
        for node in members:
            name = self._compute(node)
            if node in self.results:
                self._lines.append(Store(name, self.results.index(node) - len(self.results)))
        products = sum(map(_is_narrow_product, members))
        self.sweep = Sweep(f"{products} narrow products", len(value_of(members[0])), tuple(self._lines))

    def _compute(self, node: Any) -> str:
        shape = tuple(value_of(node).shape)
        if node.target is aten.reshape.default:
            return self._names.setdefault((node, shape), self._tile(node.args[0], tuple(value_of(node.args[0]).shape)))
        if _is_narrow_product(node):
            x, matrix = factors(node)
            self._lines.append(Multiply(self._tile(x, tuple(value_of(x).shape)), number_of(matrix, self.operands)))
            value = scaled_total(node, lambda each, _: self._tile(each, shape))
        else:
            value = str(expression(node, lambda each, _: self._tile(each, shape)))
        line, self._names[node, shape] = define(len(self._names), value, value_of(node).dtype)
        self._lines.append(line)
        return self._names[node, shape]

    def _tile(self, node: Any, shape: tuple[int, ...]) -> str:
        """The variable for a node's value, broadcast to a shape."""
        if (node, shape) not in self._names:
            if tuple(value_of(node).shape) == shape and node in self._recomputed:
                return self._compute(node)
            name = self._names[node, shape] = f"s{len(self._names)}"
            self._lines.append(Load(name, number_of(node, self.operands), shape))
        return self._names[node, shape]


def _replace(last: Any, operands: list[Any], results: Sequence[Any], number: int) -> None:
    graph, values = last.graph, [value_of(each) for each in results]
    types = " ".join(str(value.dtype).removeprefix("torch.") for value in values)
    rows = math.prod(values[0].shape[:-1])
    with graph.inserting_before(end := last.next):
        call = emit(graph, SWEEP, operands, number, rows, [value.shape[-1] for value in values], types)
        for index, (node, value) in enumerate(zip(results, values, strict=True)):
            stored = emit(graph, aten.reshape.default, emit(graph, operator.getitem, call, index), [*value.shape])
            node.replace_all_uses_with(stored)
    # Whatever stood among the members, and reads one of them, now has to follow the call.
    moved = set[Any]()
    for node in [each for each in graph.nodes if each < call]:
        if any(each in moved or each > call for each in node.all_input_nodes):
            end.prepend(node)
            moved.add(node)
    graph.eliminate_dead_code()
