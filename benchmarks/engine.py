"""Builds an export to C as a library, and calls it as an engine would."""

from __future__ import annotations

import ctypes
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import gpu

_TYPES = {f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
_TYPES |= {"float": ctypes.c_float, "double": ctypes.c_double, "char": ctypes.c_uint8}
POINTER = ctypes.c_void_p
Points: TypeAlias = Sequence[tuple[int, int]]
"""Timeline semaphores, each with a value."""


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char_p), ("result", ctypes.c_int))


class Vulkan(ctypes.Structure):
    _fields_ = (
        *((name, POINTER) for name in ("find", "instance", "physical", "device", "queue")),
        ("family", ctypes.c_uint32),
        ("allocator", POINTER),
    )


class Refused(Exception):
    """Has the name of a status's code, and its message."""


class Export:
    """`path` is as `gpu.export_c` was given it. `before` is C that comes before the runtime's source."""

    def __init__(self, path: Path, device: gpu.vk.Device, flags: Sequence[str] = ("-O2",), before: str = "") -> None:
        sources = [path.with_name("vkcuda_runtime.c"), path.with_suffix(".c"), Path(__file__).with_name("engine.c")]
        text = before + "".join(f'#include "{each}"\n' for each in sources)
        library = path.with_suffix(".so")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", library], input=text.encode(), check=True)
        self.library, self._name, self.handle = ctypes.CDLL(str(library)), path.name, POINTER()
        self.data = path.with_suffix(".bin").read_bytes()
        self._codes = re.findall(r"^ +VKCUDA_(?:ERROR_)?(\w+)", path.with_name("vkcuda_runtime.h").read_text(), re.M)
        info, arguments = re.findall(r"typedef struct \w+ \{(.*?)\}", path.with_suffix(".h").read_text(), re.S)
        given = (("vulkan", Vulkan), ("data", ctypes.c_char_p), ("size", ctypes.c_size_t))
        memory = ("memory", ctypes.c_uint64 * 3)
        self._info = _struct([*given, memory, *_fields(info)[4:]])
        self._arguments = _struct(_fields(arguments))
        find = ctypes.cast(ctypes.CDLL("libvulkan.so.1").vkGetInstanceProcAddr, POINTER)
        handles = device.instance_handle, device.physical_handle, device.handle, device.queue.handle
        self.vulkan = Vulkan(find, *handles, device.queue.family)

    def call(self, function: str, *arguments: Any) -> None:
        """One of the export's functions that return a status."""
        self._checked(self.function(function), *arguments)

    def function(self, name: str) -> Any:
        return getattr(self.library, f"{self._name}_{name}")

    def info(self, data: bytes | None = None, **fields: Any) -> Any:
        data = self.data if data is None else data
        return ctypes.byref(self._info(self.vulkan, data, len(data), **fields))

    def create(self, data: bytes | None = None, **fields: Any) -> Export:
        self.call("create", self.info(data, **fields), ctypes.byref(self.handle))
        return self

    def run(self, count: int = 1, /, **arguments: Any) -> float:
        """Record a run, submit it `count` times, and wait. Returns the seconds of that."""
        commands = Commands(self)
        try:
            self.record(commands, **arguments)
        finally:
            seconds = commands.submit(count)  # also after a failure, which must have recorded nothing
        return seconds

    def record(self, commands: Commands, /, **arguments: Any) -> None:
        handle, function, given = self._recording(arguments)
        self._checked(function, handle, commands.handle, given)

    def time_recording(self, count: int, is_floor: bool, /, **arguments: Any) -> float:
        self.library.engine_time_recording.restype = ctypes.c_double
        return float(self.library.engine_time_recording(*self._recording(arguments), count, is_floor))

    def wide_barriers(self, **arguments: Any) -> list[bool]:
        """For each barrier of a run, whether it covers all memory even where narrow ones are proven."""
        count = self.library.engine_list_barriers(*self._recording(arguments), found := (ctypes.c_bool * 256)())
        return [*found[:count]]

    def __enter__(self) -> Export:
        return self

    def __exit__(self, *_: object) -> None:
        self.function("destroy")(self.handle)
        self.handle = POINTER()

    def _recording(self, arguments: dict[str, Any]) -> tuple[Any, ...]:
        values = {name: x.address("vulkan") if isinstance(x, gpu.Buffer) else x for name, x in arguments.items()}
        assert values.keys() <= {name for name, _ in self._arguments._fields_}, self._arguments._fields_
        return self.handle, self.function("record"), ctypes.byref(self._arguments(**values))

    def _checked(self, function: Any, *arguments: Any) -> None:
        function.restype = Status
        if (status := function(*arguments)).code:
            raise Refused(f"{self._codes[status.code]}: {status.message.decode()}")


class Commands:
    """A command buffer of the engine's, on the queue of an export that has been created."""

    def __init__(self, made: Export) -> None:
        self._made, self._pool = made, POINTER()
        made.library.engine_begin.restype, made.library.engine_submit.restype = POINTER, ctypes.c_double
        self.handle = POINTER(made.library.engine_begin(made.handle, ctypes.byref(self._pool)))

    def submit(self, count: int = 1, waits: Points = (), signals: Points = ()) -> float:
        """Submit it `count` times, wait, and free it. Returns the seconds until the wait's end."""
        points, made = [*waits, *signals], self._made
        arrays = ((ctypes.c_uint64 * len(points))(*(each[part] for each in points)) for part in (0, 1))
        given = made.handle, self._pool, self.handle, count, *arrays, len(waits), len(signals)
        return float(made.library.engine_submit(*given))


def _fields(body: str) -> list[tuple[str, Any]]:
    found = re.findall(r"(\w+) \*?(\w+)(?:\[(\d+)\])?;", re.sub(r"/\*.*?\*/", "", body))
    types = (_TYPES.get(kind, ctypes.c_uint64) for kind, _, _ in found)
    return [(name, kind * int(count) if count else kind) for kind, (_, name, count) in zip(types, found, strict=True)]


def _struct(fields: Sequence[tuple[str, Any]]) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})
