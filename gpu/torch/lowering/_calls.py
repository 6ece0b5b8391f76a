"""Runs a graph on meta tensors, to learn which kernels it launches and on which bytes."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from ...networks._code import FIRST_INPUT, WEIGHTS, NetworkCode, Obstacle
from ...networks._weights import tensor_of
from .._graphs import op_name
from .._model import torch_dtype
from .._symbols import always, formula
from .._trace import Traced
from ._find_sweeps import SWEEP, find_sweeps, results_of
from ._fuse import KERNEL, fuse, strides_for
from ._layout import Layout, Place
from ._prepare import decompositions, obstacles, prepare
from ._source import AMPERE, Fused, KernelCall, Machine, Variant, function, own_call, tiles
from ._waves import in_waves

_COPIES = 32
"""The most tensors that one launch copies."""
_SIZES = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_MEASURES = (torch.ops.aten.sym_size.int, torch.ops.aten.sym_stride.int, torch.ops.aten.sym_numel.default)


class Schedule(NamedTuple):
    """A network's calls in order, and where their tensors lie."""

    calls: Sequence[KernelCall]
    layout: Layout
    has_alarm: bool


def schedule(traced: Traced, machine: Machine, device: Any) -> Schedule | tuple[Obstacle, ...]:
    """Choose a kernel for every op, and a place for every tensor."""
    code, module = traced.code, traced.graph(device, decompositions())
    if found := tuple(dict.fromkeys(obstacles(module.graph))):
        return found
    prepare(module.graph, device)
    # Turing has tensor cores for few types, and without them a sweep's tiles overflow the registers.
    sweeps = find_sweeps(module.graph, device) if code.state and machine.target >= AMPERE else []
    fused: dict[Any, Sequence[Fused]] = {SWEEP: sweeps, KERNEL: fuse(module.graph)}

    traced_inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")[len(code.weights) :]]
    operands = [tensor_of(weight, _empty([weight.spec.nbytes], torch.uint8), 0) for weight in code.weights]
    operands += [_empty(x.shape, x.dtype) for x in traced_inputs]
    walk = _Walk(module.graph, operands, fused, machine)
    if walk.without_kernel:  # many a small network needs nothing of Inductor, which takes seconds to start
        from . import _inductor

        graph = _inductor.generate(module, operands, device)
        walk = _Walk(graph, operands, fused, machine, _inductor)
    if walk.without_kernel:
        reason = "has no generated kernel, and the pointers of PyTorch's own kernels are not known"
        return tuple(Obstacle(op, reason) for op in dict.fromkeys(walk.without_kernel))

    starts = [Place(WEIGHTS, start) for start in code.weight_starts[:-1]]
    starts += [Place(FIRST_INPUT + index, 0) for index in range(len(code.inputs))]
    places = {tensor.untyped_storage(): place for tensor, place in zip(operands, starts, strict=True)}
    _place_outputs(code, walk.outputs[: len(code.outputs)], walk.calls, places)
    # The old state is replaced only when every kernel has read it.
    state = [*zip(walk.outputs[len(code.outputs) : len(code.results)], operands, strict=False)]
    walk.calls += (_copy(*state[start : start + _COPIES]) for start in range(0, len(state), _COPIES))
    for wrong in walk.outputs[len(code.results) :]:
        alarm = _empty([1], torch.int32)
        places[alarm.untyped_storage()] = Place(code.first_output + len(code.outputs), 0)
        variant = Variant(function("alarm", 2, ["tl.store(p1, 1, mask=tl.load(p0) != 0)"]), (1, 1, 1), 1)
        walk.calls.append(own_call("check of the indices", [wrong, alarm], [variant], 1))
    # A step has many small kernels for each weight. A network that infers is mostly one chain, and keeps its order.
    waves = in_waves(walk.calls) if code.state else [[call] for call in walk.calls]
    return Schedule([*chain(*waves)], Layout(waves, places, traced.symbols), len(walk.outputs) > len(code.results))


