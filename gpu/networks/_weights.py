"""Finds a model's tensors by name, and lays them out as a network's memory has them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import ArgumentError
from .._host import as_host_array, is_tensor
from ._code import NetworkCode, Weight

_DEPTH = 4
"""How far containers, objects and helper functions are followed."""
_NOT_PLAIN = ("_parameters", "_buffers", "_modules")


class Holdings(NamedTuple):
    """What a module or a function holds, by name."""

    modules: dict[str, Any]
    """The outermost ones."""
    tensors: dict[str, Any]
    state: set[str]
    """The tensors that a state dict would have."""


def holdings(model: object) -> Holdings:
    """A module's tensors under the names of its state dict, or a function's under those of the variables that it uses.

    A function that uses one module leaves that variable's name out, so the module alone can update its network.
    """
    found = dict(_reach(model, "", _DEPTH, set()))
    modules = {name: each for name, each in found.items() if not is_tensor(each)}
    tensors, state = {name: each for name, each in found.items() if is_tensor(each)}, set()
    for name, module in modules.items():
        root = name if len(modules) > 1 else ""
        state |= {_join(root, key) for key in module.state_dict(keep_vars=True)}
        for path, part in module.named_modules(prefix=root, remove_duplicate=False):
            plain = {key: value for key, value in vars(part).items() if key not in _NOT_PLAIN}
            own = [*part.named_parameters("", False, False), *part.named_buffers("", False, False)]
            own += [(key, value) for key, value in _reach(plain, "", _DEPTH, set()) if is_tensor(value)]
            for key, tensor in own:
                full = _join(path, key)
                if full in tensors:  # the function has a variable of this name
                    tensors[f"<{full}>"] = tensors[full]
                tensors[full] = tensor
    return Holdings(modules, tensors, state)


def _is_module(thing: object) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _join(path: str, name: object) -> str:
    text = str(name)
    return (f"{path}." if path else "") + (text if text.isprintable() else ascii(text))


def _reach(thing: Any, path: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The modules and tensors that `thing` leads to."""
    if id(thing) in seen:
        return
    if is_tensor(thing) or _is_module(thing):
        seen.add(id(thing))
        yield path, getattr(thing, "_orig_mod", thing)  # what torch.compile wraps
    elif depth:
        for name, part in _parts(thing).items():
            yield from _reach(part, _join(path, name), depth - 1, seen)


def _parts(thing: Any) -> Mapping[Any, object]:
    if isinstance(thing, dict):
        return thing
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing))
    if isinstance(thing, functools.partial):
        return {"func": thing.func, **dict(enumerate(thing.args)), **thing.keywords}
    if inspect.ismethod(thing):
        return {"self": thing.__self__}
    if inspect.isfunction(thing):
        return _variables(thing)
    return {} if inspect.ismodule(thing) or inspect.isclass(thing) else getattr(thing, "__dict__", {})


def _variables(function: Any) -> dict[str, object]:
    """Those that a function takes from outside."""
    names, codes = set(), [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    found = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found | {"defaults": function.__defaults__} | (function.__kwdefaults__ or {})


def gather(code: NetworkCode, model: object) -> dict[int, Any]:
    """The new value of each weight that `model` brings, by the weight's number. Raises `ArgumentError`."""
    if not isinstance(model, Mapping) and not callable(model):
        raise ArgumentError(f"new weights come from a module, a function or a state dict, not a {type(model).__name__}")
    given = model if isinstance(model, Mapping) else holdings(model).tensors
    if missing := [weight.name for weight in code.weights if weight.required and weight.name not in given]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise ArgumentError(
            f"{code.name} has weights that this {type(model).__name__} lacks ({', '.join(missing[:3])}{more}): pass "
            "what was compiled, a model of the same structure, or a dict with these names"
        )
    return {i: _checked(w, given[w.name], code.name) for i, w in enumerate(code.weights) if w.name in given}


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
