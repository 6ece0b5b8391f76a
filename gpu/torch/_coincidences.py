"""Keeps PyTorch from building on what only happens to be true of the examples' sizes.

PyTorch often asks whether two sizes are equal in order to take a shortcut, such as treating a crop as the whole tensor.
The answer for the examples then becomes a condition on every size. It has a general way for when it cannot know the
answer, and that way is taken here whenever the answer would cost the network some of its sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.value_ranges import ValueRangeError

from ..code._sizes import Size, evaluate
from ._symbols import as_condition, assumptions

_NEAR = 130
"""How far each size is moved, up and down, in search of another answer. It also takes each value of `_FAR`."""
_FAR = [1 << power for power in range(1, 25)]
_REMEMBERED = 4096
_evaluate = ShapeEnv.evaluate_expr
_has_channels_last = torch._prims_common.are_strides_like_channels_last_or_false


@contextmanager
def no_coincidences() -> Iterator[None]:
    """For tracing and lowering."""
    with (
        patch.object(ShapeEnv, "evaluate_expr", _answer),
        patch.object(torch._prims_common, _has_channels_last.__name__, _has_channels_last_in_the_examples),
        patch("torch._meta_registrations.div_rtn", operator.floordiv),  # 2.11 asks if pooling leaves a remainder
    ):
        yield


def _has_channels_last_in_the_examples(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    """This chooses a result's layout, and either is right. Of `x[..., ::2]`, it would ask for an even width."""
    return bool(_has_channels_last(*([_example(each) for each in sizes] for sizes in (shape, strides))))


def _example(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) and size.node.has_hint() else size


def _answer(
    env: Any, question: Any, hint: Any = None, fx_node: Any = None, size_oblivious: bool = False,
    fallback_value: bool | None = None, **more: Any,
) -> Any:  # fmt: skip
    """`fallback_value` is the answer that leads to the general way, if there is one."""
    is_shortcut = fallback_value is not None and isinstance(question, sympy.Eq | sympy.Ne)
    if is_shortcut and not {0, 1} & {*question.args} and _varies(env, question):  # those decide what broadcasts
        return sympy.sympify(fallback_value)
    try:
        return _evaluate(env, question, hint, fx_node, size_oblivious, fallback_value, **more)
    except (ValueError, ValueRangeError):  # SymPy has turned a remainder into a fraction, which PyTorch cannot bound
        if fallback_value is None:
            raise
        return sympy.sympify(fallback_value)


def varies(condition: Any) -> bool:
    """Whether it holds at some of a network's sizes, and not at others."""
    return isinstance(condition, torch.SymBool) and _varies(condition.node.shape_env, condition.node.expr)


def _varies(env: Any, question: Any) -> bool:
    if not question.free_symbols <= env.backed_var_to_val.keys():
        return False
    examples = {str(symbol): int(value) for symbol, value in env.backed_var_to_val.items() if symbol.is_integer}
    others = _other_answers(question, frozenset(examples.items()))
    assumed = [*map(env.replace, assumptions(env, env.backed_var_to_val))] if others else []
    return any(all(_holds(each, other) for each in assumed) for other in others)


@lru_cache(maxsize=_REMEMBERED)
def _other_answers(question: Any, pairs: frozenset[tuple[str, int]]) -> list[dict[str, int]]:
    """Some sizes at which it has another answer. Each differs from the examples' in one place."""
    examples, found = dict(pairs), list[dict[str, int]]()
    usual = _holds(question, examples)
    for name in examples.keys() & map(str, question.free_symbols):
        near = range(max(examples[name] - _NEAR, 2), examples[name] + _NEAR)
        found += (each for value in (*near, *_FAR) if _holds(question, each := examples | {name: value}) != usual)
    return found


def _holds(relation: Any, values: Mapping[str, int]) -> bool:
    """One that cannot be worked out is taken to hold."""
    try:
        return not evaluate(_as_size(relation), values)
    except KeyError:  # a size that depends on a tensor's values
        return True
    except ZeroDivisionError:
        return False


@lru_cache(maxsize=_REMEMBERED)
def _as_size(relation: Any) -> Size:
    try:
        return as_condition(relation).value
    except NotImplementedError:
        return 0
