"""Runs forms of instructions on seeded operands, which begin with every pair of the values at their type's edges."""

import collections
import functools
import random
import re

import ml_dtypes
import numpy as np

from tests.kernels.launching import run

THREADS, BLOCK = 512, 128
FLOATS = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
}  # fmt: skip
KERNEL = """.version 8.7
.target sm_90
.address_size 64
.visible .entry k(.param .u64 operands_, .param .u64 results_, .param .u64 spare_) {{
    .reg .b64 operands, results, own, global_base, shared_base, d<24>;
    .reg .b32 mine, ours, w<24>;
    .reg .b16 h<2>;
    .reg .pred p<2>;
    .shared .align 128 .b8 room[4096];
    mov.u32 w0, %tid.x;
    mov.u32 w1, %ctaid.x;
    mad.lo.u32 w1, w1, 128, w0;
    ld.param.u64 d0, [operands_];
    mad.wide.u32 operands, w1, 8, d0;
    ld.param.u64 d0, [results_];
    mad.wide.u32 results, w1, 8, d0;
    ld.param.u64 d0, [spare_];
    mad.wide.u32 own, w1, 16, d0;
    mov.u32 ours, room;
    shr.u32 w1, w0, 5;
    mad.lo.u32 ours, w1, 1024, ours;
    and.b32 w0, w0, 31;
    mad.lo.u32 mine, w0, 16, ours;
    mov.u64 global_base, own;
    cvt.u64.u32 shared_base, mine;
{}
    ret;
}}
"""


def bits_of(kind):
    """The size of the register that holds an operand of this kind."""
    if kind in ("count", "pred") or kind.endswith(("x2", "e4m3", "e5m2")):
        return 32
    return max(16, int(re.search(r"\d+$", kind)[0]))


@functools.cache
def operands(kind, position):
    """One value for each thread, as bits. `random` gives the same ones in every version of Python."""
    rng = random.Random(f"{kind} {position}")
    style, _, name = kind.rpartition("_")
    if (element := name.removesuffix("x2")) in FLOATS:
        width = 8 * np.dtype(FLOATS[element]).itemsize
        columns = [
            floats(rng, element, style, position + at) << np.uint64(at * width) for at in range(bits_of(name) // width)
        ]
        return functools.reduce(np.bitwise_or, columns)
    bits = bits_of(kind)
    if kind == "pred":
        return np.array([rng.getrandbits(1) for _ in range(THREADS)], "u8")
    if kind == "count":
        edges = [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 127, 128, 200, 255]
        return paired(edges, [rng.getrandbits(5) for _ in range(THREADS)], position + 1)
    top = 1 << bits - 1
    edges = [0, 1, 2, 5, 127, 128, 255, 256, 0x7FFF, 0x808080, (1 << 24) + 1, top - 1, top, top + 1, -129, -128, -2, -1]
    others = [rng.getrandbits(bits) >> rng.getrandbits(1) * rng.getrandbits(6) % bits for _ in range(THREADS)]
    return paired([edge % (2 * top) for edge in edges], others, position)


def floats(rng, kind, style, position):
    dtype = np.dtype(FLOATS[kind])
    info = ml_dtypes.finfo(dtype)

    def as_bits(values):
        with np.errstate(over="ignore"):
            return np.array(values, "f8").astype(dtype).view(f"u{dtype.itemsize}").astype("u8")

    if style == "small":
        return as_bits([rng.getrandbits(3) / 2 - 2 for _ in range(THREADS)])
    near = as_bits([(rng.random() - 0.5) * 2 ** (rng.getrandbits(5) - 16) for _ in range(THREADS)])
    if style == "near":
        return near
    least, tiny, most, eps = map(float, (info.smallest_subnormal, info.tiny, info.max, info.eps))
    edges = [0, -0.0, 1, -1, 0.5, -1.5, 2.5, 1 + eps, 1 - eps / 2, least, least - tiny, tiny, most, -most / 2, 2.0**31]
    others = [int(value) if at % 2 else rng.getrandbits(8 * dtype.itemsize) for at, value in enumerate(near)]
    return paired(as_bits([*edges, np.inf, -np.inf, np.nan]).tolist(), others, position)


def paired(edges, others, position):
    count = len(edges)
    picks = [(at // count, at, at // count + at * position)[min(position, 2)] % count for at in range(count**2)]
    return np.array([edges[pick] for pick in picks] + others[count**2 :], "u8")


class Sweep:
    """One kernel that runs every form. `rows` has the form and the kind of each row of its results."""

    def __init__(self, forms):
        self.rows, self.inputs = [], {}
        self.ptx = KERNEL.format("\n".join(map(self._scope, forms)))

    def _scope(self, form):
        before, after, seen = [], [], collections.Counter()

        def register(match):
            kind, name, bits = match[2], f"x{len(before)}", bits_of(match[2])
            before.append(f".reg .b{bits} {name};" + f" .reg .pred {name}p;" * (kind == "pred"))
            if match[1] == "$":
                seen[kind] += 1
                row = self.inputs.setdefault((kind, seen[kind] - 1), len(self.inputs))
                before[-1] += f" ld.global.b{bits} {name}, [operands+{row * THREADS * 8}];"
                before[-1] += f" setp.ne.b32 {name}p, {name}, 0;" * (kind == "pred")
            else:
                stored = 8 if kind in ("s8", "u8") else bits
                after.append(f"selp.b32 {name}, 1, 0, {name}p;" * (kind == "pred"))
                after.append(f"st.global.b{stored} [results+{len(self.rows) * THREADS * 8}], {name};")
                self.rows.append((form, kind))
            return name + "p" * (kind == "pred")

        body = re.sub(r"([$=])(\w+)", register, form)
        return " ".join(["{", *before, f"{body};", *after, "}"])

    def run(self, bridge):
        table = bridge.array(np.array([operands(*key) for key in self.inputs]))
        results = bridge.zeros((len(self.rows), THREADS), "u8")
        kernel = bridge.module(source=self.ptx).function()
        run(bridge, kernel, THREADS // BLOCK, BLOCK, table, results, bridge.zeros(2 * THREADS, "u8"))
        return results.numpy()
