"""What the user passes as a model and its examples, seen as a function from flat tensors to flat tensors."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .._dtypes import as_dtype
from .._errors import ArgumentError, show
from ..interop.memory._buffer import Buffer
from ..networks._holdings import holdings
from ..networks._shapes import Spec
from ..networks._trees import branches, leaves, named_leaves
from ._dynamic import FreeSizes, axes_of_leaves, axes_of_program
from ._shadow import shadows


class Model:
    """A model with its examples. `device` is where it runs if it has no tensors, and whose autocast it follows."""

    def __init__(
        self,
        given: Any,
        examples: Sequence[object],
        device: Any,
        dynamic_shapes: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        *,
        may_train: bool = False,
    ) -> None:
        self._may_train = may_train
        self.name = name_of(given)
        if isinstance(given, str | os.PathLike):
            given = _load(os.fspath(given))
        self._program = program = given if isinstance(given, torch.export.ExportedProgram) else None
        self._keywords: Sequence[str] = ()
        if program is not None:
            given, examples = self._unpack(program, examples)
        elif not callable(given):
            raise ArgumentError(
                f"gpu.torch.compile takes a module, a function, an exported program or a .pt2 file, not {show(given)}"
            )
        else:
            _check_examples(examples)
        self.given, self.held, self._examples = given, holdings(given), tuple(examples)
        if any(map(torch.nn.parameter.is_lazy, self.held.tensors.values())):
            raise ArgumentError(f"{self.name} has lazy parameters that have no values yet: call it once first")

        heads = [*_parameters(given, len(examples) - len(self._keywords)), *self._keywords]
        named = named_leaves(self._examples, heads, _is_leaf)
        self.leaves = [leaf for _, leaf in named]
        self.inputs = tuple(map(spec_of, self.leaves))
        for spec in self.inputs:
            torch_dtype(spec)
        self.input_names = _names("input_names", input_names, [name for name, _ in named])
        self.output_names: tuple[str, ...] = ()
        self._output_names = output_names
        self.state = set(self.held.state)
        """The names in its state dict. Once it has run, also those of the buffers that it fills lazily."""
        if program is not None and dynamic_shapes is None:
            axes = axes_of_program(program)
        elif isinstance(dynamic_shapes, Mapping) and dynamic_shapes and dynamic_shapes.keys() <= set(input_names or ()):
            axes = [dynamic_shapes.get(name) or {} for name in self.input_names]
        else:
            axes = [
                *axes_of_leaves(dict(zip(heads, examples, strict=True)), dynamic_shapes, _is_leaf, "dynamic_shapes")
            ]
        self.free = FreeSizes(self.inputs, self.input_names, axes)

        devices = [tensor.device for tensor in self.held.tensors.values() if tensor.dim() and not tensor.is_meta]
        self.device = next((each for each in devices if each.type != "cpu"), devices[0] if devices else device)
        casting = [each.type for each in (self.device, device) if torch.is_autocast_enabled(each.type)]
        self._autocast = torch.get_autocast_dtype(casting[0]) if casting else None

    def loosened(self) -> Model:
        """The same model with its long axes free too, as far as it allows."""
        other = copy.copy(self)
        other.free = copy.deepcopy(self.free)
        other.free.loosen()
        if self._program is not None:  # its own checks would keep every size as it was exported
            other.given = self._program.module(check_guards=False)
            other.given.validate_inputs = False
            other.held = holdings(other.given)
        return other

    def function(self, replacements: Mapping[int, Any]) -> Callable[..., tuple[Any, ...]]:
        """A copy of the model on flat tensors. `replacements` stand in for the model's tensors of those `id`s."""
        modules = [part for module in self.held.modules.values() for part in module.modules()]
        model, *copies = shadows([self.given, *modules], replacements)
        training = {id(made): part.training and not _is_graph(part) for made, part in zip(copies, modules, strict=True)}
        for made, part in zip(copies, modules, strict=True) if self._may_train else ():
            vars(made)["training"] = part.training

        def run(*inputs: Any) -> tuple[Any, ...]:
            remaining = iter(inputs)
            arguments = _map_leaves(self._examples, lambda _: next(remaining))
            count = len(arguments) - len(self._keywords)
            with contextlib.ExitStack() as stack:
                if not self._may_train:
                    stack.enter_context(self._refusing_training(training))
                stack.enter_context(torch.jit.optimized_execution(False))
                if self._autocast is not None:
                    stack.enter_context(torch.autocast(self.device.type, self._autocast, cache_enabled=False))
                result = model(*arguments[:count], **dict(zip(self._keywords, arguments[count:], strict=True)))
            self.state |= holdings(model).state
            return self._flat(result)

        return run

    def _unpack(self, program: Any, examples: Sequence[object]) -> tuple[Any, Sequence[object]]:
        """The program's own examples serve if none are given. Its keyword arguments follow the others."""
        for node in program.graph.nodes:
            if "dropout" in str(node.target) and node.args[2:3] == (True,) and node.args[1]:
                raise ArgumentError(f"{self.name} was exported in training mode: call eval() and export it again")
        arguments, keywords = program.example_inputs or ((), {})
        own, self._keywords = [*arguments, *keywords.values()], [*keywords]
        if examples and own:
            given, count = [leaf for _, leaf in leaves(examples, _is_leaf)], len([*leaves(own, _is_leaf)])
            if len(given) != count:
                raise ArgumentError(f"{self.name} takes {count} tensors, not {len(given)}")
            if len(examples) != len(own):  # the program also has arguments that are no tensors, or they came flat
                examples = _map_leaves(own, lambda _: given.pop(0))
        return program.module(), examples or own

    def _flat(self, result: object) -> tuple[Any, ...]:
        def check(part: object) -> object:
            if part is None or isinstance(part, torch.Tensor):
                return part
            raise ArgumentError(
                f"{self.name} must return tensors, alone or in tuples, dicts and dataclasses, and it returns "
                f"{type(part).__name__}: compile a function that picks the tensors from its result"
            )

        if not (named := named_leaves([_map_leaves(result, check, check)], ["output"], _is_leaf)):
            check(())
        self.output_names = _names("output_names", self._output_names, [name for name, _ in named])
        return tuple(tensor for _, tensor in named)

    @contextlib.contextmanager
    def _refusing_training(self, training: Mapping[int, bool]) -> Iterator[None]:
        """Look at each module that this thread calls. One that is made on the spot, as in `nn.ReLU()(x)`, may pass."""
        thread = threading.get_ident()

        def check(module: Any, _: object) -> None:
            if threading.get_ident() != thread or _is_graph(module):
                return
            if training[id(module)] if id(module) in training else module.training and module.state_dict():
                raise ArgumentError(
                    f"{self.name} is in training mode (its {type(module).__name__} is), and a network only infers: "
                    "call eval() on the model first, or use compile_training"
                )

        with torch.nn.modules.module.register_module_forward_pre_hook(check):
            yield


