"""Networks in the queue, against the fastest way that PyTorch has. The status is 1 if a contender failed."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from . import interrupts
from .__main__ import complain, describe_machine, reason_to_skip
from .cases import cooperative, exported, networks, portable, rovers, training
from .contender import Case, Contender, Failure, Field
from .report import Outcome, Row, Target, format_table, judge

PYTORCH = "PyTorch's fastest"
PYTORCH_WAYS = ("eager", "default", "max-autotune-no-cudagraphs")
TARGETS = ("sm_80", "sm_75")
TITLES = {
    "policy": "Policy",
    "shading": "Shading",
    "convolutions": "Three convolutions",
    "unet": "A small U-Net",
    "upscaler": "The 64-channel upscaler",
    "resnet-1": "ResNet-18, one image",
    "resnet-64": "ResNet-18, 64 images",
}
NEEDS = {"resnet-1": ["torchvision"], "resnet-64": ["torchvision"]}


def contender(name: str, *requires: str) -> Contender:
    return Contender(name, requires=("torch", "triton", *requires), timeout=600)


def views(row: Row, alone: Sequence[Target] = ()) -> list[Row]:
    """A frame's row, and those of the network alone and of its memory, which come from the same samples."""
    beside = [Target(each.against, each.cases) for each in row.targets]
    return [
        replace(row, figure="frame"),
        replace(row, title="  alone", targets=alone or beside, figure="alone"),
        replace(row, title="  its GPU memory", unit="MiB", targets=beside, figure="memory"),
    ]


def cases_of(function: Any, name: str, *ways: str) -> list[Case]:
    """One for each way to run a network."""
    return [contender(f"{name}, {way}", *NEEDS.get(name, ())).python(function, name, way) for way in ways]


def round_rows(name: str, kind: Any, bound: float) -> list[Row]:
    ours, *theirs = cases_of(networks.rounds, name, "ours", *PYTORCH_WAYS)
    shader = contender("shading, cooperative vectors", "slangpy").python(cooperative.shading)
    alone = {
        "shading": [Target(PYTORCH, theirs), Target("Cooperative vectors", [shader], "at most")],
        "upscaler": [Target(PYTORCH, theirs, "at most")],
    }
    row = Row(name, "gpu", TITLES[name], "µs", ours, [Target(PYTORCH, theirs, kind, bound)], 7)
    return views(row, alone.get(name, ()))


def size_rows(name: str) -> list[Row]:
    """A network for any resolution, at one that it was not compiled for."""
    free, fixed, recorded = cases_of(networks.resized, name, "free", "fixed", "recording")
    return [
        Row(
            f"{name}-size",
            "gpu",
            f"{TITLES[name]} at a new size",
            "µs",
            free,
            [Target("its own", [fixed], "at most", 1.15)],
            7,
        ),
        Row(f"{name}-resize", "gpu", "recording a new size", "ms", recorded, [], 7),
    ]


def training_rows(name: str, title: str) -> list[Row]:
    ours, theirs = (
        contender(f"train {name}, {way}").python(training.frames, name, way) for way in ("ours", "compiled")
    )
    row = Row(f"train-{name}", "gpu", title, "µs", ours, [Target("torch.compile", [theirs], "faster")], 5)
    return views(row, [Target("torch.compile", [theirs], "at most")])


def export_row(way: str, title: str, against: str, bound: float) -> Row:
    ours, theirs = (contender(f"export, {each}").python(exported.figures, each) for each in (way, against))
    return Row(f"export-{way.split()[-1]}", "gpu", title, "µs", ours, [Target(against, [theirs], "at most", bound)], 7)


def portable_rows(name: str) -> list[Row]:
    tuned, *untuned = cases_of(portable.alone, name, "tuned", *TARGETS)
    against = [Target("tuned", [tuned], "at most", 1.3)]
    return [
        Row(f"portable-{name}", "gpu", f"{TITLES[name]}, untuned for {target}", "µs", ours, against, 7)
        for target, ours in zip(TARGETS, untuned, strict=True)
    ]


def create_rows(name: str, title: str, way: str) -> list[Row]:
    ours = contender(f"create, {way}").python(exported.first_result, way)
    row = Row(name, "gpu", title, "ms", ours, [], 3, figure="create")
    return [row, replace(row, title="  its GPU memory", unit="MiB", figure="memory")]


SAVED, COMPILED, EAGER = (
    contender(f"start, {way}").python(networks.first_result, way) for way in ("saved", "compiled", "eager")
)
STEP, *STEP_ON_CUDA = (contender(f"step, {way}").python(rovers.step, way) for way in ("ours", "eager", "default"))
WARM, PLAIN = "Compiled, warm cache", Target("Eager PyTorch", [EAGER])
START = Row("start", "gpu", "A saved network's first result", "s", SAVED, [], 3)
ROWS = [
    *round_rows("policy", "faster", 14),
    *round_rows("shading", "faster", 4),
    *round_rows("convolutions", "faster", 3.5),
    *round_rows("unet", "at most", 1.05),
    *round_rows("upscaler", "faster", 1),
    *round_rows("resnet-1", "at most", 1.05),
    *round_rows("resnet-64", "at most", 1.05),
    *size_rows("convolutions"),
    *size_rows("unet"),
    *training_rows("mlp-14", "Train 64 → 5 × 64 → 16 on 2¹⁴ samples"),
    *training_rows("mlp-18", "The same on 2¹⁸"),
    *training_rows("grid", "Train the hash grid on 2¹⁸"),
    *training_rows("convolutions", "Train two convolutions"),
    export_row("c", "Three convolutions from C", "python", 1.02),
    export_row("c inline", "The same, both in an engine's command buffer", "python inline", 1.02),
    export_row("recording", "Recording them from C", "floor", 1.2),
    *create_rows("export-create", "From create to the first result", "tuned"),
    *create_rows("export-sm_80-create", "The same from PTX", "sm_80"),
    *(row for name in TITLES for row in portable_rows(name)),
    Row("step", "gpu", "A step of the policy sample", "µs", STEP, [Target("on_cuda", STEP_ON_CUDA, "faster")], 7),
    replace(START, targets=[Target(WARM, [COMPILED], "faster", 5), PLAIN], figure="start"),
    replace(START, title="  its GPU memory", unit="MiB", targets=[Target(WARM, [COMPILED]), PLAIN], figure="memory"),
]
"""Rows of one name show different figures of the same samples."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.networks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*dict.fromkeys(row.name for row in ROWS)], help="run these rows")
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
        for shown in ([*each] for _, each in groupby(rows, attrgetter("name"))):
            cases = [*dict.fromkeys(case for row in shown for case in row.cases)]
            samples = [(case, ask(case, "next")) for case in cases * shown[0].samples]
            for row in shown:
                for case in row.cases:
                    own = [sample for each, sample in samples if each == case and sample is not None]
                    outcomes[case].samples = [sample[row.figure] for sample in own] if row.figure else own
                results.append(judge(row, {case: outcomes[case] for case in row.cases}))
            if options.json:  # after every row, in case the run is cut short
                options.json.write_text(json.dumps({"machine": host, "rows": results}, indent=1) + "\n")
    print(f"{host['card']}, driver {host['driver']}" if host.get("card") else "No NVIDIA GPU")
    print(format_table(results))
    return int(any(outcome.error for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
