"""Turns a module or a function into a graph of PyTorch's ops, or says why it is no network."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._dtypes import as_dtype
from .._errors import ArgumentError, CompileError, Error
from ..networks._code import NetworkCode, Spec, Weight
from ..networks._weights import holdings

_USE_CALL = "run the model as it is with work.call"


@dataclass(frozen=True)
class Traced:
    """A model's graph, which takes the weights and then the inputs, and changes none of them."""

    code: NetworkCode
    """Its shapes and weights, with no launches yet."""
    values: list[Any]
    """The model's own tensor for each weight."""
    program: Any
    used: list[list[int]]
    """Each weight's and input's positions among the program's placeholders. A shared weight may have several."""

    def graph(self, device: Any, decompositions: Any = None) -> Any:
        """A new `GraphModule` for `device`, whichever the model was on."""
        program = self.program if decompositions is None else self.program.run_decompositions(decompositions)
        if decompositions is not None and len(program.graph_signature.output_specs) > len(self.code.outputs):
            raise _stateful(self.code.name, "a buffer")
        source, graph = program.graph_module, torch.fx.Graph()
        placeholders = source.graph.find_nodes(op="placeholder")
        copies = dict.fromkeys(placeholders)
        for positions in self.used:
            copies |= dict.fromkeys((placeholders[i] for i in positions), graph.node_copy(placeholders[positions[0]]))
        graph.output(tuple(graph.graph_copy(source.graph, copies)))
        module = torch.fx.GraphModule(source, graph)
        for part in module.modules():
            _move(part, device)
        return module


class _Entry(torch.nn.Module):  # type: ignore[misc]
    """What is exported: the model, perhaps on copies of its inputs, with a flat tuple for a result."""

    def __init__(self, name: str, model: Callable[..., Any], modules: Sequence[Any], copies: bool) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(modules)
        self.name, self.copies = name, copies
        self.call = partial(model)  # a module itself would be registered a second time

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        with _refusing_training(self.name, set(self.parts.modules())):
            return _flat(self.name, self.call(*(x.clone() if self.copies else x for x in inputs)))


def trace(model: Any, inputs: Sequence[Spec], device: Any) -> Traced:
    """Export `model` for these inputs without running it. `device` is theirs if the model has no tensors."""
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    name, held = name_of(model), holdings(model)
    devices = [tensor.device for tensor in held.tensors.values() if tensor.dim() and not tensor.is_meta]
    device = next((each for each in devices if each.type != "cpu"), devices[0] if devices else device)
    examples = tuple(torch.empty(spec.shape, dtype=torch_dtype(spec), device=device) for spec in inputs)

    program = _export(name, _Entry(name, model, list(held.modules.values()), False), examples)
    placeholders = program.graph.find_nodes(op="placeholder")
    first_input = len(placeholders) - len(inputs)
    if _changed(program.graph, placeholders[first_input:]):
        program = _export(name, _Entry(name, model, list(held.modules.values()), True), examples)
        placeholders = program.graph.find_nodes(op="placeholder")

    stored = program.state_dict | program.constants
    names = {_identity(tensor): key for key, tensor in reversed(held.tensors.items())}
    found: dict[str, tuple[Weight, Any, list[int]]] = {}
    for position, node in enumerate(placeholders[:first_input]):
        if node.users:
            tensor = stored[program.graph_signature.input_specs[position].target]
            if not isinstance(tensor, torch.Tensor) or tensor.is_meta or tensor.layout != torch.strided:
                raise ArgumentError(
                    f"{name} has a weight that is no dense tensor with values: load or convert it first"
                )
            key = names.get(_identity(tensor), f"<constant {position}>")
            if _changed(program.graph, [node]):
                raise _stateful(name, key)
            required = key in held.state or held.tensors.get(key, tensor).requires_grad
            weight = Weight(key, spec_of(tensor), _order(node), required)
            found.setdefault(key, (weight, tensor.detach(), []))[2].append(position)
    rows = sorted(found.values(), key=lambda row: not row[0].required)  # so that an update is one copy
    outputs = tuple(_output(name, node.meta["val"]) for node in program.graph.output_node().args[0])
    code = NetworkCode(name, tuple(inputs), outputs, tuple(weight for weight, _, _ in rows))
    used = [positions for _, _, positions in rows] + [[i] for i in range(first_input, len(placeholders))]
    return Traced(code, [tensor for _, tensor, _ in rows], program, used)


def name_of(model: object) -> str:
    """What messages call a model."""
    model = getattr(model, "_orig_mod", model)
    return ascii(str(getattr(model, "__name__", type(model).__name__)))[1:-1]