def name_of(model: object) -> str:
    """What messages call a model."""
    model = getattr(model, "_orig_mod", model)
    is_path = isinstance(model, str | os.PathLike)
    name = os.path.basename(model) if is_path else getattr(model, "__name__", type(model).__name__)  # type: ignore[call-overload]
    return ascii(str(name))[1:-1]


def spec_of(tensor: Any) -> Spec:
    """The shape and type of a tensor, an array or a buffer."""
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


def _is_leaf(thing: object) -> bool:
    return isinstance(thing, Buffer | torch.Tensor | np.ndarray)


def _check_examples(examples: Sequence[object]) -> None:
    for number, example in enumerate(examples, 1):
        if not [*leaves(example, _is_leaf)]:
            raise ArgumentError(
                f"example {number} must be a buffer, a tensor or an array, or a tuple, dict or dataclass of them, not "
                f"{show(example)}: give other arguments to the model inside a function, and compile that"
            )


def _parameters(model: Any, count: int) -> list[str]:
    """The names of a model's first parameters, as far as it has some."""
    model, names = getattr(model, "_orig_mod", model), []
    with contextlib.suppress(TypeError, ValueError, AttributeError):  # a function that is not written in Python
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input_{number}" for number in range(len(names), count))][:count]


def _names(what: str, given: Any, own: Sequence[str]) -> tuple[str, ...]:
    names = own if given is None else given
    are_names = isinstance(names, list | tuple) and all(isinstance(each, str) and each.isprintable() for each in names)
    if not are_names or not len(set(names)) == len(names) == len(own):
        raise ArgumentError(f"{what} must list {len(own)} different names, one for each tensor, not {show(names)}")
    return tuple(names)


def _map_leaves(tree: Any, leaf: Callable[[Any], Any], other: Callable[[Any], Any] = lambda each: each) -> Any:
    if _is_leaf(tree):
        return leaf(tree)
    if (parts := branches(tree)) is None:
        return other(tree)
    parts = {name: _map_leaves(part, leaf, other) for name, part in parts.items()}
    if isinstance(tree, tuple | list):
        return getattr(type(tree), "_make", type(tree))(list(parts.values()))
    if isinstance(tree, Mapping):
        return parts
    made = copy.copy(tree)  # its __init__ may take other arguments than its fields, and it may be frozen
    for name, part in parts.items():
        object.__setattr__(made, name, part)
    return made


def _is_graph(module: Any) -> bool:
    """An exported module calls itself training, and refuses `eval()`. Its graph has settled the mode."""
    return isinstance(module, torch.fx.GraphModule) or type(module).__name__ == "GuardsFn"


def _load(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            names = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
            file.seek(0)
            if any(name.endswith("/constants.pkl") for name in names):
                return torch.jit.load(file, map_location="cpu").eval()
            if any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
                return torch.export.load(file)
    except OSError as error:
        raise ArgumentError(f"cannot read {path!r} ({error.strerror or error})") from None
    except Exception as error:
        raise ArgumentError(
            f"PyTorch {torch.__version__} cannot load {path!r} ({headline(error)}): copy or export it again"
        ) from error
    raise ArgumentError(
        f"{path!r} is cut short, or was not written by torch.export.save or torch.jit.save. For a checkpoint, load it "
        "into its model and pass that; for an ONNX file use gpu.onnx.compile, and for a saved network bridge.network"
    )
