"""Raw pointers into the CUDA driver, for calls that are frequent or take a stream.

They cost less than cuda.bindings, and always read stream 0 as the legacy default, whatever cuda.bindings has been told
about per-thread streams.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from .._errors import UnavailableError
from .._libcuda import OLDEST_DRIVER, bindings

_LEGACY_STREAMS = 1


@functools.cache
def ffi() -> Any:
    """cffi's own C parser of types, which needs no pycparser."""
    import _cffi_backend

    return _cffi_backend.FFI()


def resolve(name: str, parameters: str, version: int = OLDEST_DRIVER) -> Callable[..., int] | None:
    """A raw pointer to `name` as it was in CUDA `version`, or None if the driver lacks it."""
    code, address, _ = bindings().cuGetProcAddress(name.encode(), version, _LEGACY_STREAMS)
    return None if code or not address else ffi().cast(f"int(*)({parameters})", int(address))


def _required(name: str, parameters: str) -> Callable[..., int]:
    function = resolve(name, parameters)
    if function is None:
        raise UnavailableError(f"the NVIDIA driver has no {name}: update it")
    return function


class Scratch(threading.local):
    """Each thread's own room for results and structs, since a raw call releases the GIL."""

    def __init__(self) -> None:
        self.word = ffi().new("uint64_t *")
        self.status = ffi().new("int *")
        self.word_and_status = self.word, self.status
        # A semaphore's signal and wait parameters are both 144 bytes, all zero but for the value that comes first.
        self.semaphore = ffi().new("uint64_t[18]")


class Raw:
    """Raw entry points. Handles and device pointers are passed as integers, and each call returns its CUresult."""

    def __init__(self) -> None:
        launch = "size_t, " + "unsigned, " * 7 + "size_t, void *"
        self.scratch = Scratch()
        self.cuCtxGetId = _required("cuCtxGetId", "size_t, uint64_t *")
        self.cuCtxPushCurrent = _required("cuCtxPushCurrent", "size_t")
        self.cuCtxPopCurrent = _required("cuCtxPopCurrent", "uint64_t *")
        self.cuCtxRecordEvent = resolve("cuCtxRecordEvent", "size_t, size_t", 12050)
        self.cuEventQuery = _required("cuEventQuery", "size_t")
        self.cuEventRecord = _required("cuEventRecord", "size_t, size_t")
        self.cuLaunchKernel = _required("cuLaunchKernel", launch + ", size_t")
        self.cuLaunchCooperativeKernel = _required("cuLaunchCooperativeKernel", launch)
        self.cuMemcpyAsync = _required("cuMemcpyAsync", "size_t, size_t, size_t, size_t")
        self.cuMemsetD8Async = _required("cuMemsetD8Async", "size_t, uint8_t, size_t, size_t")
        self.cuSignalSemaphores = _required("cuSignalExternalSemaphoresAsync", "size_t *, uint64_t *, unsigned, size_t")
        self.cuWaitSemaphores = _required("cuWaitExternalSemaphoresAsync", "size_t *, uint64_t *, unsigned, size_t")
        self.cuStreamGetId = _required("cuStreamGetId", "size_t, uint64_t *")
        self.cuStreamGetPriority = _required("cuStreamGetPriority", "size_t, int *")
        self.cuStreamIsCapturing = _required("cuStreamIsCapturing", "size_t, int *")
        self.cuStreamQuery = _required("cuStreamQuery", "size_t")
        self.cuStreamSynchronize = _required("cuStreamSynchronize", "size_t")
        self.cuStreamWaitEvent = _required("cuStreamWaitEvent", "size_t, size_t, unsigned")
        self.cuThreadExchangeStreamCaptureMode = _required("cuThreadExchangeStreamCaptureMode", "int *")


raw = functools.cache(Raw)
