"""Turns a model into a graph of PyTorch's ops, or says why it is no network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._errors import ArgumentError, CompileError
from ..code._sizes import Size
from ..networks._attributes import attributes
from ..networks._code import NetworkCode, Weight
from ._any_size import AnySize
from ._eager import stateful
from ._exporting import Exporter
from ._graphs import arguments, draws, free_layouts, written_by
from ._indices import guard_indices
from ._model import Model, spec_of, torch_dtype
from ._symbols import Symbols


@dataclass(frozen=True)
class Traced:
    """A model's graph, which takes the weights and then the inputs, and changes none of them."""

    code: NetworkCode
    """Its shapes and weights, with no launches yet."""
    values: list[Any]
    """The model's own tensor for each weight."""
    program: Any
    used: list[int]
    """Each weight's and input's position among the program's placeholders."""
    symbols: Symbols
    first_values: list[Any] | None = None
    """What the weights start as, where `values` are only for the checks."""

    @property
    def is_random(self) -> bool:
        """Whether it draws random numbers."""
        return any(draws(node.target, node.args, node.kwargs) for node in self._nodes())

    def shapes(self) -> Iterator[tuple[Size, ...]]:
        """Those of the tensors that it computes, as far as the named sizes settle them."""
        for value in (node.meta.get("val") for node in self._nodes() if node.op == "call_function"):
            if isinstance(value, torch.Tensor) and not free_unbacked_symbols(value.numel()):
                with suppress(NotImplementedError):
                    yield tuple(map(self.symbols.size, value.shape))

    def graph(self, device: Any, decompositions: Any = None) -> Any:
        """A new `GraphModule` for `device` and any strides, which changes no tensor and uses no wrong index.

        If it has one output more than the model, that one says whether an index was wrong.
        """
        program = self.program if decompositions is None else self.program.run_decompositions(decompositions)
        module = self._module(program)
        for part in module.modules():
            free_layouts(part.graph)
        guard_indices(module.graph)
        for part in module.modules():
            _move(part, device)
        return module

    def _nodes(self) -> Iterator[Any]:
        parts = (part for part in self.program.graph_module.modules() if isinstance(part, torch.fx.GraphModule))
        return (node for part in parts for node in part.graph.nodes)

    def _module(self, program: Any) -> Any:
        source, graph = program.graph_module, torch.fx.Graph()
        placeholders = source.graph.find_nodes(op="placeholder")
        copies = dict.fromkeys(placeholders) | {placeholders[i]: graph.node_copy(placeholders[i]) for i in self.used}
        graph.output(tuple(graph.graph_copy(source.graph, copies)))
        return torch.fx.GraphModule(source, graph)


def trace(model: Model, *, plain_weights: bool = False) -> Traced:
    """Export a copy of `model` that takes its weights as arguments. With `plain_weights`, those lie in C order."""
    traced = _trace_somehow(model)
    if not plain_weights:
        return traced
    weights = tuple(each._replace(order=tuple(sorted(each.order))) for each in traced.code.weights)
    return replace(traced, code=replace(traced.code, weights=weights))


def _trace_somehow(model: Model) -> Traced:
    free = model.free
    try:
        return _trace(model)
    except CompileError:
        if not (ones := {name for name in free.loose & free.named.keys() if free.named[name].example == 1}):
            raise
    free.fix(ones)  # those were traced at 2, which the model may not take
    return _trace(model)


