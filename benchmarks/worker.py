"""A Python contender's process. `contender.py` describes the protocol."""

from __future__ import annotations

import argparse
import cProfile
import faulthandler
import importlib
import io
import json
import os
import pstats
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing

from .contender import BASELINE_VARIABLE, REPLY


def reply(value: object) -> None:
    print(f"\n{REPLY}{json.dumps(value)}", flush=True)


def profile(case: Iterator[object]) -> str:
    with cProfile.Profile() as profiler:
        next(case)
    text = io.StringIO()
    pstats.Stats(profiler, stream=text).strip_dirs().sort_stats("tottime").print_stats(15)
    return "\n".join(filter(str.strip, text.getvalue().splitlines()))


def serve(request: str) -> None:
    module, function, arguments = json.loads(request)
    with closing(getattr(importlib.import_module(module), function)(*arguments)) as case:
        reply(0)
        while (step := sys.stdin.readline().strip()) in ("next", "profile"):
            reply(next(case) if step == "next" else profile(case))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--cores", type=int, help="run on only this many")
    parser.add_argument("--torch", action="store_true", help="import PyTorch now, while the other contenders start")
    parser.add_argument("--baseline", action="store_true", help=f"import the library from ${BASELINE_VARIABLE}")
    options = parser.parse_args()
    if options.baseline:
        sys.path.insert(0, os.environ[BASELINE_VARIABLE])
    faulthandler.enable()
    if options.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    if options.torch:
        import torch

        torch.zeros(1, dtype=torch.int32, device="cuda" if torch.cuda.is_available() else "cpu").add_(1).item()
    reply(0)
    while request := sys.stdin.readline():
        try:
            serve(request)
        except Exception:
            traceback.print_exc()
            reply(None)
        else:
            reply(0)
    os._exit(0)  # SlangPy's teardown aborts while tensors view its buffers


if __name__ == "__main__":
    main()
