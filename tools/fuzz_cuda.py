"""Fuzz the readers of PTX, cubins, fatbins, mangled names and cache entries.

    pip install atheris
    python tools/fuzz_cuda.py CORPUS_FOLDER -max_total_time=300

Any exception that is not a `gpu.Error` is a finding, and so is an input that takes seconds. Keep each as a test in
tests/code/test_cuda_binaries.py. An input's first byte chooses the reader.
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["gpu"]):
    import gpu
    from gpu.code import _cache
    from gpu.code.cuda import _module
    from gpu.code.cuda.binaries import _mangling
    from gpu.code.cuda.compilers import _includes

from tests.code.cuda_samples import fatbin

SEED = """
struct Pair { float a; int b; };
__constant__ float table[2] = {1, 2};
__device__ int counter;
namespace space {
template <class T, int N> __global__ void __launch_bounds__(64) sum(const T* x, float4* y, Pair p) {
    __shared__ T s[N];
    s[p.b] = x[counter++] + table[p.b];
    y->x = s[0];
}
}
extern "C" __global__ void __cluster_dims__(2, 1, 1) heap(void** x, short n) { *x = malloc(n); }
"""


def module(data: bytes) -> None:
    code = _module.load(source=data)
    if code.kind == "source":
        # With no separators, no include leads anywhere.
        _includes.Sources(code.text.replace("/", "").replace("\\", ""), "fuzz", Path(os.devnull), [])
        return
    binary = code.build(90, want="ptx" if len(data) % 2 else "cubin", driver_version=99000)
    binary.refusal(13000)
    for name in binary.kernel_names:
        kernel = binary.kernel(name)
        for value in (0, 1.0, None):
            with suppress(gpu.ArgumentError):
                assert len(kernel.pack((value,) * len(kernel.parameters), id)[0]) == kernel.size
        with suppress(gpu.ArgumentError):
            kernel.geometry(2, None, None)
    binary.symbol("table")


def symbol(data: bytes) -> None:
    _mangling.demangle("_Z" + data.decode("latin-1"))


def cache_entry(data: bytes) -> None:
    assert _cache.unpack_entry("name", data) in (None, b"payload")
    # With a right checksum, to reach what lies behind it.
    _cache.unpack_entry("name", _cache._MAGIC + hashlib.sha256(b"name" + data).digest() + data)


READERS = (module, symbol, cache_entry)


def run_one(data: bytes) -> None:
    if data:
        with suppress(gpu.Error):
            READERS[data[0] % len(READERS)](data[1:])


def write_seeds(folder: Path) -> None:
    code = _module.load(source=SEED, templates=["space::sum<float, 8>"])
    binary = code.build(90)
    ptx = code.build(90, want="ptx").data.rstrip(b"\0")
    fatbins = [fatbin((90, binary.data), (80, ptx.decode()), compression=kind) for kind in (None, "lz4", "zstd")]
    seeds = [b"\0" + data for data in (binary.data, ptx, *fatbins, SEED.encode())]
    seeds += [b"\1" + binary.kernel("sum").symbol[2:].encode(), b"\1" + b"1kIJifEEvDpPKT_PA3_NSt1aIS0_EE"]
    seeds += [b"\2" + _cache.pack_entry("name", b"payload", {folder / "absent": None})]
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (folder / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    write_seeds(Path(sys.argv[1]))
    _cache._read = lambda path: None  # made-up entries must not get real files opened
    atheris.Setup([sys.argv[0], "-timeout=5", f"-artifact_prefix={sys.argv[1]}/", *sys.argv[1:]], run_one)
    atheris.Fuzz()
