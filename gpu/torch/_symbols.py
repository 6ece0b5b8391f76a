"""Sizes that may be symbolic. Comparing such a size with `==` or `<` would limit the sizes that a network takes."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..code._sizes import Expression, Size, combine, evaluate, spell
from ..networks._shapes import UNBOUNDED, Condition, Spec

LONGEST_SCALED = 1 << 20
"""The longest axis that is expected to be resized by a fraction."""
_OPERATIONS = {
    "Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "Min": "min",
    "Max": "max",
}  # fmt: skip
_ROUNDINGS = {"TruncToInt": np.trunc, "FloorToInt": np.floor, "CeilToInt": np.ceil, "RoundToInt": np.rint}


def always(condition: Any) -> bool:
    """Whether a condition is known to hold for all sizes."""
    return bool(statically_known_true(condition))


def hint(size: Any) -> int:
    """What a size is for the inputs that were traced."""
    return size if isinstance(size, int) else int(size.node.hint)


def upper_bound(size: Any) -> int:
    """The most that a size can be."""
    return size if isinstance(size, int) else int(min(size.node.shape_env.bound_sympy(size.node.expr).upper, UNBOUNDED))


def formula(size: Any) -> Any:
    """A size as an `int`, or else as a SymPy expression, which can be hashed."""
    size = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(size) if isinstance(size, int) or size.is_Integer else size


def multiple_of(size: Any) -> int:
    """The greatest power of two, up to 16, that is known to divide a size."""
    return math.gcd(int(sympy.factor_terms(sympy.sympify(formula(size))).as_coeff_Mul()[0]), 16)


class Symbols:
    """Turns the symbols of a trace into a network's named sizes, and the trace's assumptions into conditions."""

    def __init__(self) -> None:
        self._meanings: dict[Any, Any] = {}
        self._environments: set[Any] = set()

    def learn(self, tensors: Sequence[Any], specs: Sequence[Spec]) -> list[Any]:
        """Note what the axes of a trace's inputs stand for. Returns the named sizes that it has taken to be fixed."""
        fixed: list[str] = []
        for tensor, spec in zip(tensors, specs, strict=True):
            for length, size in zip(tensor.shape, spec.shape, strict=True):
                if not isinstance(size, int):
                    meaning = evaluate(size, _AS_SYMBOLS)
                    if isinstance(length, torch.SymInt):
                        self._environments.add(length.node.shape_env)
                        self._meanings |= {
                            each: meaning for each in (length.node._expr, formula(length)) if _is_symbol(each)
                        }
                    if isinstance(formula(length), int):
                        fixed += map(str, getattr(meaning, "free_symbols", ()))
        return fixed

    def size(self, size: Any) -> Size:
        """Raises `NotImplementedError` if a program has no terms for it."""
        return size if isinstance(size := formula(size), int) else as_size(size.xreplace(self._meanings))

    def conditions(self) -> tuple[Condition, ...]:
        """All that has been assumed so far, by tracing and by any lowering."""
        relations = (each for env in self._environments for each in assumptions(env, self._meanings))
        known = (each.xreplace(self._meanings) for each in relations if each.free_symbols <= self._meanings.keys())
        found = {as_condition(each) for each in known if each is not sympy.true and each is not True}
        return tuple(sorted(found, key=lambda each: (len(each.text), each.text)))


def assumptions(env: Any, symbols: Container[Any]) -> Iterator[Any]:
    """The relations that a `ShapeEnv` relies on, with the limits of these symbols."""
    for symbol, limits in env.var_to_range.items():
        if symbol in symbols:  # a lower limit of 2 is where every symbol starts
            yield from [symbol >= limits.lower] if limits.lower > 2 else []
            yield from [symbol <= limits.upper] if limits.upper < UNBOUNDED else []
    yield from (guard.expr for guard in env.guards)
    yield from (each.expr for asserts in env.deferred_runtime_asserts.values() for each in asserts)
    yield from (sympy.Eq(symbol, other) for symbol, other in env.replacements.items())


