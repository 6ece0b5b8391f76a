"""Files as people have them: which compiler takes each, and what is done to help it."""

import re
import tomllib
from pathlib import Path

import pytest

import gpu
from gpu.code.cuda._module import load
from gpu.code.cuda.compilers import _compiler, _nvcc, _nvrtc

from .cuda_samples import SCALE, build, needs_nvcc, ptx

KERNELS = Path(__file__).parents[1] / "kernels"
HUNGRY = """
extern "C" __global__ void k(float* x) {
    float v[100];
    for (int i = 0; i < 100; ++i) v[i] = ((volatile float*)x)[i];
    for (int i = 0; i < 100; ++i) ((volatile float*)x)[i] = v[99 - i];
}
"""


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr(_nvcc, "_programs", lambda: iter(()))


@pytest.fixture
def only_the_wheel(monkeypatch):
    programs = [str(path) for path in _compiler.in_wheels("*/bin/nvcc")] or pytest.skip("needs the nvcc extra")
    monkeypatch.setattr(_nvcc, "_programs", lambda: iter(programs))


def test_nvrtc_takes_the_names_that_nvcc_brings(no_nvcc):
    binary = build(
        """
        #include <cuda_runtime.h>
        #include <driver_types.h>
        const float a = 2; const float b = -a;
        namespace deep { static float const c[2] = {b * M_PI, 1}; }
        __constant__ float d = b * 2;
        __global__ void k(float* x, ushort n, int64_t m) {
            const float local = x[0];
            uint i = n < INT_MAX ? 1 : 0;
            x[i] = x == NULL ? -INFINITY : std::sqrt(local) + b + deep::c[0] + d;
        }"""
    )
    assert binary.compiler.startswith("NVRTC") and not binary.has_mutable_globals


def test_a_file_may_have_its_own_meaning_for_those_names():
    assert build("typedef short uint; const int M_PI = 3; __global__ void k(uint) {}").kernel().size == 2


@pytest.mark.parametrize("rest", ["#include <iostream>", "int main() { scale<<<1, 1>>>(0, 1, 1); }", "int x = ;"])
def test_without_nvcc_the_error_names_the_extra(no_nvcc, rest):
    with pytest.raises(gpu.CompileError, match=re.escape("vkcuda[nvcc]")) as caught:
        build(SCALE + rest)
    assert caught.value.line == 2
    with pytest.raises(gpu.UnavailableError, match=re.escape("vkcuda[nvcc]")):
        build(SCALE, compiler="nvcc")


@needs_nvcc
def test_a_named_compiler_is_that_compiler():
    with pytest.raises(gpu.CompileError, match="Leave compiler= out"):
        build(SCALE + "int main() {}", compiler="nvrtc")
    assert build(SCALE + "int main() {}").compiler.startswith("nvcc")


@needs_nvcc
def test_the_error_is_the_users_and_not_nvrtcs_complaint_about_host_code():
    with pytest.raises(gpu.CompileError, match="missing") as caught:
        build("#include <vector>\n__global__ void k() { missing(); }")
    assert caught.value.line == 2


def test_the_wheel_alone_builds_programs_and_links_the_device_runtime(only_the_wheel):
    assert gpu.compile(KERNELS / "program.cu", target=90).kernel("scale").signature == "scale<float, 3>(float*, Bounds)"
    nested = load(KERNELS / "nested.cu")
    for_queue, for_stream = nested.build(90, want="ptx"), nested.build(90, stream=True)
    assert b"call" not in for_queue.data and len(for_stream.data) > 10 * len(nested.build(90).data)
    for binary in (for_queue, for_stream):
        assert binary.kernel_names == ("fill", "parent", "total") and binary.kernel("fill").stream_only is None
        assert "dynamic parallelism" in binary.kernel("parent").stream_only


@needs_nvcc
def test_options_that_a_build_file_would_give_are_found():
    binary = build(
        """
        #include <algorithm>
        #include <vector>
        template <class F> __global__ void each(int* x, F f) { *x = f(std::max(*x, 1)); }
        void go(int* x) { each<<<1, 1>>>(x, [] __device__(int v) { return v + 1; }); }"""
    )
    assert binary.kernel("each").parameters[0].size == 8


