"""What to try next when a compiler rejects a file that is fine in its own project.

Each remedy answers one kind of error, so a file that compiles as it stands is never touched.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from . import _pytorch
from ._compiler import diagnostics, missing_header
from ._host_code import without_library, without_old_api, without_rejected
from ._includes import Unit
from ._nvcc import RELOCATABLE
from ._outline import declarations
from ._shims import BROUGHT_BY_NVCC

_NVRTC_OPTIONS = {
    # NVRTC 13.0 and older take a generic lambda inside a kernel for host code, which nvcc does not.
    r"considered a host function.*\n.*\]\s*\(": "-default-device",
}
_NVCC_OPTIONS = {
    r"error.*separate compilation|Unresolved extern function '(cuda|__cudaCDP)": RELOCATABLE,
    r"error.*--expt-relaxed-constexpr": "--expt-relaxed-constexpr",
    r"error.*extended-lambda": "--extended-lambda",
}
_AMBIGUOUS = re.compile(r"error: (more than one|ambiguous).*(\n  .*)*?(__half|__nv_bfloat16|Half|BFloat16)")
_CONSTANT = re.compile(r"(static )?(const \w+|\w+ const) \w+ (\[ \w* ?\] )*[={]")


class Attempt(NamedTuple):
    """What a compiler is given."""

    unit: Unit
    options: tuple[str, ...]


def for_nvrtc(attempt: Attempt, log: str) -> Attempt | None:
    """The next attempt after this log, or None."""
    unit = attempt.unit
    undefined = re.findall(r'(?:identifier|namespace) "(\w+)" (?:is undefined|has no member)', log)
    undefined += ["std"] * bool(re.search(r"must be a class or namespace name\n.*\bstd::", log))
    lines = dict.fromkeys(BROUGHT_BY_NVCC[name] for name in undefined if name in BROUGHT_BY_NVCC)
    if lacking := "".join(f"{line}\n" for line in lines if line not in unit.text.partition("#line")[0]):
        return attempt._replace(unit=replace(unit, text=lacking + unit.text))
    if "dynamic initialization is not supported" in log:
        headers = {name: _with_constexpr(text) for name, text in unit.headers.items()}
        if (folded := replace(unit, text=_with_constexpr(unit.text), headers=headers)) != unit:
            return attempt._replace(unit=folded)
    return _with_options(attempt, log, _NVRTC_OPTIONS)


def for_nvcc(attempt: Attempt, log: str, pytorch: Path | None) -> Attempt | None:
    """The next attempt after this log, or None. `pytorch` is PyTorch's include folder."""
    errors = diagnostics(log)
    if (more := _with_options(attempt, log, _NVCC_OPTIONS)) or not errors:
        return more
    if pytorch and (more := _for_extension(attempt, log, missing_header(errors[0].text), pytorch)):
        return more
    unit = without_library(attempt.unit, errors[0])
    if unit is None and (lacking := without_old_api(attempt.unit, log, pytorch in attempt.unit.libraries)).absent:
        unit = without_rejected(lacking, errors)
    return attempt._replace(unit=unit) if unit else None


def _for_extension(attempt: Attempt, log: str, header: str | None, pytorch: Path) -> Attempt | None:
    unit, options = attempt
    if pytorch not in unit.libraries:
        if not _pytorch.HEADER.fullmatch(header or ""):
            return None
        standard = () if any(option.lstrip("-").startswith("std") for option in options) else ("-std=c++20",)
        return Attempt(_pytorch.with_pytorch(unit, pytorch), (*options, *standard, *_pytorch.OPTIONS))
    if _AMBIGUOUS.search(log) and not {*options} & {*_pytorch.NO_HALF_OPERATORS}:
        return Attempt(unit, (*options, *_pytorch.NO_HALF_OPERATORS))
    whole = None if header else _pytorch.with_whole_extension(unit)
    return Attempt(whole, options) if whole else None


def _with_options(attempt: Attempt, log: str, remedies: dict[str, str]) -> Attempt | None:
    more = [option for error, option in remedies.items() if option not in attempt.options and re.search(error, log)]
    return attempt._replace(options=(*attempt.options, *more)) if more else None


def _with_constexpr(text: str) -> str:
    """nvcc works out `const float b = -a;` as it compiles. NVRTC does so only if `a` is constexpr."""
    for each in reversed(declarations(text)):
        if _CONSTANT.match(" ".join(each.words[:40])):
            changed = re.sub(r"\bconst\b", "constexpr", text[each.start : each.end], count=1)
            text = text[: each.start] + changed + text[each.end :]
    return text
