import struct
import subprocess

import pytest

import gpu
from gpu.code import _text
from gpu.code.cuda._module import load
from gpu.code.cuda.binaries._contents import newest_isa
from gpu.code.cuda.binaries._mangling import demangle

from .cuda_samples import SCALE, build, fatbin, needs_nvcc, ptx, ptx_of

EMPTY = ".visible .entry k() { ret; }"


def layout(kernel):
    return [(parameter.offset, parameter.size) for parameter in kernel.parameters]


@pytest.fixture(scope="module")
def cubin():
    return build(SCALE).data


def test_ptx_as_people_write_it():
    text = ptx("""
        .file 1 "/home/rené/{a;b}//c.cu"
        .extern .shared .align 16 .b8 dynamic[];
        .shared .align 8 .b8 used[20], unused[64];
        .global .v2 .f32 pairs[2][3] = {{1.0}, {2.0}};
        .extern .func (.param .b32 r) cudaLaunchDeviceV2 (.param .b64 a);
        .func (.reg .u32 r) helper (.reg .u32 a) { st.shared.u32 [used], a; ret; }
        /* .entry commented() { – */
        .entry k (.param .u8 a, .param .u64 .ptr .global .align 16 b, .param .align 4 .b8 c[0xC], .param .f64 d)
        .reqntid 32, 2 .pragma "nounroll";
        { .shared .u32 own[2]; { call (%r1), helper, (%r2); } ld.shared.u32 %r1, [dynamic]; ret; }
        .entry parent { mov.u64 %rd1, pairs; call cudaLaunchDeviceV2; }
        .section .debug_str { .b8 1 }
    """)
    binary = build(text)
    kernel = binary.kernel("k")
    assert binary.kernel_names == ("k", "parent") and binary.data.isascii()
    assert (layout(kernel), kernel.static_shared) == ([(0, 1), (8, 8), (16, 12), (32, 8)], 28)
    assert kernel.geometry(1, None, None) == (1, 1, 1, 32, 2, 1, 0) and kernel.stream_only is None
    assert "dynamic parallelism" in binary.kernel("parent").stream_only
    assert binary.symbol("pairs").nbytes == 48 and binary.has_mutable_globals


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ptx(".entry k() { ret;"), "line 4.*middle of a statement"),
        (ptx(".entry k(.param .u32 a,"), "middle of a statement"),
        (ptx(EMPTY + " }"), "not open"),
        (ptx(EMPTY + " /* and"), "inside a comment"),
        (ptx(".entry k() { ret – 1; }"), "line 4.*'–'"),
        (ptx(".entry k(int a) { }"), "unreadable parameter"),
        (ptx(".entry k(.param .b8 a[99999999999]) { }"), "CUDA allows"),
        (ptx(".entry k(.param .b8 a[0]) { }"), "empty"),
        (ptx(EMPTY).replace("64", "32"), "32-bit"),
        (".version 8.0\n" + EMPTY, r"\.target"),
    ],
)
def test_damaged_ptx(text, message):
    with pytest.raises(gpu.CompileError, match=message):
        build(text)


def test_code_that_the_gpu_or_driver_cannot_take(cubin):
    for source, target, driver, message in [
        (ptx(EMPTY, "9.5"), 90, 13000, r"PTX 9\.5 for sm_80.*sm_90.*CUDA 13\.0.*up to 9\.0.*update the driver"),
        (ptx(EMPTY, target="sm_100"), 90, 13000, "-arch=sm_90"),
        (ptx(EMPTY, target="sm_90a"), 100, None, "sm_90a"),
        (cubin, 100, None, "cubin for sm_90.*-arch=sm_100"),
        (fatbin((90, cubin), (80, ptx(EMPTY, "9.5"))), 120, 13000, r"sm_90 code, PTX 9\.5 for sm_80.*up to 9\.0"),
    ]:
        with pytest.raises(gpu.CompileError, match=message):
            load(source=source).build(target, driver_version=driver)
    assert load(source=load(source=SCALE).build(80).data).build(86).format == "cubin"


def test_ptx_versions_of_drivers():
    versions = (11080, 12000, 12050, 12060, 12080, 12090, 13000, 13010)
    assert list(map(newest_isa, versions)) == [(7, 8), (8, 0), (8, 5), (8, 5), (8, 7), (8, 8), (9, 0), (9, 1)]


