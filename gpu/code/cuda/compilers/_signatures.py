"""Asks the compiler for the parameter types of kernels, which `extern "C"` keeps out of their symbols.

The source is compiled once more with an empty kernel for each real one, whose template arguments, and so whose mangled
name, spell out each parameter: its type, what an enum stands for, and the size and alignment of a struct. That
build has debug information, which adds the members of structs and the types of variables.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from ..binaries._contents import Symbol
from ..binaries._layouts import Table
from ..binaries._mangling import demangle, is_librarys
from ..binaries._types import CType
from ._compiler import Rejected, diagnostics
from ._debug_info import read_debug_info
from ._includes import Unit, line_directive

_FILE = "<signatures>"
_DEBUG_OPTIONS = (("-G",), ())  # if a debug build fails, the signatures can still be had
# Every name is a reserved one, which the user's macros cannot have taken.
_PRELUDE = """
namespace __vkcuda {
template <class _Tp> struct __subject { typedef _Tp __type; };
template <class _Tp> struct __subject<_Tp*> { typedef _Tp __type; };
template <class _Tp, bool = __is_enum(_Tp)> struct __plain { typedef _Tp __type; };
template <class _Tp> struct __plain<_Tp, true> { typedef __underlying_type(_Tp) __type; };
template <class _Tp, class = void> struct __layout { enum { __size = 0, __align = 1 }; };
template <class _Tp> struct __layout<_Tp, decltype(void(sizeof(_Tp)))> {
    enum { __size = sizeof(_Tp), __align = alignof(_Tp) };
};
template <class _Declared, class _Plain, int _Size, int _Align> struct __facts {};
template <class _Tp, class _Up = typename __subject<_Tp>::__type> struct __parameter {
    typedef __facts<_Tp, typename __plain<_Up>::__type, __layout<_Up>::__size, __layout<_Up>::__align> __type;
};
template <class... _Ts> struct __list {};
template <class _Fn> struct __describe;
template <class... _Ts> struct __describe<void (*)(_Ts...)> {
    typedef __list<typename __parameter<_Ts>::__type...> __type;
};
template <int _Index, class _List> __global__ void __signature() {}
}
"""
_PROBE = "template __global__ void __vkcuda::__signature<{}, __vkcuda::__describe<decltype(&{})>::__type>();\n"


def expressions(symbols: Iterable[str], templates: Mapping[str, str], unit: Unit) -> dict[str, str]:
    """A C++ expression for each kernel that can be named from the end of the file."""
    meanings = {symbol: demangle(symbol) for symbol in symbols}
    uses = Counter(meaning.full_name for meaning in meanings.values())
    scopes = _scopes("\n".join((*unit.headers.values(), unit.text)))
    found = {}
    for symbol, meaning in meanings.items():
        if meaning.full_name == symbol:
            found[symbol] = scopes.get(symbol, "") + symbol
        elif meaning.full_name and uses[meaning.full_name] > 1 and meaning.parameters is not None:
            parameters = ", ".join(parameter.spelling for parameter in meaning.parameters)
            found[symbol] = f"(*static_cast<void (*)({parameters})>({meaning.full_name}))"
        elif meaning.full_name:
            found[symbol] = meaning.full_name
    return found | {symbol: name.lstrip("& ") for name, symbol in templates.items() if symbol in meanings}


def probe(
    named: Mapping[str, str],
    kernels: Collection[str],
    variables: Collection[Symbol],
    unit: Unit,
    to_ptx: Callable[[Unit, tuple[str, ...]], str],
) -> tuple[dict[str, str], Table]:
    """Learn what the symbols of a module do not say. `to_ptx` compiles with some more options.

    Returns a symbol that `read_signature` understands for each kernel in `named` that needs one, and the layouts.
    """
    unclear = [symbol for symbol in kernels if not _says_enough(symbol) and not is_librarys(symbol)]
    # NVRTC leaves an unused variable behind for every constexpr.
    own = [each.symbol for each in variables if not each.internal and (each.used or "_INTERNAL_" not in each.symbol)]
    asked, attempts = [symbol for symbol in unclear if symbol in named], [*_DEBUG_OPTIONS]
    while attempts and (unclear or own):
        lines = "".join(_PROBE.format(index, named[symbol]) for index, symbol in enumerate(asked))
        try:
            ptx = to_ptx(replace(unit, text=unit.text + _PRELUDE + line_directive(_FILE) + lines), attempts[0])
        except Rejected as error:
            # A kernel that cannot be named is still described by the debug information.
            failed = {d.line - 1 for d in diagnostics(str(error)) if d.file == _FILE and 0 < d.line <= len(asked)}
            asked = [symbol for index, symbol in enumerate(asked) if index not in failed]
            del attempts[: not failed]
        else:
            found = re.findall(r"\.entry (\w*8__vkcuda11__signatureILi(\d+)E[\w$]+)", ptx)
            return {asked[int(index)]: answer for answer, index in found}, read_debug_info(ptx, [*unclear, *own])
    return {}, Table(symbols={}, nodes={})


def read_signature(answer: str) -> tuple[CType, ...] | None:
    """The parameter types in one of `probe`'s results."""
    arguments = demangle(answer).arguments
    if len(arguments) != 2:
        return None
    return tuple(_refine(*facts.arguments) for pack in arguments[1].arguments for facts in pack.arguments)


def _refine(declared: CType, plain: CType, size: CType, align: CType) -> CType:
    subject = declared.pointee or declared
    if subject.kind == "named":
        if plain.kind == "number":
            subject = replace(plain, spelling=subject.spelling, const=subject.const)
        elif not subject.spelling.endswith(("__int128", "wchar_t")):
            subject = replace(subject, kind="struct", size=int(size.spelling), align=int(align.spelling))
    return replace(declared, pointee=subject) if declared.pointee else subject


def _says_enough(symbol: str) -> bool:
    parameters = demangle(symbol).parameters
    return parameters is not None and all((p.pointee or p).kind != "named" for p in parameters)


def _scopes(text: str) -> dict[str, str]:
    """The namespaces, as a prefix, around each name in the head of a kernel: an `extern "C"` symbol omits them."""
    code = re.sub(r'//[^\n]*|/\*(?s:.*?)\*/|"(?:[^"\\\n]|\\.)*+"|\'\\?.\'', " ", text)
    scopes: dict[str, str] = {}
    stack: list[str] = []
    for match in re.finditer(r"\bnamespace\s+([\w:]+)\s*\{|[{}]|\b__global__\b([^{};]*)", code):
        if match[2] is not None:
            scopes |= dict.fromkeys(re.findall(r"(\w+)\s*\(", match[2]), "".join(stack))
        elif match[0] != "}":
            stack.append(f"{match[1]}::" if match[1] else "")
        elif stack:
            stack.pop()
    return scopes