@needs_nvcc
def test_a_call_into_another_file_refuses_only_its_kernel():
    binary = build("extern __device__ int far(int);\n__global__ void k(int* x) { *x = far(1); }\n" + SCALE)
    assert binary.kernel("scale").geometry(1, 1) == (1, 1, 1, 1, 1, 1, 0)
    with pytest.raises(gpu.CompileError, match="k calls far, which its file does not define"):
        binary.kernel("k").geometry(1, 1)


@needs_nvcc
def test_host_code_that_needs_an_absent_library_is_left_out():
    binary = build(
        """
        #include <nppabsent.h>
        struct Holder { NppThing thing; int count; };
        NppStatus run(NppThing thing) { return nppRun(thing); }
        template <int N> __global__ void k(float* x) { *x = N; }
        void go(Holder holder, float* x) { run(holder.thing); }
        int main() {
            NppThing thing;
            if (nppOpen(&thing)) { return 1; } else { k<1><<<1, 1>>>(nullptr); }
            for (int i = 0; i < 2; ++i) { nppStep(); k<2><<<1, 1>>>(nullptr); }
            k<3><<<1, 1>>>(thing.data);
        }"""
    )
    assert binary.kernel_names == ("k<1>", "k<2>", "k<3>")


@needs_nvcc
@pytest.mark.parametrize(
    "rest",
    [
        "#define D __device__\nD void f(int* x) {\n*x = NPP_MAX;\n}\n__global__ void k(int* x) { f(x); }",
        "template <class> struct N { static const int n = 1; };\ntemplate <> struct N<int> {\nNppThing* t;\n"
        "static const int n = 2; };\n__global__ void k(int* x) { *x = N<int>::n; }",
        "struct Pair { NppThing a;\nint b; };\n__global__ void k(Pair* p) { p->b = 1; }",
    ],
    ids=["statement", "specialization", "member"],
)
def test_device_code_is_never_left_out(rest):
    with pytest.raises(gpu.CompileError, match=r"^<source>:1: nppabsent\.h"):
        build(f"#include <nppabsent.h>\n{rest}")


@needs_nvcc
@pytest.mark.parametrize(
    "statement",
    [
        "cudaMemPrefetchAsync(x, 4, 0);",
        "cudaDeviceProp p;\nint rate = p.clockRate;\nx += rate;",
        "cudaThreadSynchronize();",
        "CUcontext c;\ncuCtxCreate(&c, 0, 0);",
    ],
)
def test_host_code_for_cuda_12_refuses_no_kernel(statement):
    program = f"""#include <cuda.h>
        #include <vector>
        __device__ float two() {{ return TWO; }}
        template <int N> __global__ void k(float* x) {{ *x = N * two(); }}
        void go(float* x) {{
            {statement}
            k<1><<<1, 1>>>(x);
        }}"""
    assert build(program, defines={"TWO": 2}).kernel_names == ("k<1>",)
    with pytest.raises(gpu.CompileError, match=r'^<source>:3: identifier "TWO" is undefined'):
        build(program)


@needs_nvcc
def test_the_assemblers_error_is_not_hidden_by_nvrtcs():
    with pytest.raises(gpu.CompileError, match="nonsense") as caught:
        build('#ifdef __CUDACC_RTC__\n#error not for this\n#endif\n__global__ void k() { asm("nonsense;"); }')
    assert "vkcuda[nvcc]" not in str(caught.value)


def test_ptx_is_labelled_for_the_driver():
    major = _nvrtc.find_nvrtc().major
    binary = load(source=SCALE).build(90, want="ptx", driver_version=major * 1000)
    assert binary.format == "ptx" and f".version {major - 4}.0\n".encode() in binary.data


@pytest.mark.parametrize(("target", "driver"), [(61, 13000), (70, None), (90, 12040)])
def test_pascal_volta_and_older_drivers_get_nvrtc_12(target, driver):
    if _nvrtc.find_nvrtc(target, driver).major == 12:
        assert load(source=SCALE).build(target, driver_version=driver).compiler.startswith("NVRTC 12")
    else:
        with pytest.raises(gpu.CompileError, match=re.escape("pip install 'vkcuda[cu12]'")):
            load(source=SCALE).build(target, driver_version=driver)


