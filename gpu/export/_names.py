"""Users' names and text in C, where they must not become code."""

from __future__ import annotations

import re
import unicodedata

_TAKEN = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum errno explicit export extern false far float for friend goto i386 if
    inline int interface linux long max min mutable namespace near new noexcept not not_eq nullptr offsetof operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof small static
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq""".split()  # noqa: SIM905
)
"""The keywords of C and C++, and the lower-case macros of their libraries and of Windows."""


def identifier(name: str, taken: set[str]) -> str:
    """A lower-case name that is not yet in `taken`, to which it is added. Lower case keeps it clear of other macros."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    stem = "_".join(re.findall(r"[a-z0-9]+", plain))[:60].rstrip("_") or "unnamed"
    stem = f"x_{stem}" if stem[0].isdigit() or stem.startswith("vk") else stem
    found, number = f"{stem}_" if stem in _TAKEN or stem.endswith("_t") else stem, 1
    while found in taken:
        found = f"{stem}_{(number := number + 1)}"
    taken.add(found)
    return found


def string(text: str) -> str:
    """A literal. A question mark is escaped too, since two of them can start a trigraph."""
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in _encoded(text))
    return f'"{"".join(escaped)}"'


def comment(text: str) -> str:
    """One line that can neither end its comment nor continue it."""
    plain = re.sub(r"[^ -~]|[\\?]", " ", text[:200]).replace("*/", "* /").replace("/*", "/ *")
    return f"/* {plain} */"


def _encoded(text: str) -> bytes:
    return text[:1000].encode(errors="replace")
