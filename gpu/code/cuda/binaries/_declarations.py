"""Reads one declaration of PTX: of variables, of registers, or of a parameter."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

NAME = r"[A-Za-z_$%][\w$]*+"
INTEGER = r"(?:0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19})U?\b"

_SPACES = ("reg", "param", "local", "shared", "const", "global")
_QUALIFIERS = re.compile(rf"(?:\s*+\.[\w:]++(?:\([^()]*+\))?+(?:\s++{INTEGER})?+){{1,12}}+")
_DECLARATOR = re.compile(rf"\s*+({NAME})\s*+(?:<({INTEGER})>)?((?:\s*+\[\s*+(?:{INTEGER})?\s*+\]){{0,8}})\s*+")
_TYPE = re.compile(r"\.(pred|(?:tex|surf|sampler)ref|(?:[busf]|[bt]f)(8|16|32|64|128)(x2)?)\b")


class Variable(NamedTuple):
    """Anything that is declared."""

    name: str
    space: str
    """One of reg, param, local, shared, const and global."""
    type: str
    """Such as "f32", "pred" or "texref"."""
    size: int
    align: int
    is_array: bool
    """Whether it has bounds, or is a vector."""
    is_extern: bool = False
    initial: str = ""
    """The text of its initial value. `declare` leaves this to its caller."""
    is_managed: bool = False
    points_to: int = 0
    """For a parameter that is declared `.ptr`, the alignment of what it points to. Otherwise zero."""


def declare(text: str) -> Iterator[tuple[Variable, int | None]]:
    """What a declaration declares, each with the count of a range of registers such as `%r<9>`.

    `text` has no initial value and no semicolon. What cannot be read is left out.
    """
    head = _QUALIFIERS.match(text)
    own, is_pointer, pointee = (head[0] if head else "").partition(".ptr")
    words, kind = re.findall(r"\.(\w+)", own), _TYPE.search(own)
    space = next((word for word in words if word in _SPACES), None)
    if not (head and space and kind):
        return
    scalar = int(kind[2]) // (4 if kind[3] else 8) if kind[2] else 1 if kind[1] == "pred" else 8
    element = scalar * next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
    for part in text[head.end() :].split(","):
        if declarator := _DECLARATOR.fullmatch(part):
            name, count, bounds = declarator.groups()
            variable = Variable(
                name,
                space,
                kind[1],
                element * math.prod(integer(bound or "0") for bound in re.findall(r"\[\s*(\w*)", bounds)),
                max(_alignment(own), element),
                is_array=bool(bounds) or element != scalar,
                is_extern="extern" in words,
                is_managed="managed" in words,
                points_to=_alignment(pointee) if is_pointer else 0,
            )
            yield variable, integer(count) if count else None


def integer(text: str) -> int:
    """The value of an integer literal. Raises `ValueError`."""
    digits = text.removesuffix("U")
    return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0)


def _alignment(qualifiers: str) -> int:
    match = re.search(rf"\.align\s+({INTEGER})", qualifiers)
    return max(integer(match[1]), 1) if match else 1
