"""A kernel's interface: turns a launch's arguments and sizes into what a driver takes, or refuses them."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._array import DeviceArray, Operand
from ...._dtypes import DType
from ...._errors import ArgumentError, CompileError, show
from ..._packed import ArgumentBlock, Locate, Packed, Relocation
from ..binaries._contents import DEVICE_RUNTIME, Entry
from ..binaries._mangling import demangle
from ._arguments import make_packer
from ._packer import WIDE, OpenBlock, Packer

Geometry: TypeAlias = tuple[int, int, int, int, int, int, int]
"""The grid, the block, and the bytes of dynamic shared memory."""

_MAX_GRID_X = (1 << 31) - 1
_MAX_GRID = (_MAX_GRID_X, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_SHARED = 1 << 20  # beyond every GPU; each route checks its own limit
_MEMO_SIZE = 64
_new = tuple.__new__  # makes a NamedTuple in half the time that calling its class takes


class _Shortcut(NamedTuple):
    """Packs arguments of particular Python types with one `struct` call."""

    pack: Callable[..., bytes]
    buffers: tuple[tuple[int, set[DType], int, bool, set[Any] | None], ...]
    """Each buffer's position, accepted dtypes, alignment, whether it is only read, and accepted rows."""
    relocations: tuple[tuple[int, set[DType], set[Any] | None, int, bool, int, str, bool], ...]
    """Each buffer's position, the dtypes and rows of its `BufferRule`, then its `Relocation` without the target."""
    wide: tuple[int, ...]
    """The positions of integers that may be addresses."""
    others: tuple[tuple[int, Packer], ...]
    """The arguments that have no `struct` code. `pack` takes empty bytes for them, and leaves zeros."""


