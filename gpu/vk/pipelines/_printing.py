"""The memory that a shader's printf calls write to under validation, and printing what arrives there."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._errors import ClosedError
from ..._lifetime import Record, holding, lock, request
from ...code.shaders.spirv._printf import SLOTS, Printer
from ..memory._allocation import Placement
from ..memory._storage import create_storage

if TYPE_CHECKING:
    from ..driver._core import Core


class PrintLog:
    """One shader's log. It lives as long as `record`, and the device flushes it after each wait."""

    def __init__(self, core: Core, record: Record, printer: Printer) -> None:
        self._printer = printer
        self._reported = 0
        storage = create_storage(core, 4 * printer.words, Placement(mapped=True), "printf")
        try:
            record.need(storage.record)
        finally:
            storage.record.disown()
        self.address = storage.address
        self._memory = storage.record
        self._words = np.ctypeslib.as_array((ctypes.c_uint32 * printer.words).from_address(storage.mapped))
        self._words[:] = 0
        record.on_destroy(lambda: core.logs.discard(self), repeatable=True)
        record.on_destroy(lambda: request(partial(_print, self._take())))  # which prints once no lock is held
        core.logs.add(self)

    def flush(self) -> None:
        """Print the messages that have arrived, from any thread."""
        with suppress(ClosedError), holding(self._memory):
            _print(self._take())

    def _take(self) -> list[str]:
        with lock:
            messages, lost = self._printer.take(self._words), self._printer.lost(self._words)
            lost, self._reported = lost - self._reported, lost
        if lost:
            messages.append(f"({lost:,} more messages were lost: a shader's log holds {SLOTS:,} between waits)")
        return messages


def _print(messages: list[str]) -> None:
    for message in messages:
        print(message.removesuffix("\n"))
