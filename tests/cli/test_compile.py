from pathlib import Path

import pytest

from gpu.code.cuda._module import load

SOURCE = """
template <class T> __global__ void tile(T* x, int n) { __shared__ volatile T s[SIZE]; x[0] = s[n]; }
__global__ void heap(void** x) { *x = malloc(4); }
"""
COMPILE = "compile k.cu --target sm_86 -D SIZE=100 --template tile<float>"


@pytest.fixture(autouse=True)
def _source(vkcuda):
    Path("k.cu").write_text(SOURCE)


def test_the_report_and_the_binary(vkcuda):
    status, out, _ = vkcuda(COMPILE, "-o k.cubin")
    assert status == 0 and "tile<float>(float*, int)" in out and "400 bytes of shared" in out and "malloc" in out
    assert load("k.cubin").build(86).kernel_names == ("heap", "tile<float>")


def test_ci_can_require_a_queue(vkcuda):
    result = vkcuda(COMPILE, "--require-queue --json")
    heap, tile = result.json["kernels"]
    assert (result.status, result.json["ok"], heap["in_queue"], tile["in_queue"]) == (1, False, False, True)
    assert tile["shared_bytes"] == 400 and tile["registers"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compile k.cu", "--target"),
        ("compile k.cu --target h100", "sm_90"),
        ("compile k.cu --target 90 --template tile<int> --compiler nvrtc", "k.cu:2"),
        (f"{COMPILE} -o k.cu", "overwrite"),
        (f"{COMPILE} -o k.ptx", "-arch=compute_86"),
    ],
)
def test_mistakes(vkcuda, words, message):
    status, _, err = vkcuda(words)
    assert status == 2 and message in err and Path("k.cu").read_text() == SOURCE and not Path("k.ptx").exists()


def test_the_advice_for_ptx_works(vkcuda):
    assert vkcuda(COMPILE, "-o k.ptx --option=-arch=compute_86").status == 0 and load("k.ptx").kind == "ptx"
