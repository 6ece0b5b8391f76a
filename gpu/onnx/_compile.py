"""`gpu.onnx.compile`: matches examples to a file's inputs, and hands the translated model to `gpu.torch.compile`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from .._dtypes import DType, as_dtype
from .._errors import ArgumentError, UnsupportedError, show
from .._host import as_host_array
from ..interop._bridge import Bridge
from ..interop.memory._buffer import Buffer
from ..interop.networks._network import Network
from ..networks._targets import TARGETS
from ..torch._compile import compile as compile_module
from ..torch._compile import device_of
from ..torch._shipping import export as export_module
from ._reading import ModelFile, Port
from ._steps import Translated, Value
from ._translate import Translator
from .ops import Refusal, torch_type

_FLOATS = {1: "float32", 10: "float16", 11: "float64", 16: "bfloat16"}
"""By ONNX's numbers for them."""


def compile(
    bridge: Bridge,
    model: str | os.PathLike[str] | onnx.ModelProto,
    /,
    *examples: object,
    dtype: object = None,
    constants: Mapping[str, object] | None = None,
    fixed_sizes: bool = False,
    label: str | None = None,
) -> Network:
    """Make a `gpu.Network` of an ONNX model. The lowering is provisional, as that of `gpu.torch.compile` is.

    Args:
        model: A file's path, or what `onnx.load` gives.
        examples: A buffer, tensor or array for each input, in the file's order or in one dict by name. Only their
            shapes and dtypes count. A file whose sizes are all fixed needs none.
        dtype: float16 or bfloat16, in which a float32 model then computes its products and gives its outputs. Its
            inputs may have that type or float32.
        constants: Values for inputs that never change, by name. The network does not take these inputs. One that
            decides a shape or a branch must be given here.
        fixed_sizes: Compile for the examples' sizes alone. Otherwise the sizes that the file leaves open stay free,
            wherever the model allows it.

    Raises:
        ArgumentError: The file is damaged or names data outside its folder, or an example does not fit it.
        CompileError: A node cannot take the shapes that the examples lead to.
        UnsupportedError: An op is not covered. The message names it and its node.
    """
    if not isinstance(bridge, Bridge):
        raise ArgumentError(f"gpu.onnx.compile takes a bridge and then the model, not a {type(bridge).__name__}")
    module, given, options = translate(ModelFile(model), examples, dtype, constants, fixed_sizes)
    device = device_of(bridge)
    with torch.autocast(device.type, enabled=False):  # the file and `dtype` say what the types are
        return compile_module(bridge, module.to(device), *given, **options, label=label)


def export(
    path: str | os.PathLike[str],
    model: str | os.PathLike[str] | onnx.ModelProto,
    /,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dtype: object = None,
    constants: Mapping[str, object] | None = None,
    fixed_sizes: bool = False,
    targets: Sequence[str] = TARGETS,
) -> None:
    """Write a file for `Bridge.network` or `gpu.export_c`, with no GPU. See `compile` and `gpu.torch.export`.

    Args:
        shapes: A typical shape for each input whose sizes the file leaves open, by name.
        dtype: As for `compile`. Inputs of float32 then have this type too.
    """
    file, shapes = ModelFile(model), dict(shapes or {})
    skipped = {*(constants or ()), *(each.name for each in file.model.graph.initializer)}
    ports = [file.port(each) for each in file.model.graph.input if each.name not in skipped]
    if unknown := shapes.keys() - {port.name for port in ports}:
        raise ArgumentError(f"{file.name} has no input {show(min(unknown))}: it takes {', '.join(map(str, ports))}")
    examples = {}
    for port in ports:
        if port.name not in shapes and (port.shape is None or port.free_axes):
            raise ArgumentError(f"{file.name} takes {port}: give a typical shape for it, in shapes= or with --shape")
        kind = as_dtype(dtype) if dtype is not None and port.dtype == np.float32 else port.dtype
        examples[port.name] = np.broadcast_to(np.zeros((), kind), np.array(shapes.get(port.name, port.shape), int))
    module, given, options = translate(file, [examples], dtype, constants, fixed_sizes)
    with torch.autocast("cpu", enabled=False):
        export_module(path, module, *given, **options, targets=targets)


def translate(
    file: ModelFile,
    examples: Sequence[object],
    dtype: object,
    constants: Mapping[str, object] | None,
    fixed_sizes: bool,
) -> tuple[Translated, list[Any], dict[str, Any]]:
    """The model as a module of PyTorch's, an example for each input that remains, and their names and free sizes."""
    if not isinstance(constants, Mapping | None):
        raise ArgumentError(f"constants is a dict from inputs' names to their values, not {show(constants)}")
    graph, narrow = file.model.graph, None if dtype is None else _narrow_type(file, as_dtype(dtype))
    ports = {each.name: file.port(each) for each in graph.input}
    fixed = {name: _constant(file, ports, name, value) for name, value in (constants or {}).items()}
    given = _match(file, [port for port in ports.values() if port.name not in fixed], examples)
    inputs = {name: _input(file, ports[name], example, narrow) for name, example in given.items()}
    axes = _free_axes([] if fixed_sizes else [(ports[name], example.shape) for name, example in given.items()])
    translator = Translator(file, None if narrow is None else torch_type(narrow), bool(axes))
    with torch.no_grad(), torch.inference_mode(False):
        outputs = translator.outputs(inputs | fixed)
    module = Translated(translator.steps, [*inputs.values()], outputs)
    module.__name__ = "the ONNX model" if file.path is None else file.path.name
    names = {"input_names": [*given], "output_names": [each.name for each in graph.output]}
    return module, [*given.values()], names | {"dynamic_shapes": axes or None}


