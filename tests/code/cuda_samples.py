"""What the tests of the CUDA readers share."""

import struct

import cramjam
import pytest

from gpu._array import DeviceArray, Operand
from gpu._lifetime import Record
from gpu.code.cuda._module import load
from gpu.code.cuda.compilers._nvcc import locate_nvcc

SCALE = (
    'extern "C" __global__ void scale(float* x, float gain, int n) { if (threadIdx.x < n) x[threadIdx.x] *= gain; }\n'
)
BASE = 0x7F00_0000_0000

needs_nvcc = pytest.mark.skipif(not locate_nvcc(), reason="nvcc is not installed")


class Array(DeviceArray):
    """A buffer with an address and no memory."""

    def __init__(self, dtype="f4", shape=64):
        self._set_layout(shape, dtype)
        self._record = Record("test array")


class Picture(Operand):
    def __init__(self):
        self._record = Record("test image")


def locate(operand):
    return BASE + operand._start if isinstance(operand, DeviceArray) else 7


def build(source, **options):
    return load(source=source, **options).build(90)


def ptx_of(source):
    return load(source=source).build(90, want="ptx").data.rstrip(b"\0").decode()


def ptx(body, version="8.0", target="sm_80"):
    return f".version {version}\n.target {target}\n.address_size 64\n{body}\n"


def fatbin(*members, compression=None):
    """Each member is (architecture, cubin bytes or PTX text)."""
    body = b""
    for architecture, content in members:
        is_ptx = isinstance(content, str)
        major, minor = map(int, content.split(".version")[1].split()[0].split(".")) if is_ptx else (1, 8)
        data = stored = content.encode() + b"\0" if is_ptx else content
        flags = {None: 0x11, "lz4": 0x2011, "zstd": 0x8011}[compression]
        if compression == "lz4":
            stored = bytes(cramjam.lz4.compress_block(data, store_size=False))
        elif compression == "zstd":
            stored = bytes(cramjam.zstd.compress(data))
        padded = stored + bytes(-len(stored) % 8)
        packed_size, size = (len(stored), len(data)) if compression else (0, 0)
        fields = (2 - is_ptx, 0x101, 64, len(padded), packed_size, minor, major, architecture, flags, size)
        body += struct.pack("<HHIQI4xHHI8xQ8xQ", *fields) + padded
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body
