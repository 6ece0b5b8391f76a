"""Structs and variables: their members are checked, and can be given by name."""

import ctypes
import re
import struct

import numpy as np
import pytest

import gpu
from gpu.code.cuda._module import load

from .cuda_samples import BASE, Array, build, locate, needs_nvcc

SOURCE = """
#include <cuda_fp16.h>
struct Range { float low, high; };
struct Gain { float gain; int n; };
struct Base { int id; };
struct Empty {};
enum class Mode : unsigned char { a, b };
struct Scene : Base {
    const float* from; float* to[2]; Range ranges[2]; float2 size; Mode mode; bool on; __half h; Empty tag;
};
struct Odd { union { int i; float f; }; unsigned low : 3; int high : 7; char name[4]; };
struct View { const float* data; long long stride; };
struct Node { Node* next; float value; };
struct Narrow { unsigned short bits; };
template <class T> struct Box { T value; int n; };
template <bool> struct Flag { typedef float type; };
__constant__ float weights[2][3];
__constant__ Gain setting;
namespace inner { __device__ Range limits[2]; }
__global__ void gain(Gain g) {}
__global__ void range(Range r) {}
extern "C" __global__ void ranges(const Range*) {}
__global__ void boxes(Box<float>* b) {}
__global__ void scene(int first, Scene s) { *s.to[0] = *s.from; }
__global__ void odd(Odd o) {}
__global__ void view(View v) {}
__global__ void nodes(Node* n) {}
__global__ void narrow(Narrow* n) {}
template <int N> __global__ void computed(typename Flag<(N > 1)>::type k, Gain g) {}
template __global__ void computed<2>(float, Gain);
"""
GAIN = np.dtype([("gain", "f4"), ("n", "i4")])
RANGE = {"low": 1, "high": 2}


@pytest.fixture(
    scope="module", params=[("nvrtc", 90), ("nvrtc", 120), pytest.param(("nvcc", 90), marks=needs_nvcc)], ids=str
)
def binary(request):
    return load(source=SOURCE, compiler=request.param[0]).build(request.param[1])


@pytest.fixture(scope="module")
def block(binary):
    return lambda name, *args: binary.kernel(name).arguments(args)


def scene(**changes):
    rest = {"size": (3, 4), "mode": 1, "on": True, "h": 0.5}
    return {"id": 7, "from": None, "to": [None, None], "ranges": [RANGE, RANGE], **rest, **changes}


MISFITS = {
    "swapped types": ("gain", np.zeros((), "i4,f4"), "float gain at byte 0, not int32"),
    "swapped names": ("range", np.zeros((), [("high", "f4"), ("low", "f4")]), r"at byte \d, not at \d"),
    "floats for an int": ("gain", np.float32([2, 3]), "int n at byte 4, not float32"),
    "a missing member": ("gain", np.zeros((), {"names": ["gain"], "formats": ["f4"], "itemsize": 8}), "not padding"),
    "doubles": ("ranges", Array("f8"), "float low at byte 0, not float64"),
    "a template behind a pointer": ("boxes", Array("f4"), "int n at byte 4"),
    "floats for a narrow float": ("narrow", Array("f4"), "not float32"),
}


@pytest.mark.parametrize(("name", "value", "message"), MISFITS.values(), ids=MISFITS)
def test_other_members_are_refused_and_the_offered_dtype_works(block, name, value, message):
    with pytest.raises(gpu.ArgumentError, match=message) as caught:
        block(name, value)
    offered = eval(re.search(r"np\.dtype\(.*}\)", str(caught.value))[0])
    assert len(block(name, Array(offered) if isinstance(value, Array) else np.zeros((), offered)).data) == 8


