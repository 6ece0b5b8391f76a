"""Exporting and importing memory and semaphores through this platform's kind of handle."""

from __future__ import annotations

from ..._handles import HandleKind, close_handle, duplicate_nt, import_with, native_kind
from ..._lifetime import Record
from ._api import Raw, new, to_int, vk
from ._core import Core
from ._features import sharing_extensions

HOST_ALLOCATION = 0x80


def opaque_type() -> int:
    """The handle type bit, which is the same for memory and semaphores."""
    return 0x1 if native_kind() is HandleKind.FD else 0x2


def require_sharing(core: Core, noun: str) -> None:
    """Raise unless "Memory" or a "Semaphore" can be shared."""
    core.require(sharing_extensions()[noun == "Semaphore"], f"sharing {noun.lower()}")


def export_handle(core: Core, noun: str, raw: Raw, record: Record) -> int:
    """A new handle to "Memory" or a "Semaphore", which the caller owns. `record` is that object's.

    Windows exports an object only once, so there the first handle is kept while it lives, and callers get copies.
    """
    if native_kind() is HandleKind.FD:
        return int(_export(core, noun, raw, "int *"))
    key = noun, to_int(raw)
    with core.lock:
        if key not in core.nt_handles:
            core.nt_handles[key] = to_int(_export(core, noun, raw, "void **"))
            record.on_destroy(lambda: close_handle(core.nt_handles.pop(key), HandleKind.WIN32))
        return duplicate_nt(core.nt_handles[key])


def memory_import(handle: int) -> Raw:
    """The struct that makes vkAllocateMemory import `handle`, which comes from `import_with`."""
    return new(f"VkImportMemory{_word()}InfoKHR", handleType=opaque_type(), **_field(handle))


def import_semaphore(core: Core, raw: Raw, handle: int) -> None:
    """Replace a semaphore's payload. The caller keeps `handle`."""
    word = _word()

    def call(given: int) -> None:
        info = new(f"VkImportSemaphore{word}InfoKHR", semaphore=raw, handleType=opaque_type(), **_field(given))
        core.call(f"vkImportSemaphore{word}KHR", info)

    import_with(handle, native_kind(), call)


def _export(core: Core, noun: str, raw: Raw, result: str) -> Raw:
    word, out = _word(), vk.ffi.new(result)
    info = new(f"Vk{noun}Get{word}InfoKHR", handleType=opaque_type(), **{noun.lower(): raw})
    core.call(f"vkGet{noun}{word}KHR", info, out)
    return out[0]


def _word() -> str:
    return "Fd" if native_kind() is HandleKind.FD else "Win32Handle"


def _field(handle: int) -> dict[str, object]:
    return {"fd": handle} if native_kind() is HandleKind.FD else {"handle": vk.ffi.cast("void *", handle)}
