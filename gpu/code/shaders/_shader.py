"""Shaders as data: GLSL or SPIR-V in, SPIR-V and its interface out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ..._errors import ArgumentError, CompileError, UnsupportedError
from .._packed import Locate, Packed
from .._scalars import show
from .._text import check_size, decode, normalize, read_input
from ._bindings import read_bindings
from ._glsl import SUFFIXES, compile_glsl
from ._push import PushBlock
from ._specialize import Specialization, Specializer
from ._spirv import Damaged, EntryPoint, Module, Storage, is_spirv
from ._spirv_constants import Values
from ._spirv_types import Layouts
from ._varyings import read_varyings

PathLike: TypeAlias = str | os.PathLike[str]

_STAGES = {0: "vertex", 4: "fragment", 5: "compute"}
"""By SPIR-V's execution model."""


class ShaderCode:
    """One entry point of a SPIR-V module, with all that is needed to make a pipeline and call it. Immutable."""

    def __init__(self, spirv: bytes, name: str, stage: str = "compute", entry: str = "main") -> None:
        """Raises `CompileError` for damage, and `UnsupportedError` for an interface that cannot be bound."""
        self.name, self.stage, self.entry = name, stage, entry
        owner = f"shader {name!r}"
        try:
            module = Module(spirv)
            point = _entry_point(module, stage, entry, owner)
            variables, values = module.variables_of(point), Values(module)
            buffers, pushed = Layouts(module, values, open_ended=True), Layouts(module, values, open_ended=False)
            self.bindings = read_bindings(module, variables, buffers)
            blocks = [pushed.block(v.type) for v in variables if v.storage == Storage.PUSH_CONSTANT]
            self.push = PushBlock(blocks[0].members if blocks else (), owner)
            self.inputs = read_varyings(module, values, (v for v in variables if v.storage == Storage.INPUT))
            self.outputs = read_varyings(module, values, (v for v in variables if v.storage == Storage.OUTPUT))
            self._specializer = Specializer(module, point, variables, buffers.lengths | pushed.lengths, owner)
        except Damaged as damage:
            raise CompileError(f"{owner} is not valid SPIR-V: {damage}. Build or copy it again", name) from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{owner} cannot be used: {error}") from None
        self.spirv = module.data
        """In this machine's byte order."""
        self.version = module.version
        """SPIR-V's, as (1, 5). Vulkan 1.2 takes up to that, and Vulkan 1.3 up to (1, 6)."""
        self.capabilities = frozenset(module.capabilities)
        self.extensions = frozenset(module.extensions)
        self.push_size = self.push.size

    def specialize(self, constants: Mapping[Any, object] | None = None) -> Specialization:
        """Check and pack specialization constants, given by name or id. The rest keep the shader's defaults."""
        return self._specializer.specialize(constants)

    def pack_push(self, push: Sequence[object] | Mapping[str, object] | None, locate: Locate) -> Packed:
        """Check and pack push constants, given in order or by name, as the bytes from offset 0 to `push_size`."""
        return self.push.pack(push, locate)

    def __repr__(self) -> str:
        return f"<ShaderCode {self.name!r} {self.stage}>"


def load_shader(
    path: PathLike | None = None,
    *,
    source: str | bytes | None = None,
    stage: str = "compute",
    entry: str = "main",
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathLike] | PathLike = (),
) -> ShaderCode:
    """Load GLSL or SPIR-V, told apart by content, from a file or from `source`. Blocks while GLSL is compiled."""
    if stage not in SUFFIXES:
        raise ArgumentError(f"stage is one of {', '.join(SUFFIXES)}, not {stage!r}")
    if not isinstance(entry, str):
        raise ArgumentError(f"entry must be the name of a function, not {show(entry)}")
    file, content = _content(path, source)
    name = file.name if file else "<source>"
    suffixes = [suffix[1:].lower() for suffix in file.suffixes[-2:]] if file else []
    if isinstance(content, bytes) and (is_spirv(content) or suffixes[-1:] == ["spv"]):
        if defines:
            raise ArgumentError(f"{name} is SPIR-V, so defines cannot change it: use constants=, or pass the GLSL")
        return ShaderCode(content, name, stage, entry)
    text = decode(content) if isinstance(content, bytes) else normalize(content)
    if "\0" in text:
        raise CompileError(f"{name} is neither GLSL nor SPIR-V: it has NUL bytes and no magic number", name)
    named = [other for other, suffix in SUFFIXES.items() if suffix in suffixes]
    if named and stage not in named:
        raise ArgumentError(f"{name} is named as a {named[0]} shader, but a {stage} shader is needed here")
    spirv = compile_glsl(
        text,
        os.fspath(file or name),
        file.parent if file else None,
        stage=stage,
        entry=entry,
        defines=defines,
        include_dirs=_folders(include_dirs),
    )
    return ShaderCode(spirv, name, stage)


def _content(path: object, source: object) -> tuple[Path | None, str | bytes]:
    if (path is None) == (source is None):
        raise ArgumentError("a shader comes from a path or from source=: give exactly one")
    if isinstance(path, str | os.PathLike):
        return Path(path), read_input(path)
    if path is not None:
        raise ArgumentError(f"a shader's path cannot be {type(path).__name__}: pass code as source=")
    if not isinstance(source, str | bytes | bytearray | memoryview):
        raise ArgumentError(f"source is GLSL text or SPIR-V bytes, not {type(source).__name__}")
    check_size(source.nbytes if isinstance(source, memoryview) else len(source), "the shader")
    return None, source if isinstance(source, str) else bytes(source)


def _folders(given: Iterable[PathLike] | PathLike) -> list[Path]:
    try:
        return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    except TypeError:
        raise ArgumentError(f"include_dirs is a list of folders, not {show(given)}") from None


def _entry_point(module: Module, stage: str, entry: str, owner: str) -> EntryPoint:
    for point in module.entry_points:
        if point.name == entry and _STAGES.get(point.model) == stage:
            return point
    listing = ", ".join(f"{p.name!r} ({_STAGES.get(p.model, 'another stage')})" for p in module.entry_points)
    raise ArgumentError(f"{owner} has no {stage} entry point {entry!r}: it has {listing}")
