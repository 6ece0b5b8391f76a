"""What a model computes with besides its tensors: its layers' kinds, and the numbers and flags that its code reads.

A network has these compiled in, so `update` compares them. An attribute counts if the code that `forward` leads to
names it and does not assign it. That leaves out a count of training steps, and a flag that marks a filled cache.
"""

from __future__ import annotations

import dis
import enum
import inspect
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

from ._holdings import Holdings, parts_of, plain_name

_WITHOUT_EFFECT = {"training", "inplace", "momentum", "dropout", "dropout_p", "drop_prob"}
"""In eval mode."""
_OF_THE_FUNCTION = "the function's "
_LONGEST = 64
"""A longer container is a log or a table of labels, and no setting."""


def attributes(model: object, held: Holdings) -> dict[str, str]:
    """Each as text, by name. A graph or a TorchScript module has none that can be read this way."""
    found = dict(_of_function(model)) if inspect.isfunction(model) else {}
    parts = [
        (plain_name(f"{path}." if path else ""), part)
        for name, module in held.modules.items()
        for path, part in module.named_modules(prefix=name if len(held.modules) > 1 else "", remove_duplicate=False)
        if "_orig_mod" not in part._modules
    ]
    if any(hasattr(type(part), "graph") for _, part in parts):
        return found
    kinds: set[Any] = {type(part) for _, part in parts}
    uses = [*map(_uses, kinds)]
    names = set().union(*(read for read, _ in uses)).difference(_WITHOUT_EFFECT, *(written for _, written in uses))
    for path, part in parts:
        found[f"{path}forward"] = getattr(type(part).forward, "__qualname__", "").rpartition("<locals>.")[2]
        if "Dropout" not in type(part).__name__:
            found |= {path + name: text for name, text in _texts({n: vars(part)[n] for n in names & vars(part).keys()})}
    return found


def first_difference(compiled: Mapping[str, str], model: object, held: Holdings) -> str | None:
    """How a model departs from the attributes that were compiled. What only one of them has is a cache, or a layer."""
    given = attributes(model, held)
    both_have_layers = all(any(map(_is_layer, each)) for each in (compiled, given))
    for name in sorted(compiled.keys() | given.keys()):
        old, new = compiled.get(name), given.get(name)
        if old != new and ((old is not None and new is not None) or (both_have_layers and _is_layer(name))):
            return f"{name} is {new or 'missing'}, and was {old or 'missing'}"
    return None


def _is_layer(name: str) -> bool:
    return name.rpartition(".")[2] == "forward"


def _of_function(function: Any) -> Iterator[tuple[str, str]]:
    for name, text in _texts(parts_of(function)):
        yield _OF_THE_FUNCTION + name, text


def _texts(values: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    return ((name, text) for name, value in values.items() if (text := _text(value, 3)) is not None)


def _text(value: Any, depth: int) -> str | None:
    """None for whatever is not made of numbers, words and functions."""
    if value is None or isinstance(value, int | float | str | enum.Enum) or type(value).__name__ == "dtype":
        return ascii(value.item() if hasattr(value, "item") else value)
    if inspect.isfunction(value) and value.__name__ == "<lambda>":
        numbers = [each for each in value.__code__.co_consts if isinstance(each, int | float)]
        return f"a lambda of {[*value.__code__.co_names, *numbers]!a}"
    if inspect.isroutine(value):
        return ascii(value.__name__)
    if isinstance(value, list | tuple | dict) and depth and len(value) <= _LONGEST:
        texts = [_text(each, depth - 1) for each in (value.items() if isinstance(value, dict) else value)]
        return None if None in texts else f"({', '.join(map(str, texts))})"
    return None


@lru_cache(1024)
def _uses(kind: type) -> tuple[frozenset[str], frozenset[str]]:
    """The names that a class's `forward` and the methods that it calls read, and the attributes that they assign."""
    read, written, codes = {"forward"}, set(), _methods(kind, "forward")
    for code in codes:
        names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))} - read
        read |= names
        written |= {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"}
        codes += [*filter(inspect.iscode, code.co_consts), *(each for name in names for each in _methods(kind, name))]
    return frozenset(read), frozenset(written)


def _methods(kind: type, name: str) -> list[CodeType]:
    """Those of the class and its bases, but not of `nn.Module` itself."""
    found = [vars(base).get(name) for base in kind.__mro__ if base.__module__ != "torch.nn.modules.module"]
    found = [inspect.unwrap(getattr(each, "fget", each)) for each in found if each is not None and name != "__init__"]
    return [each.__code__ for each in found if inspect.isfunction(each)]
