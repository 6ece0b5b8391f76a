"""Tensor cores on Turing, for which Triton writes no code.

Its float16 products for Ampere need only three instructions that Turing lacks, if they have one stage. So those are
compiled for Ampere, and each of the three is replaced by some of Turing's own.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...networks._code import Compiled
from ._source import AMPERE, Machine, Variant

_GROUP = r"\s*\{([^}]*)\}"
_PRODUCT = re.compile(
    rf"^\s*mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.f16\.f16\.f32{_GROUP},{_GROUP},{_GROUP},{_GROUP};", re.M
)
_PAIR = re.compile(r"^\s*cvt\.rn\.f16x2\.f32\s+(\S+), (\S+), (\S+);", re.M)
_ONE_BY_ONE = r"{ .reg .b16 low, high; cvt.rn.f16.f32 high, \2; cvt.rn.f16.f32 low, \3; mov.b32 \1, {low, high}; }"
_EXTREME = re.compile(r"^\s*(min|max)\.NaN\.f32\s+(\S+), (\S+), (\S+);", re.M)
_KEEPING_NAN = r"{ .reg .pred nan; setp.nan.f32 nan, \3, \4; \1.f32 \2, \3, \4; @nan mov.b32 \2, 0x7fffffff; }"


def borrows_from_ampere(machine: Machine, dtype: Any) -> bool:
    """Whether the GPU is a Turing, and its tensor cores take the type."""
    return machine.target < AMPERE and dtype == torch.float16


def from_ampere(variant: Variant) -> Variant:
    """One of Ampere's variants of a product, as Turing may run it."""
    return replace(variant, stages=1, is_amperes=True)


def for_turing(ptx: str) -> Compiled | None:
    """None if the kernel has yet another instruction that Turing lacks."""
    import triton

    ptx = _EXTREME.sub(_KEEPING_NAN, _PAIR.sub(_ONE_BY_ONE, _PRODUCT.sub(_in_halves, ptx)))
    ptx = ptx.replace(".target sm_80", ".target sm_75")
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        command = [triton.knobs.nvidia.ptxas.path, "--gpu-name=sm_75", source, "-o", cubin]
        failed = subprocess.run(command, capture_output=True, check=False).returncode
        return None if failed else Compiled(cubin.read_bytes(), ptx.encode())


def _in_halves(product: re.Match[str]) -> str:
    """The first half of each factor's registers holds the first 8 terms of the 16 that are summed.

    The sum of those needs registers of its own, since the result's may hold the second half of a factor.
    """
    result, left, right, start = product.groups()
    a, b, op = left.split(","), right.split(","), "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
    half = "half0, half1, half2, half3"
    return (
        f"{{ .reg .b32 {half};\n{op} {{{half}}}, {{{a[0]},{a[1]}}}, {{{b[0]}}}, {{{start}}};\n"
        f"{op} {{{result}}}, {{{a[2]},{a[3]}}}, {{{b[1]}}}, {{{half}}}; }}"
    )
