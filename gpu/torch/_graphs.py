"""Reading and editing graphs of PyTorch's ops, in which each node has a fake tensor for its value."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, sym_eq
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from ._symbols import always, formula, hint

aten = torch.ops.aten

_FIRST_NODES = 8
"""Among these is a fake tensor, whose mode a new node shares, even in a graph with no inputs."""
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_RESHAPES = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}
_READ_BYTES = (aten.view.dtype, aten.view_as_complex.default)
_READ_STRIDES = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)


def named(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """An op's arguments by name, defaults included."""
    schema = op._schema.arguments
    given = dict(zip((each.name for each in schema), args, strict=False))
    return {each.name: each.default_value for each in schema} | given | dict(kwargs)


def arguments(node: Any) -> dict[str, Any]:
    """A node's arguments by name, defaults included."""
    return named(node.target, node.args, node.kwargs)


def draws(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether an op uses random numbers with these arguments."""
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    given = named(op, args, kwargs)
    return all(given.get(name, True) for name in ("dropout_p", "dropout", "train", "training"))


def written_by(op: Any, given: Mapping[str, Any]) -> list[Any]:
    """Those of an op's named arguments whose elements it changes. The schemas of the normalisations hide theirs."""
    names = [each.name for each in op._schema.arguments if each.is_write and torch.Tag.inplace_view not in op.tags]
    if (given.get("training") or given.get("use_input_stats")) and "functional" not in op.__name__:
        names += ["running_mean", "running_var"]
    return [given[name] for name in names if given.get(name) is not None]


def needs_the_host(node: Any) -> bool:
    """Whether PyTorch reads a tensor's values on the host to run this op, which a CUDA graph cannot replay either."""
    values = torch.utils._pytree.tree_leaves(node.meta.get("val"))
    if any(isinstance(each, (torch.Tensor, *_SYMBOLIC)) and free_unbacked_symbols(each) for each in values):
        return True
    if op_name(node.target) in ("aten.linalg_eig", "aten.linalg_eigvals", "aten._linalg_eigvals"):
        return True
    return node.target in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop)


def op_name(target: Any) -> str:
    """Such as "aten.sort"."""
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def value_of(node: Any) -> Any:
    """A node's fake tensor, or the first of them."""
    value = node.meta["val"]
    return value[0] if isinstance(value, tuple | list) else value


def same_shape(one: Any, other: Any) -> bool:
    """Whether two nodes' tensors are known to have one shape."""
    return always(sym_eq(tuple(value_of(one).shape), tuple(value_of(other).shape)))


def emit(graph: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    """A new node at the graph's insertion point, with its value. Arithmetic on plain numbers is done at once."""
    if not kwargs and all(isinstance(each, int) for each in args):
        return op(*args)
    node = graph.call_function(op, args, kwargs)
    args, kwargs = torch.fx.node.map_arg((args, kwargs), lambda each: each.meta["val"])
    with torch._guards.detect_fake_mode([each.meta.get("val") for each in islice(graph.nodes, _FIRST_NODES)]):
        node.meta["val"] = op(*args, **kwargs)
    return node


def size_of(node: Any, axis: int) -> Any:
    """The length of an axis as an argument for `emit`. A tensor with no axes counts as having one element."""
    size = value_of(node).shape[axis] if value_of(node).dim() else 1
    return size if isinstance(size, int) else emit(node.graph, aten.sym_size.int, node, axis % value_of(node).dim())


class SizeArithmetic(PythonReferenceAnalysis):  # type: ignore[misc]
    """Writes arithmetic on sizes into a graph. PyTorch's own class cannot scale a size by a fraction and round it."""

    int_truediv = staticmethod(operator.truediv)

    @staticmethod
    def trunc_to_int(x: Any, _: object) -> Any:
        return _rounded(math.trunc, x)

    @staticmethod
    def floor_to_int(x: Any, _: object) -> Any:
        return _rounded(math.floor, x)

    @staticmethod
    def ceil_to_int(x: Any, _: object) -> Any:
        return _rounded(math.ceil, x)

    @staticmethod
    def round_to_int(x: Any, _: object) -> Any:
        return _rounded(round, x)


def _rounded(function: Any, x: Any) -> Any:
    return x.tracer.create_proxy("call_function", function, (x,), {}) if isinstance(x, torch.fx.Proxy) else function(x)


def node_for(graph: Any, size: Any) -> Any:
    """A size as an argument for a node, computed from the shapes of the graph's inputs."""
    if isinstance(formula(size), int):
        return formula(size)
    tracer, symbols = torch.fx.proxy.GraphAppendingTracer(graph), {}
    for node in graph.find_nodes(op="placeholder"):
        for axis, length in enumerate(value_of(node).shape):
            if formula(length) in formula(size).free_symbols:
                symbols[formula(length)] = torch.fx.Proxy(size_of(node, axis), tracer)
    node = sympy_interp(SizeArithmetic, symbols, formula(size)).node
    node.meta["val"] = size
    return node


def free_layouts(graph: Any) -> None:
    """Make a graph that changes no tensor compute the same, however its operands and intermediates lie in memory."""
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target in _RESHAPES:
                node.target = _RESHAPES[node.target]
            elif node.target in _READ_BYTES:
                node.update_arg(0, emit(graph, aten.clone.default, node.args[0], memory_format=torch.contiguous_format))
            elif node.target in _READ_STRIDES:
                _restore_layout(node)


def _restore_layout(node: Any) -> None:
    """Strides count in the memory of the tensor that the operand is a view of, so copy that into its traced layout."""
    graph, given = node.graph, arguments(node)
    base = x = given["self"]
    storage = value_of(x).untyped_storage()
    while base.args and isinstance(before := base.args[0], torch.fx.Node):
        if not isinstance(value_of(before), torch.Tensor) or value_of(before).untyped_storage() is not storage:
            break
        base = before
    value, start = value_of(base), value_of(base).storage_offset()
    shape = [size_of(base, axis) for axis in range(value.dim())]
    order = sorted(range(value.dim()), key=lambda axis: -hint(value.stride(axis)))
    empty = emit(graph, aten.empty_permuted.default, shape, order, dtype=value.dtype, device=value.device)
    if any(
        a != b for a, b, size in zip(value_of(empty).stride(), value.stride(), value.shape, strict=True) if size > 1
    ):
        empty = emit(graph, aten.new_empty_strided.default, base, shape, list(map(int, value.stride())))
    restored = emit(graph, aten.copy.default, empty, base)
    if base is not x:
        seen = value_of(x)
        layout = list(map(int, seen.shape)), list(map(int, seen.stride())), int(seen.storage_offset() - start)
        restored = emit(graph, aten.as_strided.default, restored, *layout)
    given["self"] = restored
    if given["storage_offset"] is not None and start:
        given["storage_offset"] -= int(start)
    node.args, node.kwargs = tuple(given.values()), {}