def test_what_fits_a_struct(block):
    for value in (np.array((2, 3), GAIN), np.array((2, 3), "f4,u4"), {"n": 3, "gain": 2}, struct.pack("<fi", 2, 3)):
        assert block("gain", value).data == struct.pack("<fi", 2, 3)
    assert block("computed", 2, {"gain": 2, "n": 3}).data == struct.pack("<ffi", 2, 2, 3)
    for name, buffer in [
        *(("ranges", Array("f4", shape)) for shape in (64, (4, 2), (4, 6))),
        ("ranges", Array("c8")),
        ("boxes", Array("f4").view("u1")),
        ("narrow", Array("f2")),
    ]:
        assert block(name, buffer).relocations[0].target is buffer
    with pytest.raises(gpu.ArgumentError, match=r"rows .* have 12.*reshape\(-1\)"):
        block("ranges", Array("f4", (4, 3)))


def test_a_struct_by_its_members_names(block):
    x, y = Array(), Array()
    for _ in range(2):
        given = scene(**{"from": x}, to=[y, BASE], ranges=[RANGE, {"low": gpu.param("low"), "high": 6}])
        data, relocations, (late,) = block("scene", 9, given)
        assert data == struct.pack("<i4xi4x3Q6fB?e4x", 9, 7, 0, 0, BASE, 1, 2, 0, 6, 3, 4, 1, True, 0.5)
        assert [each[:4] for each in relocations] == [(16, x, False, 4), (24, y, True, 4), (32, BASE, True, 4)]
        assert (late.name, late.offset, late.encode(5)) == ("low", 48, struct.pack("<f", 5))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gain", {"gain": 1}, "lacks a value for n"),
        ("gain", {"gain": 1, "n": 2, "m": 3}, "no member 'm': it has gain, n"),
        ("gain", {"gain": 1, "n": 2.5}, r"member n \(int\) of argument 1 .* takes an integer"),
        ("view", {"data": Array("f8"), "stride": 1}, "member data .* takes a buffer of float32"),
        ("view", {"data": gpu.param("x"), "stride": 1}, "only for scalars"),
        ("odd", {"i": 1, "f": 1, "low": 0, "high": 0, "name": bytes(4)}, "in one union"),
        ("odd", {"low": 0, "high": 0, "name": bytes(4)}, "lacks a value for i, f"),
        ("odd", {"i": 1, "low": 8, "high": 0, "name": bytes(4)}, "from 0 to 7"),
    ],
)
def test_bad_members_are_named(block, name, value, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        block(name, value)


def test_unions_and_bit_fields_lie_where_the_compiler_puts_them(bridge):
    source = SOURCE + "__global__ void f(Odd o, int* x) { x[0] = o.f; x[1] = o.low; x[2] = o.high; x[3] = o.name[1]; }"
    x = bridge.zeros(4, "i4")
    with bridge.record() as work:
        work.launch(
            bridge.module(source=source).function("f"), 1, 1, {"f": 2, "low": 5, "high": -9, "name": b"abc\0"}, x
        )
    work.submit()
    assert x.numpy().tolist() == [2, 5, -9, ord("b")]


def test_addresses_in_records_are_seen(block):
    class View(ctypes.Structure):
        _fields_ = (("data", ctypes.POINTER(ctypes.c_float)), ("stride", ctypes.c_longlong))

    held = View(ctypes.cast(BASE, ctypes.POINTER(ctypes.c_float)), 3)
    for value in (held, np.array((BASE, 3), "u8,i8"), bytes(held)):
        assert [each[:4] for each in block("view", value).relocations] == [(0, BASE, False, 4)]
    assert not block("view", np.array((0, 3), "u8,i8")).relocations
    assert [each[:4] for each in block("view", np.array((0, BASE), "u8,i8")).relocations] == [(8, BASE, True, 1)]
    assert block("nodes", Array("u1")).relocations[0].table and not block("ranges", Array()).relocations[0].table


def test_a_late_struct_has_no_pointers(block):
    (late,) = block("gain", gpu.param("g")).late
    assert late.encode({"gain": 2, "n": 3}) == struct.pack("<fi", 2, 3)
    (late,) = block("view", gpu.param("v")).late
    for address in (BASE, Array()):
        with pytest.raises(gpu.ArgumentError, match="record"):
            late.encode({"data": address, "stride": 1})


def test_a_binary_shows_no_members():
    kernel = load(source=build(SOURCE).data).build(90).kernel("view")
    assert kernel.pack((np.array((BASE, 3), "u8,i8"),), locate)[0] == struct.pack("<Qq", BASE, 3)
    assert kernel.arguments((np.array((BASE, 3), "u8,i8"),)).relocations[0][:3] == (0, BASE, True)
    with pytest.raises(gpu.ArgumentError, match="NumPy record"):
        kernel.pack(({"data": None, "stride": 1},), locate)
    with pytest.raises(gpu.ArgumentError, match=r"records of 16 bytes, not of 12.*align=True"):
        kernel.pack((np.zeros((), "u8,i4"),), locate)


def test_variables_take_values_of_their_type(binary):
    table = np.arange(6, dtype="f4").reshape(2, 3)
    for value in (table, table.ravel(), table.tolist(), table.astype(">f4"), table.tobytes(), [*range(6)]):
        assert binary.encode_variable("weights", value) == table.tobytes()
    for value in ({"gain": 2, "n": 3}, np.array((2, 3), GAIN)):
        assert binary.encode_variable("setting", value) == struct.pack("<fi", 2, 3)
    assert binary.encode_variable("limits", [RANGE, RANGE]) == struct.pack("<4f", 1, 2, 1, 2)
    for name, value, message in [
        ("weights", table.astype("i4"), r"is float\[2\]\[3\], not int32"),
        ("weights", table.reshape(3, 2), "shape"),
        ("weights", 2, "has 24 bytes"),
        ("setting", np.float32([2, 3]), "int n at byte 4"),
        ("limits", np.zeros(2, GAIN), "float high at byte 4"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            binary.encode_variable(name, value)


def test_variables_are_read_as_their_type_or_as_bytes(binary):
    for name, dtype in [("weights", "f4"), ("weights", "u1"), ("setting", GAIN), ("limits", "f4")]:
        binary.check_variable(name, np.dtype(dtype))
    for name, dtype in [("weights", "i4"), ("weights", "f8"), ("setting", "f4"), ("setting", "c16")]:
        with pytest.raises(gpu.ArgumentError, match=name):
            binary.check_variable(name, np.dtype(dtype))


def test_a_binarys_variable_asks_for_numpy_data():
    binary = load(source=build(SOURCE).data).build(90)
    assert binary.encode_variable("setting", np.int64(1)) == struct.pack("<q", 1)
    with pytest.raises(gpu.ArgumentError, match="pass NumPy data"):
        binary.encode_variable("setting", 1)


def test_a_struct_with_buffers_and_params_runs(bridge):
    source = """
    struct View { const float* data; int stride; };
    struct Step { View from; float* to; float gain; };
    __global__ void step(Step s) { s.to[threadIdx.x] = s.from.data[threadIdx.x * s.from.stride] * s.gain; }
    """
    step = bridge.module(source=source).function()
    x, y, z = bridge.array(np.arange(8, dtype="f4")), bridge.zeros(4, "f4"), bridge.zeros(2, "f4")
    with bridge.record() as work:
        work.launch(step, 1, 4, {"from": {"data": x, "stride": 2}, "to": y, "gain": gpu.param("gain")})
        work.launch(step, 1, 2, {"from": {"data": y[1:], "stride": 2}, "to": z, "gain": -1})
    for gain in (1, 3):
        work.submit(gain=gain)
        assert z.numpy().tolist() == [-2 * gain, -6 * gain]


def test_a_bridge_checks_its_variables(bridge):
    if not {"cpu", "stream"} & set(bridge.routes):
        pytest.skip("the host reaches variables on the stream and cpu routes")
    module = bridge.module(source=SOURCE, symbols={"weights": [[1, 2, 3], [4, 5, 6]], "setting": {"gain": 2, "n": 3}})
    with pytest.raises(gpu.ArgumentError, match="not int32"):
        module.write_symbol("weights", np.zeros(6, "i4"))
    with pytest.raises(gpu.ArgumentError, match="not int32"):
        module.read_symbol("weights", "i4")
    assert module.read_symbol("weights", "f4").tolist() == [1, 2, 3, 4, 5, 6]
    assert module.read_symbol("setting", GAIN).tolist() == [(2, 3)]
