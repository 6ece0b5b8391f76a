"""Vulkan by itself, CUDA kernels in its queues included. Nothing here needs a CUDA context."""

from ..code.shaders.arguments._descriptors import BindingInfo
from ._device import Device
from .driver._features import Requirements, requirements
from .driver._physical import DeviceInfo, devices
from .memory._buffer import Buffer
from .pipelines._cuda import CudaFunction, CudaModule
from .pipelines._pipeline import ComputePipeline
from .queues._queue import Queue
from .queues._semaphore import BinarySemaphore, Semaphore, TimelineSemaphore
from .steps._commands import CommandBuffer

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
