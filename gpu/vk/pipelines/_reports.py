"""Host memory through which a shader reports: what it prints under validation, and loops that lavapipe cuts short."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._errors import ClosedError, UnsupportedError
from ..._lifetime import Record, holding, lock, request
from ...code.shaders.spirv._loops import FRESH_WORDS
from ...code.shaders.spirv._printf import SLOTS, Printer
from ..memory._allocation import Placement
from ..memory._storage import create_storage

if TYPE_CHECKING:
    from ..driver._core import Core


class Report(ABC):
    """Words that one shader writes. They live as long as `record`, and the device flushes them after each wait."""

    def __init__(self, core: Core, record: Record, words: int, label: str) -> None:
        storage = create_storage(core, 4 * words, Placement(mapped=True), label)
        try:
            record.need(storage.record)
        finally:
            storage.record.disown()
        self.address = storage.address
        self._core, self._memory = core, storage.record
        self._words = np.ctypeslib.as_array((ctypes.c_uint32 * words).from_address(storage.mapped))
        self._words[:] = 0

    @abstractmethod
    def flush(self) -> None:
        """Act on what has arrived. Any thread may call this, with no lock held."""


class PrintLog(Report):
    """The messages of a shader's printf calls."""

    def __init__(self, core: Core, record: Record, printer: Printer) -> None:
        super().__init__(core, record, printer.words, "printf")
        self._printer = printer
        self._reported = 0
        record.on_destroy(lambda: core.logs.discard(self), repeatable=True)
        record.on_destroy(lambda: request(partial(_print, self._take())))  # which prints once no lock is held
        core.logs.add(self)

    def flush(self) -> None:
        """Print the messages that have arrived."""
        with suppress(ClosedError), holding(self._memory):
            _print(self._take())

    def _take(self) -> list[str]:
        with lock:
            messages, lost = self._printer.take(self._words), self._printer.lost(self._words)
            lost, self._reported = lost - self._reported, lost
        if lost:
            messages.append(f"({lost:,} more messages were lost: a shader's log holds {SLOTS:,} between waits)")
        return messages


class LoopWatch(Report):
    """The flag that a shader sets when lavapipe has ended its loops early."""

    def __init__(self, core: Core, record: Record, owner: str) -> None:
        super().__init__(core, record, len(FRESH_WORDS), "loop watch")
        self._owner, self._detached = owner, False
        self._words[:] = FRESH_WORDS
        record.on_destroy(self._detach, repeatable=True)
        core.logs.add(self)

    def flush(self) -> None:
        """Raise if the flag has been set since the last time."""
        with lock:
            was_cut, self._words[0] = self._words[0], 0
            if self._detached:
                self._core.logs.discard(self)
        if was_cut:
            raise UnsupportedError(
                f"{self._owner} gave wrong results: lavapipe ended its loops early. That driver allows 65,535 turns "
                "for all the loops of an invocation together, and neighbours that take different paths share them. "
                "Spread the work over more invocations or steps, or run it on a GPU"
            )

    def _detach(self) -> None:
        """Keep a copy of the words as their memory goes, since a shader may be dropped before the next wait."""
        with lock:
            self._words, self._detached = self._words.copy(), True
            if not self._words[0]:
                self._core.logs.discard(self)


def _print(messages: list[str]) -> None:
    for message in messages:
        print(message.removesuffix("\n"))
