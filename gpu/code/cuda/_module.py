"""A CUDA module as the user gave it, and its way to a `Binary` for a particular GPU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict

from ..._errors import ArgumentError, CompileError
from .._macros import as_macro, as_macros
from .._scalars import show
from .._text import check_size, decode, normalize, read_input, whole_text
from ._binary import Binary, Hints, describe, describe_gpu, misfit
from ._contents import Contents, Damaged, newest_isa

__all__ = ["Binary", "CompileOptions", "ModuleCode", "load"]

Kind: TypeAlias = Literal["source", "ptx", "cubin", "fatbin"]
PathName: TypeAlias = str | os.PathLike[str]

_MAGICS: dict[bytes, Kind] = {b"\x7fELF": "cubin", b"\x50\xed\x55\xba": "fatbin"}
_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_SHADER_SUFFIXES = (".spv", ".comp", ".vert", ".frag", ".glsl")


class CompileOptions(TypedDict, total=False):
    """How CUDA C++ is compiled."""

    options: Iterable[str]
    defines: Mapping[str, object] | None
    include_dirs: Iterable[PathName] | PathName
    templates: Iterable[str]
    compiler: Literal["nvrtc", "nvcc"]


@dataclass(frozen=True, eq=False, repr=False)
class ModuleCode:
    """CUDA C++, PTX, a cubin or a fatbin, not yet tied to a GPU. Made by `load`."""

    name: str
    kind: Kind
    text: str | None = None
    """C++ or PTX, normalised."""
    data: bytes = b""
    """A cubin or fatbin."""
    path: Path | None = None
    options: tuple[str, ...] = ()
    """Without any -I and -D, which have moved to `include_dirs` and `defines`."""
    defines: Mapping[str, str] = field(default_factory=dict)
    include_dirs: tuple[Path, ...] = ()
    templates: tuple[str, ...] = ()
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc"
    hints: Hints = field(default_factory=Hints)
    as_ptx: ModuleCode | None = None
    """The PTX that a cubin was made from, where that came with it."""

    def __repr__(self) -> str:
        return f"<ModuleCode {self.name!r} ({self.kind})>"

    def build(
        self, target: int, *, want: Literal["cubin", "ptx"] = "cubin", driver_version: int | None = None
    ) -> Binary:
        """Compile or check the code for compute capability `target`, such as 90. Blocks; raises `CompileError`.

        Source becomes a cubin, and everything else passes as it is. With `want="ptx"` the result is PTX if there is any
        that the driver reads. PTX is never relabelled with an older version: nothing here could tell that it is valid.
        """
        if type(target) is not int or not 10 <= target < 1000:
            raise ArgumentError(f"a target is a compute capability such as 90, not {show(target)}")
        try:
            if self.kind == "source":
                binary = self._build_source(target, want, driver_version)
            elif self.kind == "fatbin":
                binary = self._build_fatbin(target, want, driver_version)
            else:
                binary = self._build_single(target, want, driver_version)
        except Damaged as error:
            place = f"{self.name}, line {error.line}," if error.line else self.name
            kind = {"source": "CUDA C++", "ptx": "PTX"}.get(self.kind, f"a {self.kind}")
            raise CompileError(f"{place} cannot be loaded as {kind}: {error}", self.name, error.line) from None
        if remedy := misfit(binary._contents, target, driver_version):
            what = describe(self.name, binary._contents, target, driver_version)
            raise CompileError(f"cannot run {what}: {remedy}", self.name)
        return binary

    def _build_source(self, target: int, want: str, driver_version: int | None) -> Binary:
        from ._compile import compile_source

        ptx, cubin, hints = compile_source(self, target)
        data, contents = _read_ptx(ptx)
        if not cubin:
            return Binary(self.name, data, "ptx", contents, target, hints)
        measured = _join(_read_cubin(cubin), contents)
        if want == "ptx" and not misfit(contents, target, driver_version):
            return Binary(self.name, data, "ptx", _with_shared(contents, measured), target, hints)
        return Binary(self.name, cubin, "cubin", measured, target, hints)

    def _build_single(self, target: int, want: str, driver_version: int | None) -> Binary:
        ptx = self.text if self.as_ptx is None else self.as_ptx.text
        if ptx is not None and (self.kind == "ptx" or want == "ptx"):
            data, contents = _read_ptx(ptx)
            if self.kind == "ptx" or not misfit(contents, target, driver_version):
                return Binary(self.name, data, "ptx", contents, target, self.hints)
        return Binary(self.name, self.data, "cubin", _read_cubin(self.data), target, self.hints)

    def _build_fatbin(self, target: int, want: str, driver_version: int | None) -> Binary:
        from ._fatbin import read_fatbin

        members = read_fatbin(self.data)
        # The driver's own choice: the closest machine code, else the closest PTX.
        fitting = [m for m in members if m.architecture.runs_on(target, ptx=m.isa is not None)]
        fitting.sort(key=lambda member: member.architecture, reverse=True)
        cubin = next((m for m in fitting if m.isa is None), None)
        ptx = next((m for m in fitting if m.isa and (not driver_version or m.isa <= newest_isa(driver_version))), None)
        if ptx:
            data, contents = _read_ptx(decode(ptx.extract()))
            measured = _join(_read_cubin(cubin.extract()), contents) if cubin else contents
            if want == "ptx":
                return Binary(self.name, data, "ptx", _with_shared(contents, measured), target, self.hints)
            return Binary(self.name, self.data, "fatbin", measured, target, self.hints)
        if cubin:
            return Binary(self.name, self.data, "fatbin", _read_cubin(cubin.extract()), target, self.hints)
        raise CompileError(
            f"cannot run {self.name} (a fatbin with {', '.join(map(str, members[:20])) or 'no cubin or PTX'}) on "
            f"{describe_gpu(target, driver_version)}: build it with -arch=sm_{target}, or load its source",
            self.name,
        )


def load(
    path: object = None,
    *,
    source: str | bytes | None = None,
    options: Iterable[str] = (),
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathName] | PathName = (),
    templates: Iterable[str] = (),
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
) -> ModuleCode:
    """Read a module from a file, from `source`, or from another library's kernel object. Compiles nothing."""
    if (path is None) == (source is None):
        raise ArgumentError("a module needs either a path or source=, and not both")
    if compiler not in ("nvrtc", "nvcc"):
        raise ArgumentError(f"compiler is 'nvrtc' or 'nvcc', not {show(compiler)}")
    if isinstance(path, ModuleCode):
        code = path
    elif isinstance(path, str | os.PathLike):
        code = from_content(read_input(path), os.path.basename(path), Path(path).absolute())
    elif path is None:
        code = from_content(source, "<source>")
    else:
        from ._foreign import adopt

        code = adopt(path)
    return configure(code, options, defines, include_dirs, templates, compiler)


