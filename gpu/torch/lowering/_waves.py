"""Orders calls into waves, whose launches need no barrier between them. A barrier costs more than a small kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._symbols import hint
from ._source import KernelCall


def in_waves(calls: Sequence[KernelCall]) -> list[list[KernelCall]]:
    """As few waves as there can be. A call comes as early as it can, or as late if that would hold more memory."""
    earliest = _earliest(calls, [0] * len(calls))
    last = max(earliest, default=0)
    # The same again from the end, where only the calls that grow are free to move.
    least = [0 if _grows(call) else last - wave for call, wave in zip(calls, earliest, strict=True)]
    waves: list[list[KernelCall]] = [[] for _ in range(last + 1)]
    for call, from_the_end in zip(calls, _earliest(calls[::-1], least[::-1])[::-1], strict=True):
        waves[last - from_the_end].append(call)
    return waves


def _earliest(calls: Sequence[KernelCall], least: Sequence[int]) -> list[int]:
    """For each call the first wave, from its `least` on, that follows all the earlier calls which it conflicts with."""
    may_read, may_write, found = defaultdict[Any, int](int), defaultdict[Any, int](int), []
    for call, first in zip(calls, least, strict=True):
        wave = max([first, *((may_write if writes else may_read)[storage] for storage, writes in call.storages())])
        found.append(wave)
        for storage, writes in call.storages():
            may_write[storage] = max(may_write[storage], wave + 1)
            if writes:
                may_read[storage] = wave + 1
    return found


def _grows(call: KernelCall) -> bool:
    """Whether it writes at least as much as it reads, as in laying out a convolution's windows for its gradient."""
    return sum(hint(storage.nbytes()) * (1 if writes else -1) for storage, writes in set(call.storages())) >= 0
