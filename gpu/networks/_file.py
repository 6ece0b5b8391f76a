"""The saved network: a safetensors file, which docs/network-files.md describes. Its reader checks every field."""

from __future__ import annotations

import hashlib
import json
import os
import reprlib
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from .._dtypes import as_dtype, as_shape, whole_number
from .._errors import ArgumentError, CompileError
from .._files import replacing
from ..code._packed import Range, Relocation
from ..work._actions import Launch
from ..work._program import Program
from ..work._steps import Step
from ._code import FIRST_INPUT, SCRATCH, Compiled, NetworkCode, Obstacle, Spec, Weight

T = TypeVar("T")
Arrays: TypeAlias = Mapping[str, NDArray[Any]]

VERSION = 1
DTYPES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32", "int32": "I32",
    "uint64": "U64", "int64": "I64", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
}  # fmt: skip
"""The types that a network's kernels take, with their names in safetensors."""

_DESCRIPTION, _DIGEST = "vkcuda/network", "vkcuda/sha256"
_MAX_BYTES = 1 << 40
_POINTER = bytes(8)
_OTHER_FILES = {
    ".onnx": "pass it to gpu.onnx.compile",
    ".pt2": "pass it to gpu.torch.compile",
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "load it with PyTorch, and pass the model to gpu.torch.compile"),
}


def save(path: str | os.PathLike[str], code: NetworkCode, weights: Arrays) -> None:
    """Write a file whole, or leave what was there."""
    with replacing(_as_path(path)) as file:
        file.write(encode(code, weights))


def load(path: str | os.PathLike[str]) -> tuple[NetworkCode, Arrays]:
    """Read and check a file. Raises `ArgumentError`."""
    name = _as_path(path)
    try:
        if not stat.S_ISREG(os.stat(name).st_mode):
            raise ArgumentError(f"{name!r} is not a file: name one that Network.save wrote")
        _check_header(name)
        data = Path(name).read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {name!r} ({error.strerror})") from None
    return decode(data, repr(name))


def encode(code: NetworkCode, weights: Arrays) -> bytes:
    """A file's content. The cache leaves `weights` empty."""

    def spec(each: Spec) -> dict[str, object]:
        return {"shape": each.shape, "dtype": each.dtype.name}

    def launch(step: Any) -> dict[str, object]:
        return {
            "op": step.action.name,
            "kernel": numbers[step.action.kernel],
            "geometry": step.action.geometry,
            "arguments": step.data.hex(),
            "relocations": [{"at": r.at, **r.target._asdict(), "writes": r.writes} for r in step.relocations],
        }

    numbers = {each: number for number, each in enumerate(code.program.code)}
    description = {
        "version": VERSION,
        "name": code.name,
        "target": code.target,
        "inputs": [spec(each) for each in code.inputs],
        "outputs": [spec(each) for each in code.outputs],
        "weights": [{"name": w.name, **spec(w.spec), "order": w.order, "required": w.required} for w in code.weights],
        "scratch": code.scratch,
        "kernels": len(numbers),
        "launches": [launch(each) for each in code.program.steps],
        "obstacles": [each._asdict() for each in code.obstacles],
    }
    return seal(json.dumps(description).encode(), code.program.code, weights)


def seal(description: bytes, compiled: Sequence[Compiled], weights: Arrays) -> bytes:
    """Put the parts of a file together, with their digest."""
    parts = {_DESCRIPTION: description}
    for number, forms in enumerate(compiled):
        parts |= dict(zip(_names_of_kernel(number), forms, strict=True))
    arrays = {name: np.frombuffer(part, "u1") for name, part in parts.items()}
    arrays |= {name: np.asarray(array, order="C") for name, array in weights.items()}
    digest = _digest({name: array.reshape(-1).view("u1").data for name, array in arrays.items()})
    return safetensors.numpy.save(arrays | {_DIGEST: np.frombuffer(digest, "u1")})


