"""Slang and HLSL to SPIR-V, through slangc or the compiler in the slangpy package.

The compiler never opens a user's file, since it misreads some encodings without a word. Every file that the shader
might include or import is decoded here and copied to a scratch folder, under its whole path, so that the compiler's
own search finds it. The copies are an exact cache key.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...._callers import warn
from ...._errors import ArgumentError, CompileError, UnavailableError
from ..._text import decode, read_input
from ._compiling import COMMENT, MAX_FILES, Output, ShaderSource, cached_output, run, scratch, spellings, spirv_in
from ._hlsl import Packing, with_built_ins, with_locations

_COPIES = "vkcuda-files"
_TEXT = "vkcuda-source"
_REFERENCE = (
    r"""\#[ \t]*include[ \t]*["<](?P<include>[^">\n]*)[">]"""
    r"""|\b(?:__import|import|__include|implementing)\s+(?:"(?P<path>[^"\n]*)"|(?P<module>[\w.]+))\s*;"""
)
_PLAIN = {ord("\\"): "\N{REVERSE SOLIDUS OPERATOR}", **{0xDC00 + byte: chr(byte) for byte in range(128, 256)}}
"""Slang takes a backslash in a name for a slash. A byte that is no UTF-8 is read as Latin-1, as it is in source."""
_LIBRARIES = ("libslang-compiler*", "slang-compiler.dll", "libslang.*", "slang.dll")

_OPTIONS = "-target spirv -profile spirv_1_5 -O0 -reflection-json out.json".split()  # noqa: SIM905
_QUIET = "31106,31107,39001,39029,41012"
"""Warnings about how bindings are numbered, which the library sees to, and about capabilities beyond the profile."""
_NO_SUCH_FUNCTION = re.compile(r"error\[?\s?E?38000\b")
# The two forms in which versions of Slang give a position.
_ERROR = re.compile(r"^[a-z ]*error.*\n *--> (.+):(\d+):\d+$|^(.+)\((\d+)\): [a-z ]*error", re.MULTILINE)


def find_slang() -> tuple[list[str], str]:
    """The command that compiles Slang, and the file that holds the compiler."""
    import importlib.util
    import shutil

    if program := shutil.which("slangc"):
        return [os.path.abspath(program)], program
    package = importlib.util.find_spec("slangpy")
    folders = (package and package.submodule_search_locations) or ()
    for library in (file for pattern in _LIBRARIES for folder in folders for file in Path(folder).glob(pattern)):
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("_slangc.py")), str(library)], str(library)
    raise UnavailableError(
        "compiling Slang or HLSL needs slangc on PATH, or the slangpy package: pip install 'vkcuda[slang]', or pass "
        "SPIR-V"
    )


def compile_slang(request: ShaderSource, language: str) -> Output:
    """SPIR-V for Vulkan 1.2, whose entry point is `main`. `language` is "slang" or "hlsl"."""
    job = _Job(request, language)
    mentioned = any(re.search(rf"\b{request.entry}\b", text) for text in job.texts.values())
    if mentioned or request.entry != "main":
        try:
            return job.compile(request.entry)
        except CompileError as error:
            if not _NO_SUCH_FUNCTION.search(error.log):
                raise
    marked = job.entry_points()
    fitting = [name for name, stage in marked if stage == request.stage]
    if request.entry == "main" and len(fitting) == 1:
        return job.compile(fitting[0])
    listing = ", ".join(f"{name!r} ({stage})" for name, stage in marked)
    keyword = "entry" if request.stage == "compute" else f"{request.stage}_entry"
    raise ArgumentError(
        f"{request.what} has no entry point {request.entry!r}: name the function with {keyword}="
        + f". It has {listing}" * bool(marked)
    )


