"""The few changes to preprocessed CUDA C++ that no macro can make, and the search for what the host must not try."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ._refusals import UNSUPPORTED_NAMES, Refusal
from ._source import USER_CODE

_TOKEN = re.compile(
    r"""
      ^\#\ (?P<line>\d+)\ "(?P<file>(?:[^"\\\n]|\\.)*)"(?P<flags>.*) | ^\#.*
    | (?:u8|[uUL])?R"(?P<raw>[^\s()\\]{0,16})\((?s:.*?)\)(?P=raw)" | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+'
    | \d[\w.']* | [\w$]+ | \S
    """,
    re.VERBOSE | re.MULTILINE,
)
_ASM = ("asm", "__asm", "__asm__")
_VOLATILE = ("volatile", "__volatile", "__volatile__")


class Rewritten(NamedTuple):
    """C++ for the host compiler."""

    text: str
    lock_step: bool
    """Whether the code can tell if the lanes of a warp move together."""
    words: frozenset[str]
    """Every token of the user's code."""


class _Token(NamedTuple):
    text: str
    start: int
    place: str
    """The user's file and line; empty in a header of ours or of CUDA's."""


def rewrite(preprocessed: str) -> Rewritten:
    """Raises `Refusal`."""
    prelude, _, text = preprocessed.partition(USER_CODE)
    # They are all hints for NVRTC, and Clang would try to read some.
    text = re.sub(r"^#pragma (unroll|nounroll|nv_).*", "", text, flags=re.MULTILINE)
    tokens = list(_tokens(text))
    edits: dict[int, str] = {}
    scopes: list[set[str]] = [set()]
    lock_step = False
    for index, token in enumerate(tokens):
        if not token.place:
            continue
        if token.text == "{":
            scopes.append(set())
        elif token.text == "}":
            scopes.pop()
        elif token.text == "__shared__":
            edits |= _shared(tokens, index, scopes[-1])
        elif token.text in _ASM:
            _check_asm(tokens, index)
        elif token.text in (*_VOLATILE, "__activemask"):
            lock_step |= tokens[index - 1].text not in _ASM
        elif text.startswith("<<<", token.start) and tokens[index - 1].text != "operator":
            raise Refusal(token.place, "launches from within the module (<<<...>>>)")
        elif construct := UNSUPPORTED_NAMES.get(token.text):
            raise Refusal(token.place, construct)

    pieces, done = [prelude], 0
    for index in sorted(edits):
        pieces += text[done : tokens[index].start], edits[index]
        done = tokens[index].start + len(tokens[index].text)
    return Rewritten("".join(pieces) + text[done:], lock_step, frozenset(token.text for token in tokens))


def _tokens(text: str) -> Iterator[_Token]:
    file, line, counted = "", 0, 0
    for match in _TOKEN.finditer(text):
        if match["line"]:
            # The preprocessor flags what comes from a system header with a 3, and so the expansions of its macros.
            file, line, counted = "" if "3" in match["flags"] else match["file"], int(match["line"]) - 1, match.end()
        elif not match[0].startswith("#"):
            line += text.count("\n", counted, match.start())
            counted = match.start()
            yield _Token(match[0], match.start(), file and f"{file}:{line}")


def _check_asm(tokens: list[_Token], index: int) -> None:
    """Only the empty statement, which holds back the compiler and nothing else, means the same on the host."""
    words = [token.text for token in tokens[index + 1 : _find(tokens, index, (";",))] if token.text not in _VOLATILE]
    if "".join(words) not in ('("")', '("":::"memory")'):
        raise Refusal(tokens[index].place, "inline PTX (asm)")


def _shared(tokens: list[_Token], index: int, declared: set[str]) -> dict[int, str]:
    """A block runs on one thread of the host, so its shared memory is thread-local."""
    start, end = _find(tokens, index, (";", "{", "}"), step=-1) + 1, _find(tokens, index, (";",))
    # An alignas may stand after `__shared__`, and C++ wants it before every specifier.
    last = index
    while tokens[last + 1].text == "alignas":
        last = _closing(tokens, last + 2)
    edits = {index: "", last: "thread_local" if last == index else ") thread_local"}
    externs = [at for at in range(start, end) if tokens[at].text == "extern"]
    if not externs:
        return edits

    # Each array of unknown size becomes a reference to the dynamic shared memory.
    edits |= {externs[0]: ""}
    names = [at for at in range(index + 1, end - 2) if (tokens[at + 1].text, tokens[at + 2].text) == ("[", "]")]
    if not names:
        raise Refusal(tokens[index].place, "an extern __shared__ variable that is not an array of unknown size")
    if all(tokens[at].text in declared for at in names):
        return dict.fromkeys(range(externs[0], end), "") | {index: ""}
    edits[last] += " static"
    for at in names:
        name, stop = tokens[at].text, _find(tokens, at, (",", ";"))
        declared.add(name)
        edits[at] = f"(&{name})"
        edits[stop] = f" = reinterpret_cast<decltype({name})>(*::__vkcuda::dynamic_shared()){tokens[stop].text}"
    return edits


def _find(tokens: list[_Token], index: int, texts: tuple[str, ...], step: int = 1) -> int:
    """The nearest of `texts` from `index` on, or the place just beyond the tokens."""
    while 0 <= index < len(tokens) and tokens[index].text not in texts:
        index += step
    return index


def _closing(tokens: list[_Token], index: int) -> int:
    """The parenthesis that closes the one at `index`."""
    depth = 1
    while depth:
        index += 1
        depth += {"(": 1, ")": -1}.get(tokens[index].text, 0)
    return index
