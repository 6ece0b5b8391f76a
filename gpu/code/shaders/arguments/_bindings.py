"""Matching what the user passes to a shader's bindings."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._array import DeviceArray, Operand
from ...._errors import ArgumentError
from ...._lifetime import Resource
from ..._packed import Param
from ..._scalars import refuse, refuse_foreign
from ._descriptors import Binding as Binding
from ._fit import misfit


class AnySampler(Resource):
    """The base of `gpu.vk`'s sampler, so that this package can recognize one without importing Vulkan."""


class Values(NamedTuple):
    """What was given for a uniform block in place of a buffer."""

    given: object


Matched: TypeAlias = list[tuple[Binding, list[Any]]]
"""Each binding that was given something, with its buffers, images, samplers or `Values`."""


def match(
    bindings: Sequence[Binding],
    positional: Sequence[object],
    named: Mapping[str, object],
    what: str,
    keywords: Collection[str] = (),
) -> Matched:
    """Pair bindings with resources, given in binding order and then by name. `what` names the shader.

    Buffers are checked against the shader's layout. An image's kind and format are left to the caller, as is whether
    a resource is open and belongs to the device. `keywords` are other names that the user may have meant.
    """
    if not named and len(positional) == len(bindings):
        given = dict(zip(bindings, positional, strict=True))
    else:
        by_name: dict[Binding, object] = {}
        for name, value in named.items():
            binding = find(bindings, name, what, keywords)
            if binding in by_name:
                raise ArgumentError(f"{what} was given binding {binding.name!r} twice")
            by_name[binding] = value
        given = _place(bindings, positional, by_name, what) | by_name
    return [
        (binding, _check(binding, given[binding], what))
        for binding in bindings
        if binding in given and (given[binding] is not None or _is_needed(binding, bindings))
    ]


def find(bindings: Sequence[Binding], name: str, what: str, keywords: Collection[str] = ()) -> Binding:
    """The binding that answers to a name."""
    found = [binding for binding in bindings if binding.name == name]
    found = found or [binding for binding in bindings if name in binding.names]
    if len(found) > 1:
        raise ArgumentError(f"{what} has {len(found)} bindings called {name!r}: pass them in binding order")
    if found:
        return found[0]
    problem = f"{what} has no binding {name!r}: it has {_listing(bindings)}"
    problem = f"{name!r} is not a keyword of this call, and {problem}" if keywords else problem
    close = difflib.get_close_matches(name, [*keywords, *(each for b in bindings for each in b.names)], 1)
    raise ArgumentError(problem + "".join(f". Did you mean {each}=?" for each in close))


def texture_of(sampler: Binding, bindings: Iterable[Binding]) -> Binding | None:
    """The texture with a sampler's set and number, as HLSL's `t0` is for `s0`. Its own sampler can stand in."""
    if sampler.kind != "sampler":
        return None
    place = "texture", sampler.set, sampler.binding, sampler.count
    return next((b for b in bindings if b.used and (b.kind, b.set, b.binding, b.count) == place), None)


def _is_needed(binding: Binding, bindings: Sequence[Binding]) -> bool:
    return binding.used and texture_of(binding, bindings) is None


def _place(
    bindings: Sequence[Binding], positional: Sequence[object], by_name: Mapping[Binding, object], what: str
) -> dict[Binding, object]:
    """Deal resources to the bindings in order. If that leaves a gap, pass over the named ones, and then the unused."""
    needed = [binding for binding in bindings if binding not in by_name and _is_needed(binding, bindings)]
    unnamed = [binding for binding in bindings if binding not in by_name]
    for order in (bindings, unnamed, [binding for binding in unnamed if binding.used]):
        given = dict(_deal(order, positional, bindings))
        if len(given) == len(positional) and given.keys().isdisjoint(by_name) and all(b in given for b in needed):
            return given
    given = dict(_deal(bindings, positional, bindings))
    if len(given) < len(positional):
        for value in positional:
            refuse_foreign(value, what)
        raise ArgumentError(
            f"{what} takes {len(bindings)} resources ({_listing(bindings)}), not {len(positional)}; "
            "push constants go in push="
        )
    if twice := [binding for binding in given if binding in by_name]:
        raise ArgumentError(f"{what} was given binding {twice[0].name!r} twice")
    given = dict(_deal([each for each in unnamed if each.used and each.loose is None], positional, bindings))
    missing = [binding for binding in needed if binding not in given]
    raise ArgumentError(f"{what} was given {len(given) + len(by_name)} resources: it lacks {_listing(missing)}")


def _deal(
    order: Iterable[Binding], positional: Sequence[object], bindings: Sequence[Binding]
) -> Iterator[tuple[Binding, object]]:
    left = list(reversed(positional))
    for binding in order:
        if left and (texture_of(binding, bindings) is None or isinstance(_first(left[-1]), AnySampler | None)):
            yield binding, left.pop()


def _first(value: object) -> object:
    return value[0] if isinstance(value, list | tuple) and value else value


def _listing(bindings: Iterable[Binding]) -> str:
    return ", ".join(_described(binding) for binding in bindings) or "none"


def _described(binding: Binding) -> str:
    if binding.loose is None:
        return binding.name
    return f"{binding.name} (the uniforms {', '.join(member.name for member in binding.blocks[0].members)})"


def _check(binding: Binding, given: object, shader: str) -> list[Any]:
    values: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if binding.kind == "uniform_buffer":
        if binding.count == 1 and not (len(values) == 1 and isinstance(values[0], Operand)):
            values = [given]
        values = [Values(value) if _is_values(binding, value) else value for value in values]
    for value in values:
        if not isinstance(value, Values):
            _check_one(binding, value, shader)
    if not values or binding.count not in (0, len(values)):
        wanted = "one resource" if binding.count == 1 else f"a list of {binding.count or 'one or more'} resources"
        raise ArgumentError(f"binding {binding.name!r} of {shader} takes {wanted}, not {len(values)}")
    return values


def _is_values(binding: Binding, value: object) -> bool:
    if isinstance(value, Mapping | tuple | list | Param):
        return True
    is_numbers = isinstance(value, int | float) or (
        isinstance(value, np.ndarray | np.generic) and not value.dtype.names
    )
    return is_numbers and len(binding.blocks[0].members) == 1


def _check_one(binding: Binding, value: object, shader: str) -> None:
    if binding.kind == "sampler":
        wanted = None if isinstance(value, AnySampler) else "a sampler from bridge.sampler()"
    elif binding.kind.endswith("buffer"):
        alternative = ", or its members' values as a dict or tuple" * (binding.kind == "uniform_buffer")
        wanted = None if isinstance(value, DeviceArray) else f"a buffer{alternative}"
    else:
        wanted = None if isinstance(value, Operand) and not isinstance(value, DeviceArray) else "an image"
    if wanted:
        refuse(value, f"binding {binding.name!r} of {shader}", wanted)
    if binding.blocks and isinstance(value, DeviceArray):
        # Several declarations at one binding are views of one buffer, so it needs to fit only one of them.
        reasons = [misfit(block, value.dtype, value.shape) for block in binding.blocks]
        if all(reasons):
            raise ArgumentError(f"binding {binding.name!r} of {shader} cannot take {value!r}: {reasons[0]}")