def decode(data: bytes, origin: str, *, cached: bool = False) -> tuple[NetworkCode, Arrays]:
    """Check a file's content, and return its code and weights. A `cached` one has no weights, and maybe no launches."""
    try:
        tensors = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise _unreadable(origin, error) from None
    _check_names(tensors, origin)
    contents = {name: tensor["data"] for name, tensor in tensors.items()}
    try:
        description = json.loads(contents[_DESCRIPTION])
        version = _field(description, "version", int)
        if version == VERSION:
            if contents.pop(_DIGEST, None) != _digest(contents):
                raise ValueError("its checksum is wrong")
            code = _code(description, contents)
            if not (code.obstacles if cached and not code.launches else code.launches):
                raise ValueError("it has no launches")
            _check_launches(code)
            return code, {} if cached else {weight.name: _values(weight, tensors) for weight in code.weights}
    except (ValueError, RecursionError, CompileError) as error:
        raise ArgumentError(f"{origin} is damaged, so copy or save it again: {error}") from None
    raise ArgumentError(
        f"{origin} has version {reprlib.repr(version)} of the format, and this vkcuda reads version {VERSION}: "
        "update vkcuda, or compile and save the network again"
    )


def _check_header(name: str) -> None:
    """Refuse what is no saved network before reading all of it, since it may be larger than memory."""
    if call := _OTHER_FILES.get(Path(name).suffix.lower()):
        with open(name, "rb") as file:
            if file.read(9)[8:] != b"{":
                raise ArgumentError(f"{name!r} is a model, not a saved network: {call}")
    try:
        with safetensors.safe_open(name, "numpy") as tensors:
            _check_names(tensors.keys(), repr(name))
    except (safetensors.SafetensorError, MemoryError) as error:
        raise _unreadable(repr(name), error) from None


def _check_names(names: Collection[str], origin: str) -> None:
    if _DESCRIPTION not in names:
        raise ArgumentError(f"{origin} holds tensors, but no network: make one with gpu.torch.compile, and save that")


def _unreadable(origin: str, error: Exception) -> ArgumentError:
    return ArgumentError(f"{origin} is cut short, damaged or not a saved network ({error})")


def _as_path(path: object) -> str:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise ArgumentError(f"a network's file is given by its path, not by {reprlib.repr(path)}")
    return name


def _names_of_kernel(number: int) -> list[str]:
    return [f"vkcuda/{form}/{number}" for form in Compiled._fields]


def _digest(contents: Mapping[str, Any]) -> bytes:
    whole = hashlib.sha256()
    for name in sorted(contents):
        whole.update(hashlib.sha256(name.encode()).digest() + hashlib.sha256(contents[name]).digest())
    return whole.digest()


def _field(record: object, name: str, kind: type[T]) -> T:
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) is not kind:
        raise ValueError(f"{name!r} is missing, or is no {kind.__name__}")
    return value


def _number(record: object, name: str, most: int = _MAX_BYTES) -> int:
    return whole_number(_field(record, name, int), repr(name), 0, most)


def _numbers(record: object, name: str) -> tuple[int, ...]:
    return tuple(whole_number(each, f"each of {name!r}", 0, _MAX_BYTES) for each in _field(record, name, list))


def _text(record: object, name: str) -> str:
    text = _field(record, name, str)
    if not text.isprintable():
        raise ValueError(f"{name!r} is not printable")
    return text


def _each(record: object, name: str, read: Callable[[object], T]) -> tuple[T, ...]:
    return tuple(map(read, _field(record, name, list)))


def _code(description: object, contents: Mapping[str, bytes]) -> NetworkCode:
    kernels = [_names_of_kernel(number) for number in range(_number(description, "kernels", len(contents)))]
    if missing := [name for names in kernels for name in names if name not in contents]:
        raise ValueError(f"{missing[0]} is missing")
    compiled = [Compiled(*(bytes(contents[name]) for name in names)) for names in kernels]
    code = NetworkCode(
        _text(description, "name"),
        _each(description, "inputs", _spec),
        _each(description, "outputs", _spec),
        _each(description, "weights", _weight),
        _number(description, "target", 999),
        _number(description, "scratch"),
        Program(_each(description, "launches", lambda each: _launch(each, compiled))),
        _each(description, "obstacles", lambda each: Obstacle(_text(each, "op"), _text(each, "reason"))),
    )
    if len({weight.name for weight in code.weights}) < len(code.weights):
        raise ValueError("two weights have one name")
    if code.launches and len(code.program.code) < len(set(compiled)):
        raise ValueError("a kernel is never launched")
    return code


