"""The files of PyTorch extensions, with the installed PyTorch's headers and without."""

import numpy as np
import pytest

import gpu
from gpu.code.cuda.compilers import _pytorch

from .cuda_samples import build, needs_nvcc

pytestmark = needs_nvcc

EXTENSION = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
template <class T> using Table = torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits>;
template <class T> __global__ void transpose(const Table<T> from, T* to) {
    to[threadIdx.x * from.size(0) + threadIdx.y] = from[threadIdx.y][threadIdx.x] * T(2);
}
void run(torch::Tensor x, torch::Tensor y) {
    const c10::cuda::CUDAGuard guard(x.device());
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.type(), "run", [&] {
        transpose<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), y.data_ptr<scalar_t>());
    });
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run, "Transposes"); }
"""


@pytest.mark.needs("torch")
def test_dispatched_kernels_run_with_accessors_and_halves(bridge):
    module = bridge.module(source=EXTENSION)
    assert module.kernel_names == ("transpose<c10::Half>", "transpose<double>", "transpose<float>")
    for name, dtype in (("transpose<c10::Half>", "f2"), ("transpose<float>", "f4")):
        table = np.arange(6, dtype=dtype).reshape(2, 3)
        x, y, kernel = bridge.array(table), bridge.zeros((3, 2), dtype), module.function(name)
        with bridge.record() as work:
            with pytest.raises(gpu.ArgumentError, match="2 dimensions"):
                work.launch(kernel, 1, (3, 2), x.reshape(-1), y)
            with pytest.raises(gpu.ArgumentError, match="not <Buffer int32"):
                work.launch(kernel, 1, (3, 2), bridge.zeros((2, 3), "i4"), y)
            work.launch(kernel, 1, (3, 2), x, y)
        work.submit()
        assert np.array_equal(y.numpy(), 2 * table.T)


@pytest.mark.needs("torch")
def test_operators_that_pytorch_turns_off_are_turned_off():
    source = """
    #include <c10/util/Half.h>
    __global__ void larger(at::Half* x, __half y) { x[0] = x[1] > y ? x[1] : x[2]; }
    """
    assert build(source).kernel().signature == "larger(c10::Half*, __half)"


@pytest.mark.needs("torch")
def test_host_code_for_another_pytorch_is_left_out_and_kernels_are_not():
    source = """#include <c10/util/Half.h>
    template <class T> __global__ void fill(T* x) { *x = ONE; }
    __global__ void zero(at::Half* x) { *x = ZERO; }
    void run() {
        fill<<<1, 1>>>(c10::removed_long_ago());
    }
    """
    binary = build(source, defines={"ONE": 1, "ZERO": 0})
    assert binary.kernel_names == ("zero",)
    with pytest.raises(gpu.ArgumentError, match=r"<source>:5: .*removed_long_ago.*templates="):
        binary.kernel("fill")
    with pytest.raises(gpu.CompileError, match=r'^<source>:3: identifier "ZERO" is undefined'):
        build(source, defines={"ONE": 1})


def test_without_pytorch_errors_name_it(monkeypatch):
    monkeypatch.setattr(_pytorch, "find_pytorch", lambda include_dirs: None)
    header = "#include <torch/extension.h>\n"
    with pytest.raises(gpu.CompileError, match="pip install torch"):
        build(header + "__global__ void f(at::Half* x) {}")
    launched = "template <class T> __global__ void f(T*) {}\nvoid run(torch::Tensor x) { f<<<1, 1>>>(x.data<int>()); }"
    with pytest.raises(gpu.ArgumentError, match=r"torch/extension\.h.*templates="):
        build(header + launched).kernel("f")
