"""The inputs and outputs of vertex and fragment shaders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...._dtypes import DType
from ...._errors import UnsupportedError
from ..spirv._code import Uses
from ..spirv._constants import ConstantValues, scalar_dtype
from ..spirv._module import Module, Variable
from ..spirv._types import MAX_DEPTH
from ..spirv._words import Decoration, Op

POINT_SIZE, LAYER = 1, 9
"""SPIR-V's numbers for these built-ins."""

_MAX_LOCATIONS = 1024


class Varying(NamedTuple):
    """One location of a stage's inputs or outputs. A matrix has one for each column, an array one for each element."""

    location: int
    name: str
    dtype: DType
    components: int
    first: int = 0
    """Its first component, in units of 4 bytes. Several inputs can share a location."""
    variable: int = 0
    """The id of the variable that it is part of."""


def read_varyings(module: Module, values: ConstantValues, variables: Iterable[Variable]) -> tuple[Varying, ...]:
    """The locations that `variables` take up, in order. Built-ins are left out."""
    found: list[Varying] = []
    location: int | None = None

    def parts(type: int, name: str) -> Iterator[tuple[int, str, dict[int, int]]] | None:
        match module.type(type):
            case Op.TYPE_STRUCT, [_, *_] as members:
                names = (f"{name}.{module.names.get((type, i), i)}".lstrip(".") for i in range(len(members)))
                return zip(members, names, (module.decorations[type, i] for i in range(len(members))), strict=True)
            case Op.TYPE_MATRIX, [column, 2 | 3 | 4 as count]:
                return ((column, f"{name}[{i}]", {}) for i in range(count))
            case Op.TYPE_ARRAY, [element, length] if values.integer(length) > 0:
                return ((element, f"{name}[{i}]", {}) for i in range(values.integer(length)))
        return None

    def visit(type: int, name: str, decorations: dict[int, int], depth: int, first: int) -> None:
        nonlocal location
        if depth > MAX_DEPTH or len(found) > _MAX_LOCATIONS:
            raise UnsupportedError("it has more inputs or outputs than any device")
        location = decorations.get(Decoration.LOCATION, location)
        first = decorations.get(Decoration.COMPONENT, first)
        if (inner := parts(type, name)) is not None:
            for part in inner:
                visit(*part, depth + 1, first)
            return
        if location is None:
            raise UnsupportedError(f"input or output {name!r} has no location, which Vulkan needs")
        match module.type(type):
            case Op.TYPE_VECTOR, [component, 2 | 3 | 4 as count]:
                varying = Varying(location, name, scalar_dtype(module, component), count, first, variable.id)
            case _:
                varying = Varying(location, name, scalar_dtype(module, type), 1, first, variable.id)
        found.append(varying)
        location += 2 if varying.dtype.itemsize * varying.components > 16 else 1

    for variable in variables:
        decorations = module.decorations[variable.id]
        if Decoration.BUILT_IN not in {*decorations, *module.decorations[variable.type, 0]}:
            location, type = None, variable.type
            match module.type(type):
                case Op.TYPE_ARRAY, [element, _] if Decoration.PER_VERTEX in decorations:
                    type = element
            visit(type, module.names.get(variable.id, "").removeprefix("in.var."), decorations, 0, 0)
    return tuple(sorted(found, key=lambda varying: (varying.location, varying.first)))


def built_ins_used(module: Module, variables: Iterable[Variable], uses: Uses) -> set[int | None]:
    """The built-ins among `variables` that the code touches, by themselves or as members of a block."""
    types, found = {variable.id: variable.type for variable in variables}, list[int | tuple[int, int]]()
    for id, index in (part for part in uses.parts if part[0] in types):
        constant = module.constants.get(index or 0)
        members = constant.operands[:1] if constant else range(len(module.type(types[id])[1]))
        found += [id, *((types[id], member) for member in members)]
    return {module.decorations[each].get(Decoration.BUILT_IN) for each in found}
