"""Shaders as data: source or SPIR-V in, SPIR-V and its interface out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..._errors import ArgumentError, CompileError, UnsupportedError
from .arguments._descriptors import merge_bindings, read_bindings
from .arguments._varyings import LAYER, POINT_SIZE, built_ins_used, read_varyings
from .compilers._loading import PathLike, build, described
from .compilers._slang_reflection import declared_inputs, declared_names, semantics
from .spirv._constants import ConstantValues
from .spirv._module import EntryPoint, Module
from .spirv._printf import Printer
from .spirv._specialize import Specializer
from .spirv._types import Layouts, Struct
from .spirv._words import Damaged, StorageClass

_STAGES = {
    0: "vertex", 1: "tessellation control", 2: "tessellation evaluation", 3: "geometry", 4: "fragment", 5: "compute",
    5267: "task", 5268: "mesh", 5364: "task", 5365: "mesh", **dict.fromkeys(range(5313, 5319), "ray tracing"),
}  # fmt: skip
"""The name of each stage, by the number of its execution model in SPIR-V."""


class ShaderCode:
    """One entry point of a SPIR-V module, with all that is needed to make a pipeline and call it. Immutable."""

    def __init__(
        self, spirv: bytes, name: str, stage: str = "compute", entry: str = "main", reflection: Any = None
    ) -> None:
        """Raises `CompileError` for damage, and `UnsupportedError` for what is valid and cannot be used.

        `reflection` is Slang's, if that has just compiled the shader.
        """
        self.name, self.stage = name, stage
        self.owner = described(stage, name)
        """What messages call it."""
        module = None
        try:
            self.module = module = Module(spirv)
            self._reflect(_entry_point(module, stage, entry, self.owner), reflection)
        except Damaged as damage:
            if module and module.has_unknown_declarations and module.extensions:
                raise UnsupportedError(
                    f"{self.owner} cannot be used: its interface has a type or constant from one of "
                    f"{', '.join(sorted(module.extensions))}, which this library cannot lay out"
                ) from None
            raise self.damaged(str(damage)) from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.owner} cannot be used: {error}") from None
        self.spirv = module.data
        """The module, in this machine's byte order."""
        self.version = module.version
        """SPIR-V's, as (1, 5). Vulkan 1.2 takes up to that, and Vulkan 1.3 up to (1, 6)."""
        self.capabilities = frozenset(module.capabilities)
        self.extensions = frozenset(module.extensions)

    def damaged(self, how: str) -> CompileError:
        """The error for a module that contradicts itself."""
        return CompileError(f"{self.owner} is not valid SPIR-V: {how}. Build or copy it again", self.name)

    def __repr__(self) -> str:
        return f"<ShaderCode {self.name!r} {self.stage}>"

    def _reflect(self, point: EntryPoint, reflection: Any) -> None:
        module, self.entry, self.function = self.module, point.name, point.function
        uses = module.code.reached_from(point.function)
        variables, values = module.variables_of(point, uses), ConstantValues(module)
        buffers, pushed = Layouts(module, values, open_ended=True), Layouts(module, values, open_ended=False)
        found = read_bindings(module, self.stage, variables, uses, buffers, by_name=reflection is not None)
        self.bindings = merge_bindings(found, strict=module.is_glsl)
        self.has_loops = bool(uses.loops)
        self.features = frozenset(uses.features)
        """Vulkan features that it needs beyond those of its capabilities."""
        self.declared = declared_names(reflection) if reflection else frozenset()
        """Names in its source, some of which the compiler may have dropped."""

        blocks = [each for each in variables if each.storage == StorageClass.PUSH_CONSTANT]
        if len(used := [each for each in blocks if each.id in uses.variables]) > 1:
            raise UnsupportedError("it has two blocks of push constants, such as uniform parameters and a global one")
        self.push_type = next((each.type for each in used or blocks), None)
        self.push = Struct.of("push", ()) if self.push_type is None else pushed.block(self.push_type)

        outputs = [each for each in variables if each.storage == StorageClass.OUTPUT]
        self.outputs, built_ins = read_varyings(module, values, outputs), built_ins_used(module, outputs, uses)
        self.chooses_layer, self.sets_point_size = LAYER in built_ins, POINT_SIZE in built_ins
        self.inputs = read_varyings(module, values, (each for each in variables if each.storage == StorageClass.INPUT))
        if reflection and self.stage == "vertex":  # a dropped input still has its place in the user's rows
            dropped = [
                each for each in declared_inputs(reflection) if all(each.location != i.location for i in self.inputs)
            ]
            self.inputs = tuple(sorted((*self.inputs, *dropped), key=lambda each: each.location))
            self.dropped_inputs = frozenset(each.location for each in dropped)
        else:
            self.dropped_inputs = frozenset()
        self.semantics = semantics(reflection, self.stage) if reflection else {}
        """The HLSL semantic at each location of a vertex shader's outputs, or a fragment shader's inputs."""
        self.specializer = Specializer(module, point, variables, buffers.lengths | pushed.lengths, self.owner)
        try:
            self.printer = Printer(module)
        except (IndexError, ValueError):
            raise Damaged("an instruction has the wrong number of operands") from None


def load_shader(
    path: PathLike | None = None,
    *,
    source: str | bytes | None = None,
    stage: str = "compute",
    entry: str = "main",
    language: str | None = None,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathLike] | PathLike = (),
) -> ShaderCode:
    """Load GLSL, HLSL, Slang or SPIR-V from a file or from `source`. Blocks while source is compiled."""
    name, entry, output = build(
        path, source, stage=stage, entry=entry, language=language, defines=defines, include_dirs=include_dirs
    )
    return ShaderCode(output.spirv, name, stage, entry, output.reflection)


def _entry_point(module: Module, stage: str, entry: str, owner: str) -> EntryPoint:
    """The entry point of that name. For "main", the only one of its stage will do."""
    stages = [_STAGES.get(point.model, f"model {point.model}") for point in module.entry_points]
    fitting = [point for point, its in zip(module.entry_points, stages, strict=True) if its == stage]
    for point in fitting:
        if point.name == entry or (entry == "main" and len(fitting) == 1):
            return point
    if {"compute", "vertex", "fragment"}.isdisjoint(stages):
        raise UnsupportedError(
            f"it is a {stages[0]} shader, and this library runs compute, vertex and fragment shaders"
        )
    listing = ", ".join(f"{point.name!r} ({its})" for point, its in zip(module.entry_points, stages, strict=True))
    raise ArgumentError(f"{owner} has no {stage} entry point {entry!r}: it has {listing}")