@pytest.mark.parametrize(
    ("target", "driver", "advice"), [(90, 13000, r"vkcuda\[nvcc\]"), (70, 13000, "CUDA 12 t"), (90, 12040, "CUDA 12 t")]
)
def test_the_wheel_of_nvcc_is_advised_only_where_it_serves(no_nvcc, target, driver, advice):
    with pytest.raises(gpu.UnavailableError, match=advice):
        load(source=SCALE, compiler="nvcc").build(target, driver_version=driver)


def test_every_extra_that_an_error_names_exists():
    root = Path(__file__).parents[2]
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    sources = "".join(file.read_text() for file in (root / "gpu").rglob("*.py"))
    assert {*re.findall(r"vkcuda\[(\w+)\]", sources), "cu12", "cu13"} <= extras.keys()


def limit(binary):
    return int(re.search(rb"\.maxnreg (\d+)", binary.data)[1])


@pytest.mark.parametrize("options", [[], ["--maxrregcount=40"], ["--maxrregcount=40", "-arch=compute_90"]])
def test_ptx_holds_the_driver_to_the_registers_that_are_checked(options):
    # Labelled for the first driver of its series, the PTX can be measured by any nvcc of that series.
    driver = _nvrtc.find_nvrtc().major * 1000
    binary = load(source=HUNGRY, options=options).build(90, want="ptx", driver_version=driver)
    assert limit(binary) == 40 if options else 0 <= limit(binary) - binary.kernel().registers < 8
    assert (binary.kernel().max_threads == 1024) == bool(options)


@needs_nvcc
def test_plain_ptx_is_measured():
    text = load(source=HUNGRY).build(90, want="ptx", driver_version=_nvcc.find_nvcc().major * 1000, stream=True).data
    with pytest.raises(gpu.ArgumentError, match="registers"):
        load(source=text).build(90).kernel().geometry(1, 1024)
    assert load(source=text).build(90, stream=True).data == text


@pytest.mark.parametrize(("own", "expected"), [("", 64), (".maxnreg 32", 32), (".maxnreg 200", 64)])
def test_plain_ptx_that_cannot_be_measured_is_made_to_fit_any_block(no_nvcc, own, expected):
    binary = load(source=ptx(f".entry k() {own} {{ ret; }}")).build(90)
    assert (limit(binary), binary.data.count(b"maxnreg"), binary.kernel().max_threads) == (expected, 1, 1024)


def test_compile_reports_on_each_kernel():
    source = """
        extern "C" __global__ void __launch_bounds__(128) small(const float4* x, int n) {}
        __global__ void large(char* x) { __shared__ volatile char s[48 << 10]; x[0] = s[x[1]]; }
        __global__ void heap(void** x) { *x = malloc(4); }"""
    built = gpu.compile(source=source + HUNGRY, target="sm_90a")
    assert (built.target, built.format, built.binary[:4]) == ("sm_90a", "cubin", b"\x7fELF")
    assert [(each.signature, each.shared_bytes, each.in_queue) for each in built.kernels] == [
        ("heap(void**)", 0, False),
        ("k(float*)", 0, True),
        ("large(char*)", 49152, False),
        ("small(const float4*, int)", 0, True),
    ]
    assert built.kernel("k").registers > 100 and built.kernel("k").max_threads < 1024
    assert built.kernel("small").max_threads == 128 and "49,152" in built.kernel("large").reason
    assert load(built).build(90).kernel_names == load(source=built.binary).build(90).kernel_names


@pytest.mark.parametrize("target", ["hopper", "sm_9", None, True, 9.0, "sm_990", "sm_91"])
def test_compile_refuses_what_is_no_architecture(target):
    with pytest.raises(gpu.ArgumentError, match="sm_"):
        gpu.compile(source=SCALE, target=target)


def test_a_tile_of_several_warps_is_kept_from_the_queue():
    code = load(KERNELS / "groups.cu", templates=["tiles<32>", "tiles<64>"])
    binaries = [code.build(90), code.build(90, want="ptx")]
    for binary in (*binaries, *(load(source=each.data).build(90, stream=True) for each in binaries)):
        assert binary.kernel("tiles<32>").stream_only is None and binary.kernel("mirrored").stream_only is None
        assert "more than 32 threads" in binary.kernel("tiles<64>").stream_only
    assert build("__global__ void k(int* x) { extern __shared__ int s[]; *x = s[*x]; }").kernel().stream_only is None
