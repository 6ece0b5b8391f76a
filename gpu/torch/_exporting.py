"""Has `torch.export` trace a function of flat tensors, and words its failures."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_unbacked_symbols

from .._dtypes import as_dtype
from .._errors import CompileError, Error
from ..networks._shapes import Misfit, Sizes, Spec
from ._eager import stateful
from ._graphs import arguments, written_by
from ._indices import plain_indexing
from ._model import Model, headline
from ._symbols import Symbols

_USE_CALL = "run the model as it is with work.call"
_FIX_THE_AXIS = (
    "compile the model for each size, with that axis left out of dynamic_shapes, or an ONNX file with fixed_sizes=True"
)


class Exporter:
    """The `operands` are a model's tensors and then its inputs."""

    def __init__(self, model: Model, operands: tuple[Any, ...]) -> None:
        self._model, self._operands, self.symbols = model, operands, Symbols()
        self._fixed: set[str] = set()

    def export(self, function: Callable[..., Any]) -> Any:
        """The exported program. Raises `CompileError`."""
        with tracing(self._model), torch.no_grad():
            return self._export_somehow(function)

    def plain(self, program: Any) -> Any:
        """The program with no op that changes a tensor, hides an index or stands for a mode such as autocast."""
        table, outputs = plain_indexing(), len(program.graph_signature.output_specs)
        if not all(_is_plain(node, table) for node in program.graph.nodes):
            program = program.run_decompositions(table)
        if len(program.graph_signature.output_specs) > outputs:
            raise stateful(self._model.name, "a tensor of its own")
        return program

    def outputs(self, values: Sequence[Any]) -> tuple[Spec, ...]:
        """Their shapes in terms of the named sizes."""
        if any(free_unbacked_symbols(value.shape) for value in values):
            raise CompileError(
                f"the shape of an output of {self._model.name} depends on a tensor's values, and a network's shapes "
                f"follow from those of its inputs: return a mask or pad the result, or {_USE_CALL}"
            )
        with self._following_sizes():
            return tuple(Spec(tuple(map(self.symbols.size, value.shape)), as_dtype(value.dtype)) for value in values)

    def sizes(self) -> Sizes:
        """The named sizes, and what tracing has assumed of them."""
        free = self._model.free
        if fixed := sorted(self._fixed - free.loose):
            raise CompileError(
                f"{self._model.name} works only where {fixed[0]} is {free.traced[fixed[0]]}, as it was traced. It may "
                f"compare that size, or make an int of it: change that, or {_FIX_THE_AXIS}"
            )
        with self._following_sizes():
            sizes = Sizes(tuple(free.named.values()), self.symbols.conditions())
            sizes.settle(sizes.example)
        return sizes

    @contextlib.contextmanager
    def _following_sizes(self) -> Iterator[None]:
        try:
            yield
        except (NotImplementedError, Misfit) as error:
            raise CompileError(
                f"the sizes in {self._model.name} cannot be followed, since {error}: {_FIX_THE_AXIS}"
            ) from None

    def _export_somehow(self, function: Callable[..., Any]) -> Any:
        """Export sees neither derivatives nor the inside of TorchScript. Those are first flattened into plain ops."""
        failure = None
        try:
            program = self._export(function)
            homes = (str(getattr(node.target, "__module__", "")) for node in program.graph.nodes)
            constants = (each for each in program.constants.values() if isinstance(each, torch.Tensor))
            if not any("_functorch" in each for each in homes) and not any(map(is_functorch_wrapped_tensor, constants)):
                return program
        except (Error, GuardOnDataDependentSymNode):
            raise
        except Exception as error:
            failure = error
        try:
            fakes = [node.meta["val"] for node in self._export(lambda *_: ()).graph.find_nodes(op="placeholder")]
            return self._export(make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*fakes))
        except Exception as error:
            raise failure or error from None

    def _export(self, function: Callable[..., Any]) -> Any:
        """With `Dim.AUTO`, export assumes what it needs to of a size, where a named `Dim` would make it fail."""
        specs, auto = self._model.free.inputs, torch.export.Dim.AUTO
        first = len(self._operands) - len(specs)
        axes = [{axis: auto for axis, size in enumerate(spec.shape) if not isinstance(size, int)} for spec in specs]
        dynamic = ((*[None] * first, *axes),) if any(axes) else None
        program = torch.export.export(_Entry(function), self._operands, dynamic_shapes=dynamic, strict=False)
        program.example_inputs = None  # with them, it checks sizes again by Python's `min`, which adds conditions
        placeholders = program.graph.find_nodes(op="placeholder")
        inputs = [node.meta["val"] for node in placeholders[len(placeholders) - len(specs) :]]
        self._fixed.update(self.symbols.learn(inputs, specs))
        return program


@contextlib.contextmanager
def tracing(model: Model) -> Iterator[None]:
    """Raise what goes wrong in a trace of `model` as a `CompileError`."""
    name, printed = model.name, io.StringIO()  # a failed export prints its half-made graph
    try:
        with contextlib.redirect_stderr(printed):
            yield
    except Error:
        raise
    except GuardOnDataDependentSymNode as error:
        raise CompileError(
            f"{name} has control flow that depends on a tensor's values, and a network's steps are fixed: choose "
            f"with torch.where, or {_USE_CALL}",
            *_place(error),
            log=str(error),
        ) from error
    except Exception as error:
        given = ", ".join(map(str, model.free.inputs)) or "no inputs"
        raise CompileError(
            f"{name} cannot be traced on {given} ({headline(error)}): give examples of the shapes and types that "
            f"it takes, or, if it leaves PyTorch, {_USE_CALL}",
            *_place(error),
            log=str(error),
        ) from error
    sys.stderr.write(printed.getvalue())


class _Entry(torch.nn.Module):  # type: ignore[misc]
    """What is exported. It has no tensors or modules of its own, which export would exchange for fake ones."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = partial(function)

    def forward(self, *tensors: Any) -> Any:
        return self.function(*tensors)


def _place(error: BaseException) -> tuple[str | None, int | None]:
    """The innermost line of the user's own that led to an error."""
    ours = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__, contextlib.__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return (frames[-1].filename, frames[-1].lineno) if frames else (None, None)


def _is_plain(node: Any, table: Any) -> bool:
    """Whether a node can stay as it was exported."""
    if isinstance(node.target, torch._ops.OpOverload):
        changes = node.target._schema.is_mutable or written_by(node.target, arguments(node))
        return not changes and node.target not in table
    return not isinstance(node.target, torch._ops.HigherOrderOperator)
