"""Code that is ready for a driver: checked against the GPU, with its kernels and variables found by name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from ...._dtypes import DType
from ...._errors import ArgumentError, CompileError, show
from ..binaries._contents import Contents, Entry, Symbol, cuda_name, newest_isa
from ..binaries._layouts import Layouts, with_members
from ..binaries._mangling import demangle, is_librarys
from ..binaries._types import UNKNOWN, CType
from ._kernel import Kernel
from ._variables import check_variable, encode_variable

Format: TypeAlias = Literal["ptx", "cubin", "fatbin"]


@dataclass(frozen=True)
class Hints:
    """What a compiler, or the library that a module came from, knows beyond the binary itself."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """From other names, such as the templates as the user spelled them, to symbols."""
    types: Mapping[str, tuple[CType, ...]] = field(default_factory=dict)
    layouts: Layouts | None = None
    expressions: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    """How to get each kernel of the source that is, or has instances that are, not in the binary."""
    compiler: str | None = None
    files: tuple[str, ...] = ()
    """The user's own source files."""
    ptx: str | None = None
    """What source compiled to, before any change for a driver's sake."""
    default: str | None = None
    """The kernel that is meant when none is named."""
    make_kernel: Callable[[Entry], Kernel] | None = None


class Binary:
    """PTX, a cubin or a fatbin for one GPU. Holds no native handle; any thread may use it."""

    def __init__(self, name: str, data: bytes, format: Format, contents: Contents, target: int, hints: Hints) -> None:
        self.name = name
        self.data = data
        """What the driver is given. PTX is ASCII and ends with a NUL."""
        self.format = format
        self.has_mutable_globals = any(symbol.mutable for symbol in contents.symbols.values())
        self.architecture = contents.architecture
        self.compiler, self.files, self.ptx = hints.compiler, hints.files, hints.ptx
        """See `Hints`."""
        self._contents = contents
        self._target = target
        self._hints = hints
        self._names = display_names(contents.entries)
        self._kernels: dict[str, Kernel] = {}

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """A name for each kernel that `kernel` takes, sorted."""
        return tuple(sorted(self._names.values()))

    def kernel(self, name: str | None = None) -> Kernel:
        """Find a kernel by its plain, qualified, template or mangled name. None stands for the only one."""
        name = self._hints.default if name is None else name
        if name is not None:
            symbol = self._find("kernel", name, self._names)
        elif len(own := [key for key in self._names if not is_librarys(key)] or [*self._names]) == 1:
            (symbol,) = own
        else:
            raise ArgumentError(f"name a kernel of {self.name}: {self._offer('kernel', self._names)}")
        if symbol not in self._kernels:
            self._kernels[symbol] = self._make_kernel(self._contents.entries[symbol])
        return self._kernels[symbol]

    def symbol(self, name: str) -> Symbol:
        """Find a `__device__` or `__constant__` variable by its plain, qualified or mangled name."""
        symbols = self._contents.symbols
        visible = (key for key, symbol in symbols.items() if not symbol.internal or key == name)
        return symbols[self._find("variable", name, display_names(visible))]

    def encode_variable(self, name: str, value: object) -> bytes:
        """The bytes that give a variable this value. Raises `ArgumentError` unless the value fits its type."""
        return encode_variable(self._variable_type(name), value, f"variable {name!r}")

    def check_variable(self, name: str, dtype: DType) -> None:
        """Raise `ArgumentError` unless a variable is an array of `dtype`. Every variable is one of uint8."""
        check_variable(self._variable_type(name), dtype, f"variable {name!r}")

    def refusal(self, driver_version: int | None, log: str = "") -> CompileError:
        """Explain, as well as can be, why a driver refused to load this. `log` is what the driver said, if anything."""
        contents = self._contents
        place = re.search(r"line (\d+); (?:error|fatal)", log)
        calls = sorted({call for entry in contents.entries.values() for call in entry.outside_calls()})
        if problem := misfit(contents, self._target, driver_version):
            remedy = problem
        elif driver_version and contents.toolkit and contents.toolkit // 1000 > driver_version // 1000:
            major = driver_version // 1000
            remedy = f"update the driver, or compile with CUDA {major} (pip install 'vkcuda[cu{major}]')"
        elif log.strip():
            remedy = "correct what the driver's log reports"
        elif calls:
            remedy = f"it calls {', '.join(calls)}, outside the module: link them in, or use route='stream'"
        elif contents.isa:
            remedy = "the PTX probably has an error, which route='stream' or ptxas would report"
        else:
            remedy = "build it again for this GPU, or load its source or PTX"
        message = f"the driver refused {describe(self.name, contents, self._target, driver_version)}: {remedy}"
        return CompileError(f"{message}\n{log}".strip(), self.name, int(place[1]) if place else None, log)

    def _described(self, symbol: str) -> tuple[CType, ...] | None:
        return self._hints.layouts.of(symbol) if self._hints.layouts else None

    def _variable_type(self, name: str) -> CType:
        symbol = self.symbol(name)
        (found,) = self._described(symbol.symbol) or (UNKNOWN,)
        return found if found.size == symbol.nbytes else replace(UNKNOWN, size=symbol.nbytes)

    def _make_kernel(self, entry: Entry) -> Kernel:
        if self._hints.make_kernel:
            return self._hints.make_kernel(entry)
        demangled = demangle(entry.symbol)
        types = self._hints.types.get(entry.symbol, demangled.parameters)
        if described := self._described(entry.symbol):
            types = tuple(map(with_members, types, described)) if types and len(types) == len(described) else types
            types = types or described
        if types is not None and len(types) == len(entry.parameters):
            # Sizes disagree where a binary was built for another system, whose long differs.
            parameters = (
                p._replace(type=t) if t.size in (0, p.size) else p for p, t in zip(entry.parameters, types, strict=True)
            )
            entry = replace(entry, parameters=tuple(parameters))
        managed = any(symbol.space == "managed" for symbol in self._contents.symbols.values())
        expression = self._hints.expressions.get(entry.symbol) or demangled.full_name or demangled.name
        return Kernel(entry, self._names[entry.symbol], expression, managed=managed)

    def _find(self, what: str, name: str, names: Mapping[str, str]) -> str:
        if not isinstance(name, str):
            raise ArgumentError(f"a {what}'s name is a string, not {show(name)}")
        if name in names:
            return name
        wanted = _squeeze(name)
        found = [
            symbol for alias, symbol in self._hints.aliases.items() if _squeeze(alias) == wanted and symbol in names
        ]
        found = found[:1] or [symbol for symbol, shown in names.items() if _squeeze(shown) == wanted]
        found = found or [symbol for symbol, shown in names.items() if wanted in _short_forms(symbol, shown)]
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(sorted(repr(names[symbol]) for symbol in found))
            raise ArgumentError(f"{self.name} has several {what}s called {name!r}: choose one of {choices}")
        if what == "kernel" and (advice := self._hints.left_out.get(re.split("[<(]", wanted)[0].rpartition("::")[2])):
            raise ArgumentError(f"{self.name} has no kernel {name!r}: {advice}. It has {_listed(names)}")
        import difflib

        close = difflib.get_close_matches(name, list(names.values()), 1)
        guess = f" (did you mean {close[0]!r}?)" if close else ""
        raise ArgumentError(f"{self.name} has no {what} {name!r}{guess}: {self._offer(what, names)}")

    def _offer(self, what: str, names: Mapping[str, str]) -> str:
        built = {demangle(symbol).name.rpartition("::")[2] for symbol in names}
        lacking = [advice for name, advice in self._hints.left_out.items() if what == "kernel" and name not in built]
        return "; ".join((f"it has {_listed(names)}", *lacking[:3]))