def _trace(model: Model) -> Traced:
    name, free = model.name, model.free
    tensors = list({id(tensor): tensor for tensor in model.held.tensors.values() if is_dense(tensor)}.values())
    specs = [spec.at(free.traced) for spec in free.inputs]
    examples = [torch.empty(spec.shape, dtype=torch_dtype(spec), device=model.device) for spec in specs]

    def run(copies: bool, *operands: Any) -> tuple[Any, ...]:
        free.assume(operands[len(tensors) :])
        function = model.function(dict(zip(map(id, tensors), operands, strict=False)))
        with AnySize() if free.named else nullcontext():
            return function(*(x.clone() if copies else x for x in operands[len(tensors) :]))

    for copies in (False, True):  # a model that writes to its inputs is given copies of them
        exporter = Exporter(model, (*tensors, *examples))
        program = exporter.export(partial(run, copies))
        placeholders = program.graph.find_nodes(op="placeholder")
        first_input = len(placeholders) - len(examples)
        if not changes(program.graph, placeholders[first_input:]):
            break

    lifted = [program.constants[spec.target] for spec in program.graph_signature.input_specs if spec.target]
    places = {id(tensor): place for place, tensor in enumerate([*lifted, *tensors])}
    for node, tensor in zip(placeholders, lifted, strict=False):  # TorchScript reaches the model's own tensors too
        node.replace_all_uses_with(placeholders[places[id(tensor)]])
    program.graph_module.recompile()
    used = {i: tensor for i, tensor in enumerate([*lifted, *tensors]) if placeholders[i].users}
    if not all(map(is_dense, used.values())):
        raise ArgumentError(f"{name} has a weight that is no dense tensor with values: load or convert it first")
    weights = _weights(model, used, placeholders)
    for position, weight in weights.items():
        if changes(program.graph, [placeholders[position]]):
            raise stateful(name, weight.name)
    outputs = [node.meta["val"] for node in program.graph.output_node().args[0]]
    program = exporter.plain(program)
    code = NetworkCode(
        name,
        free.inputs,
        exporter.outputs(outputs),
        tuple(weights.values()),
        input_names=model.input_names,
        output_names=model.output_names,
        unused=tuple(sorted(model.state.difference(*((each.name, *each.aliases) for each in weights.values())))),
        attributes=tuple(sorted(attributes(model.given, model.held).items())),
    )
    positions = [*weights, *range(first_input, len(placeholders))]
    traced = Traced(code, [used[position].detach() for position in weights], program, positions, exporter.symbols)
    has_alarm = len(traced.graph(model.device).graph.output_node().args[0]) > len(outputs)
    return replace(traced, code=replace(code, has_alarm=has_alarm, sizes=exporter.sizes()))


def _weights(model: Model, used: Mapping[int, Any], placeholders: Sequence[Any]) -> dict[int, Weight]:
    """By their positions. Those that an update must bring come first, so that it is one copy."""
    held, names, weights = model.held, defaultdict(list), dict[int, Weight]()
    for key, tensor in held.tensors.items():
        names[id(tensor)].append(key)
    state = {key: held.tensors[key] for key in held.state if is_dense(held.tensors.get(key))}
    trained, read = ({tensor.untyped_storage() for tensor in each.values()} for each in (state, used))
    unread = [
        key for key, tensor in state.items() if tensor.is_floating_point() and tensor.untyped_storage() not in read
    ]

    def may_be_a_cache(key: str) -> bool:
        """Of its module's weights: those are unread, or it is a plain attribute beside parameters."""
        if key not in held.owners or not held.tensors[key].is_floating_point():
            return False
        path, module = held.owners[key]
        is_plain = key.removeprefix(path) not in module._buffers
        return any(each.startswith(path) for each in unread) or (
            is_plain and any(True for _ in module.parameters(False))
        )

    for position, tensor in used.items():
        key, *aliases = names.get(id(tensor)) or [f"<constant {len(weights)}>"]
        is_trained = tensor.requires_grad or tensor.untyped_storage() in trained
        required = key in held.tensors and (is_trained or may_be_a_cache(key))
        weights[position] = Weight(key, spec_of(tensor), _order(placeholders[position]), required, tuple(aliases))
    return dict(sorted(weights.items(), key=lambda item: not item[1].required))


def is_dense(tensor: Any) -> bool:
    """Whether it is an ordinary tensor that has values."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_meta


def changes(graph: Any, placeholders: Sequence[Any]) -> bool:
    """Whether an op writes to these, or to views of them."""
    storages = {node.meta["val"].untyped_storage() for node in placeholders}
    for node in graph.nodes:
        if node.op == "call_function" and (parts := [n for n in node.all_input_nodes if n.op == "get_attr"]):
            inner = getattr(graph.owning_module, parts[0].target).graph  # as under autocast or no_grad
            outer = node.args[node.args.index(parts[0]) + 1 :] if parts[0] in node.args else ()
            pairs = zip(outer, inner.find_nodes(op="placeholder"), strict=False)
            if changes(inner, [own for given, own in pairs if _lies_in(given, storages)]):
                return True
        written = written_by(node.target, arguments(node)) if hasattr(node.target, "_schema") else ()
        if any(_lies_in(each, storages) for each in written):
            return True
    return False


def _lies_in(argument: Any, storages: set[Any]) -> bool:
    value = argument.meta.get("val") if isinstance(argument, torch.fx.Node) else None
    return isinstance(value, torch.Tensor) and value.untyped_storage() in storages


def _order(weight: Any) -> tuple[int, ...]:
    """A filter has its channels innermost, which both our kernels and cuDNN's prefer."""
    axes = tuple(range(weight.meta["val"].dim()))
    is_filter = len(axes) > 2 and any("conv" in str(user.target) and weight in user.args[1:2] for user in weight.users)
    return (0, *axes[2:], 1) if is_filter else axes


def _move(module: Any, device: Any) -> None:
    for node in list(module.graph.nodes):
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            module.graph.erase_node(node)
        else:
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs), lambda each: device if isinstance(each, torch.device) else each
            )
    module.recompile()
