"""What a Slang or HLSL shader declares and its SPIR-V lacks: the compiler drops what is not used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arguments._varyings import Varying


def declared_names(reflection: Any) -> frozenset[str]:
    """The names of the global and entry-point parameters, other than a stage's inputs."""
    own = (each for point in reflection["entryPoints"] for each in point.get("parameters", ()))
    uniform = (each for each in own if _bindings(each) and _location(each) is None)
    return frozenset(each.get("name", "") for each in (*reflection["parameters"], *uniform))


def declared_inputs(reflection: Any) -> list[Varying]:
    """The entry point's inputs."""
    parameters = (each for point in reflection["entryPoints"] for each in point.get("parameters", ()))
    return [varying for parameter in parameters for varying in _variable(parameter, 0, "")]


def _bindings(variable: Any) -> list[Any]:
    return list(variable.get("bindings") or filter(None, [variable.get("binding")]))


def _location(variable: Any) -> int | None:
    return next((each["index"] for each in _bindings(variable) if each["kind"] == "varyingInput"), None)


def _variable(variable: Any, base: int, prefix: str) -> Iterator[Varying]:
    if (location := _location(variable)) is not None:
        yield from _locations(variable["type"], base + location, prefix + variable.get("name", ""))


def _locations(type: Any, location: int, name: str) -> Iterator[Varying]:
    match type["kind"]:
        case "struct":
            for field in type["fields"]:
                yield from _variable(field, location, f"{name}.")
        case "array":
            size = len(list(_locations(type["elementType"], 0, "")))
            for index in range(type["elementCount"]):
                yield from _locations(type["elementType"], location + index * size, f"{name}[{index}]")
        case "matrix":
            row = {"kind": "vector", "elementCount": type["columnCount"], "elementType": type["elementType"]}
            yield from _locations(
                {"kind": "array", "elementCount": type["rowCount"], "elementType": row}, location, name
            )
        case "vector" | "scalar":
            scalar = type.get("elementType", type)["scalarType"]
            yield Varying(
                location, name, np.dtype("uint32" if scalar == "bool" else scalar), type.get("elementCount", 1)
            )
