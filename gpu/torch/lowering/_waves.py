"""Orders calls into waves, whose launches need no barrier between them. A barrier costs more than a small kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ._source import KernelCall


def in_waves(calls: Sequence[KernelCall]) -> list[list[KernelCall]]:
    """Each call goes into the first wave that follows every earlier call which it conflicts with."""
    waves: defaultdict[int, list[KernelCall]] = defaultdict(list)
    may_read: defaultdict[Any, int] = defaultdict(int)
    may_write: defaultdict[Any, int] = defaultdict(int)
    for call in calls:
        wave = max((may_write if writes else may_read)[storage] for storage, writes in call.storages())
        waves[wave].append(call)
        for storage, writes in call.storages():
            may_write[storage] = max(may_write[storage], wave + 1)
            if writes:
                may_read[storage] = wave + 1
    return [waves[number] for number in sorted(waves)]
