"""What a Slang or HLSL shader declares and its SPIR-V lacks: semantics, and what is not used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arguments._varyings import Varying

_INPUT, _OUTPUT = "varyingInput", "varyingOutput"


def declared_names(reflection: Any) -> frozenset[str]:
    """The names of the global and entry-point parameters, other than a stage's inputs."""
    own = (each for point in reflection["entryPoints"] for each in point.get("parameters", ()))
    uniform = (each for each in own if _bindings(each) and _location(each, _INPUT) is None)
    return frozenset(each.get("name", "") for each in (*reflection["parameters"], *uniform))


def declared_inputs(reflection: Any) -> list[Varying]:
    """The entry point's inputs."""
    return [varying for varying, _ in _varyings(reflection, _INPUT)]


def semantics(reflection: Any, stage: str) -> dict[int, str]:
    """The semantic at each location of a vertex shader's outputs, or of a fragment shader's inputs.

    A fragment shader that gives its inputs locations means those, so it has none.
    """
    points = reflection["entryPoints"]
    names = {point["name"] for point in points}
    names.update(name for point in points for each in point.get("parameters", ()) for name in _input_structs(each))
    if stage == "fragment" and not names.isdisjoint(reflection["located"]):
        return {}
    found = _varyings(reflection, _INPUT if stage == "fragment" else _OUTPUT)
    return {varying.location: semantic for varying, semantic in found if semantic}


def _input_structs(variable: Any) -> Iterator[str]:
    if variable["type"]["kind"] == "struct" and _location(variable, _INPUT) is not None:
        yield variable["type"].get("name", "")
        yield from (name for field in variable["type"]["fields"] for name in _input_structs(field))


def _bindings(variable: Any) -> list[Any]:
    return list(variable.get("bindings") or filter(None, [variable.get("binding")]))


def _location(variable: Any, kind: str) -> int | None:
    return next((each["index"] for each in _bindings(variable) if each["kind"] == kind), None)


def _varyings(reflection: Any, kind: str) -> Iterator[tuple[Varying, str]]:
    """Each location of the entry point's inputs or outputs, with its semantic if it has one."""

    def of_variable(variable: Any, base: int, prefix: str) -> Iterator[tuple[Varying, str]]:
        for binding in (each for each in _bindings(variable) if each["kind"] == kind):
            name = prefix + variable.get("name", "")
            parts = of_type(variable["type"], base + binding["index"], binding.get("count", 1), name)
            semantic = variable.get("semanticName")  # an array's or a struct's is numbered on through its parts
            for index, (varying, inner) in enumerate(parts, variable.get("semanticIndex", 0)):
                yield varying, f"{semantic.upper()}{index}" if semantic else inner

    def of_type(type: Any, location: int, span: int, name: str) -> Iterator[tuple[Varying, str]]:
        match type["kind"]:
            case "struct":
                for field in type["fields"]:
                    yield from of_variable(field, location, f"{name}.")
            case "array":
                size = span // type["elementCount"]
                for index in range(type["elementCount"]):
                    parts = of_type(type["elementType"], location + index * size, size, f"{name}[{index}]")
                    yield from ((varying, "") for varying, _ in parts)
            case "matrix":  # a location for each row or for each column, as it is stored
                vector = type | {"kind": "vector", "elementCount": type["rowCount"] * type["columnCount"] // span}
                yield from of_type({"kind": "array", "elementCount": span, "elementType": vector}, location, span, name)
            case "vector" | "scalar":
                scalar = type.get("elementType", type)["scalarType"]
                dtype = np.dtype("uint32" if scalar == "bool" else scalar)
                yield Varying(location, name, dtype, type.get("elementCount", 1)), ""

    for point in reflection["entryPoints"]:
        for variable in (*point.get("parameters", ()), point.get("result", {})):
            yield from of_variable(variable, 0, "")
