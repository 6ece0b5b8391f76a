"""Checking the buffers that a network is run on, and finding those that need a copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from ..._dtypes import as_dtype
from ..._errors import ArgumentError, show
from ..._lifetime import name_of
from ...code._scalars import refuse
from ...networks._checks import check_sizes
from ...networks._code import NetworkCode
from ...networks._shapes import Spec
from ...networks._trees import branches, leaves, named_leaves
from ...vk.memory._storage import storage_of
from ..memory._buffer import Buffer
from ._ways import Way


def in_order(name: str, kind: str, given: Sequence[object], names: Sequence[str], specs: Sequence[Spec]) -> list[Any]:
    """A network's inputs or outputs, as `kind` says. What is in a dict or a dataclass is found by its name."""
    found = list(leaves(given, _is_operand))
    if any(isinstance(key, str) for path, _ in found for key in path):
        heads = [*dict.fromkeys(each.partition(".")[0] for each in names), *[""] * len(given)][: len(given)]
        by_name = dict(named_leaves(given, heads, _is_operand))
        if by_name.keys() != set(names) or len(by_name) != len(found):
            raise ArgumentError(f"the {kind}s of {name} are {show([*names])}, not {show([*by_name])}")
        return [by_name[each] for each in names]
    if len(found) != len(specs):
        listing = f" ({', '.join(map(str, specs))})" if specs else ""
        raise ArgumentError(f"{name} has {len(specs)} {kind}{'s' * (len(specs) != 1)}{listing}, not {len(found)}")
    return [leaf for _, leaf in found]


def _is_operand(thing: object) -> bool:
    return thing is not None and branches(thing) is None


def as_buffers(name: str, kind: str, given: Sequence[Any]) -> list[Buffer]:
    """Refuses anything else."""
    for number, buffer in enumerate(given, 1):
        if not isinstance(buffer, Buffer):
            refuse(buffer, f"{kind} {number} of {name}", "a buffer of this bridge")
    return list(given)


def sizes_for(name: str, code: NetworkCode, inputs: Sequence[Any]) -> dict[str, int]:
    """The named and the derived sizes of a run on these inputs. Raises `ArgumentError` if there can be none."""
    for number, each in enumerate(inputs, 1):
        if not (hasattr(each, "shape") and hasattr(each, "dtype")):
            raise ArgumentError(f"input {number} of {name} must be a buffer, a tensor or an array, not {show(each)}")
    named = code.sizes.read(code.inputs, [each.shape for each in inputs])
    check_shapes(name, "input", inputs, code.inputs, named)
    if not named and not code.sizes.derived:
        return {}
    try:
        sizes = code.sizes.settle(named)
        check_sizes(code, sizes)
    except (ValueError, ZeroDivisionError) as error:
        shapes = ", ".join(str(tuple(each.shape)) for each in inputs)
        raise ArgumentError(f"{name} does not take inputs of shape {shapes}: {error}") from None
    return sizes


def check_shapes(name: str, kind: str, given: Sequence[Any], specs: Sequence[Spec], sizes: Mapping[str, int]) -> None:
    """Raise unless each of a network's inputs or outputs has the shape and dtype that these sizes give it."""
    for number, (operand, general) in enumerate(zip(given, specs, strict=True), 1):
        actual, spec = Spec(tuple(operand.shape), as_dtype(operand.dtype)), general.at(sizes)
        if actual != spec:
            alike = actual.dtype == spec.dtype and actual.nbytes == spec.nbytes and spec == general
            remedy = f"pass its reshape({spec.shape})" if alike else "pass such a buffer"
            if kind == "input":
                remedy += ", or compile the model for this one"
            elif spec != general:
                remedy += ", as outputs_for() describes it"
            wanted = f"{general}, which here is {spec}" if spec != general else spec
            what = name_of(operand) if isinstance(operand, Buffer) else f"this {type(operand).__name__}"
            raise ArgumentError(f"{kind} {number} of {name} is {wanted}, and {what} is {actual}: {remedy}")


def needing_copies(name: str, way: Way, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[bool]:
    """For each input and output, whether a buffer of our own must stand in for it.

    So it must for one that is out of reach or not aligned, and for an input that an output would overwrite.
    """
    for (first, one), (second, other) in combinations(enumerate(outputs, 1), 2):
        if _overlap(one, other):
            raise ArgumentError(f"outputs {first} and {second} of {name} overlap in {name_of(one)}: give each its own")
    overwritten = [any(_overlap(each, output) for output in outputs) for each in inputs] + [False] * len(outputs)
    return [lost or not way.reaches(each) for each, lost in zip([*inputs, *outputs], overwritten, strict=True)]


def _overlap(one: Buffer, other: Buffer) -> bool:
    shared = min(one.offset + one.nbytes, other.offset + other.nbytes) - max(one.offset, other.offset)
    return shared > 0 and storage_of(one).raw == storage_of(other).raw