def from_content(content: object, name: str, path: Path | None = None) -> ModuleCode:
    """Tell the kind of `content` by how it begins, else by the extension of `path`."""
    from ._ptx import looks_like_ptx

    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise ArgumentError(f"source= takes text or bytes, not {type(content).__name__}: pass a path by position")
    check_size(len(content), name)
    data = b"" if isinstance(content, str) else bytes(content)
    suffix = path.suffix.lower() if path else ""
    if kind := _MAGICS.get(data[:4]):
        return ModuleCode(name, kind, data=data, path=path)
    if data.startswith(_SPIRV_MAGIC) or suffix in _SHADER_SUFFIXES:
        raise ArgumentError(f"{name} is a shader, not CUDA code: load it with shader()")
    text = normalize(whole_text(content, name)) if isinstance(content, str) else decode(data)
    if not text.strip():
        raise CompileError(f"{name} is empty", name)
    if "\0" not in text and (suffix == ".ptx" or looks_like_ptx(text)):
        return ModuleCode(name, "ptx", text, path=path)
    if "\0" in text or suffix in (".cubin", ".fatbin"):
        raise CompileError(
            f"{name} is neither text nor a cubin or fatbin: it is damaged, or UTF-16 with no byte order mark", name
        )
    return ModuleCode(name, "source", text, path=path)


