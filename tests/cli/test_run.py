import io
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpu
from gpu.code.shaders._shader import load_shader

KERNELS = """
#include <cuda_bf16.h>
struct Range { float low; int high; };
__global__ void axpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
__global__ void note(double* out, float a, int b, unsigned c, bool d, float2 e, Range f, const int* g, double h) {
    double all[] = {a, (double)b, (double)c, (double)d, e.x, e.y, f.low, (double)f.high, (double)!g, h};
    for (int i = 0; i < 10; ++i) out[i] = all[i];
}
__global__ void twice(__nv_bfloat16* x) { x[threadIdx.x] = __hadd(x[threadIdx.x], x[threadIdx.x]); }
"""
SHADER = """#version 450
layout(local_size_x = 8) in;
layout(constant_id = 3) const float OFFSET = 0.0;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Push { uint n; float a; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < n) y[i] += a * x[i] + OFFSET; }
"""
X = np.arange(12, dtype="f4").reshape(3, 4)
AXPY = "run k.cu --kernel axpy --grid 2 --block 8"
SHADE = "run s.comp --grid 2 --push a=2 --push n=12"


@pytest.fixture(autouse=True)
def _files(vkcuda):
    Path("k.cu").write_text(KERNELS)
    Path("s.comp").write_text(SHADER)
    np.save("x.npy", X)
    np.save("y.npy", np.ones_like(X))
    np.save("want.npy", 2 * X + 1)


@pytest.fixture
def on_cpu(vkcuda):
    return lambda *parts: vkcuda(*parts, "--route cpu")


def saved(array, **options):
    np.save(stream := io.BytesIO(), array, **options)
    return stream.getvalue()


@pytest.mark.parametrize("command", [f"{AXPY} 2 x.npy y.npy 12", f"{SHADE} x.npy y.npy"], ids=["kernel", "shader"])
def test_it_runs_saves_compares_and_times(on_route, route, command):
    result = on_route(command, "--save y=out --expect y=want.npy --repeat 3 --json")
    report = result.json
    assert result.status == 0 and report["ok"] and report["route"] == route
    assert len(report["all_seconds"]) == 3 and report["seconds"] == sorted(report["all_seconds"])[1] > 0
    assert report["compared"] == [{"name": "y", "file": "want.npy", "difference": None}]
    assert np.array_equal(np.load("out"), 2 * X + 1)  # each repeat began with the input
    assert np.array_equal(np.load("y.npy"), np.ones_like(X))


