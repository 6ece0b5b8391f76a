"""Which cores handle the card's interrupts. Each semaphore signal raises one, which a thread on that core pays for."""

from __future__ import annotations

from collections import Counter
from pathlib import Path


def counts(table: Path = Path("/proc/interrupts")) -> Counter[int]:
    """How many interrupts each core has taken from NVIDIA's driver. Empty where the system does not say."""
    taken: Counter[int] = Counter()
    try:
        header, *lines = table.read_text().splitlines()
    except (OSError, ValueError):
        return taken
    cores = [int(name.removeprefix("CPU")) for name in header.split()]
    for line in lines:
        if "nvidia" in line:
            taken.update(dict(zip(cores, map(int, line.split()[1:]), strict=False)))
    return taken


def busy_cores(taken: Counter[int]) -> set[int]:
    """The cores with more than a tenth of these interrupts."""
    return {core for core, count in taken.items() if count > taken.total() / 10}