def _spec(record: object) -> Spec:
    dtype = _field(record, "dtype", str)
    if dtype not in DTYPES:
        raise ValueError(f"{reprlib.repr(dtype)} is not a type that networks take")
    spec = Spec(as_shape(_numbers(record, "shape")), as_dtype(dtype))
    if spec.nbytes > _MAX_BYTES:
        raise ValueError(f"no GPU holds a tensor of shape {spec.shape}")
    return spec


def _weight(record: object) -> Weight:
    weight = Weight(_text(record, "name"), _spec(record), _numbers(record, "order"), _field(record, "required", bool))
    if sorted(weight.order) != list(range(len(weight.spec.shape))):
        raise ValueError(f"the order of {weight.name} does not name each of its axes once")
    return weight


def _launch(record: object, compiled: Sequence[Compiled]) -> Step:
    geometry: Any = _numbers(record, "geometry")
    if len(geometry) != 7:
        raise ValueError("a geometry is not seven numbers")
    arguments = bytes.fromhex(_field(record, "arguments", str))
    relocations = _each(record, "relocations", _relocation)
    if (kernel := _number(record, "kernel")) >= len(compiled):
        raise ValueError(f"kernel {kernel} does not exist")
    return Step(Launch(compiled[kernel], _text(record, "op"), geometry), (), arguments, relocations)


def _relocation(record: object) -> Relocation:
    at, memory, start, size = (_number(record, name) for name in ("at", "memory", "start", "size"))
    return Relocation(at, Range(memory, start, size), _field(record, "writes", bool))


def _values(weight: Weight, tensors: Mapping[str, Any]) -> NDArray[Any]:
    tensor, (shape, dtype) = tensors.get(weight.name), weight.spec
    if tensor is None or (tuple(tensor["shape"]), tensor["dtype"]) != (shape, DTYPES[dtype.name]):
        raise ValueError(f"the weight {weight.name} is missing, or is not {weight.spec}")
    return np.frombuffer(tensor["data"], dtype).reshape(shape)


def _check_launches(code: NetworkCode) -> None:
    for number, (step, launch) in enumerate(zip(code.program.steps, code.launches, strict=True)):
        try:
            _check_launch(code, launch, step.data, step.relocations)
        except ValueError as error:
            raise ValueError(f"in launch {number} ({launch.name}), {error}") from None


def _check_launch(code: NetworkCode, launch: Launch, arguments: bytes, relocations: Sequence[Any]) -> None:
    kernel = code.kernels[launch.kernel]
    if kernel.stream_only:
        raise ValueError(f"the kernel cannot run in a queue: {kernel.stream_only}")
    kernel.geometry(launch.geometry[:3], launch.geometry[3:6], launch.geometry[6])
    if len(arguments) != kernel.size:
        raise ValueError(f"the kernel takes {kernel.size} bytes of arguments, not {len(arguments)}")
    places = {parameter.offset for parameter in kernel.parameters if parameter.size == len(_POINTER)}
    for at, (memory, start, size), writes, *_ in relocations:
        if at not in places or not arguments.startswith(_POINTER, at):
            raise ValueError(f"offset {at} of the arguments is no place for a pointer")
        places.remove(at)
        if memory >= len(code.memory_sizes) or not size or start + size > code.memory_sizes[memory]:
            raise ValueError(f"bytes {start:,} to {start + size:,} of memory {memory} are outside the network's memory")
        if writes and memory != SCRATCH and memory < FIRST_INPUT + len(code.inputs):
            raise ValueError("the kernel writes to a weight or an input")