@pytest.mark.parametrize(
    "array",
    [np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f4")), X[::-1, ::2], X[:0], X[1, 1]],
    ids=["fortran", "big-endian", "both", "strided", "empty", "no dimensions"],
)
def test_any_layout_arrives_with_its_values(on_route, array):
    np.save("x.npy", array)
    np.save("y.npy", np.zeros(array.shape, "f4"))
    assert on_route(AXPY, f"1 x.npy y.npy {array.size} --save y=out.npy --expect y=x.npy").status == 0
    assert np.array_equal(np.load("out.npy"), array)


def test_every_form_of_value(on_route):
    np.save("range.npy", np.array((1.5, -7), [("low", ">f4"), ("high", ">i4")]))
    values = "zeros:2x5:f8 -2.5e-1f -3 0xFFFFFFFF true -1,2.5 value:range.npy null f2:0.1"
    result = on_route("run k.cu --kernel note --grid 1 --block 1", values, "--save 1=out.npy")
    assert result.status == 0, result.err
    assert np.load("out.npy").tolist() == [[-0.25, -3, 2**32 - 1, 1, -1], [2.5, 1.5, -7, 1, float(np.float16(0.1))]]


def test_files_are_converted_on_request(on_cpu):
    np.save("x.npy", X.astype("f8"))
    refused = on_cpu(AXPY, "2 x.npy y.npy 12")
    assert refused.status == 2 and "float32" in refused.err and "f4:x.npy" in refused.err
    assert "f4:x.npy" in on_cpu(SHADE, "x.npy y.npy").err
    assert on_cpu(AXPY, "2 f4:x.npy y.npy 12 --expect y=want.npy --save x=out.npy").status == 0
    assert np.load("out.npy").dtype == "f4"


def test_bfloat16_survives_npy(on_cpu):
    np.save("x.npy", X.astype(ml_dtypes.bfloat16))
    np.save("want.npy", (2 * X).astype(ml_dtypes.bfloat16))
    result = on_cpu("run k.cu --kernel twice --grid 1 --block 12 bfloat16:x.npy --expect x=want.npy --save x=out.npy")
    assert result.status == 0, result
    assert np.array_equal(np.load("out.npy").view(ml_dtypes.bfloat16), 2 * X)


@pytest.mark.parametrize(("tolerance", "status"), [("", 1), ("--atol 0.02", 0), ("--rtol 1e-2", 0), ("--atol 1e-3", 1)])
def test_a_difference_fails_unless_it_is_tolerated(on_cpu, tolerance, status):
    np.save("want.npy", 2 * X + 1 + np.float32(0.01) * (X == 5))
    result = on_cpu(AXPY, "2 x.npy y.npy 12 --expect y=want.npy --save y=out.npy", tolerance)
    assert result.status == status and ("DIFFER" in result.out) == bool(status)
    assert "not on a GPU" in result.out and "on the processor" in result.out
    assert np.array_equal(np.load("out.npy"), 2 * X + 1)


@pytest.mark.parametrize("name", ["data.npz", "data"])
def test_saving_keeps_the_other_arrays_and_the_mode(on_cpu, name):
    with open(name, "wb") as file:
        np.savez_compressed(file, y=np.ones_like(X), labels=np.zeros(99999))
    os.chmod(name, 0o640)
    assert on_cpu(AXPY, f"2 x.npy y={name} 12 --save y={name}").status == 0
    with np.load(name) as data:
        assert sorted(data) == ["labels", "y"] and data["labels"].tolist() == [0] * 99999
        assert np.array_equal(data["y"], 2 * X + 1)
    assert os.stat(name).st_mode & 0o777 == 0o640 and os.path.getsize(name) < 9999


def test_saving_never_changes_what_is_expected(on_cpu):
    np.savez("only.npz", want=X)
    os.symlink("want.npy", "link.npy")
    before = [Path(name).read_bytes() for name in ("want.npy", "only.npz")]
    for expect, save in [("want.npy", "link.npy"), ("only.npz", "only.npz"), ("only.npz:want", "only.npz:want")]:
        result = on_cpu(AXPY, f"2 x.npy y.npy 12 --expect y={expect} --save y={save}")
        assert result.status == 2 and "which --expect reads" in result.err
    assert [Path(name).read_bytes() for name in ("want.npy", "only.npz")] == before
    for _ in range(2):
        assert on_cpu(AXPY, "2 x.npy y.npy 12 --expect y=only.npz:want --save y=only.npz:got").status == 1
    with np.load("only.npz") as data:
        assert np.array_equal(data["want"], X) and np.array_equal(data["got"], 2 * X + 1)


def test_a_save_that_fails_keeps_the_old_file(on_cpu, monkeypatch):
    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    Path("cut.npz").write_bytes(b"PK\3\4")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "damaged .npz" in on_cpu(AXPY, "2 x.npy y.npy 12 --save y=cut.npz").err
    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    assert "No space left" in on_cpu(AXPY, "2 x.npy y.npy 12 --save y=y.npy").err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ulps_and_nans(on_cpu):
    x = np.where(X == 5, np.nan, X + 1)
    np.save("x.npy", x)
    np.save("want.npy", np.nextafter(x, np.float32(0)))
    command = f"{AXPY} 1 x.npy y=zeros:3x4:f4 12 --expect y=want.npy"
    statuses = [on_cpu(command, more).status for more in ("--ulps 1", "--equal-nan --atol 0", "--equal-nan --ulps 1")]
    assert statuses == [1, 1, 0]


def test_an_expected_file_of_another_shape_differs(on_cpu):
    np.save("want.npy", (2 * X + 1)[:2])
    result = on_cpu(AXPY, "2 x.npy y.npy 12 --expect y=want.npy")
    assert result.status == 1 and "shape" in result.out


def test_a_shader_takes_buffers_by_name_and_constants(on_cpu):
    assert on_cpu(SHADE, "y=zeros:3x4:f4 x.npy --constant OFFSET=1 --expect y=want.npy").status == 0
    assert on_cpu(SHADE, "x.npy out=zeros:3x4:f4 --constant 3=1 --expect out=want.npy").status == 0


@pytest.mark.needs("slangpy")
def test_slang_takes_its_uniforms_as_push_values(on_cpu):
    Path("s.slang").write_text("""uniform float a; StructuredBuffer<float> x; RWStructuredBuffer<float> y;
        [shader("compute")] [numthreads(8, 1, 1)]
        void axpy(uint i : SV_DispatchThreadID, uniform uint n) { if (i < n) y[i] += a * x[i]; }""")
    assert on_cpu(SHADE.replace("s.comp", "s.slang"), "x.npy y.npy --expect y=want.npy").status == 0


def test_the_language_is_told_by_content(on_cpu):
    Path("binary").write_bytes(load_shader("s.comp").spirv)
    os.rename("s.comp", "text")
    os.rename("k.cu", "kernels.txt")
    for command in (SHADE.replace("s.comp", "binary"), SHADE.replace("s.comp", "text")):
        assert on_cpu(command, "x.npy y.npy --expect y=want.npy").status == 0
    assert on_cpu(AXPY.replace("k.cu", "kernels.txt"), "2 x.npy y.npy 12 --expect y=want.npy").status == 0


def test_compiler_settings_and_shared_memory(on_cpu):
    Path("inc").mkdir()
    Path("inc/base.h").write_text("#define BASE 100\n")
    Path("t.cu").write_text(
        '#include "base.h"\ntemplate <int N> __global__ void f(int* x) {\n'
        "extern __shared__ int s[]; s[0] = BASE + TENS + N + ONE; x[0] = s[0]; }"
    )
    settings = "-I inc -DTENS=20 --option=-DONE=1 --template f<3> --shared-bytes 4"
    assert on_cpu("run t.cu zeros:1:i4 --grid 1 --block 1 --save 1=out.npy", settings).status == 0
    assert np.load("out.npy") == [124]


def test_paths_as_people_name_them(on_cpu):
    folder = Path("lr=0.1 données: été")
    folder.mkdir()
    (folder / "noyau é.CU").write_text(KERNELS.replace("\n", "\r\n"), encoding="utf-16")
    os.rename("x.npy", folder / "entrée 1.NPY")
    paths = [f"{folder}/noyau é.CU", "2", f"{folder}/entrée 1.NPY", "y.npy", "12", "--save", f"entrée 1={folder}/ü.npy"]
    assert on_cpu("run --kernel axpy --grid 2 --block 8 --expect y=want.npy", paths).status == 0
    assert np.array_equal(np.load(folder / "ü.npy"), X)


def test_the_cpu_route_is_never_silent(vkcuda):
    if gpu.cuda.devices():
        pytest.skip("needs a machine without a GPU")
    refused = vkcuda(AXPY, "2 x.npy y.npy 12")
    assert refused.status == 3 and "--allow-cpu" in refused.err and "allow_cpu=True" not in refused.err
    allowed = vkcuda(AXPY, "2 x.npy y.npy 12 --allow-cpu --json")
    assert allowed.status == 0 and allowed.json["route"] == "cpu" and "taking the cpu route" in allowed.err


@pytest.mark.needs("cuda")
def test_the_route_is_that_of_the_launch(vkcuda):
    result = vkcuda(AXPY, "2 x.npy y.npy 12 --shared-bytes 60000 --expect y=want.npy --json")
    assert result.status == 0 and result.json["route"] == "stream"


def test_printf_stays_out_of_the_json(on_cpu):
    Path("p.cu").write_text('__global__ void f() { printf("hello\\n"); }')
    result = on_cpu("run p.cu --grid 1 --block 1 --json")
    assert result.json["ok"] and "hello" in result.err


@pytest.mark.parametrize(
    ("body", "status", "kind"),
    [("oops;", 2, "CompileError"), ('asm("pmevent 1;");', 3, "UnsupportedError"), ("__trap();", 4, "KernelError")],
)
def test_each_failure_has_its_status(on_cpu, body, status, kind):
    Path("f.cu").write_text(f"__global__ void f() {{\n{body} }}")
    result = on_cpu("run f.cu --grid 1 --block 1 --json")
    assert (result.status, result.json["error"]["type"]) == (status, kind)
    assert result.json["error"].get("line", 2) == 2


class Planted:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (saved(np.array([Planted()]), allow_pickle=True), "never loaded"),
        (pickle.dumps(Planted()), "not a .npy file"),
        (b"", "empty"),
        (b"1.0, 2.0\n", "not a .npy file"),
        (b"PK\3\4", ".npz"),
        (saved(X)[:7], "damaged"),
        (saved(X)[:40], "damaged"),
        (saved(X)[:-1], "promises 48 bytes of data, and it has 47"),
        (saved(X) * 2, "promises 48 bytes"),
        (saved(X).replace(b"(3, 4), }" + b" " * 12, b"(3, 4000000000000), }"), "promises 48,000,000,000,000"),
        (saved(X).replace(b"(3, 4), }  ", b"(-3, -4), }"), "damaged"),
        (saved(X).replace(b"(3, 4)", b"(3, 4("), "damaged"),
        (saved(X).replace(b"<f4", b"<q9"), "damaged"),
        (saved(X).replace(b"NUMPY\1", b"NUMPY\7"), "damaged"),
        (saved(np.array(["text"])), "cannot live on a GPU"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npy_file_is_named_and_never_unpickled(on_cpu, content, complaint):
    Path("bad.npy").write_bytes(content)
    for words in ("2 bad.npy y.npy 12", "value:bad.npy x.npy y.npy 12", "2 x.npy y.npy 12 --expect y=bad.npy"):
        result = on_cpu(AXPY, words)
        assert result.status == 2 and "'bad.npy'" in result.err and complaint in result.err
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("run absent.cu --grid 1 --block 1", "cannot read 'absent.cu'"),
        ("run x.npy k.cu --grid 1", "comes first"),
        ("run k.cu --grid 1", "needs --block"),
        ("run k.cu --grid 1,0 --block 1", "sizes from 1 up"),
        ("run k.cu --grid 1 --block 1 --kernel axyp", "axpy"),
        (f"{AXPY} 2 x.npy y.npy", "takes 4 arguments, not 3"),
        (f"{AXPY} 2 x.npy y.npy 1.5", "an integer"),
        (f"{AXPY} 2 absent.npy y.npy 12", "cannot read 'absent.npy'"),
        (f"{AXPY} 2 . y.npy 12", "cannot read '.'"),
        (f"{AXPY} two x.npy y.npy 12", "no file 'two'"),
        (f"{AXPY} f5:2 x.npy y.npy 12", "not a dtype"),
        (f"{AXPY} 2 x.npy y.npy u1:300", "cannot hold"),
        (f"{AXPY} value:x.npy x.npy y.npy 12", "has 12"),
        (f"{AXPY} 2 x.npy zeros:12 12", "zeros:1000:f4"),
        (f"{AXPY} 2 x.npy zeros:{10**20}:f4 12", "too large"),
        (f"{AXPY} 2 x.npy y.npy 12 --save z=z.npy", "the buffers are: x, y"),
        (f"{AXPY} 2 x.npy x.npy 12 --save x=z.npy", "2 buffers are called 'x'"),
        (f"{AXPY} 2 x.npy y.npy 12 --save out.npy", "NAME=VALUE"),
        (f"{AXPY} 2 x.npy y.npy 12 --save y=.", "a folder"),
        (f"{AXPY} 2 x.npy y.npy 12 --save x=z.npy --save y=./z.npy", "twice"),
        (f"{AXPY} 2 x.npy y.npy 12 --save x=z.npz:y --save y=z.npz", "array 'y'"),
        (f"{AXPY} 2 x.npy y.npy 12 --save y=k.cu", "overwrite k.cu itself"),
        (f"{AXPY} 2 x.npy y.npy 12 --push a=1", "is for shaders"),
        (f"{SHADE} x.npy y.npy --block 8", "is for CUDA kernels"),
        (f"{SHADE} x.npy 2", "--push NAME=NUMBER"),
        (f"{SHADE} x.npy", "takes 2 buffers"),
        (f"{SHADE} x=x.npy x=y.npy", "twice"),
        (f"{SHADE} x.npy y.npy --push b=1", "no member 'b'"),
        (f"{SHADE} x.npy y.npy --constant OFFSET=one", "takes a number"),
    ],
)
def test_a_mistake_is_explained(on_cpu, command, complaint):
    result = on_cpu(command)
    assert result.status == 2 and complaint in result.err


