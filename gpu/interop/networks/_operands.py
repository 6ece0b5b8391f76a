"""Checking the buffers that a network is run on, and finding those that need a copy."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from ..._errors import ArgumentError
from ..._lifetime import name_of
from ...code._scalars import refuse
from ...networks._code import Spec
from ...vk.memory._storage import storage_of
from ..memory._buffer import Buffer
from ._ways import Way


def checked(name: str, kind: str, given: Sequence[object], specs: Sequence[Spec]) -> list[Buffer]:
    """The inputs or the outputs of a network, as `kind` says."""
    if len(given) != len(specs):
        listing = f" ({', '.join(map(str, specs))})" if specs else ""
        raise ArgumentError(f"{name} has {len(specs)} {kind}{'s' * (len(specs) != 1)}{listing}, not {len(given)}")
    buffers = []
    for number, (buffer, spec) in enumerate(zip(given, specs, strict=True), 1):
        what = f"{kind} {number} of {name}"
        if not isinstance(buffer, Buffer):
            refuse(buffer, what, "a buffer of this bridge")
        if (buffer.shape, buffer.dtype) != spec:
            alike = buffer.dtype == spec.dtype and buffer.nbytes == spec.nbytes
            remedy = f"pass its reshape({spec.shape})" if alike else "pass such a buffer"
            remedy += ", or compile the model for this one" if kind == "input" else ""
            raise ArgumentError(
                f"{what} is {spec}, and {name_of(buffer)} is {Spec(buffer.shape, buffer.dtype)}: {remedy}"
            )
        buffers.append(buffer)
    return buffers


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
