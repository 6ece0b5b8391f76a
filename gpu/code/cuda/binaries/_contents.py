"""What PTX or a cubin says about itself, in one form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ._flow import Flow
from ._types import CType

MAX_PARAMETER_BYTES = 32764
"""CUDA's limit on a kernel's parameters."""

DEVICE_RUNTIME = re.compile(r"(__)?cuda[A-Z]")
"""The names of functions in CUDA's device runtime, which must be linked into a module that launches kernels."""

FROM_THE_DRIVER = frozenset(
    {"vprintf", "__assertfail", "malloc", "free", "__nv_aligned_device_malloc", "__cuda_syscall_aligned_malloc"}
)
"""Functions that a module may leave undefined."""

# Calls that the driver supplies inside a Vulkan queue too.
_EVERYWHERE = frozenset({"vprintf", "__assertfail"})
# Strings, tables and tag objects that compilers and CUDA's headers put in global memory, and never change.
_INTERNAL = re.compile(
    r"_?\$|__unnamed_|__cudart_|__const_\$|_ZTV|(assert(Message|File|Func)|printf(Format|Prefix))_\d"
    r"|_ZN(\d+_INTERNAL_\w*?)?(4cuda|15__cccl_internal|18cooperative_groups|6thrust|3cub|6nvcuda)\d"
)


class Damaged(Exception):
    """Raised by the readers, which do not know the input's name. It reaches users as a `CompileError`."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Parameter(NamedTuple):
    """A parameter's place in the block of bytes that a launch passes."""

    offset: int
    size: int
    type: CType


@dataclass(frozen=True)
class Entry:
    """One kernel."""

    symbol: str
    parameters: tuple[Parameter, ...]
    static_shared: int
    max_threads: int | None = None
    required_block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None
    """Blocks in each cluster; empty if the kernel needs clusters and leaves their size to the launch."""
    cooperative: bool = False
    """Whether it synchronizes the whole grid, and so needs a cooperative launch."""
    calls: frozenset[str] = frozenset()
    """Functions outside the module."""
    registers: int = 0
    """The most for each thread; zero if not known."""
    missing: frozenset[str] = frozenset()
    """Those of `calls` that source declares and leaves to another file."""
    uses_reserved_shared: bool = False
    """Whether it uses the shared memory that CUDA sets aside in each block, as tiles of several warps do."""
    unread: bool = False
    """Whether it is machine code of a generation in which `cooperative` cannot be told."""
    flow: Flow | None = field(default=None, compare=False)
    """What it does with its parameters, where its PTX is at hand."""

    def outside_calls(self) -> list[str]:
        """The calls that only a CUDA context can serve."""
        return sorted(self.calls - _EVERYWHERE)


@dataclass(frozen=True)
class Symbol:
    """A `__device__`, `__constant__` or `__managed__` variable."""

    symbol: str
    nbytes: int
    space: Literal["global", "const", "managed"]
    used: bool = True
    """False if nothing refers to it, which only PTX shows. NVRTC leaves one behind for every `constexpr`."""

    @property
    def internal(self) -> bool:
        """Whether it belongs to the compiler or to CUDA's headers."""
        return _INTERNAL.match(self.symbol) is not None

    @property
    def mutable(self) -> bool:
        """Whether a kernel might change it. Binaries do not record `const`, so a user's table counts."""
        return self.used and self.space != "const" and not self.internal


class Architecture(NamedTuple):
    """sm_90a is (90, "a"): for that chip alone. "f" is for its family."""

    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def runs_on(self, target: int, *, ptx: bool) -> bool:
        """Whether PTX, or else machine code, for this architecture runs on a GPU of capability `target`."""
        if self.suffix == "a":
            return self.number == target
        return self.number <= target and ((ptx and not self.suffix) or self.number // 10 == target // 10)


@dataclass(frozen=True)
class Contents:
    """The kernels and variables of a module, by symbol."""

    architecture: Architecture
    entries: Mapping[str, Entry]
    symbols: Mapping[str, Symbol]
    isa: tuple[int, int] | None = None
    """The PTX version; None for a cubin."""
    toolkit: int | None = None
    """The CUDA version that made a cubin, such as 13000, where it says."""


def check_parameters(symbol: str, parameters: Iterable[Parameter]) -> None:
    """Raise `Damaged` unless the parameters follow one another and fit CUDA's limit."""
    end = 0
    for parameter in parameters:
        if parameter.offset < end or parameter.size <= 0:
            raise Damaged(f"the parameters of {symbol} are empty or overlap")
        end = parameter.offset + parameter.size
    if end > MAX_PARAMETER_BYTES:
        raise Damaged(f"{symbol} has {end:,} bytes of parameters, and CUDA allows {MAX_PARAMETER_BYTES:,}")


def newest_isa(driver_version: int) -> tuple[int, int]:
    """The newest PTX version that a driver reads. CUDA 11 has 7.x, 12 has 8.x and 13 has 9.x."""
    major, minor = driver_version // 1000, driver_version % 1000 // 10
    # 12.6 brought no new version, which left the rest of that series one behind.
    return major - 4, minor - 1 if major == 12 and minor >= 6 else minor


def cuda_name(version: int) -> str:
    """13000 as "CUDA 13.0"."""
    return f"CUDA {version // 1000}.{version % 1000 // 10}"
