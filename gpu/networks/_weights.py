"""Checks new values for a network's weights, and lays them out as its memory has them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dtypes import as_dtype
from .._errors import ArgumentError
from .._host import as_host_array, is_tensor
from ._attributes import first_difference
from ._code import NetworkCode, Weight
from ._holdings import holdings, plain_name


def gather(code: NetworkCode, model: object) -> dict[int, Any]:
    """The new value of each weight that `model` brings, by the weight's number.

    Raises:
        ArgumentError: With these values, the network would not compute what `model` does.
    """
    kind = type(model).__name__
    if isinstance(model, Mapping):
        given = {plain_name(str(name)): value for name, value in model.items()}
        state = set(given)
    elif callable(model):
        held = holdings(model)
        given, state = held.tensors, held.state
    else:
        raise ArgumentError(f"new weights come from a module, a function or a state dict, not a {kind}")
    names = [[plain_name(name) for name in (weight.name, *weight.aliases)] for weight in code.weights]
    brought = [[name for name in each if name in given] for each in names]
    if missing := [w.name for w, found in zip(code.weights, brought, strict=True) if w.required and not found]:
        raise ArgumentError(
            f"{code.name} has weights that this {kind} lacks ({_some(missing)}): pass what was compiled, a model of "
            "the same structure, or a dict with these names"
        )
    values = {i: _agreed(code.weights[i], found, given, code.name) for i, found in enumerate(brought) if found}
    if code.unused is not None and (extra := state.difference(code.unused, *names)):
        raise ArgumentError(
            f"this {kind} has weights that {code.name} lacks ({_some(extra)}): compile a model that has them, or pass "
            "a dict without them"
        )
    if not isinstance(model, Mapping) and (difference := first_difference(dict(code.attributes), model, held)):
        raise ArgumentError(
            f"this {kind} differs from {code.name} in more than its tensors, since {difference}: compile it again, or "
            "pass its state_dict() to bring the tensors alone"
        )
    _refuse_overflow(code, values)
    return values


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + f" and {len(listed) - 3} more" * (len(listed) > 3)


def _agreed(weight: Weight, names: list[str], given: Mapping[str, Any], owner: str) -> Any:
    """A tied weight may come under any of its names, or under several with one value."""
    first, *others = (_checked(weight, given[name], owner) for name in names)
    for name, other in zip(names[1:], others, strict=True):
        if is_tensor(first) and is_tensor(other) and first.device == other.device and first.is_set_to(other):
            continue
        one, two = (as_host_array(each.cpu() if is_tensor(each) else each) for each in (first, other))
        if not ((one == two) | ((one != one) & (two != two))).all():
            raise ArgumentError(
                f"{names[0]} and {name} are one tensor in {owner}, and their new values differ: tie them, or compile "
                "the model that has them apart"
            )
    return first


def _checked(weight: Weight, value: Any, owner: str) -> Any:
    value = value.detach() if is_tensor(value) else as_host_array(value)
    if is_tensor(value) and (value.is_meta or value.is_sparse):
        raise ArgumentError(f"the weight {weight.name} of {owner} needs a dense tensor that has values")
    dtype, wanted = str(value.dtype).removeprefix("torch."), weight.spec.dtype.name
    if tuple(value.shape) != weight.spec.shape or not (dtype == wanted or ("float" in dtype and "float" in wanted)):
        raise ArgumentError(
            f"the weight {weight.name} of {owner} is {weight.spec}, not {tuple(value.shape)} {dtype}: a model of "
            "another size must be compiled again"
        )
    return value


def _refuse_overflow(code: NetworkCode, values: Mapping[int, Any]) -> None:
    """Look at the values that go into a type of less range. Those on a GPU are all enqueued before one is awaited."""
    overflows = []
    for number, value in values.items():
        weight, dtype = code.weights[number], as_dtype(value.dtype)
        if dtype != weight.spec.dtype and _largest(dtype) > _largest(weight.spec.dtype):
            if is_tensor(value):
                narrow = value.to(getattr(sys.modules["torch"], weight.spec.dtype.name))
                overflows.append((weight, (narrow.isinf() != value.isinf()).any()))
            else:
                with np.errstate(over="ignore"):
                    overflows.append((weight, (np.isinf(value.astype(weight.spec.dtype)) != np.isinf(value)).any()))
    for weight, overflow in overflows:
        if overflow:
            raise ArgumentError(
                f"the weight {weight.name} of {code.name} is {weight.spec.dtype}, and a new value is beyond "
                f"{_largest(weight.spec.dtype):.5g}: compile the model in a wider type"
            )


def _largest(dtype: Any) -> float:
    import ml_dtypes  # which can take a second

    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def pack(code: NetworkCode, values: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
    """Each run of neighbouring weights as its offset and its bytes, which are on a GPU if the values are."""
    for first in (number for number in values if number - 1 not in values):
        end = next(number for number in range(first, len(code.weights) + 1) if number not in values)
        start = code.weight_starts[first]
        places = [(code.weights[i], code.weight_starts[i] - start, values[i]) for i in range(first, end)]
        on_gpu = next((value for _, _, value in places if is_tensor(value) and not value.is_cpu), None)
        if size := code.weight_starts[end] - start:
            yield start, _pack_arrays(size, places) if on_gpu is None else _pack_tensors(size, places, on_gpu.device)


def _pack_arrays(size: int, places: list[tuple[Weight, int, Any]]) -> NDArray[np.uint8]:
    packed = np.zeros(size, np.uint8)
    for weight, start, value in places:
        array_of(weight, packed, start)[...] = as_host_array(value)
    return packed


def _pack_tensors(size: int, places: list[tuple[Weight, int, Any]], device: object) -> Any:
    torch = sys.modules["torch"]
    packed = torch.zeros(size, dtype=torch.uint8, device=device)
    for weight, start, value in places:
        if not is_tensor(value):
            value = tensor_of(weight, torch.from_numpy(_pack_arrays(weight.spec.nbytes, [(weight, 0, value)])), 0)
        tensor_of(weight, packed, start).copy_(value)
    return packed


def array_of(weight: Weight, memory: NDArray[np.uint8], start: int) -> NDArray[Any]:
    """A weight in the model's own shape, as a view of the bytes that begin at `start`."""
    stored = memory[start : start + weight.spec.nbytes].view(weight.spec.dtype)
    return stored.reshape([weight.spec.shape[axis] for axis in weight.order]).transpose(_undo(weight.order))


def tensor_of(weight: Weight, memory: Any, start: int) -> Any:
    """As `array_of`, in a tensor of bytes."""
    stored = memory[start : start + weight.spec.nbytes].view(getattr(sys.modules["torch"], weight.spec.dtype.name))
    return stored.view([weight.spec.shape[axis] for axis in weight.order]).permute(_undo(weight.order))


def _undo(order: tuple[int, ...]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
