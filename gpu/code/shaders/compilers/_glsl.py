"""GLSL to SPIR-V, through glslangValidator or glslc.

The compiler never opens a user's file. Each one is decoded here and written to a scratch folder under a name of ours,
with its `#include` lines pointing at the other copies. Headers may therefore be saved in any encoding and under any
name, and the copies are an exact cache key.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...._advice import to_install
from ...._callers import warn
from ...._errors import ArgumentError, CompileError, UnavailableError
from ..._text import decode, read_input
from ._compiling import COMMENT, MAX_FILES, Output, ShaderSource, cached_output, run, scratch, spellings, spirv_in

SUFFIXES = {"compute": "comp", "vertex": "vert", "fragment": "frag"}
"""The stages, and what compilers and file names call them."""

_DIRECTIVE = (
    r"""\#[ \t]*(?:include[ \t]*(?:"(?P<quoted>[^"\n]*)"|<(?P<angled>[^>\n]*)>)"""
    r"|(?P<version>version[ \t]+\d+(?:[ \t]+(?:core|compatibility|es)\b)?)|(?P<once>pragma[ \t]+once\b))"
)
_COPY = r"vkcuda-\d+\.glsl"

# glslang knows no `#pragma once`, and follows a circle of includes until memory runs out. A header with guards may be
# entered once more while it is open, so only the third entry is an error.
_ONCE = """#ifndef {name}
#define {name}
#line 1
{text}
#endif
"""
_NESTABLE = """#line 0
#ifdef {name}_AGAIN
#error "this file includes itself: give it include guards or #pragma once"
#else
#ifdef {name}
#define {name}_AGAIN
#endif
#define {name}
#line 1
{text}
#ifdef {name}_AGAIN
#undef {name}_AGAIN
#else
#undef {name}
#endif
#endif
"""


class _Source(NamedTuple):
    name: str
    text: str
    folder: Path | None


def compile_glsl(request: ShaderSource) -> Output:
    """SPIR-V for Vulkan 1.2, whose entry point is `main`. The compiler's warnings are passed on."""
    text, defines = request.text, dict(request.defines)
    if request.entry != "main":
        # GLSL has one entry point, so any main of the user's is renamed and ours calls the chosen function.
        defines["main"] = "vkcuda_replaced_main"
        text += f"#undef main\nvoid main() {{ {request.entry}(); }}\n"
    command = [*find_glsl(request.stage), *(f"-D{name}={value}" for name, value in defines.items())]
    command += ["-o", "out.spv", _copy_name(0)]
    includes = _Includes(_Source(request.name, text, request.file and request.file.parent), request.include_dirs)
    copies = includes.copies()

    def build() -> Output:
        with scratch(
            {_copy_name(n): copy.encode(errors="replace") for n, copy in enumerate(copies)}, request
        ) as folder:
            succeeded, log = run(command, folder, request)
            if not succeeded or not (folder / "out.spv").exists():
                raise _failure(log, request.what, includes.sources)
            return Output(spirv_in(folder), log)

    output = cached_output("glsl", command[0], [*command, *copies], build)
    if "warning" in output.log.lower():
        warn(f"{request.what} compiled with warnings:\n{_restore(output.log, includes.sources)[:4000]}")
    return output


class _Includes:
    """Finds every file that a shader might include. Which ones it does include is left to the preprocessor."""

    def __init__(self, root: _Source, include_dirs: Sequence[Path]) -> None:
        self.sources = [root]
        self._include_dirs = include_dirs
        self._numbers: dict[Path, int] = {}

    def copies(self) -> list[str]:
        # Rewriting one file appends those that it names.
        return [self._rewrite(number, source) for number, source in enumerate(self.sources)]

    def _rewrite(self, number: int, source: _Source) -> str:
        once = False

        def replace(found: re.Match[str]) -> str:
            nonlocal once
            match found.lastgroup:
                case "quoted" | "angled" as group:
                    return self._include(found[group], source.folder)
                case "version":
                    line = source.text.count("\n", 0, found.start()) + 1
                    return f"{found[0]}\n#extension GL_GOOGLE_include_directive : enable\n#line {line}\n"
                case "once":
                    once = True
                    return ""
            return found[0]

        text = re.sub(f"{COMMENT}|{_DIRECTIVE}", replace, source.text, flags=re.DOTALL)
        return (_ONCE if once else _NESTABLE).format(name=f"VKCUDA_{number}", text=text) if number else text

    def _include(self, name: str, beside: Path | None) -> str:
        folders = [beside, *self._include_dirs] if beside else self._include_dirs
        candidates = (folder / spelling for folder in folders for spelling in spellings(name))
        path = next(filter(os.path.isfile, candidates), None)
        if path is None:
            quoted = name.replace("\\", "/").replace('"', "'")
            return f'#error "cannot find the include {quoted}: put it beside the file or in one of include_dirs"'
        number = self._numbers.setdefault(path.resolve(), len(self.sources))
        if number == len(self.sources):
            if number > MAX_FILES:
                raise ArgumentError(f"{self.sources[0].name} includes more than {MAX_FILES:,} files")
            self.sources.append(_Source(os.fspath(path), decode(read_input(path)), path.parent))
        return f'#include "{_copy_name(number)}"'


def _copy_name(number: int) -> str:
    return f"vkcuda-{number}.glsl"


def find_glsl(stage: str) -> list[str]:
    """The command that compiles a stage."""
    import shutil

    if program := shutil.which("glslangValidator") or shutil.which("glslang"):
        return [os.path.abspath(program), "--quiet", "--target-env", "vulkan1.2", "-S", SUFFIXES[stage]]
    if program := shutil.which("glslc"):
        return [os.path.abspath(program), "--target-env=vulkan1.2", f"-fshader-stage={SUFFIXES[stage]}"]
    raise UnavailableError(
        f"compiling GLSL needs glslangValidator or glslc, and neither is on PATH: {to_install('glsl')}; or pass SPIR-V"
    )


def _failure(log: str, what: str, sources: list[_Source]) -> CompileError:
    """The error for a compiler's log, with the user's names for the files."""
    names = {_copy_name(number): source.name for number, source in enumerate(sources)}
    file, line = sources[0].name, None
    # glslangValidator's form, then glslc's.
    if found := re.search(r"^ERROR: (.+?):(\d+): |^(.+?):(\d+): error: ", log, re.MULTILINE):
        copy = (found[1] or found[3]).removeprefix("./")
        file, line = names.get(copy, file if copy.isdigit() else copy), int(found[2] or found[4])
    log = _restore(log, sources)
    return CompileError(f"{what} did not compile:\n{log[:4000]}", file, line, log)


def _restore(log: str, sources: list[_Source]) -> str:
    names = {_copy_name(number): source.name for number, source in enumerate(sources)}
    log = re.sub(rf"\A{_COPY}\n", "", log)
    return re.sub(rf"(?:\./)?({_COPY})", lambda copy: names.get(copy[1], copy[1]), log)
