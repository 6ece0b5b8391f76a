"""Readies a decomposed graph for kernels that choose their own layouts, and finds the ops that can have none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...networks._code import Obstacle
from ...networks._file import DTYPES
from .._trace import needs_the_host
from ._elementwise import value_of
from ._fuse import KEPT_WHOLE, arguments

aten = torch.ops.aten

_LARGEST = (1 << 31) - (1 << 20)
"""Elements that 32-bit offsets reach, with room for a tile that overshoots."""
_KEEP_VALUES = (aten.clone.default, aten.alias.default, aten.view.default, aten.expand.default)
_INDEXED_ALONG_DIM = (aten.index_select, aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce)


def decompositions() -> Any:
    """Down to core ATen, but for the ops that have kernels here."""
    table = torch.export.default_decompositions()
    for op in KEPT_WHOLE:
        table.pop(op)
    table[aten.upsample_bilinear2d.vec] = _bilinear
    return table


def _bilinear(x: Any, sizes: Sequence[int] | None, align_corners: bool, factors: Sequence[float] | None) -> Any:
    """With the channels last. Inductor's own version walks along rows, and is many times slower after a convolution."""
    y = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
    for axis in (2, 1):
        old = y.shape[axis]
        new = sizes[axis - 1] if sizes else int(old * factors[axis - 1])  # type: ignore[index]
        steps = torch.arange(new, dtype=y.dtype, device=y.device)
        if align_corners or new == old:
            source = steps * ((old - 1) / max(new - 1, 1))
        else:
            source = ((steps + 0.5) * (1 / factors[axis - 1] if factors else old / new) - 0.5).clamp(min=0)
        before = source.long()
        share = (source - before).view(-1, *[1] * (3 - axis))
        y = y.index_select(axis, before) * (1 - share) + y.index_select(axis, (before + 1).clamp(max=old - 1)) * share
    return y.to(x.dtype).movedim(-1, 1)


def op_name(target: Any) -> str:
    """Such as "aten.sort"."""
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def obstacles(graph: Any) -> Iterator[Obstacle]:
    """Those that show before any kernel is made."""
    for node in graph.nodes:
        name = op_name(node.target) if node.op == "call_function" else "the model"
        value = value_of(node) if node.meta.get("val") not in (None, ()) else None
        if needs_the_host(node):
            yield Obstacle(name, "needs a tensor's values on the host")
            return
        if isinstance(value, torch.Tensor) and str(value.dtype).removeprefix("torch.") not in DTYPES:
            yield Obstacle(name, f"gives {value.dtype}, for which no kernel is generated")
            return
        if isinstance(value, torch.Tensor) and value.numel() > _LARGEST:
            yield Obstacle(name, f"has a tensor of {value.numel():,} elements, and kernels reach {_LARGEST:,}")
            return
        if isinstance(node.target, torch._ops.OperatorBase) and node.target.namespace not in ("aten", "prims"):
            yield Obstacle(name, "is not one of PyTorch's plain ops, so the pointers of its kernels are not known")
        elif torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and arguments(node).get(
            "dropout_p", 1
        ):
            yield Obstacle(name, "draws random numbers, whose seed changes on the host")


def prepare(graph: Any) -> None:
    """Free the graph from the layouts that it was traced with, and keep its indices in range."""
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target is aten.clone.default and node.kwargs.get("memory_format") == torch.contiguous_format:
                node.target, node.kwargs = aten.contiguous.default, {}
            elif node.target in _KEEP_VALUES and value_of(node).shape == value_of(node.args[0]).shape:
                node.replace_all_uses_with(node.args[0])
            elif node.target in (aten.view.default, aten._unsafe_view.default):
                node.target = aten.reshape.default
            elif node.target is aten.as_strided.default:
                _restore_layout(node)
            else:
                _clamp_indices(node)
    output = graph.output_node()
    with graph.inserting_before(output):
        output.args = (tuple(_like(result, aten.contiguous.default, result) for result in output.args[0]),)
    graph.eliminate_dead_code()


def _like(model: Any, op: Any, *operands: Any, **options: Any) -> Any:
    node = model.graph.call_function(op, operands, options)
    node.meta["val"] = model.meta["val"]
    return node


def _restore_layout(node: Any) -> None:
    """The strides of `as_strided` mean something only in the layout that its input had."""
    x = node.args[0]
    value = value_of(x)
    if value.storage_offset() or value.untyped_storage().nbytes() != value.nbytes:
        raise NotImplementedError("as_strided reaches beyond the tensor that it is given")
    empty = _like(x, aten.new_empty_strided.default, x, list(value.shape), list(value.stride()))
    node.update_arg(0, _like(x, aten.copy.default, empty, x))


def _clamp_indices(node: Any) -> None:
    """On a stream a wrong index fails an assertion. In a queue it would lose the device."""
    op = getattr(node.target, "overloadpacket", None)

    def clamped(index: Any, axis: int, from_the_end: bool) -> Any:
        size = value_of(node.args[0]).shape[axis] if value_of(node.args[0]).dim() else 1
        return _like(index, aten.clamp.default, index, -size * from_the_end, size - 1)

    if op is aten.embedding:
        node.update_arg(1, clamped(node.args[1], 0, False))
    elif op in _INDEXED_ALONG_DIM:
        node.update_arg(2, clamped(node.args[2], node.args[1], False))
    elif op in (aten.index, aten.index_put):
        indices, axis = [], 0
        for index in node.args[1]:
            is_mask = index is not None and value_of(index).dtype in (torch.bool, torch.uint8)
            indices.append(index if index is None or is_mask else clamped(index, axis, True))
            axis += value_of(index).dim() if is_mask else 1
        node.update_arg(1, indices)
