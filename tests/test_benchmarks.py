"""The benchmark's ratios and verdicts."""

import pytest

from benchmarks.contender import Case, Contender
from benchmarks.report import Outcome, Row, Target, format_table, judge
from benchmarks.table import ROWS

OURS, FIRST, SECOND = (Case(Contender(name), "") for name in ("ours", "first", "second"))
BROKEN = Outcome([1.0], error="wrong result")
ABSENT = Outcome(skipped="not installed")


@pytest.mark.parametrize(
    ("unit", "kind", "bound", "ours", "first", "second", "ratio", "verdict"),
    [
        ("µs", "at most", 1.1, [99, 11, 1], [10], [20], 1.1, "met"),
        ("µs", "at most", 1.1, [12], [20], [10], 1.2, "MISSED"),
        ("µs", "faster", 25, [10], [250], [300], 25, "met"),
        ("µs", "faster", 25, [10], [240], [300], 24, "MISSED"),
        ("µs", "faster", 1, [10], [10], [10], 1, "MISSED"),
        ("GB/s", "at least", 0.98, [98], [50], [100], 0.98, "met"),
        ("GB/s", "at least", 0.98, [97], [50], [100], 0.97, "MISSED"),
        ("µs", "beside", 1, [30], [10], [20], 3, ""),
        ("µs", "at most", 2, [30], BROKEN, [20], 1.5, "met"),
        ("µs", "at most", 2, [30], BROKEN, ABSENT, None, "FAILED"),
        ("µs", "at most", 2, BROKEN, [10], [20], None, "FAILED"),
        ("µs", "at most", 2, [30], ABSENT, ABSENT, None, "skipped: not installed"),
    ],
)
def test_medians_are_held_against_the_best_contender(unit, kind, bound, ours, first, second, ratio, verdict):
    row = Row("name", "gpu", "A job", unit, OURS, [Target("floor", [FIRST, SECOND], kind, bound)])
    given = (each if isinstance(each, Outcome) else Outcome(each) for each in (ours, first, second))
    result = judge(row, dict(zip(row.cases, given, strict=True)))
    [comparison] = result["comparisons"]
    assert (comparison["ratio"], comparison["verdict"]) == (pytest.approx(ratio), verdict)
    assert format_table([result]).endswith(verdict or "3.000 ×")


def test_rows_have_names_of_their_own_and_a_process_for_each_case():
    assert len({row.name for row in ROWS}) == len(ROWS)
    for row in ROWS:
        assert len({case.contender.name for case in row.cases}) == len(row.cases), row.name