class _AsSymbols(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return sympy.Symbol(name, integer=True, positive=True)


_AS_SYMBOLS = _AsSymbols()


def _is_symbol(size: Any) -> bool:
    return isinstance(size, sympy.Symbol)


def as_size(size: Any) -> Size:
    """A size in a program's terms, with its symbols' own names. Raises `NotImplementedError` if it has none."""
    return combine("//", *_fraction(sympy.sympify(formula(size))))


def as_condition(relation: Any) -> Condition:
    """A relation in a program's terms. Raises `NotImplementedError` if it has none."""
    kind = type(relation).__name__
    if kind in ("And", "Or"):
        values, texts = zip(*map(as_condition, relation.args), strict=True)
        return Condition(combine("max" if kind == "And" else "min", *values), f"({f' {kind.lower()} '.join(texts)})")
    if kind == "Not":
        return as_condition(sympy.to_nnf(relation))
    if not isinstance(relation, sympy.core.relational.Relational):
        raise NotImplementedError(f"the condition {relation} is not one on whole numbers")
    (left, under_left), (right, under_right) = _fraction(relation.lhs), _fraction(relation.rhs)
    left, right = combine("*", left, under_right), combine("*", right, under_left)
    excess, lack = (combine("+", one, combine("*", other, -1)) for one, other in ((left, right), (right, left)))
    value = {
        "==": combine("max", excess, lack),
        "!=": combine("max", 0, combine("+", combine("min", excess, lack), 1)),
        "<=": combine("max", 0, excess),
        ">=": combine("max", 0, lack),
        "<": combine("max", 0, combine("+", excess, 1)),
        ">": combine("max", 0, combine("+", lack, 1)),
    }[relation.rel_op]
    return Condition(value, f"{spell(left)} {relation.rel_op} {spell(right)}")


def _fraction(value: Any, rounded_by: str | None = None) -> tuple[Size, Size]:
    """A numerator and a positive denominator. `rounded_by` is what is applied to it, or to a multiple of it."""
    kind = type(value).__name__
    if value.is_Symbol:
        return str(value), 1
    if value.is_Rational or value.is_Float:
        exact = _exactly(float(value), rounded_by) if value.is_Float else Fraction(value.p, value.q)
        return exact.numerator, exact.denominator
    parts = [_fraction(each, rounded_by if kind == "Mul" else kind) for each in value.args]
    aboves, belows = zip(*parts, strict=True) if parts else ((), ())
    if kind in ("ToFloat", "Identity"):
        return parts[0]
    if kind == "TruncToInt" and _subtracts(aboves[0]):
        plus, minus = (combine("//", combine("max", combine("*", aboves[0], sign), 0), belows[0]) for sign in (1, -1))
        return combine("+", plus, combine("*", minus, -1)), 1
    if kind in ("TruncToInt", "FloorToInt", "floor"):
        return combine("//", *parts[0]), 1
    if kind in ("CeilToInt", "ceiling"):
        return combine("//", combine("+", aboves[0], belows[0], -1), belows[0]), 1
    if kind == "RoundToInt":  # a tie goes to the even number
        above, below = parts[0]
        is_odd = combine("%", combine("//", above, below), 2)
        return combine("//", combine("+", combine("*", above, 2), below, is_odd, -1), combine("*", below, 2)), 1
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        return combine("*", aboves[0], belows[1]), combine("*", belows[0], aboves[1])
    if kind in ("Pow", "PowByNatural") and isinstance(power := aboves[1], int) and belows[1] == 1:
        above, below = (combine("*", *[each] * abs(power)) for each in parts[0])
        return (above, below) if power > 0 else (below, above)
    if kind == "Mul":
        return combine("*", *aboves), combine("*", *belows)
    if kind == "ModularIndexing" and set(belows) == {1}:
        return combine("%", combine("//", *aboves[:2]), aboves[2]), 1
    if kind in _OPERATIONS:
        scaled = (combine("*", above, *belows[:i], *belows[i + 1 :]) for i, above in enumerate(aboves))
        return combine(_OPERATIONS[kind], *scaled), 1 if _OPERATIONS[kind] == "//" else combine("*", *belows)
    raise NotImplementedError(f"the size {value} is not made of sums, products and quotients")


def _subtracts(size: Size) -> bool:
    return any(map(_subtracts, size.operands)) if isinstance(size, Expression) else isinstance(size, int) and size < 0


def _exactly(factor: float, rounded_by: str | None) -> Fraction:
    """A fraction whose product with a length is rounded to the same number as the float's. 50 * 1.1 is above 55."""
    fraction, lengths = Fraction(factor).limit_denominator(1 << 16), np.arange(LONGEST_SCALED)
    ways = [_ROUNDINGS[rounded_by]] if rounded_by in _ROUNDINGS else {*_ROUNDINGS.values()}
    if any((way(lengths * factor) != way(lengths * fraction.numerator / fraction.denominator)).any() for way in ways):
        raise NotImplementedError(f"a size is scaled by {factor}, which a float does not hold exactly")
    return fraction