def test_a_stray_write_is_a_fault(on_route):
    np.save("long.npy", np.ones(13, "f4"))
    result = on_route(AXPY, "2 long.npy y.npy 13 --save y=out.npy")
    assert result.status == 4 and "'y'" in result.err and "past its end: element 12" in result.err
    assert not Path("out.npy").exists()


def test_the_sanitizer_takes_the_cpu_route_and_sees_reads(vkcuda):
    good = vkcuda(AXPY, "2 x.npy y.npy 12 --expect y=want.npy --sanitize")
    assert good.status == 0 and "cpu" in good.out and "found nothing" in good.out
    bad = vkcuda(AXPY, "2 x.npy y=zeros:13:f4 13 --sanitize")
    assert bad.status == 4 and "k.cu:6: out of bounds: it reads 4 bytes at offset 48, outside Buffer 'x'" in bad.err
    for words in (f"{AXPY} 2 x.npy y.npy 12 --route stream", f"{SHADE} x.npy y.npy"):
        refused = vkcuda(words, "--sanitize")
        assert refused.status == 2 and "--sanitize" in refused.err


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_are_read_and_written(on_cpu, save):
    save("in.npz", x=X, y=np.ones_like(X), wide=X.astype("f8"), a=np.float32(2))
    save("one.npz", 2 * X + 1)
    for inputs in ("2 in.npz:x y=in.npz", "a=value:in.npz x=f4:in.npz:wide in.npz:y"):
        result = on_cpu(AXPY, inputs, "12 --expect y=one.npz --expect x=in.npz --save x=out.npz --save y=out.npz")
        assert result.status == 0, result
        with np.load("out.npz") as out:
            assert out.files == ["x", "y"] and np.array_equal([out["x"], out["y"]], [X, 2 * X + 1])


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("in.npz", "name one of its arrays, as in data.npz:x. It has: p, q"),
        ("in.npz:r", "no array 'r'"),
        ("in.npz:q", "never loaded"),
        ("short.npz", "damaged"),
        ("absent.npz:p", "cannot read 'absent.npz'"),
    ],
)
def test_archives_that_cannot_be_used(on_cpu, argument, complaint):
    np.savez("in.npz", p=X, q=np.array([Planted()]))
    Path("short.npz").write_bytes(Path("in.npz").read_bytes()[:-30])
    result = on_cpu(AXPY, "2", argument, "y.npy 12")
    assert result.status == 2 and complaint in result.err and not Path("unpickled").exists(), result
