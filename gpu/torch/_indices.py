"""Keeps a graph's indices in range, and has the graph say when one was not.

In eager PyTorch a wrong index fails an assertion that ends the CUDA context. In a queue it would lose the device.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from ._graphs import arguments, emit, size_of, value_of
from ._symbols import always

aten = torch.ops.aten

_ALONG_DIM = (
    aten.index_select, aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce, aten.index_add,
    aten.index_copy, aten.index_reduce,
)  # fmt: skip
_REARRANGE = (
    aten.alias, aten.clone, aten.expand, aten.permute, aten.reshape, aten.select, aten.slice, aten.squeeze,
    aten.unsqueeze, aten.view,
)  # fmt: skip
_MAKE_INDICES = tuple(
    f"aten.{name}"
    for name in ("grid_sampler", "upsample", "pad.", "reflection_pad", "replication_pad", "roll.", "im2col", "col2im")
)
_UNKNOWN = (-math.inf, math.inf)


def _take(x: Any, index: Any) -> Any:
    return aten.index(x.reshape(-1), [index.reshape(-1)]).reshape(index.shape)


def _put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    return aten.index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate).reshape(x.shape)


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    taken = mask.reshape(-1).cumsum(0).reshape(mask.shape)
    return torch.where(mask, _take(torch.cat([source.new_zeros(1), source.reshape(-1)]), taken), x)


def _searchsorted(ordered: Any, x: Any, *, sorter: Any = None, **options: Any) -> Any:
    return NotImplemented if sorter is None else aten.searchsorted(ordered.gather(-1, sorter), x, **options)


def _one_hot(x: Any, num_classes: Any = -1) -> Any:
    if isinstance(num_classes, int) and num_classes < 0:
        return NotImplemented
    classes = torch.arange(num_classes, device=x.device)
    return (aten.embedding(classes[:, None], x) == classes).long()


@cache
def plain_indexing() -> dict[Any, Any]:
    """Decompositions of the ops that hide an index, into those that `guard_indices` knows."""
    table = torch.export.default_decompositions()
    hiding = (
        aten.cross_entropy_loss, aten.nll_loss_nd, aten.nll_loss, aten.nll_loss2d, aten.nll_loss_forward,
        aten.nll_loss2d_forward, aten.take_along_dim, aten.index_fill, aten.max_unpool2d, aten.max_unpool3d,
    )  # fmt: skip
    overloads = [getattr(op, name) for op in hiding for name in op.overloads()]
    return {op: table[op] for op in overloads if op in table} | {
        aten.take.default: _take,
        aten.put.default: _put,
        aten.masked_scatter.default: _masked_scatter,
        aten.searchsorted.Tensor: _searchsorted,
        aten.searchsorted.Scalar: _searchsorted,
        aten.one_hot.default: _one_hot,
    }


def guard_indices(graph: Any) -> None:
    """Clamp each index that may be wrong. If there is one, add a last output: a boolean for "some index was wrong"."""
    wrong = None
    variable = set(graph.find_nodes(op="placeholder"))
    for node in list(graph.nodes):
        if variable.intersection(node.all_input_nodes):
            variable.add(node)
        with graph.inserting_before(node):
            for index, x, axis, from_the_end in list(_indices(node)):
                size, (low, high) = size_of(x, axis), _bounds(index)
                is_safe = isinstance(size, int) and (
                    index not in variable or -size * from_the_end <= low <= high < size
                )
                if is_safe or always(value_of(index).numel() == 0):  # the trial run has seen every constant index
                    continue
                first = emit(graph, operator.neg, size) if from_the_end else 0
                wide = emit(graph, aten._to_copy.default, index, dtype=torch.int64)
                clamped = emit(graph, aten.clamp.default, wide, first, emit(graph, operator.sub, size, 1))
                if not _is_pytorchs_own(node.meta.get("from_node", ())):
                    found = emit(graph, aten.any.default, emit(graph, aten.ne.Tensor, clamped, wide))
                    wrong = found if wrong is None else emit(graph, aten.logical_or.default, wrong, found)
                _exchange(node, index, clamped)
    if wrong is not None:
        output = graph.output_node()
        output.args = ((*output.args[0], wrong),)


def _is_pytorchs_own(sources: Any) -> bool:
    """Whether an op is part of the decomposition of one that takes no index, so that the user's cannot be wrong."""
    return any(each.target.startswith(_MAKE_INDICES) or _is_pytorchs_own(each.from_node) for each in sources)


def _indices(node: Any) -> Iterator[tuple[Any, Any, int, bool]]:
    """Each index of a node, with the tensor and axis that it points into, and whether it may count from the end."""
    op = getattr(node.target, "overloadpacket", None)
    if op is aten.embedding:
        yield node.args[1], node.args[0], 0, False
    elif op in _ALONG_DIM:
        yield node.args[2], node.args[0], node.args[1], False
    elif op in (aten.index, aten.index_put):
        axis = 0
        for index in node.args[1]:
            is_mask = index is not None and value_of(index).dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, node.args[0], axis, True
            axis += value_of(index).dim() if is_mask else 1


def _exchange(node: Any, index: Any, clamped: Any) -> None:
    """Only the first use that is left, since one tensor may index several axes, or be the data too."""
    position = 1 if isinstance(node.args[1], list | tuple | torch.fx.Node) else 2
    if isinstance(node.args[position], torch.fx.Node):
        node.update_arg(position, clamped)
    else:
        indices = list(node.args[position])
        indices[indices.index(index)] = clamped
        node.update_arg(position, indices)


def _bounds(x: Any, depth: int = 12) -> tuple[float, float]:
    """The least and the most that an integer tensor can hold, as far as the ops that made it show."""
    if not isinstance(x, torch.fx.Node):
        return (x, x) if isinstance(x, int) else _UNKNOWN
    value, op = x.meta.get("val"), getattr(x.target, "overloadpacket", None)
    if not depth or not isinstance(value, torch.Tensor) or value.dtype not in (torch.int32, torch.int64):
        return _UNKNOWN
    if x.target is operator.getitem and x.args[0].target in (aten.sort.default, aten.sort.stable, aten.topk.default):
        source = arguments(x.args[0])
        size = value_of(source["self"]).shape[source["dim"]] if value.dim() else 1
        return (0, size - 1) if x.args[1] == 1 and isinstance(size, int) else _UNKNOWN
    if op is None:
        return _UNKNOWN
    given = arguments(x)
    low, high = _bounds(given.get("self"), depth - 1)
    least, most = _bounds(given.get("other"), depth - 1)
    if op is aten.arange and all(isinstance(each, int) for each in x.args) and given.get("step", 1) > 0:
        return given.get("start", 0), given["end"] - 1
    if op is aten.clamp and all(isinstance(given[name], int | None) for name in ("min", "max")):
        floor, ceiling = (edge if given[n] is None else given[n] for n, edge in (("min", -math.inf), ("max", math.inf)))
        return min(max(low, floor), ceiling), min(max(high, floor), ceiling)
    if op is aten.remainder and least > 0:
        return 0, most - 1
    if op in (aten.bitwise_and, aten.__and__) and least >= 0:
        return 0, most
    if op is aten.add and given["alpha"] == 1 and max(map(abs, (low + least, high + most))) < 1 << 31:
        return low + least, high + most
    if op is aten.mul and min(low, least) >= 0 and high * most < 1 << 31:
        return low * least, high * most
    return (low, high) if op in _REARRANGE else _UNKNOWN
