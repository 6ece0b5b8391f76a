"""Finds the products and attention in a graph, and puts a call of one of our kernels in the place of each."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._graphs import arguments, emit, node_for, same_shape, value_of
from .._symbols import always
from ._attention import Attention
from ._elementwise import Naming, define, expression, number, number_of
from ._operands import Layer, Window
from ._product import Product, can_chain
from ._sorting import MERGE, Merge
from ._source import TYPES, Fused

aten = torch.ops.aten

KEPT_WHOLE = (aten.linear.default, aten.scaled_dot_product_attention.default)
"""The ops that must not be decomposed before they get here."""

_KINDS = {
    aten.linear.default: "linear",
    aten.mm.default: "matmul",
    aten.bmm.default: "matmul",
    aten.addmm.default: "matmul",
    aten.convolution.default: "convolution",
}
_LONGEST_CHAIN = 8


@torch.library.custom_op("vkcuda::kernel", mutates_args=(), tags=(torch.Tag.needs_exact_strides,))  # type: ignore[untyped-decorator]
def kernel(
    operands: Sequence[torch.Tensor], number: int, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    """Stands for one of our kernels while Inductor has the graph. It is never run. `order` is the result's layout."""
    raise NotImplementedError


@kernel.register_fake  # type: ignore[untyped-decorator]
def _(operands: Sequence[Any], number: int, shape: Sequence[int], order: Sequence[int], dtype: Any) -> Any:
    return operands[0].new_empty_strided(shape, strides_for(shape, order), dtype=dtype)


