"""Operating-system handles to shared memory and semaphores: their kinds, and who closes them.

| Kind           | An export gives                      | A successful import | A failed import |
|----------------|--------------------------------------|---------------------|-----------------|
| descriptor     | a new descriptor each time           | takes it            | may take it     |
| NT handle      | a handle, once only for each object  | leaves it           | leaves it       |
| KMT handle     | a name that holds nothing            | nothing to close    | nothing to close|

NVIDIA's Vulkan driver closes the descriptor in some failed imports, and closing it again could hit another thread's
file. So imports take turns, use a number that nothing else is likely to get, and close it only if it is still theirs.
"""

from __future__ import annotations

import enum
import operator
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ._errors import ArgumentError, UnavailableError
from ._lifetime import new_lock

_OUT_OF_THE_WAY = 900
_importing = new_lock()


class HandleKind(enum.Enum):
    """What an exported handle is. All but `FD` exist on Windows only, and are provisional.

    Attributes:
        FD: An opaque file descriptor.
        WIN32: An opaque NT handle.
        WIN32_KMT: An opaque KMT handle, which is a global name that holds nothing.
        D3D11: The NT handle of a Direct3D 11 resource or fence.
        D3D11_KMT: The KMT handle of a Direct3D 11 resource.
    """

    FD = "fd"
    WIN32 = "win32"
    WIN32_KMT = "win32-kmt"
    D3D11 = "d3d11"
    D3D11_KMT = "d3d11-kmt"


def on_windows() -> bool:
    """Whether Win32 handles exist here."""
    return sys.platform == "win32"


def native_kind() -> HandleKind:
    """The kind that this platform's drivers export."""
    return HandleKind.WIN32 if on_windows() else HandleKind.FD


def close_handle(handle: int, kind: HandleKind) -> None:
    """Close a handle that is ours."""
    if kind is HandleKind.FD:
        os.close(handle)
    elif kind in (HandleKind.WIN32, HandleKind.D3D11):
        _winapi().CloseHandle(handle)


@contextmanager
def exported(handle: int, kind: HandleKind) -> Iterator[int]:
    """Close a freshly exported handle when the block ends."""
    try:
        yield handle
    finally:
        close_handle(handle, kind)


def import_with(handle: int, kind: HandleKind, call: Callable[[int], object]) -> None:
    """Give `call` the value for a driver's import. As a context manager, an interrupt could leave the lock held.

    The caller keeps `handle` whatever happens: a descriptor is duplicated, and the copy closed only on failure.
    """
    if (kind is HandleKind.FD) == on_windows():
        raise UnavailableError(f"handles of kind {kind.value!r} do not exist on {sys.platform}")
    try:
        handle = operator.index(handle)
    except TypeError:
        raise ArgumentError(f"a handle must be an integer, not {type(handle).__name__}") from None
    if kind is not HandleKind.FD:
        if not handle:
            raise ArgumentError("the handle is null")
        call(handle)
        return
    with _importing:
        copy = duplicate(handle, _OUT_OF_THE_WAY)
        try:
            call(copy)
        except Exception:  # not KeyboardInterrupt, which may follow a successful import
            with suppress(OSError):
                if os.path.sameopenfile(copy, handle):
                    os.close(copy)
            raise


def duplicate(descriptor: int, lowest: int = 0) -> int:
    """A copy of a descriptor, numbered from `lowest` where the process's limit allows that."""
    import fcntl

    try:
        with suppress(OSError):
            return fcntl.fcntl(operator.index(descriptor), fcntl.F_DUPFD_CLOEXEC, lowest)
        return os.dup(descriptor)
    except (OSError, OverflowError, TypeError, ValueError) as error:
        raise ArgumentError(f"descriptor {descriptor!r} cannot be imported: {error}") from None


def duplicate_nt(handle: int) -> int:
    """A copy of an NT handle."""
    winapi = _winapi()
    process = winapi.GetCurrentProcess()
    return int(winapi.DuplicateHandle(process, handle, process, 0, False, winapi.DUPLICATE_SAME_ACCESS))


def _winapi() -> Any:
    import _winapi

    return _winapi
