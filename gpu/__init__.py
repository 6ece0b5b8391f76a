"""Vulkan and CUDA on the same memory. Start with `gpu.Bridge`.

Names load on first use, so importing this costs next to nothing and starts no driver.
"""

import typing as _typing
from importlib import import_module as _import_module

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from . import cuda as cuda
    from . import onnx as onnx
    from . import slangpy as slangpy
    from . import testing as testing
    from . import torch as torch
    from . import vk as vk
    from ._array import Operand
    from ._dtypes import ShapeLike
    from ._errors import (
        ArgumentError,
        ClosedError,
        CompileError,
        ContextLostError,
        CudaError,
        DeviceLostError,
        DriverError,
        Error,
        KernelError,
        OutOfMemoryError,
        UnavailableError,
        UnsupportedError,
        ValidationError,
        VulkanError,
        WaitTimeoutError,
    )
    from ._handles import HandleKind
    from ._live_objects import LiveObject, live_objects
    from ._pictures import Layout
    from .code._packed import Param, param
    from .code.cuda._module import CompileOptions
    from .code.cuda._report import CompiledModule, KernelInfo, compile
    from .export._export import export_c
    from .interop._bridge import Bridge
    from .interop._routes import Route
    from .interop.kernels._module import Function, Module
    from .interop.memory._buffer import Buffer
    from .interop.memory._exported import Exported
    from .interop.memory._image import Image
    from .interop.memory._pointers import Pointers
    from .interop.memory._pool import MemoryKind
    from .interop.memory._wrapping import BorrowedMemory
    from .interop.networks._network import Network
    from .interop.order._lending import Loan
    from .interop.recording._handoff import Handoff
    from .interop.recording._inline import InlineRecording
    from .interop.recording._recording import Recording
    from .vk.memory._image import Texture
    from .vk.memory._sampler import Sampler
    from .vk.pipelines._graphics import Pipeline
    from .vk.queues._timeline import Submission
    from .window._input import Input
    from .window._window import Window

_HOMES = {
    "._array": ["Operand"],
    "._dtypes": ["ShapeLike"],
    "._handles": ["HandleKind"],
    "._live_objects": ["LiveObject", "live_objects"],
    "._pictures": ["Layout"],
    ".code._packed": ["Param", "param"],
    ".code.cuda._module": ["CompileOptions"],
    ".code.cuda._report": ["CompiledModule", "KernelInfo", "compile"],
    ".export._export": ["export_c"],
    ".interop._bridge": ["Bridge"],
    ".interop._routes": ["Route"],
    ".interop.memory._pointers": ["Pointers"],
    ".interop.memory._pool": ["MemoryKind"],
    ".interop.recording._inline": ["InlineRecording"],
    ".interop.memory._buffer": ["Buffer"],
    ".interop.memory._exported": ["Exported"],
    ".interop.networks._network": ["Network"],
    ".interop.recording._handoff": ["Handoff"],
    ".interop.memory._image": ["Image"],
    ".interop.order._lending": ["Loan"],
    ".interop.kernels._module": ["Function", "Module"],
    ".interop.recording._recording": ["Recording"],
    ".interop.memory._wrapping": ["BorrowedMemory"],
    ".vk.pipelines._graphics": ["Pipeline"],
    ".vk.memory._image": ["Texture"],
    ".vk.memory._sampler": ["Sampler"],
    ".vk.queues._timeline": ["Submission"],
    ".window._input": ["Input"],
    ".window._window": ["Window"],
}
_SUBMODULES = ("cuda", "onnx", "slangpy", "testing", "torch", "vk")

__all__ = [
    "ArgumentError",
    "BorrowedMemory",
    "Bridge",
    "Buffer",
    "ClosedError",
    "CompileError",
    "CompileOptions",
    "CompiledModule",
    "ContextLostError",
    "CudaError",
    "DeviceLostError",
    "DriverError",
    "Error",
    "Exported",
    "Function",
    "HandleKind",
    "Handoff",
    "Image",
    "InlineRecording",
    "Input",
    "KernelError",
    "KernelInfo",
    "Layout",
    "LiveObject",
    "Loan",
    "MemoryKind",
    "Module",
    "Network",
    "Operand",
    "OutOfMemoryError",
    "Param",
    "Pipeline",
    "Pointers",
    "Recording",
    "Route",
    "Sampler",
    "ShapeLike",
    "Submission",
    "Texture",
    "UnavailableError",
    "UnsupportedError",
    "ValidationError",
    "VulkanError",
    "WaitTimeoutError",
    "Window",
    "compile",
    "export_c",
    "live_objects",
    "param",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), "._errors")
        globals()[name] = value = getattr(_import_module(home, __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "cuda", "vk"]
