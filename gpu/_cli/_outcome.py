"""What a command hands back to be printed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple


class Exit(IntEnum):
    """The process's exit status."""

    OK = 0
    WRONG = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    FAULT = 4
    INTERRUPTED = 130


class Outcome(NamedTuple):
    """One result in two forms: `facts` for --json, and `lines` for people."""

    exit: Exit
    facts: Mapping[str, object]
    lines: list[str]


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def brief(cause: str) -> str:
    """Why there is no GPU, less the advice that is meant for Python code or only repeats it."""
    return re.split(r'\. With allow_cpu|\. The cpu route cannot|: "cuda" is an NVIDIA driver library', cause)[0]


def table(rows: list[tuple[str, str]]) -> list[str]:
    """Labels and their text in two columns."""
    width = max(len(label) for label, _ in rows) + 2
    return [label.ljust(width) + text.replace("\n", "\n" + " " * width) for label, text in rows]
