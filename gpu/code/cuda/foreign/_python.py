"""What kernels written in Python have in common: their code depends on the launch, so it is made at the launch."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...._errors import ArgumentError, CompileError, Error, UnsupportedError
from ..._packed import Param
from .._module import ModuleCode
from ..binaries._contents import Entry
from ..kernels._binary import Binary
from ..kernels._kernel import Kernel
from ..kernels._packer import Packer


class Specialised(NamedTuple):
    """A launch of a Python kernel, as a launch of ordinary code that has one kernel."""

    code: ModuleCode
    """The same object for all launches that need the same code."""
    grid: Any
    block: Any
    arguments: tuple[Any, ...]


class PythonKernel(ABC):
    """A kernel of Warp's, Numba's or Triton's. Any thread may use it."""

    def __init__(self, function: Any) -> None:
        self.name: str = function.__name__
        self.file: str = function.__code__.co_filename
        self.kernel_names: tuple[str, ...] = (self.name,)
        """The first is the one that is meant when none is named."""
        self._made: dict[Hashable, Any] = {}

    @abstractmethod
    def specialise(self, name: str, grid: Any, block: Any, args: tuple[Any, ...]) -> Specialised:
        """Translate a launch of one of `kernel_names`. Raises `ArgumentError`, `CompileError` or `UnsupportedError`."""

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` first gave for this key."""
        return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def check_count(self, names: Sequence[str], args: Sequence[object]) -> None:
        """Raise unless there is an argument for each name."""
        if len(args) != len(names):
            count = f"{len(names)} argument{'s' * (len(names) != 1)}"
            raise ArgumentError(f"{self.name}({', '.join(names)}) takes {count}, not {len(args)}")

    def dtype_of(self, param: Param, name: str) -> Any:
        """The type of a late value, where the kernel declares none."""
        if param.dtype is None:
            raise ArgumentError(
                f"argument {name} of {self.name} takes its type from its value, which a gpu.param does not have yet: "
                f"give the type, as in gpu.param({param.name!r}, 'f4')"
            )
        return param.dtype

    @contextmanager
    def compiling(self, library: str) -> Iterator[None]:
        """Report whatever the library's compiler raises as a `CompileError`."""
        try:
            yield
        except Error:
            raise
        except Exception as error:
            message = f"{library} cannot compile {self.name} of {self.file}: {error}"
            raise CompileError(message, self.file, None, str(error)) from error


@dataclass(frozen=True, eq=False, repr=False)
class Generated(ModuleCode):
    """Code that another library compiles once the GPU is known."""

    generate: Callable[[int, int | None], ModuleCode] = field(kw_only=True)
    """Takes the compute capability and the driver's version."""

    def build(self, target: int, **settings: Any) -> Binary:
        return self.generate(target, settings.get("driver_version")).build(target, **settings)


class FlatKernel(Kernel):
    """Takes a value for each number and pointer, in whichever parameter or struct the library has put it."""

    def __init__(self, entry: Entry, name: str, packers: list[Packer], shared_bytes: int = 0) -> None:
        self._flat = packers
        super().__init__(entry, name, entry.symbol)
        self._own_shared = shared_bytes

    def _make_packers(self) -> list[Packer]:
        return self._flat


def check_sizes(entry: Entry, sizes: list[int], library: str, known: str) -> None:
    """Raise unless the compiled kernel has the parameters that the launch convention of version `known` gives it."""
    if [parameter.size for parameter in entry.parameters] != sizes:
        raise UnsupportedError(
            f"the parameters of {entry.symbol} do not match its signature: this version of {library} launches kernels "
            f"in a way that is not known here ({known} is)"
        )


def python_files(ptx: str, library: Path) -> tuple[str, ...]:
    """The user's files among those that the line information of `ptx` names. Findings point into these."""
    files = re.findall(r'\.file\s+\d+\s+"(.*\.py|<.*>)"', ptx)
    return tuple(file for file in files if not Path(file).is_relative_to(library))
