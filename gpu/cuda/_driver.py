"""The CUDA driver: loading it, calling it, and turning its codes into errors.

Set-up goes through cuda.bindings. Calls that are frequent or take a stream go through raw pointers, which cost less
and always read stream 0 as the legacy default, whatever cuda.bindings has been told about per-thread streams.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from .._errors import ContextLostError, CudaError, OutOfMemoryError, UnavailableError
from .._lifetime import check_usable

INVALID_VALUE = 1
NOT_READY = 600

_OLDEST_DRIVER = 12000  # the first with context and stream ids
_LEGACY_STREAMS = 1
_OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_NO_DEVICE = 100
_CONTEXT_IS_DESTROYED = 709
_STICKY = frozenset({214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})


@functools.cache
def bindings() -> Any:
    """`cuda.bindings.driver`, initialised. Failure is not remembered."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise UnavailableError(f"the cuda-bindings package cannot be imported: {error}") from error
    try:
        (code,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(f"the NVIDIA driver (libcuda) is not installed or cannot be loaded: {cause}") from error
    if code:
        hint = ": check CUDA_VISIBLE_DEVICES, and that a container was given a GPU" if code == _NO_DEVICE else ""
        raise UnavailableError(f"the NVIDIA driver did not start: cuInit returned {code.name}{hint}")
    code, version = driver.cuDriverGetVersion()
    if code or version < _OLDEST_DRIVER:
        raise UnavailableError(f"the NVIDIA driver offers CUDA version {version}: update it to 12.0 or later")
    return driver


def require() -> None:
    """Load the driver, or raise UnavailableError with the cause."""
    check_usable()
    bindings()


def driver_version() -> int:
    """The newest CUDA that the driver supports, as 1000 × major + 10 × minor."""
    require()
    return int(call("cuDriverGetVersion"))


def call(name: str, *args: object) -> Any:
    """Call the driver through cuda.bindings. Returns its one result, or a list of them."""
    try:
        code, *results = getattr(bindings(), name)(*args)
    except RuntimeError as error:
        raise UnavailableError(f"the NVIDIA driver is too old for {name}: {error}") from error
    if code:
        raise failure(name, int(code))
    return results[0] if len(results) == 1 else results


def check(name: str, code: int) -> None:
    """Raise for the result of a raw call."""
    if code:
        raise failure(name, code)


def failure(name: str, code: int) -> CudaError | OutOfMemoryError:
    """The error for a call that returned `code`."""
    try:
        meaning = bindings().CUresult(code).name
    except ValueError:
        meaning = "an unknown error"
    message = f"{name} returned {meaning} ({code})"
    if code == _OUT_OF_MEMORY:
        return OutOfMemoryError(message, name, code)
    if code in _STICKY:
        advice = "earlier GPU work faulted. The error is sticky, so the process must restart to use CUDA again"
        return ContextLostError(f"{message}: {advice}", name, code)
    if code == _CONTEXT_IS_DESTROYED:
        return ContextLostError(f"{message}: the context was reset or destroyed, so open a new one", name, code)
    if code == _NOT_INITIALIZED:
        message += ": CUDA does not survive a fork, so start workers with multiprocessing's 'spawn' method"
    return CudaError(message, name, code)


@functools.cache
def ffi() -> Any:
    """cffi's own C parser of types, which needs no pycparser."""
    import _cffi_backend

    return _cffi_backend.FFI()


def resolve(name: str, parameters: str, version: int = _OLDEST_DRIVER) -> Callable[..., int] | None:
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
