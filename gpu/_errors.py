"""Every exception that the library raises."""

from __future__ import annotations

import reprlib

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


def show(value: object) -> str:
    """A short form of any value, however large or deep, for a message."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"of {value.bit_length()} bits"
    return _SHORT.repr(value)


class Error(Exception):
    """The base of every vkcuda error."""


class UnavailableError(Error):
    """This machine lacks something: a driver, a device, an extension or a compiler."""


class UnsupportedError(Error):
    """The chosen route cannot run this."""


class ClosedError(Error):
    """An object was used after it was closed, in a forked child, or after the interpreter began to exit."""


class ArgumentError(Error, ValueError):
    """A call was refused because of what it was given. Nothing was changed."""


class WaitTimeoutError(Error, TimeoutError):
    """A host wait ran out of time. The work itself goes on."""


class ValidationError(Error):
    """A Vulkan layer reported incorrect use."""


class KernelError(Error):
    """A kernel on the cpu route trapped, failed an assertion, could never pass a barrier, or failed the sanitizer."""


class CompileError(Error):
    """A kernel or shader did not build or load.

    Attributes:
        file (str | None): The file of the first error, where the log names one.
        line (int | None): Its line.
        log (str): All that the compiler said.
    """

    def __init__(self, message: str, file: str | None = None, line: int | None = None, log: str = "") -> None:
        super().__init__(message)
        self.file = file
        self.line = line
        self.log = log


class DriverError(Error):
    """A driver call failed.

    Attributes:
        call (str): The function's name.
        code (int): What it returned.
    """

    def __init__(self, message: str, call: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.call = call
        self.code = code


class VulkanError(DriverError):
    """A Vulkan call failed; `code` is its VkResult."""


class CudaError(DriverError):
    """A CUDA call failed; `code` is its CUresult."""


class OutOfMemoryError(DriverError, MemoryError):
    """Either driver ran out of memory."""


class DeviceLostError(VulkanError):
    """The Vulkan device is gone. Closing still works."""


class ContextLostError(CudaError):
    """The CUDA context was reset or destroyed, or holds a sticky error. Closing still works."""
