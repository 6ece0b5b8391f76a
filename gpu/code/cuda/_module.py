"""A CUDA module as the user gave it, and its way to a `Binary` for a particular GPU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict

from ..._errors import ArgumentError, CompileError, show
from .._macros import as_macro, as_macros
from .._text import check_size, decode, normalize, read_input, whole_text
from .binaries._contents import Damaged
from .kernels._binary import Binary, Hints, describe, misfit

__all__ = ["Binary", "CompileOptions", "ModuleCode", "load"]

Kind: TypeAlias = Literal["source", "ptx", "cubin", "fatbin"]
CompilerName: TypeAlias = Literal["auto", "nvrtc", "nvcc"]
PathName: TypeAlias = str | os.PathLike[str]

_MAGICS: dict[bytes, Kind] = {b"\x7fELF": "cubin", b"\x50\xed\x55\xba": "fatbin"}
_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_SHADER_SUFFIXES = (".spv", ".comp", ".vert", ".frag", ".glsl")


class CompileOptions(TypedDict, total=False):
    """How CUDA C++ is compiled: the keywords that every loader of CUDA code takes.

    Attributes:
        options: The compiler's own flags, such as "--use_fast_math".
        defines: Macros. None and True give 1.
        include_dirs: Folders to search after that of the including file.
        templates: The instances of template kernels to compile, such as "clamp<float>".
        compiler: Insists on NVRTC or nvcc.
    """

    options: Iterable[str]
    defines: Mapping[str, object] | None
    include_dirs: Iterable[PathName] | PathName
    templates: Iterable[str]
    compiler: CompilerName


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
    compiler: CompilerName = "auto"
    hints: Hints = field(default_factory=Hints)
    as_ptx: ModuleCode | None = None
    """The PTX that a cubin was made from, where that came with it."""

    def __repr__(self) -> str:
        return f"<ModuleCode {self.name!r} ({self.kind})>"

    def build(
        self,
        target: int,
        *,
        want: Literal["cubin", "ptx"] = "cubin",
        driver_version: int | None = None,
        stream: bool = False,
    ) -> Binary:
        """Compile or check the code for compute capability `target`, such as 90. Blocks; raises `CompileError`.

        Source becomes a cubin, and everything else passes as it is. With `want="ptx"` the result is PTX if there is any
        that the driver reads. It is fit for a Vulkan queue, unless `stream` says that a CUDA context will load it: only
        then can its kernels launch others.
        """
        from ._building import Wanted, build

        if type(target) is not int or not 10 <= target < 1000:
            raise ArgumentError(f"a target is a compute capability such as 90, not {show(target)}")
        try:
            binary = build(self, Wanted(target, want == "ptx", driver_version, stream))
        except Damaged as error:
            place = f"{self.name}, line {error.line}," if error.line else self.name
            kind = {"source": "CUDA C++", "ptx": "PTX"}.get(self.kind, f"a {self.kind}")
            raise CompileError(f"{place} cannot be loaded as {kind}: {error}", self.name, error.line) from None
        if remedy := misfit(binary._contents, target, driver_version):
            what = describe(self.name, binary._contents, target, driver_version)
            raise CompileError(f"cannot run {what}: {remedy}", self.name)
        return binary


def load(
    path: object = None,
    *,
    source: str | bytes | None = None,
    options: Iterable[str] = (),
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathName] | PathName = (),
    templates: Iterable[str] = (),
    compiler: CompilerName = "auto",
) -> ModuleCode:
    """Read a module from a file, from `source`, or from another library's kernel object. Compiles nothing."""
    if (path is None) == (source is None):
        raise ArgumentError("a module needs either a path or source=, and not both")
    if compiler not in ("auto", "nvrtc", "nvcc"):
        raise ArgumentError(f"compiler is 'auto', 'nvrtc' or 'nvcc', not {show(compiler)}")
    if isinstance(path, ModuleCode):
        code = path
    elif isinstance(path, str | os.PathLike):
        code = from_content(read_input(path), os.path.basename(path), Path(path).absolute())
    elif path is None:
        code = from_content(source, "<source>")
    else:
        from .foreign._recognising import adopt

        code = adopt(path)
    return configure(code, options, defines, include_dirs, templates, compiler)


def from_content(content: object, name: str, path: Path | None = None) -> ModuleCode:
    """Tell the kind of `content` by how it begins, else by the extension of `path`."""
    from .binaries._ptx import looks_like_ptx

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
    if "\0" in text or text[0] < "\t" or suffix in (".cubin", ".fatbin"):
        raise CompileError(f"{name} is neither text nor a cubin or fatbin: it is damaged, or of another kind", name)
    return ModuleCode(name, "source", text, path=path)


def configure(
    code: ModuleCode,
    options: Iterable[str] = (),
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathName] | PathName = (),
    templates: Iterable[str] = (),
    compiler: CompilerName = "auto",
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
        elif match := re.fullmatch(r"(?:-rdc|--relocatable-device-code)(=?)\w*|-dc|--device-c", option):
            # A module is one file, and is linked with the device runtime if it turns out to need that.
            if match[1] == "":
                next(remaining, "")
        else:
            flags.append(whole_text(option, "options="))
    if not (flags or macros or folders or names) and (
        compiler == "auto" or (compiler == "nvrtc" and code.kind != "source")
    ):
        return code
    if code.kind != "source":
        raise ArgumentError(f"{code.name} is already compiled ({code.kind}), so it takes no compiler settings")
    for folder in folders:
        if not os.path.isdir(folder):
            raise ArgumentError(f"the include folder {folder!r} does not exist")
    for name in names:
        if not re.fullmatch(r"[\w\s:<>,*&()\[\]+\-'.]+", name):
            raise ArgumentError(f"templates= takes names such as 'scale<float, 4>', not {show(name)}")
    return replace(
        code,
        options=(*code.options, *flags),
        defines={**code.defines, **macros},
        include_dirs=(*code.include_dirs, *(Path(folder).absolute() for folder in folders)),
        templates=tuple(dict.fromkeys((*code.templates, *names))),
        compiler=code.compiler if compiler == "auto" else compiler,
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
