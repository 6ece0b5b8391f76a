"""Reads an ONNX file, and the tensors that it holds or keeps in files beside it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from .._dtypes import DType
from .._errors import ArgumentError, UnsupportedError, show
from ..torch._model import headline

_LFS_POINTER = b"version https://git-lfs"
_ZIP = b"PK\x03\x04"


class Port(NamedTuple):
    """An input, as the file declares it."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None
    """A size that is free has its name here, or "?". None if not even the number of axes is given."""

    @property
    def free_axes(self) -> list[int]:
        """Those whose size the file leaves open."""
        return [axis for axis, size in enumerate(self.shape or ()) if isinstance(size, str)]

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether the input may have this shape."""
        own = shape if self.shape is None else self.shape
        return len(own) == len(shape) and all(isinstance(a, str) or a == b for a, b in zip(own, shape, strict=True))

    def __str__(self) -> str:
        return f"{show(self.name)} of {'any shape and' if self.shape is None else self.shape} {self.dtype}"


class ModelFile:
    """A parsed file. A tensor's data is read when it is asked for."""

    def __init__(self, source: object) -> None:
        """`source` is a path, or a `ModelProto`."""
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.name = "the model" if self.path is None else repr(str(self.path))
        if self.path is None and not isinstance(source, onnx.ModelProto):
            raise ArgumentError(f"an ONNX model is a file's path or an onnx.ModelProto, not a {type(source).__name__}")
        model: Any = source if self.path is None else self._parse(self.path)
        self.model = model
        if not self.model.opset_import or not self.model.graph.output:
            raise self.damaged("it has no outputs or no opset")
        for name in (each.name for each in (*self.model.graph.input, *self.model.graph.output)):
            if not isinstance(name, str) or not name:  # protobuf gives bytes where text is not UTF-8
                raise self.damaged(f"an input or an output is named {show(name)}")

    def damaged(self, reason: str) -> ArgumentError:
        """The error for a file that breaks the format's rules."""
        return ArgumentError(
            f"{self.name} is cut short, damaged or no ONNX model, since {reason}: copy or export it again"
        )

    def port(self, info: Any) -> Port:
        """What the graph says of one of its inputs."""
        if not info.type.HasField("tensor_type"):
            raise UnsupportedError(
                f"the input {show(info.name)} of {self.name} is no tensor, and networks take tensors"
            )
        tensor = info.type.tensor_type
        if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
            raise self.damaged(f"its input {show(info.name)} has no known type")
        shape = tuple(
            each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or "?"
            for each in tensor.shape.dim
        )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return Port(info.name, dtype, shape if tensor.HasField("shape") else None)

    def array(self, tensor: Any) -> NDArray[Any]:
        """The values of a `TensorProto`."""
        try:
            if onnx.external_data_helper.uses_external_data(tensor):
                data = self._external_data(onnx.external_data_helper.ExternalDataInfo(tensor))
                whole = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
                return np.asarray(onnx.numpy_helper.to_array(whole))
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        except ArgumentError:
            raise
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise self.damaged(f"its tensor {show(tensor.name)} cannot be read ({headline(error)})") from None

    def in_order(self, graph: Any, outputs: Sequence[str]) -> list[Any]:
        """The nodes of a graph or a function that `outputs` depend on, each after those that it reads from."""
        nodes = list(graph.node)
        makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
        if len(makers) < sum(bool(name) for node in nodes for name in node.output):
            raise self.damaged("two of its nodes give the same value")
        needs: dict[int, list[int]] = {}
        waiting = [makers[name] for name in outputs if name in makers]
        while waiting:
            if (number := waiting.pop()) not in needs:
                needs[number] = [makers[name] for name in _reads(nodes[number]) if name in makers]
                waiting += needs[number]
        if all(other < number for number in needs for other in needs[number]):
            return [nodes[number] for number in sorted(needs)]  # the exporter's order keeps intermediates short-lived
        try:
            return [nodes[number] for number in TopologicalSorter(needs).static_order()]
        except CycleError:
            raise self.damaged("its nodes form a cycle") from None

    def _parse(self, path: Path) -> Any:
        if not os.path.isfile(path):
            raise ArgumentError(f"{self.name} is not a file: name an ONNX model")
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ArgumentError(f"cannot read {self.name} ({error.strerror})") from None
        if data.startswith(_LFS_POINTER):
            raise ArgumentError(f"{self.name} is a Git LFS pointer, not the model itself: run `git lfs pull`")
        if data.startswith(_ZIP):
            raise ArgumentError(f"{self.name} is a zip archive: unpack it, or use gpu.torch.compile if it is PyTorch's")
        try:
            return onnx.load_model_from_string(data)
        except DecodeError:
            raise self.damaged("it does not parse") from None

    def _external_data(self, info: Any) -> bytes:
        """ONNX's own reader refuses links, which are how model hubs and package installers keep files."""
        keeps = f"{self.name} keeps weights in {show(info.location)}"
        if self.path is None:
            raise ArgumentError(f"{keeps}, which it has not loaded: pass the file's path")
        location = Path(info.location)
        source = Path(os.path.realpath(self.path.parent / location))
        # A hub's cache links both a model and its data into one other folder, so that folder counts too.
        is_linked_alike = (
            source.parent == self.path.resolve().parent and not location.anchor and ".." not in location.parts
        )
        if not source.is_relative_to(self.path.parent.resolve()) and not is_linked_alike:
            raise ArgumentError(
                f"{keeps}, which is outside its folder and is not read: save it with its data beside it"
            )
        if not source.is_file():
            raise ArgumentError(f"{keeps}, which is missing: put it beside the model")
        start, size = info.offset or 0, source.stat().st_size
        with source.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ArgumentError(f"{keeps}, which is a Git LFS pointer: run `git lfs pull`")
            if start + (info.length or 0) > size:
                raise ArgumentError(f"{keeps}, which is cut short at {size:,} bytes: copy it again")
            file.seek(start)
            return file.read(info.length)


def _reads(node: Any) -> Iterator[str]:
    """A node's inputs, and the names that its branches use, which may be of the enclosing graph."""
    yield from node.input
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in _reads(inner))
        yield from (output.name for output in attribute.g.output)
