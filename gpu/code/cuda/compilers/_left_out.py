"""Finds the kernels in a file's text that its build may lack, and says how to get each."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import pairwise

from ._includes import Unit
from ._outline import declarations

_ATTRIBUTE = re.compile(r"__\w+__|_?[A-Z][A-Z_\d]+|alignas")


def left_out(unit: Unit, built: Collection[str], cause: str) -> dict[str, str]:
    """Advice for each template kernel, and for each other kernel whose plain name is not among those `built`.

    `cause` is the error for which host code was left out, if any was.
    """
    advice = {}
    for text in (unit.text, *unit.headers.values()):
        for statement in declarations(text) if "__global__" in text else ():
            words = statement.words
            if "__global__" not in words or not (name := _name(words[words.index("__global__") :])):
                continue
            if words[:2] == ["template", "<"] and words[2] != ">":
                head = re.match(
                    r"(?s)template\s*<(.*)>", text[statement.start : statement.end].partition("__global__")[0]
                )
                parameters = " ".join(re.sub(r"//.*", "", head[1]).split()) if head else "..."
                why = f", and host code that may launch it was left out ({cause})" if cause else ""
                advice[name] = (
                    f"{name} is a template of <{parameters}>. An instance is compiled only if the file launches it{why}"
                    f": name the ones that you need, as templates=['{name}<...>']"
                )
            elif name not in built and "{" in words:
                advice.setdefault(name, f"an #if leaves {name} out: choose its branch with defines=, or another target")
    return advice


def _name(words: list[str]) -> str | None:
    """The first word that has arguments and is neither an attribute nor a macro."""
    called = [word for word, following in pairwise(words) if following == "(" and word.isidentifier()]
    return next((word for word in called if not _ATTRIBUTE.fullmatch(word)), None)
