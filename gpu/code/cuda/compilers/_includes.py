"""Gathers a source file and the user's headers that it includes, so that compilers never open those themselves.

That gives every header the same decoding as the main file, and the cache a key that covers all of them.

Only a compiler knows what `#include MACRO` names. Such a directive is made to print the name as it is compiled. If that
turns out to be one of the user's files, the file is gathered too and the compile is repeated.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..._text import check_size, decode, read_input

FALLBACKS = "vkcuda_fallbacks"
"""A folder among a unit's headers, which nvcc searches last."""

_DIRECTIVE = re.compile(
    r"""
      //[^\n]* | /\*(?s:.*?)(?:\*/|\Z) | R"(?P<raw>\w{0,16})\((?s:.*?)\)(?P=raw)" | "(?:[^"\\\n]|\\.)*+" | '\\?"'
    | (?P<directive>^[ \t]*+\#[ \t]*+include\b|\b__has_include[ \t]*+\()(?P<gap>(?:[ \t]|\\\n|/\*.*?\*/)*+)
      (?:(?P<name>"[^"\n]+"|<[^>\n]+>)|(?P<macro>(?:\\\n|"[^"\n]*"|(?!/[/*]).)*+))
    """,
    re.VERBOSE | re.MULTILINE,
)
_PRINT_AND_INCLUDE = """
#define vkcuda_quote(...) #__VA_ARGS__
#define vkcuda_expand(...) vkcuda_quote(__VA_ARGS__)
#if defined(__GNUC__) && !defined(__CUDACC_RTC__)
#define vkcuda_print(text) _Pragma(vkcuda_quote(GCC warning text))
#else
#define vkcuda_print(text) _Pragma(vkcuda_quote(message(text)))
#endif
vkcuda_print(vkcuda_expand(vkcuda_includes {alias} {macro}))
#line {line} "{file}"
#include {macro}
"""
_PRINTED = re.compile(r'(?:warning: |message: ")vkcuda_includes (\w+) ("[^"\n]+"|<[^>\n]+>)')


@dataclass
class Unit:
    """A translation unit in which each include of a user's file names one of `headers`."""

    text: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    """Where the compiler must look by itself, because `__has_include` is given a macro. Empty otherwise."""
    libraries: list[Path] = field(default_factory=list)
    """Include folders of installed libraries. The compiler searches them after its own."""
    absent: tuple[str, ...] = ()
    """What its host code needs and is not installed. A header among these has a stand-in in `headers`."""


@dataclass
class _MacroInclude:
    """An `#include MACRO`, which is moved to a header of its own."""

    beside: Path
    printing: str
    """The text that prints the name and includes the file."""
    visits: list[str] = field(default_factory=list)
    """What it includes the first time that it is reached, the second time and so on, as far as that is known."""

    def text(self, alias: str) -> str:
        known = "".join(
            f"#elif !defined({alias}_{visit})\n#define {alias}_{visit}\n#include {name}\n"
            for visit, name in enumerate(self.visits)
        )
        return f"#if 0\n{known}#else{self.printing}#endif\n"


class Sources:
    """The user's files behind one module. Conditions are not evaluated, so a file that is missing is no error."""

    def __init__(self, text: str, name: str, folder: Path, include_dirs: Sequence[Path]) -> None:
        """Follow the includes of `text`, which lies in `folder`."""
        libraries = [each for each in include_dirs if (each / "cuda_runtime.h").is_file()]
        # A C library's headers work only from their own place, which nvcc knows.
        self._include_dirs = [each for each in include_dirs if each not in libraries and each != Path("/usr/include")]
        self._name, self._size = name, len(text)
        self._aliases: dict[str, str] = {}
        self._waiting: list[tuple[str, Path]] = []
        self._macro_includes: dict[str, _MacroInclude] = {}
        self.names: list[str] = []
        """The names of the files, as compilers give them."""
        self.inputs: dict[Path, bytes | None] = {}
        """What `follow` read, and None for each place where it found no file."""
        self.unit = Unit(libraries=libraries)
        self.unit.text = self._rewrite(text, name, folder, self.unit)
        self._read_waiting(self.unit)
        self.inputs.clear()

    @property
    def has_macro_includes(self) -> bool:
        """Whether a compiler's warnings have to go to `follow`."""
        return bool(self._macro_includes)

    def follow(self, unit: Unit, log: str) -> Unit | None:
        """`unit` with the first user's file that a macro named during the compile with this log. None if none did."""
        earlier = []
        for alias, spelled in _PRINTED.findall(log):
            found = self._find(spelled, self._macro_includes[alias].beside)
            earlier.append((alias, found or spelled))
            if found:
                unit = replace(unit, headers=dict(unit.headers))
                for reached, name in earlier:
                    self._macro_includes[reached].visits.append(name)
                    unit.headers[f"{reached}.h"] = self._macro_includes[reached].text(reached)
                self._read_waiting(unit)
                return unit
        return None

    def _find(self, spelled: str, beside: Path) -> str | None:
        """The alias in quotes, if a name in quotes or angle brackets is that of a user's file."""
        for base in (beside, *self._include_dirs) if spelled[0] == '"' else self._include_dirs:
            path = base / spelled[1:-1].replace("\\", "/")
            if os.path.isfile(path):
                # One alias for a file however it is reached, or `#pragma once` would not hold.
                real = os.path.realpath(path)
                if real not in self._aliases:
                    self._aliases[real] = f"vkcuda_header_{len(self._aliases)}.h"
                    self._waiting.append((self._aliases[real], path))
                return f'"{self._aliases[real]}"'
            self.inputs[path] = None
        return None

    def _read_waiting(self, unit: Unit) -> None:
        while self._waiting:
            alias, path = self._waiting.pop()
            self.inputs[path] = content = read_input(path)
            self._size += len(content)
            check_size(self._size, f"{self._name} with its headers")
            unit.headers[alias] = self._rewrite(decode(content), str(path), path.parent, unit)

    def _rewrite(self, text: str, name: str, beside: Path, unit: Unit) -> str:
        def replacement(match: re.Match[str]) -> str:
            if match["name"] and (found := self._find(match["name"], beside)):
                return match["directive"] + match["gap"] + found
            if match["macro"] is None:
                return match[0]
            if match["directive"].endswith("("):
                unit.folders = list(dict.fromkeys((*unit.folders, beside, *self._include_dirs)))
                return match[0]
            alias, line = f"vkcuda_macro_{len(self._macro_includes)}", text.count("\n", 0, match.start()) + 1
            printing = _PRINT_AND_INCLUDE.format(alias=alias, macro=match["macro"], line=line, file=_escaped(name))
            self._macro_includes[alias] = _MacroInclude(beside, printing)
            unit.headers[f"{alias}.h"] = printing
            return f'#include "{alias}.h"' + " \\\n" * match[0].count("\n")

        self.names.append(printable(name))
        return line_directive(name) + _DIRECTIVE.sub(replacement, text)


def line_directive(name: str) -> str:
    """The line that makes a compiler call what follows line 1 of `name`."""
    return f'#line 1 "{_escaped(name)}"\n'


def printable(name: str) -> str:
    """A file's name as compilers are told it. They copy it into PTX without escaping a quote."""
    return "".join(character if character.isprintable() and character != '"' else "?" for character in name)


def _escaped(name: str) -> str:
    return printable(name).replace("\\", "\\\\")
