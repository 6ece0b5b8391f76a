"""The benchmark's ratios and verdicts, and its choice of cores."""

import os
from contextlib import closing

import pytest

from benchmarks import interrupts
from benchmarks.contender import Case, Contender, Field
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


def test_the_cores_that_the_card_interrupts_are_found(tmp_path):
    table = tmp_path / "interrupts"
    assert not interrupts.busy_cores(interrupts.counts(table))
    table.write_text(
        "      CPU0  CPU2  CPU5\n"
        " 24: 90000     0     0  PCI-MSIX 1-edge  virtio0\n"
        " 31:     3     0   800  PCI-MSIX 0-edge  nvidia\n"
        " 32:     0   200     1  PCI-MSIX 1-edge  nvidia\n"
        "ERR:     0\n"
    )
    assert interrupts.counts(table) == {0: 3, 2: 200, 5: 801}
    assert interrupts.busy_cores(interrupts.counts(table)) == {2, 5}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_contender_is_kept_off_cores_unless_none_would_be_left():
    cores = os.sched_getaffinity(0)
    with closing(Field()) as field:
        field.start([OURS.contender])
        child = field._processes[OURS.contender]._child.pid
        for unwanted, lacking in [({min(cores)}, {min(cores)}), (cores, set())]:
            assert field.keep_off(unwanted, [OURS.contender, FIRST.contender]) == lacking
            assert os.sched_getaffinity(child) == cores - lacking
