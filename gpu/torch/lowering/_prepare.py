"""Readies a decomposed graph for kernels that choose their own layouts, and finds the ops that can have none."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch

from ...networks._code import DTYPES, Obstacle
from .._coincidences import varies
from .._graphs import arguments, draws, emit, needs_the_host, node_for, op_name, same_shape, size_of, value_of
from .._indices import plain_indexing
from .._symbols import formula, hint
from . import _gradients, _sampling, _sorting
from ._fuse import KEPT_WHOLE

aten = torch.ops.aten

_LARGEST = (1 << 31) - (1 << 20)
"""Elements that 32-bit offsets reach, with room for a tile that overshoots."""
_BICUBIC = 2  # among the modes of `grid_sampler_2d`
_REFLECTION = 2  # among its paddings
_KEEP_VALUES = (aten.clone.default, aten.alias.default, aten.reshape.default, aten.expand.default)
_SPREADING = (aten.expand.default, aten.copy.default, aten.index.Tensor, aten.index_put.default)
_COMPARING = (aten.gt, aten.ge, aten.lt, aten.le, aten.eq, aten.ne, aten.clamp, aten.hardtanh)


def decompositions() -> dict[Any, Any]:
    """Down to core ATen, but for the ops that have kernels here, and for indexing that cannot be out of range."""
    table = torch.export.default_decompositions().materialize()
    for op in (*KEPT_WHOLE, aten._unsafe_index.Tensor, aten._unsafe_index_put.default):
        table.pop(op, None)
    table[aten.pow.Scalar] = _power_of_two
    return {
        **table,
        **plain_indexing(),
        **_gradients.DECOMPOSITIONS,
        **_sampling.DECOMPOSITIONS,
        **_sorting.DECOMPOSITIONS,
    }


def _power_of_two(base: Any, exponent: Any) -> Any:
    """Inductor has no kernel for powers of integers, and this one is common among the levels of a grid."""
    if type(base) is not int or base != 2 or exponent.dtype != torch.int64:
        return NotImplemented
    return torch.where((exponent >= 0) & (exponent < 64), torch.ones_like(exponent) << exponent.clamp(0, 63), 0)


def obstacles(graph: Any) -> Iterator[Obstacle]:
    """Those that show before any kernel is made."""
    for node in graph.nodes:
        name = op_name(node.target) if node.op == "call_function" else "the model"
        value = value_of(node) if isinstance(node.meta.get("val"), torch.Tensor | tuple | list) and node.users else None
        if needs_the_host(node):
            yield Obstacle(name, "needs a tensor's values on the host")
            return
        if isinstance(value, torch.Tensor) and str(value.dtype).removeprefix("torch.") not in DTYPES:
            yield Obstacle(name, f"gives {value.dtype}, for which no kernel is generated")
            return
        if isinstance(value, torch.Tensor) and value.numel() > _LARGEST:
            yield Obstacle(name, f"has a tensor of {int(value.numel()):,} elements, and kernels reach {_LARGEST:,}")
            return
        if isinstance(node.target, torch._ops.OperatorBase) and node.target.namespace not in (
            "aten",
            "prims",
            "vkcuda",
        ):
            yield Obstacle(name, "is not one of PyTorch's plain ops, so the pointers of its kernels are not known")
        elif draws(node.target, node.args, node.kwargs):
            yield Obstacle(name, "draws random numbers, whose seed changes on the host")


def prepare(graph: Any, device: Any) -> None:
    """Drop the copies that only served the traced layouts, and ask for contiguous outputs."""
    for node in list(graph.nodes):
        if node.target in _SPREADING or torch.Tag.pointwise in getattr(node.target, "tags", ()):
            _broadcast_plainly(node)
        if node.target is aten.clone.default and node.kwargs.get("memory_format") == torch.contiguous_format:
            node.target, node.kwargs = aten.contiguous.default, {}
        elif node.target in _KEEP_VALUES and same_shape(node, node.args[0]):
            node.replace_all_uses_with(node.args[0])
        elif getattr(node.target, "overloadpacket", None) in _COMPARING:
            _round_numbers(node)
        elif node.target is aten.slice.Tensor:
            _gather_crop(node, device)
        elif node.target is aten.grid_sampler_2d.default:
            _place_nans(node)
        elif node.target is aten._assert_scalar.default:  # on sizes, which are checked when a run is recorded
            graph.erase_node(node)
    output = graph.output_node()
    with graph.inserting_before(output):
        output.args = (tuple(emit(graph, aten.contiguous.default, result) for result in output.args[0]),)
    graph.eliminate_dead_code()


def _broadcast_plainly(node: Any) -> None:
    """Inductor reads past an axis that broadcasts, if its length is a formula such as `height // 7`."""
    for x in node.all_input_nodes:
        plain = x
        for axis, size in enumerate(getattr(x.meta.get("val"), "shape", ())):
            if not isinstance(formula(size), int) and hint(size) == 1 and size == 1:  # which makes it a condition
                with node.graph.inserting_before(node):
                    first = emit(node.graph, aten.select.int, plain, axis, 0)
                    plain = emit(node.graph, aten.unsqueeze.default, first, axis)
        node.replace_input_with(x, plain)


def _gather_crop(node: Any, device: Any) -> None:
    """As a view, a crop that at some sizes takes off nothing would have to do so at all of them, or at none."""
    graph, (x, axis, start, _, step) = node.graph, arguments(node).values()
    if not varies(value_of(node).shape[axis] == value_of(x).shape[axis]):
        return
    with graph.inserting_before(node):
        first = start or 0
        if (first if isinstance(first, int) else value_of(first)) < 0:
            first = emit(graph, torch.sym_max, emit(graph, operator.add, first, size_of(x, axis)), 0)
        steps = emit(graph, aten.arange.default, node_for(graph, value_of(node).shape[axis]), device=device)
        index = emit(graph, aten.add.Tensor, emit(graph, aten.mul.Tensor, steps, step), first)
        taken = graph.call_function(aten._unsafe_index.Tensor, (x, [*[None] * (axis % value_of(x).dim()), index]))
    taken.meta["val"] = value_of(node)
    node.replace_all_uses_with(taken)


def _place_nans(node: Any) -> None:
    """Unless the padding is zeros, PyTorch samples the first pixel for a NaN in the grid, and Inductor gives zero."""
    _, grid, mode, padding, _ = node.args
    if padding and mode != _BICUBIC:
        infinity = -1.0 if padding == _REFLECTION else None
        with node.graph.inserting_before(node):
            node.update_arg(1, emit(node.graph, aten.nan_to_num.default, grid, -1.0, infinity, infinity))


def _round_numbers(node: Any) -> None:
    """PyTorch rounds a number to a tensor's type before it compares them. Kernels compare in float32."""
    dtype = value_of(node.args[0]).dtype
    if dtype in (torch.float16, torch.bfloat16):
        node.args, node.kwargs = tuple(
            torch.tensor(each, dtype=dtype, device="cpu").item() if isinstance(each, int | float) else each
            for each in arguments(node).values()
        ), {}  # fmt: skip
