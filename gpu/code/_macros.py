"""The `defines=` of kernels and shaders, checked so that each stays one line of text."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._errors import ArgumentError, show
from ._scalars import plain


def as_macros(defines: Mapping[str, object] | None) -> dict[str, str]:
    """Each macro's name and text."""
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"defines= takes a mapping such as {{'N': 4}}, not {show(defines)}")
    return dict(as_macro(name, value) for name, value in (defines or {}).items())


def as_macro(name: object, value: object) -> tuple[str, str]:
    """One macro's name and text. None stands for 1, as in `-DNAME`."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\([\w ,.]*\))?", name, re.ASCII):
        raise ArgumentError(f"{show(name)} is not the name of a macro")
    value = 1 if value is None else plain(value)
    if isinstance(value, str | int | float):
        text = str(int(value) if isinstance(value, bool) else value)
        if not re.search(r"[\0\r\n\ud800-\udfff]|\\\s*$", text):
            return name, text
    raise ArgumentError(f"the value of the macro {name} must be a number or one line of text, not {show(value)}")
