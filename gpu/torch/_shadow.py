"""Copies a model's Python objects, so that running or tracing it changes nothing of the user's.

Modules are copied with their containers, and so is whatever leads to a module or a replaced tensor: a closure, a bound
method, a plain object. Tensors are shared unless they are replaced. Every copied module is in eval mode.
"""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..networks._holdings import parts_of

_DEPTH = 4
"""How far objects are followed from the model, and from each module."""


def shadows(things: Sequence[Any], replacements: Mapping[int, Any]) -> list[Any]:
    """Copies that share what the originals share. Each tensor whose `id` is in `replacements` is replaced."""
    copier = _Copier(replacements)
    return [copier.copy(thing, _DEPTH) for thing in things]


class _Copier:
    def __init__(self, replacements: Mapping[int, Any]) -> None:
        self._made = dict(replacements)
        self._originals: list[Any] = []
        """Kept alive, so that no other object gets the `id` of one."""

    def copy(self, thing: Any, depth: int, owned: bool = False) -> Any:
        """A container that is `owned` by a module is always copied, since the module may fill it as it runs."""
        if id(thing) in self._made:
            return self._made[id(thing)]
        if isinstance(thing, torch.jit.ScriptModule):
            return self._note(thing, self._scripted(thing))
        if isinstance(thing, torch.nn.Module):
            return self._module(thing)
        if not depth or isinstance(thing, torch.Tensor | torch.fx.Graph):
            return thing
        parts, owned = parts_of(thing), owned and isinstance(thing, dict | list)
        copies = {name: self.copy(part, depth - 1, owned) for name, part in parts.items()}
        changed = {name: part for name, part in copies.items() if part is not parts[name]}
        if not changed and not owned:
            return thing
        return self._note(thing, _with(thing, changed))

    def _note(self, thing: Any, made: Any) -> Any:
        self._originals.append(thing)
        return self._made.setdefault(id(thing), made)

    def _module(self, module: Any) -> Any:
        if "_orig_mod" in module._modules:  # the wrapper that torch.compile makes
            return self.copy(module._orig_mod, _DEPTH)
        made = self._note(module, object.__new__(type(module)))
        for name, part in list(vars(module).items()):
            part = self.copy(part, _DEPTH, True)
            vars(made)[name] = copy.copy(part) if isinstance(part, set) else part
        vars(made).update(training=False, _compiled_call_impl=None)
        return made

    def _scripted(self, module: Any) -> Any:
        """TorchScript keeps its attributes in C++, where only a deep copy reaches."""
        made = copy.deepcopy(module)
        for old, new in zip(module.modules(), made.modules(), strict=True):
            for name, tensor in [*old.named_parameters(recurse=False), *old.named_buffers(recurse=False)]:
                setattr(new, name, self.copy(tensor, 0))
        return made


def _with(thing: Any, changed: Mapping[Any, Any]) -> Any:
    """A copy of `thing` with some of the parts that `parts_of` names exchanged."""
    if isinstance(thing, tuple):
        items = [changed.get(index, item) for index, item in enumerate(thing)]
        return getattr(type(thing), "_make", type(thing))(items)
    if isinstance(thing, functools.partial):
        arguments = [changed.get(index, item) for index, item in enumerate(thing.args)]
        keywords = {name: changed.get(name, item) for name, item in thing.keywords.items()}
        return functools.partial(changed.get("func", thing.func), *arguments, **keywords)
    if inspect.ismethod(thing):
        return types.MethodType(thing.__func__, changed["self"])
    if inspect.isfunction(thing):
        return _function_with(thing, changed)
    if isinstance(thing, dict | list):
        made = copy.copy(thing)
        for name, part in changed.items():
            made[name] = part
        return made
    try:
        made = object.__new__(type(thing))
    except TypeError:  # a type that is written in C, such as a namespace
        return types.SimpleNamespace(**vars(thing) | {**changed}) if type(thing) is types.SimpleNamespace else thing
    vars(made).update(vars(thing) | {**changed})
    return made


def _function_with(function: Any, changed: Mapping[str, Any]) -> Any:
    code, scope = function.__code__, function.__globals__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(types.CellType(changed[name]) if name in changed else cell for name, cell in cells)
    outer = {name: changed[name] for name in changed.keys() & scope.keys() - set(code.co_freevars)}
    defaults = changed.get("defaults", function.__defaults__)
    made = types.FunctionType(code, scope | outer if outer else scope, function.__name__, defaults, closure)
    made.__kwdefaults__ = {name: changed.get(name, part) for name, part in (function.__kwdefaults__ or {}).items()}
    vars(made).update(vars(function))
    return made
