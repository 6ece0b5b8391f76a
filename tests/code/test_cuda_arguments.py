import ctypes
import math
import re
import struct
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu
from gpu.code.cuda._module import load

from .cuda_samples import BASE, SCALE, Array, Picture, build, locate, ptx_of

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Body { char tag; float mass; double time; };
struct Hidden;
enum class Mode : unsigned char { a, b };
#define KERNEL extern "C" __global__ void
KERNEL scale(float* x, float gain, int n) {}
KERNEL copy(const float* __restrict__ from, float* to) {}
KERNEL mixed(char a, double b, unsigned short c, bool d, unsigned long long e) {}
KERNEL halves(__half a, __nv_bfloat16 b, __half* c, __nv_bfloat162* d) {}
KERNEL quads(float4* x) {}
KERNEL triples(const float3* x) {}
struct Light { float3 at; float4 tint; };
KERNEL light(Light l) {}
struct Matrix { float m[4][4]; };
KERNEL matrix(Matrix m) {}
KERNEL anything(void* a, const char* b, Hidden* c) {}
KERNEL counts(unsigned* x, float** table) {}
KERNEL body(int n, Body b) {}
KERNEL bodies(Body* b) {}
KERNEL vectors(float3 a, int2 b) {}
KERNEL mode(Mode m) {}
KERNEL texture(cudaTextureObject_t t) {}
KERNEL __launch_bounds__(128) bounded() {}
KERNEL __cluster_dims__(2, 1, 1) paired() {}
"""
BODY = np.dtype([("tag", "i1"), ("mass", "f4"), ("time", "f8")], align=True)


class CBody(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_byte), ("mass", ctypes.c_float), ("time", ctypes.c_double))


@pytest.fixture(scope="module")
def binary():
    return build(SOURCE)


@pytest.fixture(scope="module")
def pack(binary):
    return lambda name, *args: binary.kernel(name).pack(args, locate)


def test_values_are_laid_out_as_the_signature_says(pack):
    x = Array()
    for _ in range(2):  # the second call takes the shortcut
        assert pack("scale", x[4:], 2, 7)[0] == struct.pack("<Qfi", BASE + 16, 2.0, 7)
        assert pack("scale", None, np.float64(0.5), np.uint8(7))[0] == struct.pack("<Qfi", 0, 0.5, 7)
        assert pack("scale", BASE, math.inf, True)[0] == struct.pack("<Qfi", BASE, math.inf, 1)
        assert pack("mixed", -3, 0.1, 65535, True, 2**64 - 1)[0] == struct.pack("@bdH?Q", -3, 0.1, 65535, 1, 2**64 - 1)
        assert pack("vectors", (1, 2.5, 3), np.array([4, 5]))[0] == struct.pack("<3f4x2i", 1, 2.5, 3, 4, 5)
        assert pack("mode", 1)[0] == b"\1"
        assert pack("bounded")[0] == b""


def test_half_and_bfloat16(pack):
    data = pack("halves", 1.5, ml_dtypes.bfloat16(1.5), Array("f2"), Array("bfloat16"))[0]
    assert data[:4] == bytes.fromhex("003e c03f")


def test_const_pointees_are_reads(pack):
    a, b = Array(), Array()
    for _ in range(2):
        assert pack("copy", a, b)[1:3] == ([a], [b])


def test_an_image_is_a_written_handle(pack):
    image = Picture()
    assert pack("texture", image)[:3] == (struct.pack("<Q", 7), [], [image])


def test_records_by_value_in_either_byte_order(pack):
    record = np.array((1, 2.0, 3.0), BODY)
    for value in (record, record[()], record.reshape(1), record.astype(BODY.newbyteorder(">"))):
        assert struct.unpack("<i4xb3xfd", pack("body", 9, value)[0]) == (9, 1, 2.0, 3.0)


def test_buffers_that_fit_their_pointee(pack):
    assert len(pack("anything", Array("f8"), Array(BODY), Array("u1")[1:])[2]) == 2
    counts, table = Array("i4"), Array("u8")
    assert pack("counts", counts, table)[1:3] == ([table], [counts])
    for name, buffer in [
        ("quads", Array()[4:]),
        ("quads", Array([("x", "f4"), ("rest", "f4", 3)])),
        ("quads", Array("f8").view("f4")),
        ("bodies", Array(BODY)),
        ("bodies", Array("u1")),
    ]:
        assert pack(name, buffer)[2] == [buffer]


def test_ctypes_values_and_arrays_by_value(pack):
    assert struct.unpack("<i4xb3xfd", pack("body", ctypes.c_int(9), CBody(1, 2, 3))[0]) == (9, 1, 2, 3)
    assert pack("scale", ctypes.c_void_p(BASE), ctypes.c_double(2), 7)[0] == struct.pack("<Qfi", BASE, 2, 7)
    assert pack("vectors", (ctypes.c_float * 3)(1, 2, 3), (4, 5))[0] == struct.pack("<3f4x2i", 1, 2, 3, 4, 5)
    m = np.arange(16, dtype="f4").reshape(4, 4)
    for value in (m, m.ravel(), np.asfortranarray(m), m.astype(">f4"), np.ctypeslib.as_ctypes(m)):
        assert pack("matrix", value)[0] == m.tobytes()


@pytest.mark.needs("torch")
def test_cpu_tensors_by_value(pack):
    import torch

    count, gain = torch.ones(3, dtype=torch.int32).sum(), torch.tensor(2.5, requires_grad=True)
    assert pack("scale", None, gain, count)[0] == struct.pack("<Qfi", 0, 2.5, 3)
    assert pack("vectors", torch.arange(3.0), torch.arange(2))[0] == struct.pack("<3f4x2i", 0, 1, 2, 0, 1)
    assert pack("matrix", torch.arange(16.0).reshape(4, 4).T)[0] == np.arange(16, dtype="f4").reshape(4, 4).T.tobytes()
    for args, words in [((None, 1, gain), "takes an integer"), ((torch.tensor(BASE), 1, 1), "bridge.array")]:
        with pytest.raises(gpu.ArgumentError, match=words):
            pack("scale", *args)


@pytest.mark.parametrize("align", [True, False])
def test_a_record_that_lacks_its_padding_is_offered_a_dtype_that_works(pack, align):
    value = (1, 2, 3), (4, 5, 6, 7)
    with pytest.raises(gpu.ArgumentError, match="has 32 bytes, not 28") as caught:
        pack("light", np.array(value, np.dtype([("at", "f4", 3), ("tint", "f4", 4)], align=align)))
    assert "align=True" not in str(caught.value)
    offered = eval(re.search(r"np\.dtype\(.*}\)", str(caught.value))[0])
    assert struct.unpack("<3f4x4f", pack("light", np.array(value, offered))[0]) == (1, 2, 3, 4, 5, 6, 7)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("quads", [12, (1, 12), (12, 1), (3, 4), (3, 8), (3, 2, 2), (1, 3)], [(4, 3), (2, 4, 3), (4, 3, 1), (6, 2)]),
        ("triples", [12, (4, 3), (2, 6)], [(3, 4), (1, 3, 4)]),
    ],
)
def test_rows_that_are_not_whole_vectors_are_refused(pack, name, good, bad):
    for _ in range(2):
        for shape in good:
            pack(name, Array("f4", shape))
        for buffer in (*(Array("f4", shape) for shape in bad), Array([("v", "f4", 5)], 12)):
            with pytest.raises(gpu.ArgumentError, match=r"steps through a buffer") as caught:
                pack(name, buffer)
            assert pack(name, eval(str(caught.value).partition("pass ")[2]))[0] == struct.pack("<Q", BASE)


def test_late_values_are_checked_like_any_other(pack):
    data, _, _, (late,) = pack("scale", Array(), gpu.param("gain"), 1)
    assert (late.name, late.offset, data[8:12], late.encode(2)) == ("gain", 8, bytes(4), struct.pack("<f", 2))
    with pytest.raises(gpu.ArgumentError, match="argument 2"):
        late.encode("2")


REFUSED = {
    "few": ("scale", lambda: (Array(), 1.0), r"scale\(float\*, float, int\) takes 3 arguments, not 2"),
    "float for int": ("scale", lambda: (Array(), 1.0, 1.0), r"argument 3 \(int\) of scale takes an integer"),
    "bool for float": ("scale", lambda: (Array(), True, 1), "takes a number"),
    "int range": ("scale", lambda: (Array(), 1.0, 2**31), "outside"),
    "huge int": ("scale", lambda: (Array(), 1.0, 10**5000), "outside"),
    "float range": ("scale", lambda: (Array(), 1e39, 1), "outside"),
    "negative": ("mixed", lambda: (0, 0.0, -1, True, 0), "range 0 to 65535"),
    "two for bool": ("mixed", lambda: (0, 0.0, 1, 2, 0), "range 0 to 1"),
    "half range": ("halves", lambda: (1e5, 0, None, None), "outside"),
    "bfloat range": ("halves", lambda: (0, 1e39, None, None), "outside"),
    "half for bfloat": ("halves", lambda: (0, 0, None, Array("f2")), "buffer of bfloat16"),
    "float64 buffer": ("scale", lambda: (Array("f8"), 1.0, 1), r"buffer of float32.*view\('float32'\)"),
    "int buffer": ("scale", lambda: (Array("i4"), 1.0, 1), "buffer of float32"),
    "host array": ("scale", lambda: (np.zeros(4, "f4"), 1.0, 1), r"numpy.ndarray.*bridge.array"),
    "size for buffer": ("scale", lambda: (1024, 1.0, 1), "takes a buffer"),
    "buffer for scalar": ("scale", lambda: (Array(), Array(), 1), "takes a scalar"),
    "image for pointer": ("scale", lambda: (Picture(), 1.0, 1), "takes a buffer"),
    "late buffer": ("scale", lambda: (gpu.param("x"), 1.0, 1), "only for scalars"),
    "buffer for handle": ("texture", lambda: (Array(),), "takes a scalar"),
    "misaligned slice": ("quads", lambda: (Array()[1:],), "aligned to 16 bytes"),
    "misaligned address": ("quads", lambda: (BASE + 4,), "aligned to 16 bytes"),
    "misaligned structs": ("bodies", lambda: (Array("u1")[4:],), "aligned to 8 bytes"),
    "packed record": ("body", lambda: (1, np.zeros((), "i1,f4,f8")), "has 16 bytes, not 13.*'offsets': .0, 4, 8"),
    "shifted member": ("body", lambda: (1, np.zeros((), "i1,f4,f8,3i1")), "float mass at byte 4, not the middle"),
    "several records": ("body", lambda: (1, np.zeros(2, BODY)), "argument 2"),
    "tuple for struct": ("body", lambda: (1, (1, 2, 3)), "NumPy record, .* of 16 bytes"),
    "other records": ("bodies", lambda: (Array("f4,f4"),), "has 16 bytes, not 8"),
    "too few members": ("light", lambda: (np.zeros((), "f4,f4"),), "has 32 bytes, not 8"),
    "float64 matrix": ("matrix", lambda: (np.eye(4),), r"has 64 bytes, but a float64\[4, 4\] has 128"),
    "other ctypes": ("matrix", lambda: (CBody(),), "has 64 bytes, but a CBody has 16"),
    "array for scalar": ("scale", lambda: (Array(), np.ones(2, "f4"), 1), r"not an array of float32\[2\]$"),
    "short vector": ("vectors", lambda: ((1, 2), (1, 2)), "sequence of 3"),
    "vector element": ("vectors", lambda: ((1, 2, 3), (1, 2.5)), "element 1 of argument 2"),
    "enum range": ("mode", lambda: (256,), "outside"),
}


@pytest.mark.parametrize(("name", "args", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals_hold_once_shortcuts_exist(pack, name, args, message):
    pack("scale", Array(), 1.0, 1), pack("quads", Array()), pack("mixed", 0, 0.0, 1, True, 0)
    with pytest.raises(gpu.ArgumentError, match=message):
        pack(name, *args())


@pytest.mark.needs("torch")
def test_a_foreign_tensor_gets_the_remedy(pack):
    import torch

    with pytest.raises(gpu.ArgumentError, match=r"torch.Tensor.*from_dlpack"):
        pack("scale", torch.zeros(4), 1.0, 1)


@pytest.mark.parametrize("odd", ["\ud800", "\udc80", "deep"], ids=ascii)
def test_values_that_python_cannot_print_or_encode(binary, pack, odd):
    if odd == "deep":
        for _ in range(5000):
            odd = [odd]
    attempts = [
        *(lambda name=name: pack(name, odd) for name in ("quads", "mode", "texture")),
        lambda: pack("body", 1, odd),
        lambda: pack("vectors", odd, (odd, odd)),
        lambda: binary.kernel(odd),
        lambda: binary.symbol(odd),
        lambda: binary.kernel("scale").geometry(odd, 1, 0),
        lambda: load(source=odd),
        lambda: load(source=SCALE, defines={"A": odd}),
        *(lambda name=name: load(source=SCALE, **{name: [odd]}) for name in ("options", "templates", "include_dirs")),
    ]
    for attempt in attempts:
        with pytest.raises(gpu.ArgumentError) as caught:
            attempt()
        assert str(caught.value).encode()


NUMBERS = st.one_of(
    st.integers(-(2**65), 2**65),
    st.integers(-2, 300),
    st.floats(),
    st.booleans(),
    st.floats(width=32, allow_nan=False).map(np.float32),
    st.integers(-(2**40), 2**40).map(np.int64),
)


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=20))
def test_the_shortcut_agrees_with_the_checked_path(binary, cases):
    def outcome(function, args):
        try:
            return function(args)[0]
        except gpu.ArgumentError as error:
            return str(error)

    kernel, x = binary.kernel("scale"), Array()
    for gain, n in cases:
        assert outcome(kernel._checked, (x, gain, n)) == outcome(kernel.arguments, (x, gain, n))
        assert (
            outcome(kernel._checked, (x, gain, n))[8:] == outcome(partial(kernel.pack, locate=locate), (x, gain, n))[8:]
        )


def test_ptx_tells_floats_from_integers():
    kernel = load(source=ptx_of(SCALE).replace(".b32 scale_param_1", ".f32 scale_param_1")).build(90).kernel()
    assert kernel.pack((Array(), 2, 2**32 - 1), locate)[0] == struct.pack("<QfI", BASE, 2, 2**32 - 1)
    with pytest.raises(gpu.ArgumentError, match="outside"):
        kernel.pack((None, 2, 2**32), locate)


def test_a_cubin_tells_sizes():
    kernel = load(source=build(SCALE).data).build(90).kernel()
    for _ in range(2):
        assert kernel.pack((Array(), np.float32(2), np.int32(-1)), locate)[0] == struct.pack("<Qfi", BASE, 2, -1)
        assert kernel.pack((BASE, 0, 0), locate)[0] == struct.pack("<Qfi", BASE, 0, 0)
        for args in [(BASE, 2, 0), (BASE, 0, 1), (None, 0, 2.0), (7, 0, 0)]:
            with pytest.raises(gpu.ArgumentError, match="pass a NumPy scalar"):
                kernel.pack(args, locate)
    for args in [(None, np.float64(2), 0), (None, Array(), 0), (None, 0, 2**32), (None, "2", 0), (None, None, 0)]:
        with pytest.raises(gpu.ArgumentError):
            kernel.pack(args, locate)


def test_a_mangled_name_tells_types():
    kernel = load(source=build(SCALE.replace('extern "C"', "")).data).build(90).kernel("scale")
    assert kernel.pack((None, 2, 1), locate)[0] == struct.pack("<Qfi", 0, 2, 1)
    with pytest.raises(gpu.ArgumentError, match="buffer of float32"):
        kernel.pack((Array("f8"), 2.0, 1), locate)


def test_geometry(binary):
    geometry = binary.kernel("scale").geometry
    for _ in range(2):
        assert geometry(4, 256, None) == (4, 1, 1, 256, 1, 1, 0)
        assert geometry((4, 3), (8, 4, 2), 64) == (4, 3, 1, 8, 4, 2, 64)
        sizes = geometry(np.array([4, 3]), [np.int64(8)], np.int32(4))
        assert sizes == (4, 3, 1, 8, 1, 1, 4) and {type(size) for size in sizes} == {int}


@pytest.mark.parametrize(
    "bad",
    [
        *((grid, 1, 0) for grid in (0, -1, True, 1.0, "1", None, (), (1, 1, 1, 1), (1, 65536), 2**31, (1, True))),
        *((1, block, 0) for block in (0, True, 1.0, (1.0,), (True,), None, 1025, (32, 33), (1, 1, 65), [[1]])),
        *((1, 1, shared) for shared in (-1, False, 0.0, 2**32, "0")),
    ],
    ids=repr,
)
def test_bad_geometry_is_not_mistaken_for_a_remembered_one(binary, bad):
    geometry = binary.kernel("scale").geometry
    geometry(1, 1, 0), geometry((1,), (1,), 0)
    with pytest.raises(gpu.ArgumentError, match="of scale"):
        geometry(*bad)


def test_the_kernels_own_limits(binary):
    assert binary.kernel("bounded").geometry(1, (16, 8), 0)[3:5] == (16, 8)
    with pytest.raises(gpu.ArgumentError, match="launch bounds allow 128"):
        binary.kernel("bounded").geometry(1, 129, 0)
    assert binary.kernel("paired").geometry(4, 1, 0)[0] == 4
    with pytest.raises(gpu.ArgumentError, match="clusters"):
        binary.kernel("paired").geometry(3, 1, 0)


def test_the_memo_of_blocks_is_bounded(binary):
    kernel = binary.kernel("scale")
    assert [kernel.geometry(1, 1, shared)[6] for shared in range(1000)] == list(range(1000))
    assert len(kernel._blocks) <= 64


def test_arguments_leave_every_address_to_a_relocation(binary):
    def places(name, *args):
        block = binary.kernel(name).arguments(args)
        return block.data, [(r.at, r.target, r.writes, r.align, r.table) for r in block.relocations]

    x, table, picture = Array(), Array("u8"), Picture()
    for _ in range(2):  # the second call takes the shortcut
        assert places("copy", x, x) == (bytes(16), [(0, x, False, 4, False), (8, x, True, 4, False)])
        assert places("copy", BASE, None) == (struct.pack("<QQ", BASE, 0), [(0, BASE, False, 4, False)])
        assert places("counts", None, table) == (bytes(16), [(8, table, False, 8, True)])
        assert places("texture", picture) == (bytes(8), [(0, picture, True, 1, False)])
        assert places("texture", 7) == (struct.pack("<Q", 7), [])
        assert places("texture", 2**32) == (struct.pack("<Q", 2**32), [(0, 2**32, True, 1, False)])
    (late,) = binary.kernel("scale").arguments((x, gpu.param("gain"), 1)).late
    assert (late.name, late.offset, late.encode(2)) == ("gain", 8, struct.pack("<f", 2))
