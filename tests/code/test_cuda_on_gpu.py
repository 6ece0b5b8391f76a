"""What the readers and the packing say, against a real driver."""

import re

import numpy as np
import pytest

import gpu.cuda
from gpu.code.cuda._module import load
from gpu.code.cuda.compilers._nvrtc import Nvrtc

from .cuda_samples import fatbin
from .test_foreign_kernels import ATTRIBUTES, CONSTANTS, SIGNATURE, compile_with_triton

pytestmark = pytest.mark.needs("cuda")

ECHO = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Body { char tag; double time; };
namespace space {
template <class T>
__global__ void echo(T* out, char a, Body b, __half c, float4 d, __nv_bfloat16 e, bool f, long long g) {
    __shared__ volatile T staged[9];
    const T values[] = {T(a), T(b.tag), b.time, __half2float(c), d.x, d.w, __bfloat162float(e), T(f), T(g)};
    for (int i = 0; i < 9; i++) staged[i] = values[i];
    for (int i = 0; i < 9; i++) out[i] = staged[(i + threadIdx.x) % 9];
}
}
"""


@pytest.fixture
def context():
    with gpu.cuda.Context(0) as context:
        yield context


@pytest.mark.parametrize("form", ["source", "cubin", "ptx", "fatbin"])
def test_every_kind_of_argument_arrives(context, form):
    from cuda.bindings import driver

    major, minor = context.device.compute_capability
    target = 10 * major + minor
    code = load(source=ECHO, templates=["space::echo<double>"])
    if form != "source":
        binary = code.build(target, want="ptx" if form == "ptx" else "cubin", driver_version=gpu.cuda.driver_version())
        code = load(source=fatbin((target, binary.data), compression="lz4") if form == "fatbin" else binary.data)
    body = np.array((2, 3.5), np.dtype([("tag", "i1"), ("time", "f8")], align=True))
    with context.load_module(code) as module, module.function("echo") as echo, context.zeros(9, "f8") as out:
        echo.launch(1, 1, out, 1, body, 4.5, (5, 0, 0, 6), 7.5, True, -(2**40))
        assert out.numpy().tolist() == [1, 2, 3.5, 4.5, 5, 6, 7.5, 1, -(2**40)]
        with context.bound():
            shared = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
            assert driver.cuFuncGetAttribute(shared, echo.handle)[1] == echo._kernel.static_shared
            for index, parameter in enumerate(echo._kernel.parameters):
                assert driver.cuFuncGetParamInfo(echo.handle, index)[1:] == (parameter.offset, parameter.size)


@pytest.mark.needs("triton")
def test_a_triton_kernel_runs(context):
    major, minor = context.device.compute_capability
    compiled = compile_with_triton("scale", SIGNATURE, CONSTANTS, ATTRIBUTES, target=10 * major + minor)
    values = np.arange(256, dtype="f4")
    with (
        context.load_module(compiled) as module,
        module.function() as scale,
        context.array(values) as x,
        context.zeros(256, "f2") as out,
    ):
        scale.launch(1, None, x, out, 2.0, 1, 256)
        assert out.numpy().tolist() == (2 * values - 255).tolist()


@pytest.mark.routes("nv", "nvx")
def test_ptx_of_a_compiler_newer_than_the_driver_keeps_textures_in_the_queue(auto_bridge, monkeypatch, tmp_path):
    compile = Nvrtc.compile

    def as_if_newer(*args, **options):
        output = compile(*args, **options)
        return output._replace(ptx=re.sub(r"(\.version \d+)\.\d+", r"\1.99", output.ptx))

    monkeypatch.setattr(Nvrtc, "compile", as_if_newer)
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path))
    source = "__global__ void k(cudaTextureObject_t t, float* out) { *out = tex2D<float>(t, 0.5f, 0.5f); }"
    image, out = auto_bridge.image(width=2, height=1, format="r32f"), auto_bridge.zeros(1, "f4")
    image.write(np.float32([1, 4]))
    with auto_bridge.record() as work:
        work.launch(auto_bridge.module(source=source).function(), 1, 1, image.texture(), out)
    work.submit()
    assert "route nv" in work.explain() and out.numpy().tolist() == [2.5]