class _Job:
    """One shader's files."""

    def __init__(self, request: ShaderSource, language: str) -> None:
        self._request, self._language = request, language
        self._folders = [Path(os.path.abspath(folder)) for folder in request.include_dirs]
        home = self._folders[0] if self._folders else Path(os.path.abspath(os.sep))
        self._root = Path(os.path.abspath(request.file)) if request.file else home / f"{_TEXT}.{language}"
        if request.file:  # a module in a subfolder imports from the shader's folder too
            self._folders.insert(0, self._root.parent)
        self.texts = {self._root: request.text}
        self._files: dict[str, str | bytes] = {}
        waiting = [self._root]
        while waiting:
            waiting += self._copy(waiting.pop())
        # Slang stores rows, as NumPy and SlangPy do. HLSL is defined to store columns.
        self._packing = Packing(self.texts.values(), "row_major" if language == "slang" else "column_major")

    def compile(self, entry: str) -> Output:
        """Compile one entry point, and pass on the compiler's warnings."""
        output = self._run("-entry", entry, "-stage", self._request.stage, "-o", "out.spv")
        if re.search(r"warning\[?\s?E?38006\b", output.log):
            raise ArgumentError(
                f"{entry!r} is marked as another stage, so it cannot be the entry of {self._request.what}"
            )
        if output.log:
            warn(f"{self._request.what} compiled with warnings:\n{self._restore(output.log)[:4000]}")
        return output._replace(reflection=output.reflection | {"located": with_locations(self.texts.values())})

    def entry_points(self) -> list[tuple[str, str]]:
        """The name and stage of each function that is marked as an entry point."""
        return [(each["name"], each["stage"]) for each in self._run("-no-codegen").reflection.get("entryPoints", ())]

    def _copy(self, path: Path) -> Iterator[Path]:
        """Copy a file, and yield the new ones that it names."""
        names: list[str] = []

        def note(found: re.Match[str]) -> str:
            name = found["include"] or found["path"] or (found["module"] or "").replace(".", "/")
            name = name.replace("\\", "/")
            if found["include"]:
                names.extend(spellings(name))
                return found[0].replace("\\", "/")
            stems = {name.removesuffix(".slang"), name.removesuffix(".slang").replace("_", "-")} if name else ()
            names.extend(stem + suffix for stem in stems for suffix in ("", ".slang", ".slang-module"))
            return found[0]

        text = re.sub(f"{COMMENT}|{_REFERENCE}", note, self.texts[path], flags=re.DOTALL)
        self._files[_copy_name(path)] = text
        for found in (Path(os.path.abspath(folder / n)) for n in names for folder in (path.parent, *self._folders)):
            if found in self.texts or not os.path.isfile(found):
                continue
            if len(self.texts) >= MAX_FILES:
                raise ArgumentError(f"{self._request.what} includes more than {MAX_FILES:,} files")
            if found.suffix == ".slang-module":
                self.texts[found], self._files[_copy_name(found)] = "", read_input(found)
            else:
                self.texts[found] = decode(read_input(found))
                yield found

    def _run(self, *arguments: str) -> Output:
        request, (command, program) = self._request, find_slang()
        for_vertices = request.stage == "vertex" and "-entry" in arguments
        copies = {
            name: each if isinstance(each, bytes) else with_built_ins(self._packing.apply(each), for_vertices).encode()
            for name, each in self._files.items()
        }
        options = [*_OPTIONS, *self._packing.options, "-warnings-disable", _QUIET]
        options += [f"-D{name}={text}" for name, text in request.defines.items()]
        options += [word for folder in self._folders for word in ("-I", _copy_name(folder))]
        command += [*options, "-lang", self._language, _copy_name(self._root), *arguments]

        def build() -> Output:
            with scratch(copies, request) as folder:
                for each in self._folders:  # an include may climb out of one that holds nothing else
                    (folder / _copy_name(each)).mkdir(parents=True, exist_ok=True)
                succeeded, log = run(command, folder, request)
                log = log.replace(f"{folder.resolve()}{os.sep}", "")
                if not succeeded or not (folder / "out.json").exists():
                    raise self._failure(log)
                spirv = spirv_in(folder) if "-o" in arguments else b""
                return Output(spirv, log, _essentials(json.loads((folder / "out.json").read_text("utf-8", "replace"))))

        files = (part for name in sorted(copies) for part in (name, copies[name]))
        return cached_output("slang", program, [*command, *files], build)

    def _restore(self, log: str) -> str:
        """A log with the user's names for the files."""
        log = log.replace(_copy_name(self._root), self._request.name)
        for path in self.texts:
            log = log.replace(_copy_name(path), os.fspath(path))
        return (
            re.sub(rf"{_COPIES}[/\\]([A-Za-z])_(?=[/\\])", r"\1:", log) if os.name == "nt" else log.replace(_COPIES, "")
        )

    def _failure(self, log: str) -> CompileError:
        log, request = self._restore(log), self._request
        found = _ERROR.search(log)
        file, line = (found[1] or found[3], int(found[2] or found[4])) if found else (request.name, None)
        return CompileError(f"{request.what} did not compile:\n{log[:4000]}", file, line, log)


def _copy_name(path: Path) -> str:
    """Where the copy of an absolute path lies in the scratch folder."""
    return "/".join(filter(None, (_COPIES, re.sub(r"\W", "_", path.drive), *path.parts[1:]))).translate(_PLAIN)


def _essentials(reflection: dict[str, Any]) -> dict[str, Any]:
    """What is needed of Slang's own reflection, which can be large."""
    names = [{"name": each.get("name", "")} for each in reflection.get("parameters", ())]
    return {"parameters": names, "entryPoints": reflection.get("entryPoints", [])}
