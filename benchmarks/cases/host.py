"""The cpu route, and plain code for the same jobs. Figures are milliseconds."""

from __future__ import annotations

import ctypes
import os
import subprocess
from itertools import count

import numpy as np
from numpy.typing import NDArray

import gpu

from . import BLOCK, KERNELS, Figures, Stopwatch, expect

SAXPY_SIZE = 1 << 24
SUM_SIZE = 1 << 20


def _numbers(size: int) -> NDArray[np.float32]:
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(0).integers(0, 8, size, dtype=np.uint8).astype(np.float32)


def _open(sanitize: bool) -> gpu.Bridge:
    return gpu.testing.CheckedBridge(sanitize=True) if sanitize else gpu.Bridge(route="cpu")


def saxpy(sanitize: bool = False) -> Figures:
    with _open(sanitize) as bridge:
        data = _numbers(SAXPY_SIZE)
        x, y = bridge.array(data), bridge.zeros(SAXPY_SIZE, "f4")
        kernel = bridge.module(KERNELS / "host.cu").function("saxpy")
        with bridge.record() as work:
            work.launch(kernel, SAXPY_SIZE // BLOCK, BLOCK, 2.0, x, y, SAXPY_SIZE)
        for sample in count(1):
            with Stopwatch() as watch:
                work.submit().wait()
            expect(np.array_equal(y.numpy(), 2 * sample * data), True)
            yield watch.milliseconds


def saxpy_in_c() -> Figures:
    options = ["-O3", "-march=native", "-shared", "-fPIC", "-o", "saxpy.so"]
    subprocess.run([os.environ.get("CC", "cc"), *options, KERNELS / "saxpy.c"], check=True)
    loop = ctypes.CDLL("./saxpy.so").saxpy
    loop.argtypes, loop.restype = [ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint], None
    x, y = _numbers(SAXPY_SIZE), np.zeros(SAXPY_SIZE, "f4")
    for sample in count(1):
        with Stopwatch() as watch:
            loop(2.0, x.ctypes.data, y.ctypes.data, SAXPY_SIZE)
        expect(np.array_equal(y, 2 * sample * x), True)
        yield watch.milliseconds


def reduction(sanitize: bool = False) -> Figures:
    with _open(sanitize) as bridge:
        data, blocks = _numbers(SUM_SIZE), SUM_SIZE // BLOCK
        x, sums = bridge.array(data), bridge.empty(blocks, "f4")
        with bridge.record() as work:
            work.launch(bridge.module(KERNELS / "host.cu").function("reduce"), blocks, BLOCK, x, sums, SUM_SIZE)
        while True:
            sums.write(np.zeros(blocks, "f4"))
            bridge.synchronize()
            with Stopwatch() as watch:
                work.submit().wait()
            expect(sums.numpy(), data.reshape(blocks, BLOCK).sum(axis=1))
            yield watch.milliseconds


def numpy_sum(times: int = 20) -> Figures:
    data = _numbers(SUM_SIZE)
    while True:
        with Stopwatch() as watch:
            totals = [np.sum(data) for _ in range(times)]
        expect(totals, data.astype(int).sum())
        yield watch.milliseconds / times
