"""Run the benchmark. The status is 1 if a contender failed or gave a wrong result; a missed target is only reported."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
import textwrap
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from . import interrupts
from .cases import ROUTE_VARIABLE, machine
from .contender import BASELINE_VARIABLE, Case, Contender, Failure, Field
from .report import Outcome, Row, format_table, judge
from .table import ROWS

WARM_UP = 2
QUICK_SAMPLES = 3


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    listing = "\n".join(f"  {row.group:6} {row.name:18} {row.title}" for row in ROWS)
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"groups and rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = sorted({name for row in ROWS for name in (row.name, row.group)})
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", help="run these rows or groups")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample, and the machine, here")
    parser.add_argument("--quick", action="store_true", help=f"take {QUICK_SAMPLES} samples of each figure")
    parser.add_argument("--profile", action="store_true", help="print a profile of one more sample of our side")
    parser.add_argument("--any-core", action="store_true", help="allow the cores that take the card's interrupts too")
    parser.add_argument("--route", choices=["auto", "nv", "nvx", "stream", "cpu"], default="auto", help="our side's")
    parser.add_argument("--baseline", type=checkout, metavar="DIR", help="a checkout of another version to compare")
    return parser.parse_args(arguments)


def checkout(path: str) -> str:
    if not Path(path, "gpu", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{path} has no package named gpu")
    return os.path.abspath(path)


def describe_machine() -> dict[str, Any]:
    """Asked of a child too, since opening a driver can crash."""
    case = Contender("machine").python(machine.describe)
    found: dict[str, Any] = {}
    with closing(Field()) as field:
        field.start([case.contender])
        try:
            field.ask(case, case.request)
            while facts := field.ask(case, "next"):
                found |= facts
        except Failure as failure:
            found["error"] = str(failure)
            complain("describing the machine", failure)
    return found


def reason_to_skip(row: Row, case: Case, has_card: bool, route: str) -> str | None:
    if row.group == "gpu" and not has_card and not (route == "cpu" and case == row.ours):
        return "no NVIDIA GPU"
    if "--baseline" in case.contender.arguments and BASELINE_VARIABLE not in os.environ:
        return "no --baseline"
    missing = [package for package in case.contender.requires if not importlib.util.find_spec(package)]
    return f"{missing[0]} is not installed" if missing else None


def measure(field: Field, row: Row, outcomes: dict[Case, Outcome], options: argparse.Namespace) -> set[int]:
    """Let the row's cases take turns, so that a change in clocks or in the card's other load falls on all alike.

    Returns the cores that all of them were kept off: those that the card interrupted during the warm-up.
    """
    samples = min(row.samples, QUICK_SAMPLES) if options.quick else row.samples

    def ask(case: Case, request: str) -> Any:
        outcome = outcomes[case]
        try:
            return None if outcome.skipped or outcome.error else field.ask(case, request)
        except Failure as failure:
            outcome.error = str(failure) or "it failed"
            complain(f"{row.name}, {case.contender.name}", failure)
            return None

    field.start(case.contender for case in row.cases if not outcomes[case].skipped)
    for case in row.cases:
        ask(case, case.request)
    before = interrupts.counts()
    for case in row.cases * min(WARM_UP, samples):
        ask(case, "next")
    avoided: set[int] = set()
    if row.group == "gpu" and not options.any_core:
        avoided = interrupts.busy_cores(interrupts.counts() - before)
        avoided = field.keep_off(avoided, [case.contender for case in row.cases])
    for case in row.cases * samples:
        if (figure := ask(case, "next")) is not None:
            outcomes[case].samples.append(figure)
    if row.host_bound and avoided:
        field.keep_off(os.sched_getaffinity(0) - avoided, [row.ours.contender])
        figures = [ask(row.ours, "next") for _ in range(samples)]
        outcomes[row.ours].on_interrupt_core = [figure for figure in figures if figure is not None]
        field.keep_off(avoided, [row.ours.contender])
    if options.profile and (text := ask(row.ours, "profile")):
        print(f"Profile of {row.name}\n{text}\n", flush=True)
    for case in row.cases:
        ask(case, "end")
    return avoided


def complain(what: str, failure: Failure) -> None:
    print(f"FAILED: {what}\n{textwrap.indent(str(failure)[-2500:], '    ')}\n", file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    os.environ[ROUTE_VARIABLE] = options.route
    if options.baseline:
        os.environ[BASELINE_VARIABLE] = options.baseline
    rows = [row for row in ROWS if not options.only or {row.name, row.group} & set(options.only)]
    began = time.monotonic()
    host = describe_machine()
    plans = [
        {case: Outcome(skipped=reason_to_skip(row, case, bool(host.get("card")), options.route)) for case in row.cases}
        for row in rows
    ]
    results = []
    with closing(Field()) as field:
        field.start(case.contender for plan in plans for case, outcome in plan.items() if not outcome.skipped)
        for row, outcomes in zip(rows, plans, strict=True):
            avoided = measure(field, row, outcomes, options)
            results.append(judge(row, outcomes) | {"avoided_cores": sorted(avoided)})
            if options.json:  # after every row, in case the run is cut short
                options.json.write_text(json.dumps({"machine": host, "rows": results}, indent=1) + "\n")
    card = f"{host['card']}, driver {host['driver']}" if host.get("card") else "No NVIDIA GPU"
    print(f"{card}, route {host.get('route')}, {host.get('processor')}; {time.monotonic() - began:.0f} s\n")
    print(format_table(results))
    return int("error" in host or any(outcome.error for plan in plans for outcome in plan.values()))


if __name__ == "__main__":
    sys.exit(main())
