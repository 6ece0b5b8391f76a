"""Inputs and outputs in tuples, lists, dicts and dataclasses, and the names that they get from their places there."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


def branches(tree: Any) -> dict[Any, Any] | None:
    """What a container holds, by index, key or field. None for anything else."""
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def leaves(
    tree: object, is_leaf: Callable[[object], bool], path: tuple[object, ...] = ()
) -> Iterator[tuple[tuple[object, ...], Any]]:
    """The leaves of a tree, in order, each with the keys that lead to it."""
    if is_leaf(tree):
        yield path, tree
    else:
        for key, branch in (branches(tree) or {}).items():
            yield from leaves(branch, is_leaf, (*path, key))


def named_leaves(
    trees: Sequence[object], heads: Sequence[str], is_leaf: Callable[[object], bool]
) -> list[tuple[str, Any]]:
    """The leaves of some arguments, named by their argument's head and their keys: "state.0", "batch.image".

    A lone dict or dataclass needs no head, so its leaves are named by their keys alone.
    """
    named = []
    for head, tree in zip(heads, trees, strict=True):
        for path, leaf in leaves(tree, is_leaf):
            is_lone = len(trees) == 1 and path and isinstance(path[0], str)
            name = ".".join(map(str, path if is_lone else (head, *path)))
            named.append((name if name.isprintable() else ascii(name), leaf))
    return named
