"""Checks that a network's launches fit their kernels and stay inside its memory. Each raises `ValueError`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._dtypes import as_shape
from ..code._sizes import evaluate
from ._code import SCRATCH, WEIGHTS, NetworkCode
from ._description import MAX_BYTES
from ._shapes import axis_of
from ._training import RATE, RATES, SKIPPED

_POINTER = 8


def check_code(code: NetworkCode) -> None:
    """What holds for all sizes, and `check_sizes` for those of the examples."""
    for name, dtype in ((RATE, "float32"), (RATES, "float32"), (SKIPPED, "int64")) if code.state else ():
        if not any((each.name, each.spec.dtype.name) == (name, dtype) and each.spec.nbytes for each in code.weights):
            raise ValueError(f"it is a training step with no {dtype} {name}")
    for each in code.sizes.named:
        if not axis_of(each.name, code.inputs, code.sizes.example):
            raise ValueError(f"no input gives the size {each.name}")
    for number, step in enumerate(code.program.steps):
        try:
            _check_arguments(code, step)
        except ValueError as error:
            raise ValueError(f"in launch {number} ({code.launches[number].name}), {error}") from None
    check_sizes(code, code.sizes.settle(code.sizes.example))


def check_sizes(code: NetworkCode, values: Mapping[str, int]) -> None:
    """The shapes, grids, numbers and ranges that follow from what `Sizes.settle` has returned."""
    for spec in (*code.inputs, *code.outputs, *(weight.spec for weight in code.weights)):
        as_shape((settled := spec.at(values)).shape)
        if settled.nbytes > MAX_BYTES:
            raise ValueError(f"no GPU holds a tensor of shape {settled.shape}")
    memories = code.memory_sizes(values)
    for number, step in enumerate(code.program.steps):
        try:
            _check_reach(code, step, values, memories)
        except ValueError as error:
            raise ValueError(f"in launch {number} ({code.launches[number].name}), {error}") from None


def _check_arguments(code: NetworkCode, step: Any) -> None:
    kernel = code.kernels[step.action.kernel]
    if kernel.stream_only:
        raise ValueError(f"the kernel cannot run in a queue: {kernel.stream_only}")
    if len(step.data) != kernel.size:
        raise ValueError(f"the kernel takes {kernel.size} bytes of arguments, not {len(step.data)}")
    places = {(parameter.offset, parameter.size) for parameter in kernel.parameters}
    slots = [(each.at, _POINTER, "a pointer") for each in step.relocations]
    for at, size, what in slots + [(each.at, each.nbytes, "a number") for each in step.numbers]:
        if (at, size) not in places or any(step.data[at : at + size]):
            raise ValueError(f"offset {at} of the arguments is no place for {what}")
        places.remove((at, size))
    for _, (memory, _, _), writes, *_ in step.relocations:
        if writes and memory != SCRATCH and memory < code.first_output and not (memory == WEIGHTS and code.state):
            raise ValueError("the kernel writes to a weight or an input")


def _check_reach(code: NetworkCode, step: Any, values: Mapping[str, int], memories: Sequence[int]) -> None:
    geometry = [evaluate(each, values) for each in step.action.geometry]
    code.kernels[step.action.kernel].geometry(tuple(geometry[:3]), tuple(geometry[3:6]), geometry[6])
    for at, nbytes, size in step.numbers:
        if evaluate(size, values).bit_length() >= 8 * nbytes:
            raise ValueError(f"the number at offset {at} of the arguments does not fit {nbytes} bytes")
    for _, (memory, first, count), *_ in step.relocations:
        start, size = evaluate(first, values), evaluate(count, values)
        if memory >= len(memories) or not 0 <= start < start + size <= memories[memory]:
            raise ValueError(f"bytes {start:,} to {start + size:,} of memory {memory} are outside the network's memory")