class _Walk:
    """Follows allocations and views, and notes every other op."""

    def __init__(
        self,
        graph: Any,
        operands: Sequence[Any],
        fused: Mapping[Any, Sequence[Fused]],
        machine: Machine,
        inductor: Any = None,
    ) -> None:
        self.calls: list[KernelCall] = []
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
                tensors, number, shape, order, dtype = args
                values[node] = torch.empty_strided(shape, strides_for(shape, order), dtype=dtype, device="meta")
                self.calls.append(fused[KERNEL][number].call([*tensors, values[node]], machine))
            elif node.target is SWEEP:
                values[node] = results_of(*args)
                self.calls.append(fused[SWEEP][args[1]].call([*args[0], *values[node]], machine))
            elif inductor and node.target is inductor.LAUNCH:
                self.calls.append(inductor.call(kwargs, machine))
            elif node.target is torch.empty_strided:
                values[node] = torch.empty_strided(*args, dtype=kwargs["dtype"], device="meta")
            elif node.target is torch.as_strided:  # Inductor counts the offset from its operand, which may be a view
                base, shape, strides, start = args
                values[node] = base.as_strided(shape, strides, base.storage_offset() + start)
            elif node.target in (operator.getitem, *_MEASURES) or _is_arithmetic(node.target, args):
                values[node] = node.target(*args, **kwargs)
            elif (view := _view(node.target, args, kwargs)) is not None:
                values[node] = view
            else:
                self.without_kernel.append(op_name(node.target))
                values[node] = torch.fx.node.map_aggregate(node.meta.get("val"), _on_meta)
                if not inductor or values[node] is None:
                    del values[node]


def _is_arithmetic(op: Any, args: Sequence[Any]) -> bool:
    return not isinstance(op, torch._ops.OperatorBase) and all(isinstance(each, _SIZES) for each in tree_leaves(args))


def _view(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The op's result, if it moves no data."""
    if not getattr(op, "is_view", False):
        return None
    result = op(*args, **kwargs)
    parts = result if isinstance(result, tuple | list) else [result]
    return result if all(part.untyped_storage() is args[0].untyped_storage() for part in parts) else None


def _on_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _empty(shape: Sequence[Any], dtype: Any) -> Any:
    return torch.empty(shape, dtype=dtype, device="meta")


def _place_outputs(
    code: NetworkCode, outputs: Sequence[Any], calls: list[KernelCall], places: dict[Any, Place]
) -> None:
    """Kernels write straight into the caller's buffers. An output that is part of another tensor is copied there."""
    for memory, (tensor, spec) in enumerate(zip(outputs, code.outputs, strict=True), code.first_output):
        if always((count := tensor.numel()) == 0):
            continue
        if not tensor.is_contiguous() or tensor.dtype != torch_dtype(spec):
            raise NotImplementedError(f"an output of {spec} came with the strides {tensor.stride()}")
        if tensor.untyped_storage() in places or tensor.untyped_storage().nbytes() != count * tensor.itemsize:
            source, tensor = tensor, _empty(tensor.shape, tensor.dtype)
            calls.append(_copy((source, tensor)))
        places.setdefault(tensor.untyped_storage(), Place(memory, 0))


def _copy(*pairs: tuple[Any, Any]) -> KernelCall:
    """Each pair of a source and a target takes the next blocks of one launch."""
    lines, counts = ["block = tl.program_id(0)"], {}
    for index, (source, target) in enumerate(pairs):
        if not source.is_contiguous() or not target.is_contiguous():
            raise NotImplementedError(f"a tensor with the strides {source.stride()} is copied to {target.stride()}")
        counts[count := f"count{index}"] = source.numel()
        lines += [
            f"if (block >= 0) & (block < tl.cdiv({count}, 1024)):",
            "    at = block * 1024 + tl.arange(0, 1024)",
            f"    tl.store(p{len(pairs) + index} + at, tl.load(p{index} + at, mask=at < {count}), mask=at < {count})",
            f"block -= tl.cdiv({count}, 1024)",
        ]
    blocks = sum(tiles(count, 1024) for count in counts.values())
    variant = Variant(function("copy", 2 * len(pairs), lines, counts), (formula(blocks), 1, 1), 4)
    return own_call("copy", [*chain(*zip(*pairs, strict=True))], [variant], 1, counts, len(pairs))
