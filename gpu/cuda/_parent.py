"""What a context gives to the streams, memory and modules that are made from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._lifetime import Record
from ._native import Native
from ._tracking import Loans

if TYPE_CHECKING:
    from ._context import Context


@dataclass(slots=True)
class Parent:
    """A context and its inner parts. The context does not keep this, so that dropping it needs no garbage collector."""

    context: Context
    record: Record
    native: Native
    loans: Loans
    stream: Callable[[object], int]
    """Gives the CUstream that a `stream=` argument stands for in this context."""

    def stalling_record(self, kind: str, label: str | None, *needs: Record) -> Record:
        """The record of a handle in this context that only a trim frees, because freeing it can wait for the GPU."""
        return Record(kind, label, needs=[self.context, *needs], stalls=self.record)