def needs_the_host(node: Any) -> bool:
    """Whether PyTorch reads a tensor's values on the host to run this op, which a CUDA graph cannot replay either."""
    values = node.meta.get("val")
    for value in values if isinstance(values, tuple | list) else [values]:
        sizes = value.shape if isinstance(value, torch.Tensor) else [value]
        if any(isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) for size in sizes):
            return True
    return node.target in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop)


def spec_of(tensor: Any) -> Spec:
    """A tensor's shape and type."""
    return Spec(tuple(tensor.shape), as_dtype(tensor.dtype))


def torch_dtype(spec: Spec) -> Any:
    """PyTorch's name for the type of its elements."""
    dtype = getattr(torch, spec.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise ArgumentError(f"PyTorch has no type for {spec.dtype}: pass a view()")
    return dtype


def headline(error: BaseException) -> str:
    """An exception in one printable line."""
    line = next(iter(str(error).strip().splitlines()), "")[:300]
    return f"{type(error).__name__}: {line if line.isprintable() else ascii(line)}"


def _export(name: str, entry: Any, examples: tuple[Any, ...]) -> Any:
    printed = io.StringIO()  # a failed export prints its half-made graph
    try:
        with contextlib.redirect_stderr(printed), torch.no_grad():
            program = torch.export.export(entry, examples, strict=False)
    except Error:
        raise
    except GuardOnDataDependentSymNode as error:
        raise CompileError(
            f"{name} has control flow that depends on a tensor's values, and a network's steps are fixed: choose with "
            f"torch.where, or {_USE_CALL}",
            *_place(error),
            log=str(error),
        ) from error
    except Exception as error:
        given = ", ".join(str(spec_of(x)) for x in examples) or "no inputs"
        raise CompileError(
            f"{name} cannot be traced on {given} ({headline(error)}): give examples of the shapes and types that it "
            f"takes, or, if it leaves PyTorch, {_USE_CALL}",
            *_place(error),
            log=str(error),
        ) from error
    sys.stderr.write(printed.getvalue())
    return program


def _place(error: BaseException) -> tuple[str | None, int | None]:
    """The innermost line of the user's own that led to an error."""
    ours = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__, contextlib.__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return (frames[-1].filename, frames[-1].lineno) if frames else (None, None)


@contextlib.contextmanager
def _refusing_training(name: str, known: set[Any]) -> Iterator[None]:
    """Look at each module that this thread calls. One that is made on the spot, as in `nn.ReLU()(x)`, may pass."""
    thread = threading.get_ident()

    def check(module: Any, _: object) -> None:
        if module.training and threading.get_ident() == thread and (module in known or module.state_dict()):
            raise ArgumentError(
                f"{name} is in training mode (its {type(module).__name__} is), and a network only infers: call eval() "
                "on the model first. It may go back to train() once it is compiled"
            )

    with torch.nn.modules.module.register_module_forward_pre_hook(check):
        yield


def _flat(name: str, result: object) -> tuple[Any, ...]:
    """Tuples, lists and dicts give their tensors in order."""
    if isinstance(result, torch.Tensor):
        return (result,)
    parts = list(result.values()) if isinstance(result, dict) else result
    if isinstance(parts, tuple | list) and (
        flat := tuple(tensor for part in parts if part is not None for tensor in _flat(name, part))
    ):
        return flat
    raise ArgumentError(f"{name} must return tensors, and it returns {type(result).__name__}")


def _output(name: str, value: Any) -> Spec:
    if not all(isinstance(size, int) for size in value.shape):
        raise CompileError(
            f"the shape of an output of {name} depends on a tensor's values, and a network's shapes are fixed: return "
            f"a mask or pad the result, or {_USE_CALL}"
        )
    return Spec(tuple(value.shape), as_dtype(value.dtype))


def _changed(graph: Any, placeholders: Sequence[Any]) -> bool:
    """Whether an op writes to these, or to views of them."""
    storages = {node.meta["val"].untyped_storage() for node in placeholders}
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable and torch.Tag.inplace_view not in node.target.tags:
            given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) | node.kwargs
            written = (given.get(each.name) for each in schema.arguments if each.is_write)
            if any(isinstance(x, torch.fx.Node) and x.meta["val"].untyped_storage() in storages for x in written):
                return True
    return False


def _stateful(name: str, what: str) -> ArgumentError:
    return ArgumentError(
        f"{name} changes {what} as it runs, and a network keeps no state: take the state as an input, and return the "
        "new one"
    )


def _identity(tensor: Any) -> object:
    """Export keeps a tensor's memory, but not always its Python object."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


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