def _listed(names: Mapping[str, str]) -> str:
    listed = sorted(names.values())
    return (", ".join(listed[:50]) or "none") + (f" and {len(listed) - 50} more" if len(listed) > 50 else "")


def display_names(symbols: Iterable[str]) -> dict[str, str]:
    """A readable name for each symbol. Overloads get their parameters, and what is still ambiguous stays mangled."""
    meanings = {symbol: demangle(symbol) for symbol in symbols}
    names = {symbol: meaning.full_name or meaning.name for symbol, meaning in meanings.items()}
    uses = Counter(names.values())
    for symbol, meaning in meanings.items():
        if uses[names[symbol]] > 1 and meaning.parameters is not None:
            names[symbol] += f"({', '.join(parameter.spelling for parameter in meaning.parameters)})"
    uses = Counter(names.values())
    return {symbol: name if uses[name] == 1 else symbol for symbol, name in names.items()}


def describe(name: str, contents: Contents, target: int, driver_version: int | None) -> str:
    """What a module is and what it was meant for, to begin a message."""
    kind = "PTX {}.{}".format(*contents.isa) if contents.isa else "a cubin"
    maker = f" from {cuda_name(contents.toolkit)}" if contents.toolkit else ""
    return f"{name} ({kind} for {contents.architecture}{maker}) on {describe_gpu(target, driver_version)}"


def describe_gpu(target: int, driver_version: int | None) -> str:
    """A GPU and what its driver takes."""
    if not driver_version:
        return f"an sm_{target} GPU"
    major, minor = newest_isa(driver_version)
    return f"an sm_{target} GPU whose driver ({cuda_name(driver_version)}) reads PTX up to {major}.{minor}"


def misfit(contents: Contents, target: int, driver_version: int | None) -> str | None:
    """The remedy, if this GPU or its driver cannot take the code."""
    if not contents.architecture.runs_on(target, ptx=contents.isa is not None):
        return f"build it with -arch=sm_{target}, or load its source"
    if contents.isa and driver_version and contents.isa > newest_isa(driver_version):
        return (
            f"load its source or a cubin (nvcc -cubin -arch=sm_{target}), make the PTX with "
            f"{cuda_name(driver_version)} or older, or update the driver"
        )
    return None


def _squeeze(name: str) -> str:
    return "".join(name.split()).removeprefix("&").removeprefix("::")


def _short_forms(symbol: str, shown: str) -> set[str]:
    """`a::f<int>(int)` also answers to itself without its parameters, its template arguments or leading namespaces."""
    meaning = demangle(symbol)
    scopes = meaning.name.split("::")
    endings = {"", *(name.removeprefix(meaning.name) for name in (shown, meaning.full_name or ""))}
    return {_squeeze("::".join(scopes[start:]) + ending) for start in range(len(scopes)) for ending in endings}
