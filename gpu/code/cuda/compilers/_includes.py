"""Gathers a source file and the user's headers that it includes, so that compilers never open those themselves.

That gives every header the same decoding as the main file, and the cache a key that covers all of them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._text import check_size, decode, read_input

_DIRECTIVE = re.compile(
    r"""
      //[^\n]* | /\*(?s:.*?)(?:\*/|\Z) | R"(?P<raw>\w{0,16})\((?s:.*?)\)(?P=raw)" | "(?:[^"\\\n]|\\.)*+" | '\\?"'
    | (?P<directive>^[ \t]*+\#[ \t]*+include\b[ \t]*+|\b__has_include[ \t]*+\([ \t]*+)
      (?P<name>"[^"\n]+"|<[^>\n]+>)?
    """,
    re.VERBOSE | re.MULTILINE,
)


@dataclass
class Unit:
    """A translation unit in which each include of a user's file names one of `headers`."""

    text: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    """Where the compiler must look by itself, because a macro names a header. Empty otherwise."""
    libraries: list[Path] = field(default_factory=list)
    """Include folders that hold CUDA's or the system's own headers. The compiler searches them after its own."""
    files: tuple[str, ...] = ()
    """The names of the user's files, as compilers give them."""
    absent: tuple[str, ...] = ()
    """What its host code needs and is not installed. A header among these has a stand-in in `headers`."""


def gather(text: str, name: str, folder: Path, include_dirs: Sequence[Path]) -> Unit:
    """Follow the includes of `text`, which lies in `folder`. Conditions are ignored: a missing file is no error."""
    unit = Unit(libraries=[each for each in include_dirs if (each / "cuda_runtime.h").is_file()])
    # A C library's headers work only from their own place, which nvcc knows.
    include_dirs = [each for each in include_dirs if each not in unit.libraries and each != Path("/usr/include")]
    aliases: dict[str, str] = {}
    waiting: list[tuple[str, Path]] = []

    def find(spelled: str, beside: Path) -> str | None:
        for base in (beside, *include_dirs) if spelled[0] == '"' else include_dirs:
            path = base / spelled[1:-1].replace("\\", "/")
            if os.path.isfile(path):
                # One alias for a file however it is reached, or `#pragma once` would not hold.
                real = os.path.realpath(path)
                if real not in aliases:
                    aliases[real] = f"vkcuda_header_{len(aliases)}.h"
                    waiting.append((aliases[real], path))
                return aliases[real]
        return None

    def rewrite(text: str, name: str, beside: Path) -> str:
        def replacement(match: re.Match[str]) -> str:
            if match["directive"] and not match["name"]:
                unit.folders = list(dict.fromkeys((*unit.folders, beside, *include_dirs)))
            alias = find(match["name"], beside) if match["name"] else None
            return f'{match["directive"]}"{alias}"' if alias else match[0]

        unit.files += (printable(name),)
        return line_directive(name) + _DIRECTIVE.sub(replacement, text)

    unit.text = rewrite(text, name, folder)
    total = len(text)
    while waiting:
        alias, path = waiting.pop()
        content = read_input(path)
        total += len(content)
        check_size(total, f"{name} with its headers")
        unit.headers[alias] = rewrite(decode(content), str(path), path.parent)
    return unit


def line_directive(name: str) -> str:
    """The line that makes a compiler call what follows line 1 of `name`."""
    return '#line 1 "{}"\n'.format(printable(name).replace("\\", "\\\\"))


def printable(name: str) -> str:
    """A file's name as compilers are told it. They copy it into PTX without escaping a quote."""
    return "".join(character if character.isprintable() and character != '"' else "?" for character in name)
