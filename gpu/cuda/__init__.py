"""CUDA by itself: contexts, streams, memory, modules, and what other APIs share with them. Needs no Vulkan."""

from .._libcuda import driver_version
from ._all import ContextSet, open_all
from ._context import Context
from ._device import DeviceInfo, devices, primary_context_is_active
from ._external import ExternalMemory, ExternalSemaphore
from ._host import HostMemory
from ._memory import Memory
from ._module import Function, JitOptions, Module
from ._stream import Event, Stream

__all__ = [
    "Context",
    "ContextSet",
    "DeviceInfo",
    "Event",
    "ExternalMemory",
    "ExternalSemaphore",
    "Function",
    "HostMemory",
    "JitOptions",
    "Memory",
    "Module",
    "Stream",
    "devices",
    "driver_version",
    "open_all",
    "primary_context_is_active",
]