def strides_for(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """Those of a dense tensor whose axes lie in memory in this order."""
    return [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]


KERNEL = torch.ops.vkcuda.kernel.default


def fuse(graph: Any) -> list[Fused]:
    """Rewrite a graph of core ATen ops. Each call of `KERNEL` has its number in the list that is returned."""
    fused: list[Fused] = []
    for node in list(graph.nodes):
        if node.target is MERGE:
            fused.append(Merge(*node.args[1:]))
            with graph.inserting_before(node):
                planes = emit(graph, aten.contiguous.default, node.args[0])
            _replace([node], [planes], len(fused) - 1, list(range(value_of(node).dim())))
        elif node.users and has_kernel(node):  # one that went into an earlier kernel has no users
            if node.target in _KINDS:
                chain = _Chain(node)
                fused.append(chain.product())
                _replace(chain.members, chain.operands, len(fused) - 1, chain.order())
            else:
                fused.append(_attention(node, len(fused)))
    graph.eliminate_dead_code()
    return fused


def has_kernel(node: Any) -> bool:
    """Whether a node is a product or attention, of a type and a shape that our kernels take."""
    if node.target not in _KINDS and node.target not in KEPT_WHOLE:
        return False
    values = [value_of(each) for each in (node, *node.all_input_nodes)]
    types = {value_of(each).dtype for each in (node, *factors(node))}
    is_filled = all(isinstance(value, torch.Tensor) and not always(value.numel() == 0) for value in values)
    is_matrix = node.target is not aten.linear.default or value_of(node.args[1]).dim() == 2
    return len(types) == 1 and types <= TYPES.keys() and is_matrix and is_filled


def scaled_total(node: Any, naming: Naming) -> str:
    """A product's value, from the `total` of its factors, before it is rounded."""
    given, total = arguments(node), "total"
    if node.target is aten.addmm.default:
        total = f"{number(given['alpha'])} * total"
        total += f" + {number(given['beta'])} * {naming(given['self'], 0)}" if given["beta"] else ""
    elif given.get("bias") is not None:
        total += f" + {naming(given['bias'], value_of(node).dim() - 2 if _window(node) else 0)}"
    return total


def factors(node: Any) -> Sequence[Any]:
    """A product's input and its weight."""
    return node.args[1:3] if node.target is aten.addmm.default else node.args[:2]  # type: ignore[no-any-return]


class _Chain:
    """A product, the elementwise ops on its result, and further narrow layers that only it feeds."""

    def __init__(self, first: Any) -> None:
        self.kind, self.window = _KINDS[first.target], _window(first)
        self.operands = [self._input(first)]
        self.members: list[Any] = []
        self.layers: list[Layer] = []
        node = first
        while node is not None:
            self._add_layer(node)
            node = self._next_layer()

    def product(self) -> Product:
        ops = (
            member.target.overloadpacket.__name__ for member in self.members if member.target is not operator.getitem
        )
        names = [{"_native_batch_norm_legit_no_training": "batch_norm"}.get(op, op) for op in ops if op != "_to_copy"]
        return Product(" + ".join(names), self.kind, self.window, tuple(self.layers))

    def order(self) -> list[int]:
        """The result's axes as they should lie in memory."""
        axes = list(range(len(self.layers[-1].shape)))
        order, user = _through_permutes(self.members[-1])
        if user is not None and user.op == "output":
            return order
        return [0, *axes[2:], 1] if self.window else axes

    def _input(self, node: Any) -> Any:
        """Loads are wide only along the channels, and each pixel is loaded once for each tap, so a copy pays."""
        x, weight = factors(node)
        shape = value_of(x).shape
        if not self.window or not always(shape[1] % 8 == 0) or always(math.prod(value_of(weight).shape[2:]) == 1):
            return x
        return _innermost(x, 1, node)

    def _weight(self, node: Any) -> Any:
        """A filter that another kernel writes, as under autocast, may as well have the summed channels innermost."""
        weight = factors(node)[1]
        if not self.window or self.layers or self.window.groups > 1 or weight.target is not aten._to_copy.default:
            return weight
        return _innermost(weight, 0 if self.window.transposed else 1, node)

    def _add_layer(self, node: Any) -> None:
        shape = tuple(value_of(node).shape)
        followers = _followers(node)
        names: dict[Any, str] = {}
        sides: list[tuple[int, int]] = []

        def naming(operand: Any, behind: int) -> str:
            if operand in names:
                return names[operand]
            return f"s{number_of((number_of(operand, self.operands), behind), sides)}"

        weight = number_of(self._weight(node), self.operands)
        lines = []
        for member in (node, *followers):
            value = scaled_total(node, naming) if member is node else str(expression(member, naming))
            line, names[member] = define(len(names), value, value_of(member).dtype)
            lines.append(line)
        self.members += names
        lines.append(f"value = {names[self.members[-1]]}")
        self.layers.append(Layer(weight, shape, value_of(self.members[-1]).dtype, tuple(sides), tuple(lines)))

    def _next_layer(self) -> Any:
        last, first, layer = self.members[-1], self.members[0], self.layers[-1]
        user = next(iter(last.users)) if len(last.users) == 1 else None
        if self.kind == "matmul" or len(self.layers) == _LONGEST_CHAIN or user is None or user.target != first.target:
            return None
        if not has_kernel(user) or last in user.args[1:] or layer.dtype != value_of(first).dtype:
            return None
        if self.window and (window := _window(user)):
            taps = math.prod(value_of(user.args[1]).shape[2:])
            if max(self.window.groups, window.groups, taps, *window.stride) > 1 or any(window.padding):
                return None
            if window.transposed:
                return None
        axis = 1 if self.window else -1
        return user if can_chain(layer.shape[axis], value_of(user).shape[axis], layer.dtype) else None


def _innermost(tensor: Any, axis: int, user: Any) -> Any:
    """A copy that lies in memory with an axis innermost, unless the tensor does."""
    with user.graph.inserting_before(user):
        moved = user.graph.call_function(aten.movedim.int, (tensor, axis, -1))
        moved = user.graph.call_function(aten.contiguous.default, (moved,))
        return user.graph.call_function(aten.movedim.int, (moved, -1, axis))


def _window(node: Any) -> Window | None:
    if node.target is not aten.convolution.default:
        return None
    given, axes = arguments(node), value_of(node).dim() - 2
    stride, padding, dilation = ((given[name] * axes)[:axes] for name in ("stride", "padding", "dilation"))
    return Window(stride, padding, dilation, given["transposed"], given["groups"])


def _followers(product: Any) -> list[Any]:
    """The longest run of elementwise ops on a product's result of which only the last one's value is used elsewhere."""
    members, best = [product], 1
    waiting = set(product.users)
    while waiting:
        node = min(waiting)  # nodes compare by their place in the graph
        if expression(node, lambda *_: "x") is None or not same_shape(node, product):
            break
        members.append(node)
        waiting.remove(node)
        if not waiting and isinstance(node.meta["val"], torch.Tensor) and value_of(node).dtype in TYPES:
            best = len(members)
        waiting.update(node.users)
    return members[1:best]


def _attention(node: Any, index: int) -> Attention:
    given = arguments(node)
    operands = [given[name] for name in ("query", "key", "value", "attn_mask") if given[name] is not None]
    scale = given["scale"] if given["scale"] is not None else int(value_of(operands[0]).shape[-1]) ** -0.5
    order = _through_permutes(node)[0]
    _replace([node], operands, index, order if order[-1] == len(order) - 1 else sorted(order))
    return Attention(bool(given["is_causal"]), scale)


def _through_permutes(node: Any) -> tuple[list[int], Any]:
    """The order in which the only user of a result sees its axes, and that user."""
    order = list(range(value_of(node).dim()))
    while len(node.users) == 1:
        (node,) = node.users
        if node.target is aten.permute.default:
            order = [order[axis] for axis in node.args[1]]
        elif node.target is not aten.contiguous.default:
            return order, node
    return order, None


def _replace(members: list[Any], operands: list[Any], index: int, order: list[int]) -> None:
    last, graph = members[-1], members[-1].graph
    value = value_of(last)
    size_node = partial(node_for, graph)
    with graph.inserting_before(last):
        call = graph.call_function(KERNEL, (operands, index, [*map(size_node, value.shape)], order, value.dtype))
    call.meta["val"] = value
    last.replace_all_uses_with(call)
    for member in reversed(members):
        graph.erase_node(member)
