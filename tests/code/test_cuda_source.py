import codecs
import subprocess
import sys

import pytest

import gpu
from gpu.code._text import decode
from gpu.code.cuda._module import load
from gpu.code.cuda.compilers import _nvrtc, _shims

from .cuda_samples import SCALE, build, needs_nvcc

SIZED = '#include "size.h"\n__global__ void k(char* x) { __shared__ volatile char s[SIZE]; x[0] = s[x[1]]; }\n'
WITH_HOST_CODE = """
#include <vector>
#include "size.h"
template <class T> __global__ void fill(T* x, T value) { x[0] = value + SIZE + PAIR(1, 2); }
struct Two { float a, b; };
extern "C" __global__ void plain(const Two* x) {}
int main() { std::vector<float> v; fill<float><<<1, 1>>>(nullptr, 1); }
"""


def spellings(kernel):
    return [parameter.type.spelling for parameter in kernel.parameters]


def size(path, **options):
    return load(path, **options).build(90).kernel().static_shared


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Gives an empty cache, and a list that grows with each compilation."""
    calls, real = [], _nvrtc.Nvrtc.compile
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_nvrtc.Nvrtc, "compile", lambda *args, **kwargs: calls.append(1) or real(*args, **kwargs))
    return calls


def test_names():
    binary = build(
        """
        namespace a { namespace b { __global__ void deep(int) {} } extern "C" __global__ void flat(const short*) {} }
        namespace { __global__ void hidden() {} }
        template <class T, int N> __global__ void fill(T*) {}
        __global__ void twice(int) {}
        __global__ void twice(float) {}
        namespace a { __constant__ float table[3]; }
        """,
        templates=["fill<float, 2 * 2>", "fill<unsigned, 1>"],
    )
    assert binary.kernel_names == (
        "a::b::deep", "fill<float, 4>", "fill<unsigned int, 1>", "flat", "hidden", "twice(float)", "twice(int)",
    )  # fmt: skip
    assert len({binary.kernel(name) for name in ("deep", "b::deep", "::a::b::deep", "_ZN1a1b4deepEi")}) == 1
    assert binary.kernel("fill<float,4>") is binary.kernel("fill<float, 2 * 2>")
    assert spellings(binary.kernel("fill<unsigned, 1>")) == ["unsigned int*"]
    assert spellings(binary.kernel("twice(float)")) == ["float"]
    assert (binary.kernel("flat").expression, spellings(binary.kernel("flat"))) == ("a::flat", ["const short*"])
    assert (binary.symbol("table").symbol, binary.symbol("a::table").nbytes) == ("_ZN1a5tableE", 12)
    for name, message in [
        ("twice", "several"),
        ("fill", "several"),
        ("hiden", "mean 'hidden'.*flat"),
        (None, "name a"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            binary.kernel(name)
    with pytest.raises(gpu.ArgumentError, match=r"no variable 'tabel'.*a::table"):
        binary.symbol("tabel")


def test_a_kernel_that_cannot_be_named_does_not_cost_the_others_their_types():
    binary = build(
        '#define OPEN namespace z {\nOPEN extern "C" __global__ void lost(float*) {} }\n' + SCALE,
        defines={"T": "int", "type": "int", "size": 4},
    )
    assert spellings(binary.kernel("scale")) == ["float*", "float", "int"]
    assert binary.kernel("lost").size == 8


def test_standard_and_cuda_headers_resolve_from_the_wheels():
    names = [*_shims.HEADERS, "cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "cooperative_groups.h", "mma.h"]
    binary = build(
        "".join(f"#include <{name}>\n" for name in names)
        + """
        static_assert(std::is_same<std::uint8_t, uint8_t>::value && INT_MAX == INT32_MAX && FLT_MAX > M_PI, "");
        __global__ void k(float* x, std::size_t n) {
            nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sum;
            nvcuda::wmma::fill_fragment(sum, std::max(std::sqrt(x[0]), -INFINITY));
            cooperative_groups::this_thread_block().sync();
            assert(x != NULL && !std::isnan(x[1]));
            std::printf("%f", sinf(x[2]));
            std::array<float, 2> pair{std::numeric_limits<float>::max(), NAN};
            x[0] = sum.x[0] + pair[n] + __half2float(__float2half(x[3]));
        }"""
    )
    assert binary.kernel().stream_only is None and not binary.has_mutable_globals


def test_math_constants_need_no_other_header_and_survive_one():
    checks = "static_assert(sizeof(INFINITY) == 4 && sizeof(NAN) == 4 && HUGE_VAL > 1e300 && -INFINITY < -1e38f);"
    binary = build(f"#include <math.h>\n{checks}\n#include <cuda/std/cmath>\n{SCALE}")
    assert not build(binary.data).has_mutable_globals


def test_a_system_toolkit_is_not_what_supplies_the_headers():
    import importlib.metadata

    installed = {distribution.name for distribution in importlib.metadata.distributions()}
    if not {"nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-cccl", "nvidia-cuda-crt"} <= installed:
        pytest.skip("the CUDA 13 wheels are not all installed")
    assert all("nvidia" in folder.parts for folder in _nvrtc.find_nvrtc().include_dirs)


@pytest.mark.parametrize("want", ["cubin", "ptx"])
def test_what_keeps_a_kernel_off_the_queue(want):
    source = """
        #include <cooperative_groups.h>
        __device__ __noinline__ float* make() { return (float*)malloc(4); }
        __global__ void heap(float** x) { *x = make(); }
        __global__ void __cluster_dims__(2, 1, 1) cluster() {}
        __global__ void whole() { cooperative_groups::this_grid().sync(); }
        __global__ void rank(int* x) { *x = cooperative_groups::this_grid().thread_rank(); }
    """
    binary = load(source=source).build(90, want=want)
    assert binary.format == want
    assert "malloc" in binary.kernel("heap").stream_only
    assert "cluster" in binary.kernel("cluster").stream_only
    assert "whole grid" in binary.kernel("whole").stream_only and binary.kernel("whole").cooperative
    assert binary.kernel("rank").stream_only is None
    managed = load(source="__managed__ int m; __global__ void k() { m++; }").build(90, want=want)
    assert "managed" in managed.kernel().stream_only and managed.has_mutable_globals


@pytest.mark.parametrize("target", [80, 90, 120])
def test_static_shared_memory_leaves_out_the_reserved_bytes(target):
    source = "__global__ void k(int* x) { __shared__ int s[300]; s[*x] = 1; __syncthreads(); *x = s[0]; }\n" + SCALE
    binary = load(source=source).build(target)
    assert (binary.kernel("k").static_shared, binary.kernel("scale").static_shared) == (1200, 0)


@pytest.mark.parametrize(
    ("source", "mutable"),
    [
        ("constexpr int n = 4; __constant__ int c; __global__ void k(int* x) { *x = n + c; }", False),
        ("__device__ int n; __global__ void k() { n++; }", True),
        ("__global__ void k(int* x) { static int n; *x = n++; }", True),
        ("__device__ int n; __constant__ int* p = &n; __global__ void k() { ++*p; }", True),
    ],
)
def test_mutable_globals(source, mutable):
    assert build(source).has_mutable_globals == build(source, options=["-G"]).has_mutable_globals == mutable


def test_large_parameters():
    kernel = build("struct Big { char bytes[20000]; }; __global__ void k(int n, Big b, char* x) { *x = b.bytes[n]; }")
    assert [(p.offset, p.size) for p in kernel.kernel().parameters] == [(0, 4), (4, 20000), (20008, 8)]


def test_ptx_is_one_string_with_the_types_of_its_source():
    code = load(source=SCALE)
    new = code.build(90, want="ptx", driver_version=99000)
    assert new.format == "ptx" and new.data.isascii() and new.data.index(0) == len(new.data) - 1
    assert spellings(new.kernel()) == ["float*", "float", "int"]


def test_the_user_may_choose_the_architecture():
    assert build(SCALE, options=["-arch=compute_80"]).format == "ptx"
    specific = load(source=SCALE, options="-arch=sm_90a")
    assert str(specific.build(90)._contents.architecture) == "sm_90a"
    with pytest.raises(gpu.CompileError, match=r"sm_90a.*sm_100"):
        specific.build(100)
    with pytest.raises(gpu.CompileError, match="not for sm_30"):
        load(source=SCALE).build(30)


def test_defines_and_options():
    source = "static_assert(A == 1 && B == 2.5 && C(3) == 4 && D == 5 && E == 0 && __cplusplus > 201703, TEXT);" + SCALE
    defines = {"A": None, "B": 2.5, "C(x)": "(x + 1)", "E": False, "TEXT": '"a, $(b)"'}
    assert build(source, defines=defines, options=["-D", "D=5", "--std=c++20"]).kernel_names == ("scale",)
    with pytest.raises(gpu.CompileError, match="no-such-option"):
        build(SCALE, options=["--no-such-option"])


@pytest.mark.parametrize(
    "settings",
    [
        {"defines": {"A B": 1}},
        {"defines": {"A": "1\n#include <x>"}},
        {"defines": {"A": "1\\"}},
        {"defines": ["A"]},
        {"options": [3]},
        {"options": ["a\0b"]},
        {"templates": ["k<int>; int x"]},
        {"include_dirs": ["no such folder"]},
        {"compiler": "gcc"},
        {"path": "as well.cu"},
    ],
    ids=repr,
)
def test_bad_settings(settings):
    with pytest.raises(gpu.ArgumentError):
        load(source=SCALE, **settings)


def test_errors_carry_file_line_and_log(tmp_path):
    folder = tmp_path / "café (new)"
    folder.mkdir()
    (folder / "bad.h").write_text("\n\n__device__ int f() { return missing; }\n")
    (folder / "main.cu").write_text('#include "bad.h"\n')
    with pytest.raises(gpu.CompileError, match="missing") as caught:
        load(folder / "main.cu").build(90)
    assert (caught.value.file, caught.value.line) == (str(folder / "bad.h"), 3) and "undefined" in caught.value.log
    with pytest.raises(gpu.CompileError, match="include_dirs") as caught:
        build('\n#include "absent.h"\n', defines={"A": 1})
    assert (caught.value.file, caught.value.line) == ("<source>", 2)


def test_a_pasted_no_break_space_is_named():
    with pytest.raises(gpu.CompileError, match="no-break space") as caught:
        build(SCALE.replace("__global__ ", "__global__\u00a0"))
    assert "compiler='nvcc'" not in str(caught.value)


SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "unended": lambda text: text.rstrip().encode(),
    "nul": lambda text: text.encode() + b"\0",
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(tmp_path, save):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "size.h").write_bytes(save("// côté\n#define SIZE \\\n 48\n"))
    (folder / "K.CU").write_bytes(save("/* é */\n" + SIZED))
    assert size(folder / "K.CU") == 48
    text = load(folder / "K.CU").build(90, want="ptx").data.rstrip(b"\0").decode()
    (folder / "K.PTX").write_bytes(save("// côté\n" + text))
    binary = load(folder / "K.PTX").build(90)
    assert binary.data.split() == [*text.encode().split(), b"\0"] and binary.kernel("k").static_shared == 48


def test_text_keeps_its_letters_or_is_refused():
    assert decode("é ".encode() + "é".encode("latin-1")) == "é é\n"
    with pytest.raises(gpu.ArgumentError, match=r"utf-16.* damaged at byte"):
        decode("int x;".encode("utf-16-be")[:-1])


def test_headers_of_one_name_in_two_folders_and_pragma_once(tmp_path):
    for folder, value in (("a", 16), ("b", 32)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own.h").write_text(f"#pragma once\nconstexpr int {folder} = {value};\n")
        (tmp_path / folder / "all.h").write_text('#include "own.h"\n#include "../a/own.h"\n')
    (tmp_path / "size.h").write_text('#include "a/all.h"\n#include <all.h>\n// #include "size.h"\n#define SIZE a + b')
    (tmp_path / "k.cu").write_text(SIZED)
    assert size(tmp_path / "k.cu", options=[f"-I{tmp_path / 'b'}"]) == 48


def test_the_cache_follows_everything_that_matters(tmp_path, compiles):
    library, main = tmp_path / "library", tmp_path / "k.cu"
    library.mkdir()
    main.write_text(SIZED)
    (library / "size.h").write_text('#include "inner.h"')
    (library / "inner.h").write_text("#define SIZE 16")
    assert (size(main, include_dirs=library), size(main, include_dirs=library), len(compiles)) == (16, 16, 1)
    (library / "inner.h").write_text("#define SIZE 32")
    assert size(main, include_dirs=library) == 32
    (tmp_path / "size.h").write_text('#if __has_include("more.h")\n#define SIZE 80\n#else\n#define SIZE 48\n#endif')
    assert size(main, include_dirs=library) == 48
    (tmp_path / "more.h").touch()
    assert size(main) == 80
    compiles.clear()
    size(main), size(main, options=["--use_fast_math"]), size(main, defines={"A": 1}), load(main).build(80)
    assert len(compiles) == 3


def test_another_compiler_does_not_reuse_entries(compiles, monkeypatch):
    build("__global__ void k() {}")
    monkeypatch.setattr(_nvrtc.find_nvrtc(), "identity", "another")
    build("__global__ void k() {}")
    assert len(compiles) == 2


def test_a_header_named_by_a_macro_is_never_stale(tmp_path):
    (tmp_path / "k.cu").write_text(SIZED.replace('"size.h"', "HEADER"))
    for value in (16, 32):
        (tmp_path / "size.h").write_text(f"#define SIZE {value}\n")
        assert size(tmp_path / "k.cu", defines={"HEADER": '"size.h"'}) == value


@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)])
def test_macros_name_headers_as_the_preprocessor_does(tmp_path, compiler):
    library = tmp_path / "library"
    (library / "lib").mkdir(parents=True)
    (library / "lib/config.h").write_text(
        "#pragma once\n#define STANDARD(name) <cuda/std/name>\n#include STANDARD(cstdint) // one\nstruct Once {};"
    )
    (library / "lib/cuda_fp16.h").write_text("#error this is not on the search path")
    (library / "lib/pick.h").write_text("#include \\\n  NAME /* two\n*/\n#undef NAME")
    (library / "lib/a.h").write_bytes('#include "config.h"\nconstexpr int a = 16;'.encode("utf-16"))
    (library / "math_constants.h").write_text("constexpr int b = 32;")
    picks = "".join(f"#define NAME {name}\n#include <lib/pick.h>\n" for name in ('"a.h"', "<cuda_fp16.h>", "OTHER"))
    main = tmp_path / "k.cu"
    main.write_text(f'#include "lib/config.h"\n{picks}' + SIZED.partition("\n")[2])
    settings = {"defines": {"OTHER": "<math_constants.h>", "SIZE": "a + b"}, "options": ["-w"], "compiler": compiler}
    assert size(main, include_dirs=library, **settings) == 48
    assert str(library / "lib/a.h") in load(main, include_dirs=library, **settings).build(90).files
    (library / "lib/a.h").unlink()
    with pytest.raises(gpu.CompileError, match=r"a\.h") as caught:
        size(main, include_dirs=library, **settings)
    place = main if compiler == "nvcc" else library / "lib/pick.h"  # g++ points to where the macro spells the name
    assert caught.value.file == str(place) and "vkcuda_includes" not in caught.value.log


def test_a_module_with_a_macro_include_is_cached(tmp_path, compiles):
    library, main = tmp_path / "library", tmp_path / "k.cu"
    library.mkdir()
    main.write_text(SIZED.replace('"size.h"', "HEADER"))
    (library / "size.h").write_text("#define SIZE 16")
    settings = {"defines": {"HEADER": '"size.h"'}, "include_dirs": library}
    assert size(main, **settings) == 16
    compiles.clear()
    assert size(main, **settings) == 16 and not compiles
    (tmp_path / "size.h").write_text("#define SIZE 32")
    assert size(main, **settings) == 32


def test_a_kernel_that_is_left_out_says_how_to_get_it():
    source = """
    template <class T, int N = 4>
    __global__ void __launch_bounds__(64) fill(T* x) { *x = N; }
    #if __CUDA_ARCH__ > 900
    __global__ void newest() {}
    #endif
    """
    binary = build(source)
    for name in ("fill", "fill<float>", None):
        with pytest.raises(gpu.ArgumentError, match=r"template of <class T, int N = 4>.*templates=\['fill<"):
            binary.kernel(name)
    with pytest.raises(gpu.ArgumentError, match="an #if leaves newest out"):
        binary.kernel("newest")
    with pytest.raises(gpu.ArgumentError, match=r"templates=.*It has fill<int, 4>"):
        build(source, templates=["fill<int>"]).kernel("fill<float>")


@needs_nvcc
def test_nvcc_builds_host_code(tmp_path):
    folder = tmp_path / 'a "b" $(c) é'
    folder.mkdir()
    (folder / "size.h").write_bytes("#define SIZE 4".encode("utf-16"))
    (folder / "main.cu").write_text(WITH_HOST_CODE)
    code = load(folder / "main.cu", compiler="nvcc", templates=["fill<unsigned>"], defines={"PAIR(a, b)": "a"})
    binary = code.build(90)
    assert binary.kernel_names == ("fill<float>", "fill<unsigned int>", "plain") and not binary._contents.symbols
    assert spellings(binary.kernel("fill<unsigned>")) == ["unsigned int*", "unsigned int"]
    assert binary.kernel("plain").parameters[0].type.pointee.size == 8


@needs_nvcc
def test_nvcc_errors(tmp_path):
    with pytest.raises(gpu.CompileError, match="missing") as caught:
        build("\n__global__ void k() { missing(); }", compiler="nvcc")
    assert (caught.value.file, caught.value.line) == ("<source>", 2)
    with pytest.raises(gpu.CompileError, match="shell"):
        build(SCALE, compiler="nvcc", options=[f"-Xcompiler=$(touch {tmp_path}/ran)"])
    assert not (tmp_path / "ran").exists()


def test_importing_loads_no_compiler_or_reader():
    heavy = ("cuda.bindings.nvrtc", "elftools", "cramjam")
    script = f"import sys, gpu.code.cuda._module; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
