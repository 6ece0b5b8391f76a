"""Rows, their targets, and the verdicts on measured figures."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .contender import Case

RATES = {"GB/s"}
"""The units in which more is better."""


@dataclass(frozen=True)
class Target:
    """A comparison of our figure with the best of `cases`."""

    against: str
    cases: Sequence[Case]
    kind: Literal["at most", "at least", "faster", "beside"] = "beside"
    bound: float = 1

    def ratio(self, ours: float, theirs: float) -> float:
        return theirs / ours if self.kind == "faster" else ours / theirs

    def is_met(self, ratio: float) -> bool | None:
        """None where there is nothing to meet."""
        if self.kind == "beside":
            return None
        if self.kind == "at most":
            return ratio <= self.bound
        return ratio > 1 if self.kind == "faster" and self.bound == 1 else ratio >= self.bound

    def __str__(self) -> str:
        faster = "faster" if self.bound == 1 else f"≥ {self.bound:g} × faster"
        return {"at most": f"≤ {self.bound:g} ×", "at least": f"≥ {self.bound:g} ×", "faster": faster}.get(
            self.kind, ""
        )


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    """Another name that `--only` takes. Rows of the group "gpu" are skipped without a card."""
    title: str
    unit: str
    ours: Case
    targets: Sequence[Target]
    samples: int = 11
    host_bound: bool = False
    """Whether our side is also timed on the core that takes the card's interrupts."""
    figure: str | None = None
    """Which it shows, where the cases give several by name."""

    @property
    def cases(self) -> list[Case]:
        return [self.ours, *(case for target in self.targets for case in target.cases)]


@dataclass
class Outcome:
    """What one case gave. An error discards its samples."""

    samples: list[float] = field(default_factory=list)
    error: str | None = None
    skipped: str | None = None
    on_interrupt_core: list[float] = field(default_factory=list)

    @property
    def figure(self) -> float | None:
        return statistics.median(self.samples) if self.samples and not self.error else None


def judge(row: Row, outcomes: Mapping[Case, Outcome]) -> dict[str, Any]:
    """A row's result, as it goes into the JSON."""
    ours = outcomes[row.ours].figure
    comparisons = []
    for target in row.targets:
        figures = {case.contender.name: f for case in target.cases if (f := outcomes[case].figure) is not None}
        best = (max if row.unit in RATES else min)(figures, key=figures.__getitem__, default=None)
        ratio = None if ours is None or best is None else target.ratio(ours, figures[best])
        if ratio is not None:
            verdict = {True: "met", False: "MISSED", None: ""}[target.is_met(ratio)]
        else:
            lacking = [outcomes[case] for case in ([row.ours] if ours is None else target.cases)]
            verdict = "FAILED" if any(each.error for each in lacking) else f"skipped: {lacking[0].skipped}"
        comparisons.append(
            {
                "against": target.against,
                "contender": best,
                "figure": figures.get(best or ""),
                "ratio": ratio,
                "target": str(target),
                "verdict": verdict,
            }
        )
    contenders = {case.contender.name: {"figure": each.figure, **vars(each)} for case, each in outcomes.items()}
    result = {"name": row.name, "title": row.title, "unit": row.unit, "figure": ours}
    if ours is not None and (there := outcomes[row.ours].on_interrupt_core):
        result["on_interrupt_core"] = statistics.median(there)
    return result | {"comparisons": comparisons, "contenders": contenders}


def format_table(results: Sequence[Mapping[str, Any]]) -> str:
    lines = [["Work", "Ours", "Against", "Theirs", "Ratio", "Target", "Verdict"]]
    for result in results:
        start = [result["title"], _number(result["figure"], result["unit"])]
        for each in result["comparisons"]:
            theirs, ratio = _number(each["figure"], result["unit"]), _number(each["ratio"], "×")
            lines.append([*start, each["against"], theirs, ratio, each["target"], each["verdict"]])
            start = ["", ""]
        if not result["comparisons"]:
            lines.append([*start, *[""] * 5])
        if "on_interrupt_core" in result:
            lines.append(["  on the interrupt core", _number(result["on_interrupt_core"], result["unit"]), *[""] * 5])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map("{:{}{}}".format, line, "<><>><<", widths)).rstrip() for line in lines)


def _number(value: float | None, unit: str) -> str:
    if value is None:
        return "–"
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 3 if unit == '×' else 2}f} {unit}"
