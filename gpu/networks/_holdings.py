"""Finds the tensors that a module or a function holds, and gives them names."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._host import is_tensor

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
    owners: dict[str, tuple[str, Any]]
    """For each tensor of a module's, the path of that module and the module itself."""


def holdings(model: object) -> Holdings:
    """A module's tensors under the names of its state dict, or a function's under those of the variables that it uses.

    A function that uses one module leaves that variable's name out, so the module alone can update its network.
    """
    found = dict(_reach(model, "", _DEPTH, set()))
    modules = {name: each for name, each in found.items() if not is_tensor(each)}
    tensors, state = {name: each for name, each in found.items() if is_tensor(each)}, set()
    owners = {}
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
                tensors[full], owners[full] = tensor, (plain_name(f"{path}." if path else ""), part)
    return Holdings(modules, tensors, state, owners)


def plain_name(name: str) -> str:
    """Without what `torch.compile` adds to the names of the modules that it wraps."""
    return name.replace("_orig_mod.", "")


def _is_module(thing: object) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _join(path: str, name: object) -> str:
    text = str(name)
    return plain_name((f"{path}." if path else "") + (text if text.isprintable() else ascii(text)))


def _reach(thing: Any, path: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The modules and tensors that `thing` leads to."""
    if id(thing) in seen:
        return
    if is_tensor(thing) or _is_module(thing):
        seen.add(id(thing))
        yield path, getattr(thing, "_orig_mod", thing)  # what torch.compile wraps
    elif depth:
        for name, part in parts_of(thing).items():
            yield from _reach(part, _join(path, name), depth - 1, seen)


def parts_of(thing: Any) -> Mapping[Any, object]:
    """What a container, an object or a function refers to, by key or name."""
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