def _free_axes(inputs: Sequence[tuple[Port, Sequence[int]]]) -> dict[str, dict[int, str]]:
    """The name of each free size, by input and axis. Some exporters give unrelated sizes one name, such as "None"."""
    lengths: dict[str, int] = {}
    found: dict[str, dict[int, str]] = {}
    for port, shape in inputs:
        for axis, name in enumerate(port.shape or ["?"] * len(shape)):
            if isinstance(name, str) and shape[axis]:
                is_shared = (
                    name.isidentifier() and name != "None" and lengths.setdefault(name, shape[axis]) == shape[axis]
                )
                found.setdefault(port.name, {})[axis] = name if is_shared else f"{port.name}.shape[{axis}]"
    return found


def _narrow_type(file: ModelFile, dtype: DType) -> DType | None:
    """The type that float32 becomes, or None if the model has `dtype` already."""
    if dtype.name not in ("float16", "bfloat16", "float32"):
        raise ArgumentError(f"dtype must be float16, bfloat16 or float32, not {dtype}")
    graph = file.model.graph
    weights = {each.data_type for each in graph.initializer if len(each.dims) > 1} & _FLOATS.keys()
    own = {
        _FLOATS[each] for each in weights or {each.type.tensor_type.elem_type for each in graph.input} & _FLOATS.keys()
    }
    if own and not own & {"float32", dtype.name}:
        raise ArgumentError(f"dtype converts a float32 model, and {file.name} is {min(own)}: leave dtype out")
    return None if dtype == np.float32 or own == {dtype.name} else dtype


def _match(file: ModelFile, ports: Sequence[Port], examples: Sequence[object]) -> dict[str, Any]:
    """An input that has a stored value is a weight, unless it is given by name."""
    stored = {each.name for each in file.model.graph.initializer}
    needed = [port for port in ports if port.name not in stored]
    takes = f"{file.name} takes {', '.join(map(str, needed)) or 'no inputs'}"
    if len(examples) == 1 and isinstance(named := examples[0], Mapping):
        if not {port.name for port in needed} <= named.keys() <= {port.name for port in ports}:
            raise ArgumentError(f"{takes}, and the examples are for {show([*named])}")
        return {port.name: named[port.name] for port in ports if port.name in named}
    if not examples and all(port.shape is not None and not port.free_axes for port in needed):
        examples = [np.broadcast_to(np.zeros((), port.dtype), np.array(port.shape, int)) for port in needed]
    if len(examples) != len(needed):
        raise ArgumentError(f"{takes}: give an example for each, not {len(examples)}")
    return {port.name: example for port, example in zip(needed, examples, strict=True)}


def _input(file: ModelFile, port: Port, example: object, narrow: DType | None) -> Value:
    if not isinstance(example, Buffer | torch.Tensor | np.ndarray):
        raise ArgumentError(
            f"the example for {show(port.name)} must be a buffer, a tensor or an array, not {show(example)}"
        )
    try:
        torch_type(port.dtype)
    except Refusal as refusal:
        raise UnsupportedError(f"in {file.name}, the input {show(port.name)} {refusal}") from None
    shape, dtype = tuple(example.shape), as_dtype(example.dtype)
    may_be_narrow = port.dtype == np.float32 and dtype.name in ("float16", "bfloat16")
    if not port.fits(shape) or not (dtype == port.dtype or (may_be_narrow and narrow is not None and dtype == narrow)):
        advice = f": pass dtype={dtype.name!r} to convert the model" if may_be_narrow and port.fits(shape) else ""
        raise ArgumentError(f"{file.name} takes {port}, and the example is {shape} {dtype}{advice}")
    return Value(torch.empty(shape, dtype=torch_type(dtype), device="meta"), frozenset([port.name]))


def _constant(file: ModelFile, ports: Mapping[str, Port], name: str, value: object) -> NDArray[Any]:
    if name not in ports:
        raise ArgumentError(f"{file.name} has no input {show(name)} to make constant: it has {show([*ports])}")
    port, array = ports[name], as_host_array(value.numpy() if isinstance(value, Buffer) else value)
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype)
    is_same = (
        np.array_equal(np.isinf(converted), np.isinf(array))
        if "float" in port.dtype.name
        else (converted == array).all()
    )
    if not port.fits(array.shape) or not is_same:
        raise ArgumentError(f"{file.name} takes {port}, which cannot be {show(value)}")
    return converted