class Kernel:
    """One kernel of a `Binary`. Holds no native handle; any thread may use it."""

    def __init__(self, entry: Entry, name: str, expression: str, *, managed: bool = False) -> None:
        self.name = name
        self.symbol = entry.symbol
        self.expression = expression
        """Names the kernel in C++, where it came from source."""
        self.parameters = entry.parameters
        self.size = max((parameter.offset + parameter.size for parameter in entry.parameters), default=0)
        self.static_shared = entry.static_shared
        """Without the 1,024 bytes that the driver reserves."""
        self.cooperative = entry.cooperative
        """Whether a stream must launch it with cuLaunchCooperativeKernel."""
        self.needs_cluster = entry.cluster is not None
        self.stream_only = _why_stream_only(entry, managed)
        """Why a Vulkan queue cannot run it, or None."""
        self.registers = entry.registers
        """The most for each thread; zero if not known."""
        self._entry = entry
        self._packers = self._make_packers()
        self._own_shared = 0
        self._shortcuts: dict[tuple[type, ...], _Shortcut] = {}
        self._blocks: dict[tuple[object, object], tuple[int, int, int, int]] = {}

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    @property
    def signature(self) -> str:
        """The name with the parameters' types, or with their sizes where a binary tells no more."""
        types = ", ".join(packer.type.spelling or f"{packer.size} bytes" for packer in self._packers)
        return self.name if self.name.endswith(")") else f"{self.name}({types})"

    @property
    def max_threads(self) -> int:
        """The largest block that its registers and launch bounds allow."""
        bound = math.prod(self._entry.required_block or ()) if self._entry.required_block else self._entry.max_threads
        return min(bound or _MAX_THREADS, _MAX_THREADS, _threads_with(self.registers))

    def argument_at(self, offset: int) -> str:
        """What its caller knows the argument at this byte as: "argument 2", or in a Python kernel "argument x"."""
        found = (each.what for each in self._packers if each.offset <= offset < each.offset + each.size)
        return " ".join(next(found, "an argument").split()[:2])

    def arguments(self, args: tuple[Any, ...]) -> ArgumentBlock:
        """Check `args` against the signature and lay them out for any route. Raises `ArgumentError`.

        An integer that is or may be an address stays in the data, and gets a relocation as well.
        """
        # The shortcut never refuses: whatever it is unsure of goes the long way, which does the explaining.
        shortcut = self._shortcuts.get(tuple(map(type, args)))
        if shortcut is None:
            return self._checked(args)
        pack, _, buffers, wide, others = shortcut
        values, relocations = [*args], []
        for position, dtypes, rows, at, writes, align, what, table in buffers:
            buffer, values[position] = args[position], 0
            if buffer._dtype not in dtypes or (rows is not None and (buffer._dtype, buffer._shape[1:]) not in rows):
                return self._checked(args)
            relocations.append(_new(Relocation, (at, buffer, writes, align, what, table)))
        for position in wide:
            if args[position] >= WIDE:
                return self._checked(args)
        for position, _ in others:
            values[position] = b""
        try:
            data = pack(*values)
        except (struct.error, OverflowError):
            data = None
        if data is None:
            return self._checked(args)
        if others:
            return self._completed(data, relocations, others, args)
        return _new(ArgumentBlock, (data, relocations, ()))

    def pack(self, args: tuple[Any, ...], locate: Locate) -> Packed:
        """As `arguments`, with the addresses that `locate` gives filled in. Also raises whatever `locate` raises."""
        shortcut = self._shortcuts.get(tuple(map(type, args)))
        if shortcut is None or shortcut[4]:
            return _located(Kernel.arguments(self, args), locate)
        pack, buffers = shortcut[0], shortcut[1]
        values = [*args]
        reads: list[Operand] = []
        writes: list[Operand] = []
        for position, dtypes, align, const, rows in buffers:
            buffer = args[position]
            values[position] = address = locate(buffer)
            if address % align or buffer._dtype not in dtypes:
                return _located(self._checked(args), locate)
            if rows is not None and (buffer._dtype, buffer._shape[1:]) not in rows:
                return _located(self._checked(args), locate)
            (reads if const else writes).append(buffer)
        try:
            return pack(*values), reads or (), writes, ()
        except (struct.error, OverflowError):
            pass
        return _located(self._checked(args), locate)

    def geometry(self, grid: Any, block: Any = None, shared_bytes: Any = None) -> Geometry:
        """Check a launch's sizes against CUDA's limits and the kernel's. None takes the kernel's own."""
        # Only exact ints are looked up, because True and 1.0 would find the entry of 1.
        plain = (type(block) is int or block is None or _is_plain_tuple(block)) and (
            shared_bytes is None or type(shared_bytes) is int
        )
        rest = self._blocks.get((block, shared_bytes)) if plain else None
        if rest is None:
            rest = (*self._block(block), self._shared(shared_bytes))
            if plain:
                remember(self._blocks, (block, shared_bytes), rest)
        if type(grid) is int and 0 < grid <= _MAX_GRID_X and not self._entry.cluster:
            return (grid, 1, 1) + rest  # noqa: RUF005 (twice as fast as unpacking)
        return self._grid(grid) + rest

    def _make_packers(self) -> list[Packer]:
        packers = []
        for position, parameter in enumerate(self.parameters, 1):
            spelled = f" ({parameter.type.spelling})" if parameter.type.spelling else ""
            packers.append(make_packer(parameter, f"argument {position}{spelled} of {self.name}", self._entry.flow))
        return packers

    def _checked(self, args: tuple[Any, ...]) -> ArgumentBlock:
        if len(args) != len(self._packers):
            count = f"{len(self._packers)} argument{'s' * (len(self._packers) != 1)}"
            raise ArgumentError(f"{self.signature} takes {count}, not {len(args)}")
        block = self._completed(bytes(self.size), [], enumerate(self._packers), args)
        if (kinds := tuple(map(type, args))) not in self._shortcuts:
            self._learn(kinds)
        return block

    def _completed(
        self, data: bytes, relocations: list[Relocation], packers: Iterable[tuple[int, Packer]], args: tuple[Any, ...]
    ) -> ArgumentBlock:
        """A block with the arguments at these positions added to it."""
        out, done = _new(OpenBlock, (bytearray(data), relocations, [])), len(relocations)
        for position, packer in packers:
            packer.put(args[position], out)
        for index in range(done, len(relocations)):
            relocations[index] = self._distrusted(relocations[index])
        return ArgumentBlock(bytes(out.data), relocations, out.late)

    def _distrusted(self, relocation: Relocation) -> Relocation:
        """A `const` can be cast away, so a pointer counts as read only if the code bears that out."""
        flow = self._entry.flow
        if relocation.writes or (flow and not flow.may_store(relocation.at)):
            return relocation
        return relocation._replace(writes=True)

    def _learn(self, kinds: tuple[type, ...]) -> None:
        """Make the shortcut for these argument types."""
        layout, end, buffers, relocations, wide, others = "<", 0, [], [], [], []
        for position, (packer, kind) in enumerate(zip(self._packers, kinds, strict=True)):
            code = packer.code(kind)
            if (rule := packer.rule) and issubclass(kind, DeviceArray) and not hasattr(kind, "targets"):
                code, (at, _, writes, align, what, table) = "Q", self._distrusted(packer.relocation(0))
                buffers.append((position, rule.dtypes, align, not writes, rule.rows))
                relocations.append((position, rule.dtypes, rule.rows, at, writes, align, what, table))
            elif code is None:
                code = f"0s{packer.size}x"
                others.append((position, packer))
            elif packer.least_address and code in "qQ":
                wide.append(position)
            layout += "x" * (packer.offset - end) + code
            end = packer.offset + packer.size
        pack = struct.Struct(layout + "x" * (self.size - end)).pack
        remember(self._shortcuts, kinds, _Shortcut(pack, (*buffers,), (*relocations,), (*wide,), (*others,)))

    def _grid(self, grid: object) -> tuple[int, int, int]:
        sizes = self._sizes("grid", grid, _MAX_GRID)
        cluster = self._entry.cluster
        if cluster and any(size % (step or 1) for size, step in zip(sizes, cluster, strict=True)):
            raise ArgumentError(f"{self.name} runs in clusters of {cluster} blocks, which do not divide grid {sizes}")
        return sizes

    def _block(self, block: object) -> tuple[int, int, int]:
        if self._entry.missing:
            names = ", ".join(sorted(demangle(call).name for call in self._entry.missing))
            raise CompileError(
                f"{self.name} calls {names}, which its file does not define: #include the file that does"
            )
        required, bound = self._entry.required_block, self._entry.max_threads
        sizes = self._sizes("block", required if block is None and required else block, _MAX_BLOCK)
        threads = math.prod(sizes)
        if required and sizes != required:
            raise ArgumentError(f"{self.name} was compiled for the block {required}, not {sizes}: pass that, or None")
        if threads > min(bound or _MAX_THREADS, _MAX_THREADS):
            limit = f"its launch bounds allow {bound}" if bound else f"CUDA allows {_MAX_THREADS}"
            raise ArgumentError(f"block {sizes} of {self.name} has {threads} threads, and {limit}")
        if threads > (most := _threads_with(self._entry.registers)):  # a Vulkan queue would not check this
            raise ArgumentError(
                f"block {sizes} of {self.name} has {threads} threads, and its {self._entry.registers} registers a "
                f"thread allow {most}: use a smaller block, or __launch_bounds__"
            )
        return sizes

    def _shared(self, nbytes: object) -> int:
        if nbytes is None:
            return self._own_shared
        if not isinstance(nbytes, int | np.integer) or isinstance(nbytes, bool) or nbytes < 0:
            raise ArgumentError(f"shared_bytes of {self.name} must be an integer from 0 up, not {show(nbytes)}")
        if nbytes > _MAX_SHARED:
            raise ArgumentError(f"shared_bytes={show(nbytes)} of {self.name} is more shared memory than any GPU has")
        if nbytes < self._own_shared:
            raise ArgumentError(f"{self.name} needs {self._own_shared:,} bytes of shared memory: omit shared_bytes")
        return int(nbytes)

    def _sizes(self, what: str, given: Any, limits: tuple[int, int, int]) -> tuple[int, int, int]:
        if _is_plain_tuple(given):
            sizes = given
        else:
            many = isinstance(given, Sequence) and not isinstance(given, str | bytes)
            items = given if many or (isinstance(given, np.ndarray) and given.ndim == 1) else (given,)
            whole = all(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in items[:4])
            sizes = tuple(map(int, items[:4])) if whole else ()
        if not 1 <= len(sizes) <= 3:
            raise ArgumentError(f"the {what} of {self.name} must be an integer or 1 to 3 of them, not {show(given)}")
        x, y, z = (*sizes, 1, 1)[:3]
        if not (0 < x <= limits[0] and 0 < y <= limits[1] and 0 < z <= limits[2]):
            raise ArgumentError(f"the {what} of {self.name} must lie between (1, 1, 1) and {limits}, not {show(given)}")
        return x, y, z


