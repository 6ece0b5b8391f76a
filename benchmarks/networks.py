"""Networks in the queue, against the fastest way that PyTorch has. The status is 1 if a contender failed."""

from __future__ import annotations

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from . import interrupts
from .__main__ import complain, describe_machine, reason_to_skip
from .cases import exported, networks, rovers, training
from .contender import Case, Contender, Failure, Field
from .report import Outcome, Row, Target, format_table, judge

PYTORCH_WAYS = ("eager", "default", "max-autotune-no-cudagraphs")


def contender(name: str, *requires: str) -> Contender:
    return Contender(name, requires=("torch", "triton", *requires), timeout=600)


def round_row(name: str, title: str, kind: Any, bound: float, *requires: str) -> Row:
    ours, *theirs = (
        contender(f"{name}, {way}", *requires).python(networks.rounds, name, way) for way in ("ours", *PYTORCH_WAYS)
    )
    return Row(name, "gpu", title, "µs", ours, [Target("PyTorch's fastest", theirs, kind, bound)], samples=7)


def size_rows(name: str, title: str) -> list[Row]:
    """A network for any resolution, at one that it was not compiled for."""
    free, fixed, recorded = (
        contender(f"{name}, {way}").python(networks.resized, name, way) for way in ("free", "fixed", "recording")
    )
    return [
        Row(
            f"{name}-size",
            "gpu",
            f"{title} at a new size",
            "µs",
            free,
            [Target("its own", [fixed], "at most", 1.15)],
            7,
        ),
        Row(f"{name}-resize", "gpu", "recording a new size", "ms", recorded, [], 7),
    ]


def training_row(name: str, title: str) -> Row:
    ours, theirs = (
        contender(f"train {name}, {way}").python(training.frames, name, way) for way in ("ours", "compiled")
    )
    return Row(f"train-{name}", "gpu", title, "µs", ours, [Target("torch.compile", [theirs], "faster")], 5)


def export_row(way: str, title: str, unit: str, against: str | None = None, bound: float = 1) -> Row:
    ours, theirs = (contender(f"export {way}, {each}").python(exported.figures, each) for each in (way, against))
    targets = [Target(against, [theirs], "at most", bound)] if against else []
    return Row(f"export-{way.replace(' ', '-')}", "gpu", title, unit, ours, targets, 7)


SAVED, COMPILED, EAGER = (
    contender(f"start, {way}").python(networks.first_result, way) for way in ("saved", "compiled", "eager")
)
STEP, *STEP_ON_CUDA = (contender(f"step, {way}").python(rovers.step, way) for way in ("ours", "eager", "default"))
WARM, PLAIN = "Compiled, warm cache", Target("Eager PyTorch", [EAGER])
ROWS = [
    round_row("policy", "Policy", "faster", 14),
    round_row("shading", "Shading", "faster", 4),
    round_row("convolutions", "Three convolutions", "faster", 3.5),
    round_row("unet", "A small U-Net", "at most", 1.05),
    round_row("resnet-1", "ResNet-18, one image", "at most", 1.05, "torchvision"),
    round_row("resnet-64", "ResNet-18, 64 images", "at most", 1.05, "torchvision"),
    *size_rows("convolutions", "Three convolutions"),
    *size_rows("unet", "The U-Net"),
    training_row("mlp-14", "Train 64 → 5 × 64 → 16 on 2¹⁴ samples"),
    training_row("mlp-18", "The same on 2¹⁸"),
    training_row("grid", "Train the hash grid on 2¹⁸"),
    training_row("convolutions", "Train two convolutions"),
    export_row("c", "Three convolutions from C", "µs", "python", 1.02),
    export_row("recording", "Recording them from C", "µs", "floor", 1.2),
    export_row("create", "From create to the first result", "ms"),
    export_row("sm_80 create", "The same from PTX", "ms"),
    export_row("sm_80", "Untuned, for sm_80 and any size", "µs", "c", 1.3),
    export_row("sm_75", "Untuned, for sm_75 and any size", "µs", "c", 1.3),
    Row("step", "gpu", "A step of the policy sample", "µs", STEP, [Target("on_cuda", STEP_ON_CUDA, "faster")], 7),
    Row(
        "start", "gpu", "A saved network's first result", "s", SAVED, [Target(WARM, [COMPILED], "faster", 5), PLAIN], 3
    ),
]
MEMORY = Row("memory", "gpu", "its GPU memory", "MiB", SAVED, [Target(WARM, [COMPILED]), PLAIN])
"""The second figure of each sample of the last row."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.networks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[row.name for row in ROWS], help="run these rows")
    parser.add_argument("--jobs", type=int, default=1, help="how many contenders compile at once, before any is timed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample, and the machine, here")
    options = parser.parse_args()
    rows, host = [row for row in ROWS if not options.only or row.name in options.only], describe_machine()
    outcomes = {
        case: Outcome(skipped=reason_to_skip(row, case, bool(host.get("card")), "auto"))
        for row in rows
        for case in row.cases
    }
    field, results = Field(), []

    def ask(case: Case, request: str) -> Any:
        outcome = outcomes[case]
        try:
            return None if outcome.skipped or outcome.error else field.ask(case, request)
        except Failure as failure:
            outcome.error = str(failure) or "it failed"
            return complain(case.contender.name, failure)

    with closing(field), ThreadPoolExecutor(options.jobs) as pool:
        field.start(case.contender for case, outcome in outcomes.items() if not outcome.skipped)
        before = interrupts.counts()
        list(pool.map(lambda case: (ask(case, case.request), ask(case, "next")), outcomes))
        host["avoided cores"] = sorted(
            field.keep_off(interrupts.busy_cores(interrupts.counts() - before), [case.contender for case in outcomes])
        )
        for row in rows:
            samples = [(case, ask(case, "next")) for case in row.cases * row.samples]
            for which, shown in enumerate([row, MEMORY] if row.ours == SAVED else [row]):
                for case in row.cases:
                    own = [figure for each, figure in samples if each == case and figure is not None]
                    outcomes[case].samples = [figure[which] for figure in own] if row.ours == SAVED else own
                results.append(judge(shown, {case: outcomes[case] for case in row.cases}))
            if options.json:  # after every row, in case the run is cut short
                options.json.write_text(json.dumps({"machine": host, "rows": results}, indent=1) + "\n")
    print(f"{host['card']}, driver {host['driver']}" if host.get("card") else "No NVIDIA GPU")
    print(format_table(results))
    return int(any(outcome.error for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
