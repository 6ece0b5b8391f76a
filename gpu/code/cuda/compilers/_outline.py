"""Finds where the statements of C++ begin and end, without preprocessing or parsing it.

Macros and conditionals can mislead this. Whoever changes source by it must have a compiler check the result.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
      (?P<aside>//(?:\\\n|[^\n])* | /\*(?s:.*?)(?:\*/|\Z) | ^[ \t]*\#(?:\\\n|/\*(?s:.*?)\*/|[^\n])*)
    | R"(?P<raw>\w{0,16})\((?s:.*?)\)(?P=raw)" | "(?:[^"\\\n]|\\(?s:.))*+" | '(?:[^'\\\n]|\\.){1,4}' | \w+ | \S
    """,
    re.VERBOSE | re.MULTILINE,
)
_GOES_ON = frozenset({"else", "catch", ";", ",", "{", ".", "="})


@dataclass
class Statement:
    """A declaration or statement, with those that stand between its braces."""

    start: int
    end: int = 0
    words: list[str] = field(default_factory=list)
    """Its own tokens, without those of `inner`."""
    inner: list[Statement] = field(default_factory=list)

    @property
    def is_scope(self) -> bool:
        """Whether it is a namespace or an `extern "C"` block."""
        return "{" in self.words and ("namespace" in self.words[:2] or self.words[:3] == ["extern", '"C"', "{"])


def declarations(text: str) -> list[Statement]:
    """The statements at namespace scope, in order."""
    tokens = [match for match in _TOKEN.finditer(text) if not match["aside"]]
    top: list[Statement] = []
    # For each open brace: the list that takes what follows, and the statement and depth of brackets that it cuts into.
    stack: list[tuple[list[Statement], Statement, int]] = []
    siblings, current, depth = top, None, 0
    for index, token in enumerate(tokens):
        word = token[0]
        following = tokens[index + 1][0] if index + 1 < len(tokens) else ""
        if word == "}" and stack:
            siblings, current, depth = stack.pop()
        elif current is None:
            siblings.append(current := Statement(token.start()))
        current.words.append(word)
        current.end = token.end()
        depth += (word in "([") - (word in ")]")
        if word == "{":
            stack.append((siblings, current, depth))
            siblings, current, depth = current.inner, None, 0
        elif depth <= 0 and word in ";}" and not _goes_on(current, word, following):
            current, depth = None, 0
    return _flatten(top)


def blanked(text: str) -> str:
    """`text` with nothing left but its directives, comments and line ends."""
    return _TOKEN.sub(lambda match: match["aside"] or "\n" * match[0].count("\n"), text)


def _goes_on(statement: Statement, last: str, following: str) -> bool:
    if following == "while":
        return statement.words[0] == "do" and "while" not in statement.words
    if last == ";":
        return following == "else"
    declares_type = statement.words[0] in ("typedef", "struct", "class", "enum", "union") and "(" not in statement.words
    return declares_type or (following in _GOES_ON and (following != "{" or ":" in statement.words))


def _flatten(statements: list[Statement]) -> list[Statement]:
    return [each for outer in statements for each in (_flatten(outer.inner) if outer.is_scope else [outer])]
