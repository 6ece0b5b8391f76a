"""What the CUDA tests share. All of it works on the real driver and on the stand-in."""

import contextlib
import ctypes
import itertools
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

from gpu import _lifetime
from gpu._libcuda import bindings, call
from gpu.cuda._raw import resolve

ROOT = Path(__file__).resolve().parents[2]
KERNELS = Path(__file__).with_name("kernels.cu")

PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry nothing() { ret; }
"""
BAD_PTX = PTX.replace("ret;", "frobnicate; ret;")

inherited = set()
"""Records from before the running test, so that one failure does not cause more."""

_latches = {}
_keys = itertools.count(1)


@ctypes.CFUNCTYPE(None, ctypes.c_size_t)
def _wait_for_latch(key):
    _latches.pop(key).wait(10)  # bounded, so that a failing test cannot leave a stream stuck


@contextlib.contextmanager
def held(context, stream):
    """Keep whatever is put in `stream` from running until the block ends, or the result is set."""
    key = next(_keys)
    latch = _latches[key] = threading.Event()
    launch = resolve("cuLaunchHostFunc", "size_t, size_t, size_t")
    with context.bound():
        assert not launch(context._stream(stream), ctypes.cast(_wait_for_latch, ctypes.c_void_p).value, key)
    try:
        yield latch
    finally:
        latch.set()


@contextlib.contextmanager
def briefly_held(context, stream):
    """Make `stream` slow: what the block puts in it starts only after whoever does not wait has gone ahead."""
    with held(context, stream) as latch:
        timer = threading.Timer(0.05, latch.set)
        timer.start()
        yield
        timer.join()


@contextlib.contextmanager
def capturing(context, stream):
    """Capture a graph in the strictest mode. Leaving the block raises if anything has spoilt it."""
    with context.bound():
        call("cuStreamBeginCapture", stream.handle, bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        try:
            yield
        finally:
            call("cuGraphDestroy", call("cuStreamEndCapture", stream.handle))


def current():
    return int(call("cuCtxGetCurrent"))


def context_flags(context):
    with context.bound():
        return int(call("cuCtxGetFlags"))


def own_records():
    """The live records that this test made."""
    _lifetime.collect()
    return [record for record in _lifetime.records() if record not in inherited]


def kinds():
    return [record.kind for record in own_records()]


def run_child(code, env=None):
    """Run `code` in a new process, which must end quietly and well."""
    prelude = "import numpy as np, pytest, gpu, gpu.cuda\nfrom tests.cuda.helpers import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout


class Tensor:
    """Another library's tensor, as far as DLPack shows: here it lies in our own memory."""

    def __init__(self, memory):
        self.memory = memory

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.memory.__dlpack__(**options)


class Interface:
    """The same, for the CUDA array interface, with any of its fields replaced."""

    def __init__(self, memory, **changes):
        self.memory = memory
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": memory.shape,
            "typestr": memory.dtype.str,
            "data": (memory.pointer, False),
            **changes,
        }
