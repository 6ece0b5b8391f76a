"""The saved network: a safetensors file, which docs/network-files.md describes. Its reader checks every field."""

from __future__ import annotations

import hashlib
import json
import os
import reprlib
import stat
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from .._errors import ArgumentError, CompileError
from .._files import replacing
from ._checks import check_code
from ._code import DTYPES, Compiled, NetworkCode, Weight
from ._description import VERSION, describe, field, from_version_1, number, read

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Builds: TypeAlias = Sequence[NetworkCode]
"""One network, lowered for each of its targets."""

_DESCRIPTION, _DIGEST = "vkcuda/network", "vkcuda/sha256"
_OTHER_FILES = {
    ".onnx": "pass it to gpu.onnx.compile",
    ".pt2": "pass it to gpu.torch.compile",
    **dict.fromkeys(
        (".pt", ".pth", ".ckpt", ".ts", ".torchscript"),
        "pass TorchScript to gpu.torch.compile, or load a checkpoint into its model and pass that",
    ),
}


def save(path: str | os.PathLike[str], builds: Builds, weights: Arrays) -> None:
    """Write a file whole, or leave what was there."""
    with replacing(as_path(path)) as file:
        file.write(encode(builds, weights))


def load(path: str | os.PathLike[str]) -> tuple[Builds, Arrays]:
    """Read and check a file. Raises `ArgumentError`."""
    name = as_path(path)
    try:
        if not stat.S_ISREG(os.stat(name).st_mode):
            raise ArgumentError(f"{name!r} is not a file: name one that Network.save wrote")
        _check_header(name)
        data = Path(name).read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {name!r} ({error.strerror})") from None
    return decode(data, repr(name))


def encode(builds: Builds, weights: Arrays) -> bytes:
    """A file's content. The cache leaves `weights` empty."""
    kernels = list(dict.fromkeys(each for code in builds for each in code.program.code))
    return seal(json.dumps(describe(builds, kernels)).encode(), kernels, weights)


def seal(description: bytes, compiled: Sequence[Compiled], weights: Arrays) -> bytes:
    """Put the parts of a file together, with their digest."""
    parts = {_DESCRIPTION: description}
    for index, forms in enumerate(compiled):
        parts |= dict(zip(_names_of_kernel(index), forms, strict=True))
    arrays = {name: np.frombuffer(part, "u1") for name, part in parts.items()}
    arrays |= {name: np.asarray(array, order="C") for name, array in weights.items()}
    digest = _digest({name: array.reshape(-1).view("u1").data for name, array in arrays.items()})
    return safetensors.numpy.save(arrays | {_DIGEST: np.frombuffer(digest, "u1")})


def decode(data: bytes, origin: str, *, cached: bool = False) -> tuple[Builds, Arrays]:
    """Check a file's content, and return its code and weights. A `cached` one has no weights, and maybe no launches."""
    try:
        tensors = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise _unreadable(origin, error) from None
    _check_names(tensors, origin)
    contents = {name: tensor["data"] for name, tensor in tensors.items()}
    try:
        description = json.loads(contents[_DESCRIPTION])
        version = field(description, "version", int)
        if 1 <= version <= VERSION:
            if contents.pop(_DIGEST, None) != _digest(contents):
                raise ValueError("its checksum is wrong")
            builds = _builds(from_version_1(description) if version == 1 else description, contents, cached)
            return builds, {} if cached else {weight.name: _values(weight, tensors) for weight in builds[0].weights}
    except (ValueError, RecursionError, ZeroDivisionError, CompileError) as error:
        raise ArgumentError(f"{origin} is damaged, so copy or save it again: {error}") from None
    raise ArgumentError(
        f"{origin} has version {reprlib.repr(version)} of the format, and this vkcuda reads up to version {VERSION}: "
        "update vkcuda, or compile and save the network again"
    )


def _builds(description: object, contents: Mapping[str, bytes], cached: bool) -> Builds:
    parts = [_names_of_kernel(each) for each in range(number(description, "kernels", len(contents)))]
    if missing := [name for names in parts for name in names if name not in contents]:
        raise ValueError(f"{missing[0]} is missing")
    kernels = [Compiled(*(bytes(contents[name]) for name in names)) for names in parts]
    builds = read(description, kernels)
    if not builds or not all(cached or code.launches for code in builds):
        raise ValueError("it has no launches")
    if set(kernels).difference(*(code.program.code for code in builds)):
        raise ValueError("a kernel is never launched")
    for code in builds:
        check_code(code)
    return builds


def _check_header(name: str) -> None:
    """Refuse what is no saved network before reading all of it, since it may be larger than memory."""
    with open(name, "rb") as file:
        head = file.read(9)
    call = _OTHER_FILES.get(Path(name).suffix.lower())
    if head[8:] != b"{" and (call := call or (_OTHER_FILES[".pt"] if head.startswith(b"PK\3\4") else None)):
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


def as_path(path: object) -> str:
    """Raises `ArgumentError` for what cannot name a file."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise ArgumentError(f"a network's file is given by its path, not by {reprlib.repr(path)}")
    return name


def _names_of_kernel(index: int) -> list[str]:
    return [f"vkcuda/{form}/{index}" for form in Compiled._fields]


def _digest(contents: Mapping[str, Any]) -> bytes:
    whole = hashlib.sha256()
    for name in sorted(contents):
        whole.update(hashlib.sha256(name.encode()).digest() + hashlib.sha256(contents[name]).digest())
    return whole.digest()


def _values(weight: Weight, tensors: Mapping[str, Any]) -> NDArray[Any]:
    tensor, (shape, dtype) = tensors.get(weight.name), weight.spec
    if tensor is None or (tuple(tensor["shape"]), tensor["dtype"]) != (shape, DTYPES[dtype.name]):
        raise ValueError(f"the weight {weight.name} is missing, or is not {weight.spec}")
    return np.frombuffer(tensor["data"], dtype).reshape(shape)
