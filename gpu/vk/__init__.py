"""Vulkan by itself, CUDA kernels in its queues included. Nothing here needs a CUDA context."""

from ..code.shaders._descriptors import BindingInfo
from ._buffer import Buffer
from ._commands import CommandBuffer
from ._cuda import CudaFunction, CudaModule
from ._device import Device
from ._features import Requirements, requirements
from ._physical import DeviceInfo, devices
from ._pipeline import ComputePipeline
from ._queue import Queue
from ._semaphore import BinarySemaphore, Semaphore, TimelineSemaphore

__all__ = [
    "BinarySemaphore",
    "BindingInfo",
    "Buffer",
    "CommandBuffer",
    "ComputePipeline",
    "CudaFunction",
    "CudaModule",
    "Device",
    "DeviceInfo",
    "Queue",
    "Requirements",
    "Semaphore",
    "TimelineSemaphore",
    "devices",
    "requirements",
]
