"""What a vertex shader hands a fragment shader: by semantic where both have them, and otherwise by location."""

from __future__ import annotations

from collections.abc import Iterator

from ..._dtypes import DType
from ..._errors import ArgumentError
from ._shader import ShaderCode
from .arguments._varyings import Varying


def connect(vertex: ShaderCode, fragment: ShaderCode) -> dict[int, int]:
    """The location that each input variable of `fragment` is to have. Raises unless `vertex` writes all of them."""
    written = {part for output in vertex.outputs for part in _components(output, output.location)}
    offered = {semantic: location for location, semantic in vertex.semantics.items()}
    shifts: dict[int, int] = {}
    moved: dict[int, int] = {}
    readers: dict[tuple[int, int], Varying] = {}
    for wanted in fragment.inputs:
        semantic, location = fragment.semantics.get(wanted.location), wanted.location
        reads = f"{fragment.owner} reads {wanted.name!r}"
        if semantic in offered:
            location = offered[semantic]
        elif semantic and location in vertex.semantics:
            raise ArgumentError(
                f"{reads} as {semantic}, and {vertex.owner} writes {', '.join(offered)}: give it one of those semantics"
            )
        if not written.issuperset(_components(wanted, location)):
            place = f"as {semantic}" if semantic in offered else f"at location {location}"
            raise ArgumentError(f"{reads} {place}, which {vertex.owner} does not write like that")
        if (other := readers.setdefault((location, wanted.first), wanted)) is not wanted:
            raise ArgumentError(f"{reads} and {other.name!r} from one output: give each a semantic of its own")
        if shifts.setdefault(wanted.variable, location - wanted.location) != location - wanted.location:
            raise ArgumentError(f"{reads} as part of an array or matrix: declare that alike in {vertex.owner}")
        if location != wanted.location:
            moved.setdefault(wanted.variable, location)
    return moved


def _components(varying: Varying, location: int) -> Iterator[tuple[int, int, DType]]:
    step = max(varying.dtype.itemsize // 4, 1)
    return ((location, varying.first + step * index, varying.dtype) for index in range(varying.components))