def configure(
    code: ModuleCode,
    options: Iterable[str] = (),
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathName] | PathName = (),
    templates: Iterable[str] = (),
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
) -> ModuleCode:
    """`code` with these settings checked and added to its own."""
    macros = as_macros(defines)
    folders, names, flags = _strings(include_dirs, "include_dirs"), _strings(templates, "templates"), []
    remaining = iter(_strings(options, "options"))
    for option in remaining:
        if match := re.fullmatch(r"(?:-I|--include-path)[= ]?(.*)", option):
            folders.append(match[1] or next(remaining, ""))
        elif match := re.fullmatch(r"(?:-D|--define-macro)[= ]?(.*)", option):
            name, equals, value = (match[1] or next(remaining, "")).partition("=")
            macros.update([as_macro(name, value if equals else None)])
        else:
            flags.append(whole_text(option, "options="))
    if not (flags or macros or folders or names or compiler != "nvrtc"):
        return code
    if code.kind != "source":
        raise ArgumentError(f"{code.name} is already compiled ({code.kind}), so it takes no compiler settings")
    for folder in folders:
        if not os.path.isdir(folder):
            raise ArgumentError(f"the include folder {folder!r} does not exist")
    for name in names:
        if not re.fullmatch(r"[\w\s:<>,*&()\[\]+\-'.]+", name):
            raise ArgumentError(f"templates= takes names such as 'scale<float, 4>', not {name!r}")
    return replace(
        code,
        options=(*code.options, *flags),
        defines={**code.defines, **macros},
        include_dirs=(*code.include_dirs, *(Path(folder).absolute() for folder in folders)),
        templates=tuple(dict.fromkeys((*code.templates, *names))),
        compiler=code.compiler if compiler == "nvrtc" else compiler,
    )


def _strings(given: object, what: str) -> list[str]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    strings = []
    for item in items:
        text = os.fspath(item) if isinstance(item, os.PathLike) else item
        if not isinstance(text, str) or re.search("[\0\r\n\ud800-\udc7f\udd00-\udfff]", text):
            raise ArgumentError(f"{what}= takes strings of one line each, not {show(item)}")
        strings.append(text)
    return strings


def _read_ptx(text: str) -> tuple[bytes, Contents]:
    from ._ptx import clean, read_ptx

    cleaned = clean(text)
    return cleaned.encode("ascii") + b"\0", read_ptx(cleaned)


def _read_cubin(data: bytes) -> Contents:
    from ._cubin import read_cubin

    return read_cubin(data)


def _join(cubin: Contents, ptx: Contents) -> Contents:
    """A cubin's facts, with what only its PTX tells: kinds of parameters, grid syncs, unused variables."""
    entries = dict(cubin.entries)
    for symbol in entries.keys() & ptx.entries.keys():
        entry, twin = entries[symbol], ptx.entries[symbol]
        parameters = entry.parameters
        if [p.size for p in parameters] == [p.size for p in twin.parameters]:
            parameters = tuple(p._replace(type=q.type) for p, q in zip(parameters, twin.parameters, strict=True))
        entries[symbol] = replace(entry, parameters=parameters, cooperative=twin.cooperative)
    unused = {name for name, symbol in ptx.symbols.items() if not symbol.used}
    symbols = {name: replace(symbol, used=name not in unused) for name, symbol in cubin.symbols.items()}
    return replace(cubin, entries=entries, symbols=symbols)


def _with_shared(ptx: Contents, cubin: Contents) -> Contents:
    """PTX's facts, with the shared memory and registers that assembling it turned out to take."""
    entries = {}
    for symbol, entry in ptx.entries.items():
        assembled = cubin.entries.get(symbol, entry)
        entries[symbol] = replace(entry, static_shared=assembled.static_shared, registers=assembled.registers)
    return replace(ptx, entries=entries)