class AdaptedKernel(Kernel, ABC):
    """A kernel whose callers give other arguments than its code receives, as those written in Python do."""

    @abstractmethod
    def received(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """A value for each packer, from what the caller gave. Raises `ArgumentError`."""

    def arguments(self, args: tuple[Any, ...]) -> ArgumentBlock:
        return super().arguments(self.received(args))

    def pack(self, args: tuple[Any, ...], locate: Locate) -> Packed:
        return super().pack(self.received(args), locate)


def _located(block: ArgumentBlock, locate: Locate) -> Packed:
    """`block` with the addresses of its buffers and images. Integers stay as they are."""
    data = bytearray(block.data)
    reads: list[Operand] = []
    writes: list[Operand] = []
    for at, target, written, align, what, _ in block.relocations:
        if isinstance(target, Operand):
            address = locate(target)
            if address % align:
                raise ArgumentError(
                    f"{what} must be aligned to {align} bytes, and {target!r} starts {address % align} bytes past "
                    f"that: slice at a multiple of {align} bytes"
                )
            struct.pack_into("<Q", data, at, address)
            (writes if written else reads).append(target)
    return bytes(data), reads, writes, block.late


def _threads_with(registers: int) -> int:
    """A multiprocessor has four files of 16,384 registers, and deals them to warps in lots of 256."""
    return 4 * (16384 // (-(-max(registers, 1) // 8) * 256)) * 32


def _is_plain_tuple(value: object, only_int: Callable[[Any], bool] = frozenset({int}).issuperset) -> bool:
    return type(value) is tuple and only_int(map(type, value))


def remember(memo: dict[Any, Any], key: object, value: object) -> None:
    """Add to a memo, which starts again when it is full."""
    if len(memo) >= _MEMO_SIZE:
        memo.clear()
    memo[key] = value


def _why_stream_only(entry: Entry, managed: bool) -> str | None:
    calls = entry.outside_calls()
    if entry.cluster is not None:
        return "it needs a cluster launch"
    if entry.cooperative:
        return "it synchronizes the whole grid, which needs a cooperative launch"
    if entry.unread:
        return "its cubin is of a generation that does not show whether it synchronizes the whole grid"
    if entry.uses_reserved_shared:  # in a queue, a tile's barrier there never opens
        return "it uses CUDA's reserved shared memory, as a cooperative group of more than 32 threads does"
    if managed:
        return "its module has variables in managed memory"
    if any(map(DEVICE_RUNTIME.match, calls)):
        return "it launches kernels itself (dynamic parallelism)"
    return f"it calls {', '.join(demangle(call).name for call in calls)}, outside its module" if calls else None
