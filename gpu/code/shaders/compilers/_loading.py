"""From a file or text in any language to `ShaderCode`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from ...._dtypes import one_of
from ...._errors import ArgumentError, CompileError, show
from ..._macros import as_macros
from ..._text import check_size, decode, normalize, read_input, whole_text
from ..spirv._module import is_spirv
from ._compiling import COMMENT, IDENTIFIER, Output, ShaderSource
from ._glsl import SUFFIXES, compile_glsl
from ._slang import compile_slang

PathLike: TypeAlias = str | os.PathLike[str]

_LANGUAGES = ("glsl", "hlsl", "slang")
_ONLY_SLANG = r"\b(?:import|module|__include|implementing)\s+[\w.\"/-]+\s*;|\[\s*shader\s*\("
_NOT_GLSL = r"(?i:\bnumthreads\b|:\s*SV_)|\b(?:float[234]|cbuffer|RW\w*Buffer|SamplerState)\b"


def build(
    path: PathLike | None,
    source: str | bytes | None,
    *,
    stage: str,
    entry: str,
    language: str | None,
    defines: Mapping[str, object] | None,
    include_dirs: Iterable[PathLike] | PathLike,
) -> tuple[str, str, Output]:
    """A shader's name, the name of its entry point in the SPIR-V, and that SPIR-V."""
    if stage not in SUFFIXES:
        raise ArgumentError(f"stage is one of {', '.join(SUFFIXES)}, not {show(stage)}")
    one_of(language, (None, *_LANGUAGES), "language")
    if not isinstance(entry, str):
        raise ArgumentError(f"{_keyword(stage, 'entry')} must be the name of a function, not {show(entry)}")
    file, content = _content(path, source, stage)
    name = file.name if file else "<source>"
    what = described(stage, os.fspath(file or name))
    suffixes = [suffix[1:].lower() for suffix in file.suffixes[-2:]] if file else []
    if isinstance(content, bytes) and (is_spirv(content) or suffixes[-1:] == ["spv"]):
        if defines:
            raise ArgumentError(f"{what} is SPIR-V, so defines cannot change it: use constants=, or pass the source")
        return name, entry, Output(content, "")
    text = decode(content) if isinstance(content, bytes) else normalize(whole_text(content, what))
    if "\0" in text:
        raise CompileError(f"{what} is neither source nor SPIR-V: it has NUL bytes and no magic number", name)
    if not re.fullmatch(IDENTIFIER, entry):
        raise ArgumentError(f"{_keyword(stage, 'entry')} must be the name of a function, not {show(entry)}")
    request = ShaderSource(
        text, file, os.fspath(file or name), what, stage, entry, as_macros(defines), _folders(include_dirs)
    )
    language = language or _language(text, suffixes)
    if language != "glsl":
        return name, "main", compile_slang(request, language)
    named = [other for other, suffix in SUFFIXES.items() if suffix in suffixes]
    if named and stage not in named:
        raise ArgumentError(f"{name} is named as a {named[0]} shader, but a {stage} shader is needed here")
    return name, "main", compile_glsl(request)


def described(stage: str, name: str) -> str:
    """What messages call a shader."""
    return f"{stage} shader {name!r}".removeprefix("compute ")


def _language(text: str, suffixes: list[str]) -> str:
    """By the file's suffix, and otherwise by content: HLSL is often saved as .vert or .comp."""
    code = re.sub(COMMENT, "", text, flags=re.DOTALL)
    if suffixes[-1:] in (["slang"], ["hlsl"]) and not re.search(r"^\s*#\s*version\b", code, re.MULTILINE):
        return suffixes[-1]
    if re.search(r"#\s*version\b", code):
        return "glsl"
    return "slang" if re.search(_ONLY_SLANG, code) else "hlsl" if re.search(_NOT_GLSL, code) else "glsl"


def _keyword(stage: str, word: str) -> str:
    return word if stage == "compute" else f"{stage}_{word}"


def _content(path: object, source: object, stage: str) -> tuple[Path | None, str | bytes]:
    as_source = _keyword(stage, "source")
    if (path is None) == (source is None):
        as_path = "a path" if stage == "compute" else f"{stage}="
        raise ArgumentError(f"a {stage} shader comes from {as_path} or from {as_source}=: give exactly one")
    if isinstance(path, str | os.PathLike):
        try:
            return Path(path), read_input(path)
        except ArgumentError as error:
            raise ArgumentError(f"{stage} shader: {error}".replace(" as source=", f" as {as_source}=")) from None
    if path is not None:
        raise ArgumentError(f"a {stage} shader's path cannot be {type(path).__name__}: pass code as {as_source}=")
    if not isinstance(source, str | bytes | bytearray | memoryview):
        raise ArgumentError(f"{as_source} is a shader's text or SPIR-V bytes, not {type(source).__name__}")
    check_size(source.nbytes if isinstance(source, memoryview) else len(source), f"the {stage} shader")
    return None, source if isinstance(source, str) else bytes(source)


def _folders(given: Iterable[PathLike] | PathLike) -> list[Path]:
    try:
        return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    except TypeError:
        raise ArgumentError(f"include_dirs is a list of folders, not {show(given)}") from None
