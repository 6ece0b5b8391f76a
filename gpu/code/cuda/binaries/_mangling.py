"""Names and parameter types from mangled symbols.

This reads the part of the Itanium C++ ABI that kernels use, which CUDA follows on every system. Where a symbol goes
beyond that (lambdas, expressions), the result holds what came before, and the kernel is checked that much less.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ._types import VOID, CType, named, number, pointer

_MAX_SPELLING = 1 << 14  # substitutions let a short symbol spell an exponentially long name
_NUMBERS = {
    "b": ("bool", "?"), "c": ("char", "i1"), "a": ("signed char", "i1"), "h": ("unsigned char", "u1"),
    "s": ("short", "i2"), "t": ("unsigned short", "u2"), "i": ("int", "i4"), "j": ("unsigned int", "u4"),
    "l": ("long", "long"), "m": ("unsigned long", "ulong"), "x": ("long long", "i8"),
    "y": ("unsigned long long", "u8"), "f": ("float", "f4"), "d": ("double", "f8"), "Ds": ("char16_t", "u2"),
    "Di": ("char32_t", "u4"), "Du": ("char8_t", "u1"), "DF16_": ("_Float16", "f2"),
}  # fmt: skip
_OTHERS = {"n": "__int128", "o": "unsigned __int128", "w": "wchar_t", "e": "long double", "Dn": "decltype(nullptr)"}
_BUILTIN = "|".join([*_NUMBERS, *_OTHERS])
_UNSPOKEN = ("_GLOBAL__N", "_INTERNAL_")  # the namespaces that compilers invent
_PACK = "..."


@dataclass(frozen=True)
class Demangled:
    """A symbol's meaning. A symbol that is not mangled is its own name."""

    name: str
    """Qualified, without template arguments."""
    full_name: str | None
    """With them, as C++ would spell it; None if they could not be read."""
    arguments: tuple[CType, ...] = ()
    parameters: tuple[CType, ...] | None = None


def demangle(symbol: str) -> Demangled:
    """Read as much of `symbol` as can be read. Never raises."""
    symbol = _without_file(symbol)
    if not symbol.startswith("_Z"):
        return Demangled(symbol, symbol)
    reader = _Reader(symbol)
    with suppress(_Unreadable, RecursionError):
        reader.read()
    return reader.result


def variable_name(symbol: str) -> str:
    """What the source calls a variable, also one that is declared in a function."""
    symbol = _without_file(symbol)
    if symbol.startswith("_ZZ"):  # the function, E, the name, and perhaps a number among its namesakes
        for match in reversed(list(re.finditer(r"E(\d{1,3})(?=(\w+))", symbol))):
            name, rest = match[2][: int(match[1])], match[2][int(match[1]) :]
            if len(name) == int(match[1]) and re.fullmatch(r"(_\d|__\d+_)*", rest):
                return name
    return demangle(symbol).name


def same_in_every_build(symbol: str) -> str:
    """`symbol` without the names that nvcc makes up for what is private to a file."""
    symbol = _without_file(symbol)
    while match := re.search(rf"(\d\d)(?:{'|'.join(_UNSPOKEN)})", symbol):
        symbol = f"{symbol[: match.start()]}1_{symbol[match.end(1) + int(match[1]) :]}"
    return symbol


def _without_file(symbol: str) -> str:
    """In relocatable code, a static name begins with one for its file."""
    match = re.match(r"__nv_static_(\d{1,4})_", symbol)
    return symbol[match.end() + int(match[1]) + 1 :] if match else symbol


def is_librarys(symbol: str) -> bool:
    """Whether a kernel is one that CUB or Thrust brought along."""
    return symbol.startswith(("_ZN3cub", "_ZN6thrust", "_ZN4cuda"))


class _Unreadable(Exception):
    pass