def test_a_bare_refusal_is_explained(cubin):
    error = build(ptx(EMPTY)).refusal(13000, "ptxas application ptx input, line 4; error : Unknown symbol")
    assert error.line == 4 and "Unknown symbol" in error.log and "PTX 8.0 for sm_80" in str(error)
    assert "route='stream'" in str(build(ptx(EMPTY)).refusal(13000))
    assert "compile with CUDA 11" in str(build(cubin).refusal(11080))


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_fatbins(cubin, compression):
    data = fatbin((80, ptx(EMPTY)), (90, cubin), (90, ptx_of(SCALE)), compression=compression)
    code = load(source=data)
    binary = code.build(90)
    assert (binary.format, binary.data, layout(binary.kernel())) == ("fatbin", data, [(0, 8), (8, 4), (12, 4)])
    assert code.build(86).kernel_names == ("k",)
    assert code.build(90, want="ptx").data.rstrip(b"\0").decode() == ptx_of(SCALE)


def test_a_fatbin_is_not_taken_for_ptx_of_other_kernels(cubin):
    binary = load(source=fatbin((80, ptx(EMPTY)), (90, cubin))).build(90)
    assert binary.kernel_names == ("scale",)


@needs_nvcc
def test_a_compressed_fatbin_from_nvcc(tmp_path):
    (tmp_path / "k.cu").write_text(SCALE)
    subprocess.run(["nvcc", "-arch=sm_90", "-fatbin", "-Xfatbin=-compress-all", "k.cu"], cwd=tmp_path, check=True)
    for target in (90, 100):
        assert layout(load(tmp_path / "k.fatbin").build(target).kernel()) == [(0, 8), (8, 4), (12, 4)]


def test_every_truncation_is_refused(cubin):
    for data in (cubin, fatbin((90, cubin), compression="lz4")):
        for length in (*range(4, 80), *range(80, len(data), 97), len(data) - 1):
            with pytest.raises(gpu.CompileError, match="cannot be loaded"):
                build(data[:length])


def test_damaged_binaries(cubin):
    def patched(data, at, value):
        return data[:at] + value + data[at + len(value) :]

    packed = fatbin((90, cubin), compression="zstd")
    for data, message in [
        (patched(cubin, 18, b"\x3e\0"), "not for a 64-bit CUDA GPU"),
        (patched(cubin, 16, b"\1\0"), "relocatable"),
        (patched(cubin, 62, b"\xff\x7f"), "malformed"),
        (cubin.replace(b".nv.info.scale", b".nv.oops.scale"), "lacks the section"),
        (patched(packed, 80, b"oops"), "does not decompress"),
        (patched(packed, 72, struct.pack("<Q", 1 << 40)), "limit is 256 MiB"),
        (patched(packed, 72, struct.pack("<Q", len(cubin) + 1)), "in place of"),
        (patched(packed, 20, bytes(4)), "do not fit"),
        (bytes(range(256)), "neither text nor"),
        (b"", "empty"),
    ]:
        with pytest.raises(gpu.CompileError, match=message):
            build(data)


def test_input_that_is_no_module(tmp_path, cubin):
    (tmp_path / "blur.comp").write_text("#version 450")
    with open(tmp_path / "huge.ptx", "wb") as file:
        file.truncate(_text.MAX_BYTES + 1)
    for path, message in [
        (tmp_path / "absent.cu", "absent.cu"),
        (tmp_path, "folder"),
        (tmp_path / "huge.ptx", "256 MiB"),
        (tmp_path / "blur.comp", "shader"),
        (SCALE, "source="),
        (SCALE.strip(), "source="),
        (cubin, "source="),
        (3, "not from a int"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            load(path)
    with pytest.raises(gpu.ArgumentError, match="already compiled"):
        load(source=cubin, defines={"A": 1})


@pytest.mark.parametrize(
    ("symbol", "name", "parameters"),
    [
        ("plain", "plain", None),
        ("_Z1kv", "k", []),
        ("_ZL1kPKfPfS1_S0_", "k", ["const float*", "float*", "float*", "const float*"]),
        ("_ZN2ns2tkIfLi32EEEvPKT_S1_", "ns::tk<float, 32>", ["const float*", "float"]),
        ("_ZN1a1kENS_1PEPS0_", "a::k", ["a::P", "a::P*"]),
        ("_Z1kILb1ELin2EL4Mode1EEvv", "k<true, -2, (Mode)1>", []),
        ("_Z1kIJifEEvDpPT_", "k<int, float>", ["int*", "float*"]),
        ("_Z1k3BoxIiES_IfES0_", "k", ["Box<int>", "Box<float>", "Box<int>"]),
        ("_Z1kSt4pairIiiEPS0_", "k", ["std::pair<int, int>", "std::pair<int, int>*"]),
        ("_Z1kPFfiEPKPf", "k", ["float(int)*", "float* const*"]),
        ("_Z1kIZ4mainEUliE_EvT_", None, None),
        ("_Z1kS9_", "k", None),
        ("_Z1k" + "P" * 5000 + "f", "k", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_demangling(symbol, name, parameters):
    meaning = demangle(symbol)
    assert meaning.full_name == name
    assert (None if meaning.parameters is None else [p.spelling for p in meaning.parameters]) == parameters
