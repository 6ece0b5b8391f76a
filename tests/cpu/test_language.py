"""CUDA C++ means on the host what it means under NVRTC, or is refused by name."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu
from gpu.code.cuda._module import load
from gpu.cpu import TARGET

from .host import Host

LANGUAGE = Path(__file__).with_name("language.cu")


@pytest.fixture
def host(any_compiler):
    return Host(path=LANGUAGE)


def test_names_of_the_c_library_are_free(host):
    assert host.ints("select", 1, 1)[0] == 7


def test_parameters_lie_where_a_gpu_has_them(host):
    wide = np.zeros((), {"names": ["tag", "pair"], "formats": ["i1", "2f8"], "offsets": [0, 16], "itemsize": 32})
    wide["tag"], wide["pair"] = 2, (0, 3)
    out = host.ints("layout", 1, 8, 1, wide[()], 4, (0, 0, 0, 5), True, 7.5, 8.0)
    assert_array_equal(out, [1, 2, 3, 4, 5, 1, 7, 8])


def test_every_way_to_declare_shared_memory(host):
    assert_array_equal(host.ints("shared_forms", 1, 2, count=9, shared_bytes=16), [5, 5, 5, 6, 7, 8, 9, 0, ord("_")])


def test_memory_has_no_type_and_integers_wrap(host):
    out = np.zeros(4, "i4")
    host.launch("liberties", 1, 1, out, out, 0x60000000)
    assert_array_equal(out[1:], [0x40000000, 0x90000000 - 2**32, 16])


def test_half_atomics_and_maths(host):
    assert_array_equal(host.ints("halves", 1, 4, np.array([0, 15], "f2"), np.zeros(2, "f2")), [6, 8, 4, -1])


def test_restrict_hides_another_threads_write_as_it_does_on_a_gpu(host):
    assert_array_equal(host.ints("restricted", 1, 2, count=4), [2, 1, 1, 1])


def test_overloads_are_told_apart(host):
    assert [host.ints(f"overloaded(int*, {kind})", 1, 1, 3)[0] for kind in ("int", "float")] == [3, -3]


def test_printf(host, capfd):
    host.launch("greet", 1, 2, 1.5)
    assert capfd.readouterr().out == "thread 0 of 2: 1.5 ok\nthread 1 of 2: 1.5 ok\n"


def test_each_module_has_its_own_variables(host):
    other = Host(path=LANGUAGE)
    host.module.write_symbol("table", np.int32(10).tobytes(), offset=4)
    assert [module.ints("count", 1, 1, 1)[0] for module in (host, host, other)] == [50, 100, 10]
    assert host.module.read_symbol("outer::counter") == np.int32(100).tobytes()


def test_bad_writes_to_variables_are_refused():
    module = Host(path=LANGUAGE).module
    for offset in (-1, 9):
        with pytest.raises(gpu.ArgumentError, match="do not fit table, which has 12"):
            module.write_symbol("table", bytes(4), offset)
    with pytest.raises(gpu.ArgumentError, match="no variable"):
        module.read_symbol("absent")


def test_options_macros_and_headers(tmp_path):
    folder = tmp_path / "odd 'name' $x"
    (folder / "deep").mkdir(parents=True)
    (folder / "wide.h").write_bytes('#pragma once\r\n#include "deep/marked.h"\r\n// –\r\n'.encode("utf-16"))
    (folder / "deep/marked.h").write_bytes(b"\xef\xbb\xbfextern __shared__ T s[];\r\nconstexpr int A = 1;")
    source = """
        #include <wide.h>
        #include <cuda_fp16.h>
        #include "wide.h"
        __global__ void f(int* out) { s[0] = A + fraction + Result(2, 3) + __cplusplus / 100 % 100; *out = *s; }
    """
    options = ["-Dfraction=100", f"-I{folder}", "--std=c++20", "--use_fast_math"]
    host = Host(source, options=options, defines={"T": "short", "Result(p, q)": "p * q * 1000"})
    assert host.ints("f", 1, 1, shared_bytes=2)[0] == 6121


@pytest.mark.parametrize("include", ['"value.h"', "NAME"])
def test_a_changed_header_is_noticed(tmp_path, include):
    source = f'#define NAME "value.h"\n#include {include}\n__global__ void f(int* out) {{ *out = VALUE; }}'
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        assert Host(source, include_dirs=[tmp_path]).ints("f", 1, 1)[0] == value


def test_a_misaligned_access_stops_the_launch_as_on_a_gpu():
    host = Host("__global__ void f(int* out, int n) {\n *(int2*)(out + n) = make_int2(n, n); }")
    assert_array_equal(host.ints("f", 1, 1, 2, count=4), [0, 0, 2, 2])
    with pytest.raises(gpu.KernelError, match=":2: a misaligned access: the address of 8 bytes"):
        host.ints("f", 1, 1, 1, count=4)


def test_only_the_kernel_that_needs_a_gpu_is_refused_at_its_own_line(tmp_path):
    (tmp_path / "exotic.h").write_text('\n__device__ void count() { asm volatile("pmevent 1;"); }')
    source = """#include <mma.h>
        #include "exotic.h"
        __global__ void plain(int* out) { asm("mov.u32 %0, %%laneid;" : "=r"(out[threadIdx.x])); }
        __global__ void exotic(int* out) { count(); }"""
    host = Host(source, include_dirs=[tmp_path])
    with pytest.raises(gpu.UnsupportedError, match=r"kernel exotic .* the instruction pmevent, at .*exotic.h:2\b"):
        host.ints("exotic", 1, 1)
    assert_array_equal(host.ints("plain", 1, 40), np.arange(40) % 32)


def test_a_file_for_a_newer_gpu_keeps_its_ordinary_kernels():
    host = Host(
        """__global__ void plain(int* out) { *out = __CUDA_ARCH__; }
        __global__ void __cluster_dims__(2) paired(int* out) { *out = 1; }"""
    )
    assert host.ints("plain", 1, 1)[0] == 900
    with pytest.raises(gpu.UnsupportedError, match="clusters, at <source>:2"):
        host.ints("paired", 2, 1)


def test_ptx_runs_and_machine_code_is_refused():
    code = load(source="__global__ void f(int* out) { *out = 3; }")
    assert Host(code.build(TARGET, want="ptx").data).ints("f", 1, 1)[0] == 3
    with pytest.raises(gpu.UnsupportedError, match="which is a cubin with no PTX"):
        Host(code.build(TARGET).data)


def test_a_kernel_too_long_to_optimise_has_room_for_its_frame(any_compiler, monkeypatch):
    monkeypatch.setattr("gpu.cpu._build._LEVELS", {})
    host = Host("""
        __global__ void f(int* out) {
            int sum = threadIdx.x;
            _Pragma("unroll") for (int i = 0; i < 600; ++i) sum = __byte_perm(sum + out[8 + i], 0, out[4]);
            __syncthreads();
            out[threadIdx.x] = sum;
        }""")
    data = np.r_[0, 0, 0, 0, 0x3210, 0, 0, 0, 0:600].astype("i4")
    host.launch(None, 1, 4, data)
    assert_array_equal(data[:4], np.arange(4) + 599 * 300)


@pytest.mark.parametrize(
    ("operands", "down", "zero", "up"),
    [
        ((3, 5, 1), 16, 16, 16),
        ((2**-40, 2**-40, 1), 1, 1, 1 + 2**-23),
        ((2**-40, 2**-40, -1), -1, -1 + 2**-24, -1 + 2**-24),
        ((1, 1, -(2**-80)), 1 - 2**-24, 1 - 2**-24, 1),
        ((-(2**-13), 2**-13, -1), -1 - 2**-23, -1, -1),
        ((2**-100, 2**-100, 0), 0, 0, 2**-149),
        ((2**100, 2**100, 0), 2**128 - 2**104, 2**128 - 2**104, np.inf),
    ],
)
def test_a_fused_sum_rounds_each_way_where_a_double_cannot_tell(operands, down, zero, up):
    calls = "".join(f"x[{at}] = __fmaf_{mode}(a, b, c);" for at, mode in enumerate(["rd", "rz", "ru"]))
    host, out = Host(f"__global__ void f(float* x, float a, float b, float c) {{ {calls} }}"), np.zeros(3, "f4")
    host.launch("f", 1, 1, out, *map(float, operands))
    assert out.tolist() == [down, zero, up]


def test_an_address_tells_its_space():
    host = Host("""
        __constant__ int table[2];
        __global__ void f(int* out) {
            __shared__ int s[2];
            int own[2];
            const int* all[] = {out, s + 1, table + 1, own + 1};
            const int* p = all[threadIdx.x];
            out[threadIdx.x] = __isGlobal(p) + 2 * __isShared(p) + 4 * __isConstant(p) + 8 * __isLocal(p);
        }""")
    assert_array_equal(host.ints("f", 1, 4), [1, 2, 4, 8])
