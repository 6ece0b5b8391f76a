"""The structs of runtime/job.h."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from typing import Any


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Image(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint64, "handle texels"),
        *_fields(c_uint32, "shape width height depth layers levels channels channel_bytes kind"),
        *_fields(c_uint32, "is_texture normalized srgb linear address"),
    )


class Memory(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint64, "start size"),
        ("name", c_char_p),
        *_fields(c_uint32, "is_shared is_only_read poison_bytes telling_run"),
        ("poison", c_char_p),
        ("written", c_void_p),
    )


class View(ctypes.Structure):
    _fields_ = (*_fields(c_uint64, "start size"), ("name", c_char_p), ("memory", c_int32))


class Child(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint64, "earlier kernel stream"),
        ("geometry", c_uint32 * 7),
        ("padding", ctypes.c_byte * 204),
        ("parameters", ctypes.c_ubyte * 4096),
    )


class Job(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "entry places"),
        ("parameters", c_char_p),
        ("variables", ctypes.POINTER(c_uint64)),
        ("images", ctypes.POINTER(Image)),
        ("memories", ctypes.POINTER(Memory)),
        ("views", ctypes.POINTER(View)),
        *_fields(c_uint32, "parameter_bytes image_count memory_count view_count"),
        ("geometry", c_uint32 * 7),
        *_fields(c_uint32, "static_end dynamic_start stack_bytes is_recursive lock_step has_volatile acquires"),
        *_fields(c_uint32, "cooperative sanitize cores interruptible"),
        ("stall_seconds", ctypes.c_double),
        ("last_child", c_uint64),
        ("message", ctypes.c_char * 4096),
    )


def array(kind: Any, items: list[Any]) -> Any:
    """A C array, which keeps alive whatever its items point to."""
    return (kind * len(items))(*items)
