"""The architectures that a program is shipped for."""

from __future__ import annotations

import re

from .._errors import ArgumentError, show

TARGETS = ("sm_75", "sm_80")
"""Turing, and through its PTX everything from Ampere on."""


def target_numbers(targets: object) -> list[int]:
    """In ascending order, from names such as "sm_86"."""
    names = targets if isinstance(targets, list | tuple) else ()
    found = [re.fullmatch(r"sm_([0-9]{2,3})", each) if isinstance(each, str) else None for each in names]
    if not found or not all(each and int(each[1]) >= 75 for each in found):
        raise ArgumentError(f"targets must list architectures from 'sm_75' on, not {show(targets)}")
    return sorted({int(each[1]) for each in found if each})
