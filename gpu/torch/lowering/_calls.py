"""Runs a graph on meta tensors, to learn which kernels it launches and on which bytes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ...networks._code import FIRST_INPUT, SCRATCH, WEIGHTS, NetworkCode, Obstacle, padded
from ...networks._weights import tensor_of
from .._trace import Traced, torch_dtype
from ._fuse import KERNEL, fuse
from ._prepare import decompositions, obstacles, op_name, prepare
from ._source import Call, Fused, Machine, Variant, function, own_call, tiles


class Place(NamedTuple):
    """Where the storage of a tensor lies."""

    memory: int
    start: int


class Schedule(NamedTuple):
    """A network's calls in order, or else its obstacles."""

    calls: Sequence[Call] = ()
    places: dict[Any, Place] = {}  # noqa: RUF012
    scratch: int = 0
    obstacles: tuple[Obstacle, ...] = ()


def schedule(traced: Traced, machine: Machine, device: Any) -> Schedule:
    """Choose a kernel for every op, and a place for every tensor."""
    code, module = traced.code, traced.graph(device, decompositions())
    if found := tuple(dict.fromkeys(obstacles(module.graph))):
        return Schedule(obstacles=found)
    prepare(module.graph)
    fused = fuse(module.graph)

    operands = [tensor_of(weight, _bytes(weight.spec.nbytes), 0) for weight in code.weights]
    operands += [torch.empty(spec.shape, dtype=torch_dtype(spec), device="meta") for spec in code.inputs]
    walk = _Walk(module.graph, operands, fused, machine)
    if walk.without_kernel:  # many a small network needs nothing of Inductor, which takes seconds to start
        from . import _inductor

        graph = _inductor.generate(module, operands, device)
        walk = _Walk(graph, operands, fused, machine, _inductor)
    if walk.without_kernel:
        reason = "has no generated kernel, and the pointers of PyTorch's own kernels are not known"
        return Schedule(obstacles=tuple(Obstacle(op, reason) for op in dict.fromkeys(walk.without_kernel)))

    starts = [Place(WEIGHTS, start) for start in code.weight_starts[:-1]]
    starts += [Place(FIRST_INPUT + index, 0) for index in range(len(code.inputs))]
    places = {tensor.untyped_storage(): place for tensor, place in zip(operands, starts, strict=True)}
    _place_outputs(code, walk.outputs, walk.calls, places)
    return Schedule(walk.calls, places, _place_intermediates(walk.calls, places))


class _Walk:
    """Follows allocations and views, and notes every other op."""

    def __init__(
        self, graph: Any, operands: Sequence[Any], fused: Sequence[Fused], machine: Machine, inductor: Any = None
    ) -> None:
        self.calls: list[Call] = []
        self.without_kernel: list[str] = []
        values = dict(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in graph.nodes:
            if node.op == "placeholder" or not all(each in values for each in node.all_input_nodes):
                continue
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                raise NotImplementedError(f"the graph has a constant of its own, {node.target}")
            if node.op == "output":
                self.outputs = args[0] if isinstance(args[0], tuple | list) else args
            elif node.target is KERNEL:
                tensors, number, shape, strides, dtype = args
                values[node] = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
                self.calls.append(fused[number].call([*tensors, values[node]], machine))
            elif inductor and node.target is inductor.LAUNCH:
                self.calls.append(inductor.call(kwargs, machine))
            elif node.target is torch.empty_strided:
                values[node] = torch.empty_strided(*args, dtype=kwargs["dtype"], device="meta")
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            elif (view := _view(node.target, args, kwargs)) is not None:
                values[node] = view
            else:
                self.without_kernel.append(op_name(node.target))
                values[node] = torch.fx.node.map_aggregate(node.meta.get("val"), _on_meta)
                if not inductor or values[node] is None:
                    del values[node]


def _view(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The op's result, if it moves no data."""
    if op is not torch.as_strided and not getattr(op, "is_view", False):
        return None
    result = op(*args, **kwargs)
    parts = result if isinstance(result, tuple | list) else [result]
    return result if all(part.untyped_storage() is args[0].untyped_storage() for part in parts) else None


def _on_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _bytes(count: int) -> Any:
    return torch.empty(count, dtype=torch.uint8, device="meta")


def _place_outputs(code: NetworkCode, outputs: Sequence[Any], calls: list[Call], places: dict[Any, Place]) -> None:
    """Kernels write straight into the caller's buffers. An output that is part of another tensor is copied there."""
    for memory, (tensor, spec) in enumerate(zip(outputs, code.outputs, strict=True), FIRST_INPUT + len(code.inputs)):
        if not tensor.is_contiguous() or tensor.nbytes != spec.nbytes:
            raise NotImplementedError(f"an output of {spec} came with the strides {tensor.stride()}")
        if spec.nbytes and (tensor.untyped_storage() in places or tensor.untyped_storage().nbytes() != spec.nbytes):
            source, tensor = tensor, torch.empty_like(tensor)
            lines = [
                "at = tl.program_id(0) * 1024 + tl.arange(0, 1024)",
                f"tl.store(p1 + at, tl.load(p0 + at, mask=at < {tensor.numel()}), mask=at < {tensor.numel()})",
            ]
            variant = Variant(function("copy", 2, lines), (tiles(tensor.numel(), 1024), 1, 1), 4)
            calls.append(own_call("copy", [source, tensor], [variant], 1))
        places.setdefault(tensor.untyped_storage(), Place(memory, 0))


def _place_intermediates(calls: Sequence[Call], places: dict[Any, Place]) -> int:
    """Give each the lowest bytes that are free from its first call to its last, largest first. Returns the total."""
    lives: dict[Any, list[int]] = {}
    for index, call in enumerate(calls):
        for value in call.arguments.values():
            if isinstance(value, torch.Tensor) and value.untyped_storage() not in places:
                lives.setdefault(value.untyped_storage(), [index, index])[1] = index
    taken: list[tuple[int, int, int, int]] = []
    for storage, (first, last) in sorted(lives.items(), key=lambda item: -item[0].nbytes()):
        start, size = 0, padded(storage.nbytes())
        for begin, end, born, gone in sorted(taken):
            if born <= last and first <= gone and begin < start + size:
                start = max(start, end)
        taken.append((start, start + size, first, last))
        places[storage] = Place(SCRATCH, start)
    return max((end for _, end, _, _ in taken), default=0)