class _Reader:
    def __init__(self, symbol: str) -> None:
        self.result = Demangled(symbol, None)
        self._symbol = symbol
        self._at = 2
        self._substitutions: list[CType] = []

    def read(self) -> None:
        name = self._name(outermost=True)
        self.result = replace(self.result, full_name=name.spelling, arguments=name.arguments)
        if name.arguments:
            self._type()  # only templates have their return type in the symbol
        types = []
        while self._at < len(self._symbol):
            types.append(self._type())
        if types:
            self.result = replace(self.result, parameters=_expand([t for t in types if t.kind != "void"]))

    def _take(self, pattern: str) -> str:
        match = re.compile(pattern).match(self._symbol, self._at)
        if match is None:
            return ""
        self._at = match.end()
        return match[0]

    def _remember(self, found: CType) -> CType:
        if len(found.spelling) > _MAX_SPELLING:
            raise _Unreadable
        self._substitutions.append(found)
        return found

    def _until_end(self, read: Callable[[], CType]) -> list[CType]:
        items = []
        while not self._take("E"):
            items.append(read())
        return items

    def _name(self, *, outermost: bool = False) -> CType:
        """Every prefix of a name can be referred to later, and so can all of it unless it is the symbol's own."""
        nested = bool(self._take("N"))
        name = CType("std" if self._take("St") else "", "named")
        while True:
            known = None if name.spelling else self._reference()
            if known is not None:
                name = known
            elif name.spelling and self._take("I"):
                arguments = tuple(self._until_end(self._argument))
                name = named(f"{name.spelling}<{_spell(arguments)}>", arguments)
            else:
                name = named("::".join(filter(None, (name.spelling, self._identifier()))))
                if outermost:
                    self.result = Demangled(name.spelling, None)
            last = bool(self._take("E")) if nested else not self._symbol.startswith("I", self._at)
            if known is None and not (last and outermost):
                self._remember(name)
            if last:
                return name

    def _identifier(self) -> str:
        length = int(self._take("L?[1-9][0-9]{0,4}").lstrip("L") or 0)
        text = self._symbol[self._at : self._at + length]
        if not 0 < length == len(text):
            raise _Unreadable
        self._at += length
        return "" if text.startswith(_UNSPOKEN) else text

    def _reference(self) -> CType | None:
        """A substitution or a template parameter, if one comes next."""
        code = self._take("S[0-9A-Z]{0,4}_|T[0-9]{0,4}_")
        if not code:
            return None
        table, base = (self._substitutions, 36) if code[0] == "S" else (list(self.result.arguments), 10)
        index = int(code[1:-1], base) + 1 if code[1:-1] else 0
        if index >= len(table):
            raise _Unreadable
        return table[index] if code[0] == "S" else self._remember(table[index])

    def _argument(self) -> CType:
        if self._take("J"):
            return CType(_PACK, "unknown", arguments=_expand(self._until_end(self._argument)))
        if not self._take("L"):
            return self._type()
        kind = self._type().spelling
        value = self._take("n?[0-9]{1,20}E").replace("n", "-")[:-1]
        if not value:
            raise _Unreadable
        if kind == "bool":
            return CType("false" if value == "0" else "true", "unknown")
        return CType(value if kind in (name for name, _ in _NUMBERS.values()) else f"({kind}){value}", "unknown")

    def _type(self) -> CType:
        if self._take("v"):
            return VOID
        if code := self._take(_BUILTIN):
            return number(*_NUMBERS[code]) if code in _NUMBERS else named(_OTHERS[code])
        if self._take("Dp"):
            return self._remember(self._type())
        if qualifiers := self._take("[rVK]+"):
            return self._derived(lambda inner: _qualify(inner, qualifiers))
        if self._take("[PR]"):
            return self._derived(pointer)
        if bound := self._take("A[0-9]{1,10}_"):
            # A pointer to rows takes the same buffers as a pointer to their elements.
            return self._derived(lambda inner: replace(inner, spelling=f"{inner.spelling}[{bound[1:-1]}]"))
        if self._take("F"):
            result = self._type()
            return self._remember(named(f"{result.spelling}({_spell(tuple(self._until_end(self._type)))})"))
        return self._name()

    def _derived(self, derive: Callable[[CType], CType]) -> CType:
        inner = self._type()
        if inner.spelling == _PACK:
            return self._remember(replace(inner, arguments=tuple(map(derive, inner.arguments))))
        return self._remember(derive(inner))


def _qualify(inner: CType, qualifiers: str) -> CType:
    words = [word for code, word in (("K", "const"), ("V", "volatile")) if code in qualifiers]
    parts = (inner.spelling, *words) if inner.kind == "pointer" else (*words, inner.spelling)
    return replace(inner, spelling=" ".join(parts), const=inner.const or "K" in qualifiers)


def _expand(types: list[CType]) -> tuple[CType, ...]:
    expanded: list[CType] = []
    for item in types:
        expanded += item.arguments if item.spelling == _PACK else (item,)
        if len(expanded) > _MAX_SPELLING:
            raise _Unreadable
    return tuple(expanded)


def _spell(arguments: tuple[CType, ...]) -> str:
    return ", ".join(argument.spelling for argument in _expand(list(arguments)))
