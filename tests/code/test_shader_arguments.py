"""Reflection, and checking resources, push constants and specialization constants against it."""

import functools
import struct
import warnings

import numpy as np
import pytest

import gpu
from gpu._array import DeviceArray, Operand
from gpu._lifetime import Record
from gpu.code.shaders._interface import Interface
from gpu.code.shaders._shader import load_shader
from gpu.code.shaders.arguments._bindings import match
from gpu.work._program import relocate

HEADER = """#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_nonuniform_qualifier : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
"""


class Image(Operand):
    def __init__(self):
        self._record = Record("test operand")


class Buffer(DeviceArray):
    def __init__(self, shape=16, dtype="f4"):
        self._record = Record("test operand")
        self._set_layout(shape, dtype)


def relocated(block):
    """The bytes of a block, and each buffer's use, where all buffers start at 0x1000."""
    return relocate(block.data, block.relocations, lambda buffer: 0x1000 + buffer._start)


@functools.cache
def shader(declarations, body="", stage="compute"):
    body = body or (USES_MIXED if declarations == MIXED else "")
    return load_shader(source=f"{HEADER}{declarations}\nvoid main() {{ {body} }}", stage=stage)


def pushing(members, before="", body=""):
    return shader(f"{before} layout(push_constant) uniform Push {{ {members} }};", body)


MIXED = """
    layout(set = 1, binding = 0) uniform Settings { mat4 view; float gain; } settings;
    layout(binding = 3) readonly buffer Input { float values[]; };
    layout(binding = 1) buffer Output { float data[]; } result;
    layout(binding = 4) buffer Counts { readonly uint low; uint high; };
"""
USES_MIXED = "result.data[low] = values[0] * settings.gain;"


def test_bindings_are_sorted_and_described():
    assert [(b.set, b.binding, b.name, b.kind, b.writes) for b in shader(MIXED).bindings] == [
        (0, 1, "result", "storage_buffer", True),
        (0, 3, "values", "storage_buffer", False),
        (0, 4, "Counts", "storage_buffer", True),
        (1, 0, "settings", "uniform_buffer", False),
    ]


def test_resources_by_order_and_by_every_name():
    a, b, c, d = Buffer(), Buffer(), Buffer(2, "u4"), Buffer(17)
    for positional, named in [
        ((a, b, c, d), {}),
        ((a,), {"settings": d, "values": b, "Counts": c}),
        ((), {"Output": a, "Input": b, "Counts": c, "Settings": d}),
    ]:
        assert [found for _, found in match(shader(MIXED).bindings, positional, named, "s")] == [[a], [b], [c], [d]]


def test_wrong_resources():
    a, counts = Buffer(17), Buffer(2, "u4")
    for positional, named, message in [
        ((a, a), {}, "lacks Counts, settings"),
        ((a, a, counts, a, 3), {}, "takes 4 resources .* not 5"),
        ((a,), {"result": a}, "'result' twice"),
        ((), {"reslut": a}, "no binding 'reslut': it has result, values"),
        ((np.zeros(4, "f4"), a, counts, a), {}, r"bridge\.array"),
        ((Image(), a, counts, a), {}, "takes a buffer"),
        ((gpu.param("x"), a, counts, a), {}, "takes a buffer"),
        (([a, a], a, counts, a), {}, "one resource, not 2"),
        ((a, a, counts, a[:16]), {}, "at least 68 bytes"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            match(shader(MIXED).bindings, positional, named, "s")


PARTICLE = "struct P { vec3 position; uint id; vec2 uv; }; struct Two { vec3 p; vec3 q; };"
PACKED = [("position", "f4", 3), ("id", "u4"), ("uv", "f4", 2)]
PADDED = [*PACKED, ("unused", "u1", 8)]


@pytest.mark.parametrize(
    ("layout", "members", "shape", "dtype", "refusal"),
    [
        ("std430", "float v[];", 8, "f4", None),
        ("std430", "float v[];", (5, 3), "f4", None),
        ("std430", "float v[];", (), "f4", None),
        ("std430", "float v[];", 8, [("x", "f4"), ("y", "f4")], None),
        ("std430", "float v[];", 8, "f8", "holds float32, not float64"),
        ("std430", "float v[];", 8, "u1", "not uint8"),
        ("std430", "float v[8];", 7, "f4", "at least 32 bytes"),
        ("std430", "uint v[];", 8, "i4", "not int32"),
        ("std430", "float16_t v[];", 8, "f2", None),
        ("std430", "float16_t v[];", 8, "bfloat16", "not bfloat16"),
        ("std140", "float v[];", 8, "f4", "stride of 16"),
        ("std140", "float v[];", (8, 4), "f4", None),
        ("std430", "vec2 v[];", 8, "c8", None),
        ("std430", "vec3 v[];", (8, 3), "f4", "stride of 16"),
        ("std430", "vec3 v[];", 24, "f4", "stride of 16"),
        ("std430", "vec3 v[];", 8, [("p", "f4", 3)], "stride of 16"),
        ("std430", "vec3 v[];", (8, 4), "f4", None),
        ("std430", "vec3 v[];", 6, "V16", None),
        ("scalar", "vec3 v[];", (8, 3), "f4", None),
        ("scalar", "vec3 v[];", (9, 4), "f4", "stride of 12"),
        ("std430", "vec4 v[];", (8, 4), "f4", None),
        ("std430", "vec4 v[];", 32, "f4", None),
        ("std430", "vec4 v[];", (4, 4, 3), "f4", "stride of 16"),
        ("std430", "mat4 v[];", (2, 4, 4), "f4", None),
        ("std430", "mat3 v[];", (2, 3, 4), "f4", None),
        ("std430", "mat3 v[];", (4, 3, 3), "f4", "stride of 48"),
        ("std430", "mat3 v[];", (2, 4, 3), "f4", "stride of 16"),
        ("std430", "P v[];", 8, PADDED, None),
        ("std430", "P v[];", (8, 8), "f4", "also holds"),
        ("std430", "P v[];", (8, 32), "u1", None),
        ("std430", "P v[];", 8, PACKED, "stride of 32 bytes, and those records have 24"),
        ("std430", "P v[];", 8, [("id", "u4"), ("rest", "f4", 7)], "float32 at byte 0, where that record has uint32"),
        ("scalar", "P v[];", 8, PACKED, None),
        ("std430", "uint n; float v[];", 8, "u4", "also holds float32"),
        ("std430", "uint n; float v[];", 8, "f8", "holds float32 or uint32"),
        ("std430", "uint n; float v[];", (), [("n", "u4"), ("v", "f4", 9)], None),
        ("std140", "mat3 m;", 1, [("m", "f4", (3, 4))], None),
        ("std140", "mat3 m;", 1, [("columns", "f4", 12)], None),
        ("std140", "mat3 m;", 1, [("a", "f4", 4), ("b", "f4", 4), ("c", "f4", 3)], None),
        ("std140", "mat3 m;", 1, [("x", "f4", (3, 3)), ("y", "f4", 3)], "padding at byte 12, where 'x'"),
        ("std140", "mat3 m;", 1, [("x", "f4", 9), ("y", "f4", 3)], "padding at byte 12, where 'x'"),
        ("std140", "mat2 m;", 1, [("x", "f4", (2, 2)), ("y", "f4", 4)], "padding at byte 8"),
        ("std140", "float w[4];", 1, [("w", "f4", 4), ("y", "f4", 12)], "spans 52 bytes"),
        ("std140", "vec3 p; vec3 q;", 1, [("p", "f4", 4), ("q", "f4", 4)], None),
        ("std140", "vec3 p; vec3 q;", 1, [("a", "f4", 3), ("b", "f4", 3), ("c", "f4", 2)], "byte 12, where 'b'"),
        ("std140", "vec3 p; vec3 q;", 1, [("a", "f4", 6), ("c", "f4", 2)], "byte 12, where 'a'"),
        ("std430", "Two v[];", 8, [("a", "f4", 3), ("b", "f4", 3), ("c", "f4", 2)], "byte 12, where 'b'"),
        ("std430", "Two v[2];", 1, [("v", [("a", "f4", (2, 3)), ("c", "f4", 2)], 2)], "byte 12, where 'a'"),
        ("std430", "vec4 v[];", 8, [("v", "f4", 3), ("mass", "f4")], None),
        ("std430", "uint n; vec4 v;", 2, [("n", "u4"), ("v", "f4", 4)], "at byte 20, where that record has no field"),
    ],
)
def test_dtypes_and_strides(layout, members, shape, dtype, refusal):
    bindings = shader(f"{PARTICLE} layout(binding = 0, {layout}) buffer B {{ {members} }};").bindings
    buffer = Buffer(shape, dtype)
    if refusal:
        with pytest.raises(gpu.ArgumentError, match=refusal):
            match(bindings, [buffer], {}, "s")
    else:
        assert match(bindings, [buffer], {}, "s") == [(bindings[0], [buffer])]


def test_a_binding_declared_twice_takes_either_type():
    code = shader("layout(binding = 0) readonly buffer F { float f[]; }; layout(binding = 0) buffer U { uint u[]; };")
    assert [binding.writes for binding in code.bindings] == [True]
    assert match(code.bindings, (), {"u": Buffer(4, "u4")}, "s") and match(code.bindings, (), {"f": Buffer()}, "s")
    with pytest.raises(gpu.ArgumentError, match="not float64"):
        match(code.bindings, [Buffer(4, "f8")], {}, "s")


def test_images():
    bindings = shader("""
        layout(binding = 0, rgba8) uniform readonly image2D a;
        layout(binding = 1) uniform writeonly uimage3D b;
        layout(binding = 2) uniform isamplerCubeArray c[2];
    """).bindings
    assert [(b.kind, b.count, b.writes, b.dim, b.arrayed, b.image_format, b.sampled_kind) for b in bindings] == [
        ("storage_image", 1, False, "2d", False, "rgba8", "f"),
        ("storage_image", 1, True, "3d", False, None, "u"),
        ("sampled_image", 2, False, "cube", True, None, "i"),
    ]
    image = Image()
    assert match(bindings, [image, image, (image, image)], {}, "s")[2][1] == [image, image]
    with pytest.raises(gpu.ArgumentError, match="a list of 2"):
        match(bindings, [image] * 3, {}, "s")
    with pytest.raises(gpu.ArgumentError, match="takes an image"):
        match(bindings, [Buffer(), image, [image] * 2], {}, "s")


def test_every_image_format_keeps_its_glsl_name():
    floats = [
        "rgba32f",
        "rgba16f",
        "r32f",
        "rgba8",
        "rg32f",
        "rg16f",
        "r11f_g11f_b10f",
        "r16f",
        "rgba16",
        "rgb10_a2",
        "rg16",
        "rg8",
        "r16",
        "r8",
    ]
    families = [f"{channels}{bits}" for channels in ("r", "rg", "rgba") for bits in (8, 16, 32)]
    formats = [(name, "") for name in floats] + [(f"{name}_snorm", "") for name in families if "32" not in name]
    formats += [(name + suffix, suffix[0]) for name in families for suffix in ("i", "ui")]
    lines = (f"layout(binding = {n}, {name}) uniform {kind}image2D i{n};" for n, (name, kind) in enumerate(formats))
    assert [binding.image_format for binding in shader("".join(lines)).bindings] == [name for name, _ in formats]


@pytest.mark.parametrize(
    ("declaration", "kind", "count"),
    [
        ("sampler s", "sampler", 1),
        ("texture2D s[]", "texture", 0),
        ("samplerBuffer s", "uniform_texel_buffer", 1),
        ("textureBuffer s", "uniform_texel_buffer", 1),
        ("writeonly imageBuffer s", "storage_texel_buffer", 1),
        ("sampler2DMS s", "sampled_image", 1),
        ("sampler2DShadow s[2]", "sampled_image", 2),
    ],
)
def test_other_descriptors(declaration, kind, count):
    body = "textureSize(sampler2D(s[gl_LocalInvocationIndex], t), 0);" if "[]" in declaration else ""
    binding, _ = shader(
        f"layout(binding = 0) uniform {declaration}; layout(binding = 1) uniform sampler t;", body
    ).bindings
    assert (binding.kind, binding.count) == (kind, count)


@pytest.mark.parametrize(
    ("members", "shape", "dtype", "refusal"),
    [
        ("float gain; uint n;", 2, "f4", "also holds uint32, which would get the bits of float32"),
        ("float gain; uint n;", 2, "u4", "also holds float32"),
        ("float gain; uint n;", 8, "u1", None),
        ("float gain; uint n;", 1, "f4,u4", None),
        ("float a; float b;", 2, "f4", None),
        ("float a; float b;", 1, [("b", "f4"), ("a", "f4")], "b at byte 4, and that record at byte 0"),
        ("float w[2]; float x;", 1, [("weights", "f4", 4), ("pad", "f4", 4), ("x", "f4")], "part of w from"),
        ("vec3 p; vec3 q;", (3, 3), "f4", "padding at byte 12"),
        ("vec3 p; vec3 q;", (2, 4), "f4", None),
        ("vec3 p; vec3 q;", 9, "f4", None),
        ("uint count; int offset;", 2, "u4", None),
        ("vec3 p; uint _pad0;", 4, "f4", None),
        ("Range r;", 1, [("r", [("hi", "f4"), ("lo", "f4")])], "hi at byte 4, and that record at byte 0"),
        ("Range r[1];", 1, [("hi", "f4"), ("lo", "f4")], "hi at byte 4, and that record at byte 0"),
        ("Range r;", 1, [("r", [("lo", "f4"), ("hi", "f4")])], None),
    ],
)
def test_buffers_that_fit_and_would_be_misread(members, shape, dtype, refusal):
    bindings = shader(f"struct Range {{ float lo, hi; }}; layout(binding = 0) uniform U {{ {members} }};").bindings
    buffer = Buffer(shape, dtype)
    if refusal:
        with pytest.raises(gpu.ArgumentError, match=refusal):
            match(bindings, [buffer], {}, "s")
        buffer = Buffer(1, f"V{buffer.nbytes}")
    assert match(bindings, [buffer], {}, "s") == [(bindings[0], [buffer])]


def test_bindings_that_are_not_used_need_nothing():
    code = shader(
        """layout(binding = 0) buffer A { float a[]; }; layout(binding = 1) buffer U { int unused[]; };
        layout(binding = 2) buffer B { float b[]; }; void never() { unused[0] = 1; }""",
        "a[0] = sqrt(b[0]);",
    )
    assert [binding.used for binding in code.bindings] == [True, False, True]
    a, u, b = Buffer(), Buffer(1, "i4"), Buffer()
    for positional, named in [((a, b), {}), ((a, None, b), {}), ((a,), {"b": b}), ((b,), {"a": a})]:
        assert [found for _, found in match(code.bindings, positional, named, "s")] == [[a], [b]]
    assert [found for _, found in match(code.bindings, (a, u, b), {}, "s")] == [[a], [u], [b]]
    with pytest.raises(gpu.ArgumentError, match="lacks b"):
        match(code.bindings, (a,), {}, "s")
    with pytest.raises(gpu.ArgumentError, match="takes a buffer, not None"):
        match(code.bindings, (a, u, None), {}, "s")


LIGHTS = """
    struct Light { vec3 at; bool on; float w[2]; mat3 turn; };
    layout(binding = 0) buffer Lights { Light lights[]; };
    layout(binding = 1) buffer Header { uint count; vec3 points[]; } header;
    layout(binding = 2) uniform Settings { float gain; vec2 taps[3]; } settings;
    layout(binding = 3) buffer Plain { float x[]; };
    layout(binding = 4) buffer Vectors { vec3 v[]; };
    layout(buffer_reference) buffer Node;
    layout(buffer_reference) buffer Node { Node next; float mass; };
    layout(push_constant) uniform Push { Node first; int8_t small; };
"""


def layout_of(dtype):
    return {name: (offset, field.base.str[1:], field.shape) for name, (field, offset) in dtype.fields.items()}


def test_dtypes_have_the_shaders_own_offsets():
    interface = Interface([shader(LIGHTS)])
    light = interface.dtype("Light", 0)
    assert (light, light.itemsize) == (interface.dtype("lights", 0), 80)
    assert layout_of(light) == {
        "at": (0, "f4", (3,)),
        "on": (12, "u4", ()),
        "w": (16, "f4", (2,)),
        "turn": (32, "f4", (3, 4)),
    }
    assert layout_of(interface.dtype("Header", 5)) == {"count": (0, "u4", ()), "points": (16, "f4", (5, 4))}
    assert layout_of(interface.dtype("settings", 0)) == {"gain": (0, "f4", ()), "taps": (16, "f4", (3, 4))}
    assert layout_of(interface.dtype("Node", 0)) == {"next": (0, "u8", ()), "mass": (8, "f4", ())}
    assert layout_of(interface.dtype("push", 0)) == {"first": (0, "u8", ()), "small": (8, "i1", ())}
    assert (interface.dtype("x", 0), interface.dtype("v", 0)) == ("f4", [("v", "f4", 4)])
    with warnings.catch_warnings(action="error"):
        for binding in interface.bindings:
            assert match([binding], [Buffer(3, interface.dtype(binding.name, 2))], {}, "s")
    with pytest.raises(gpu.ArgumentError, match=r"no block or struct 'Lite': it has lights, header.*Light"):
        interface.dtype("Lite", 0)
    both = "struct S { float w[2]; }; layout(binding = 0) buffer A { S a[]; }; layout(binding = 1) uniform B { S b; };"
    with pytest.raises(gpu.ArgumentError, match="name the binding"):
        Interface([shader(both)]).dtype("S", 0)


def test_values_for_a_uniform_block():
    code = shader("""layout(constant_id = 0) const int N = 1;
        layout(binding = 0) uniform Settings { int radius; layout(row_major) mat2 m; float w[N]; };
        layout(binding = 1) uniform One { vec2 shift; };""")
    interface = Interface([code], {"N": 2})
    settings, one = interface.bindings
    expected = struct.pack("<i12x2f8x2f8xf12xf", 3, 1, 3, 2, 4, 5, 6)
    for m in ([[1, 2], [3, 4]], np.array([[1.0, 2], [3, 4]]), np.array([1, 2, 3, 4], "f4")):
        assert interface.block_arguments(settings, {"radius": 3, "m": m, "w": (5, 6)}).data == expected
    data, _, [late] = interface.block_arguments(settings, (3, m, gpu.param("w")))
    assert data[: late.offset] + late.encode([5, 6]) == expected
    for value in ({"shift": (1, 2)}, ((1, 2),), (1, 2), np.array([1, 2])):
        assert interface.block_arguments(one, value).data == struct.pack("<2f", 1, 2)
    with pytest.raises(gpu.ArgumentError, match=r"Settings\.m\[i\]\[i\] .* outside its range"):
        interface.block_arguments(settings, (3, np.full((2, 2), 1e60), (5, 6)))


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_value_that_is_nested_5000_deep(kind):
    deep = functools.reduce(lambda inner, _: kind([inner]), range(5000), 1.0)
    code = shader("""layout(constant_id = 0) const float K = 1; struct S { float x[1]; };
        layout(binding = 0) uniform U { S s; }; layout(push_constant) uniform P { vec2 v; };""")
    interface = Interface([code])
    for misuse in (
        lambda: interface.push.arguments(deep),
        lambda: interface.push.arguments({"v": (deep, deep)}),
        lambda: interface.push.arguments((gpu.param("v"),)).late[0].encode(deep),
        lambda: interface.block_arguments(interface.bindings[0], deep),
        lambda: interface.block_arguments(interface.bindings[0], {"s": {"x": deep}}),
        lambda: Interface([code], deep),
        lambda: Interface([code], {"K": deep}),
        *([lambda: Interface([code], {deep: 1}), lambda: interface.push.arguments({deep: 1})] if kind is tuple else []),
    ):
        with pytest.raises(gpu.ArgumentError):
            misuse()


def test_push_constants_are_laid_out_as_the_shader_says():
    code = pushing(
        "bool on; vec3 v; mat2x3 m; layout(row_major) mat2 r; Light lights[2]; double d; int8_t small;",
        "struct Light { vec2 at; int kind; };",
    )
    values = {
        "on": True,
        "v": np.array([1, 2, 3]),
        "m": [[4, 5, 6], [7, 8, 9]],
        "r": (1, 2, 3, 4),
        "lights": [((1, 2), -3), {"kind": 6, "at": (4, 5)}],
        "d": 0.1,
        "small": -1,
    }
    expected = struct.pack(
        "<I12x3f4x3f4x3f4x4f2fi4x2fi4xdb3x", 1, *range(1, 10), 1, 3, 2, 4, 1, 2, -3, 4, 5, 6, 0.1, -1
    )
    assert Interface([code]).push.size == len(expected)
    assert Interface([code]).push.arguments(values) == (expected, [], [])
    assert Interface([code]).push.arguments(tuple(values.values())).data == expected
    lights = np.array([(-3, (1, 2)), (6, (4, 5))], [("kind", "i8"), ("at", "f8", 2)])
    assert Interface([code]).push.arguments(values | {"lights": lights}).data == expected


@pytest.mark.parametrize(
    ("push", "message"),
    [
        (None, r"takes 2 values \(uint n, vec2 v\), not 0"),
        (3, "a tuple or a dict"),
        ({"n": 1}, "lacks a value for 'v'"),
        ({"n": 1, "w": 2}, "no member 'w'"),
        ((-1, (0, 0)), r"push\.n .* outside"),
        ((1.5, (0, 0)), "an integer"),
        ((Buffer, (0, 0)), "an integer"),
        ((1, 0.5), "a sequence of 2"),
        ((1, (0, 0, 0)), "2 values, not 3"),
        ((1, (0, 1e60)), "outside its range"),
    ],
)
def test_wrong_push_constants(push, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        Interface([pushing("uint n; vec2 v;")]).push.arguments(push)


def test_a_shader_without_push_constants():
    assert Interface([shader("")]).push.arguments(None) == (b"", [], [])
    with pytest.raises(gpu.ArgumentError, match="takes 0 values"):
        Interface([shader("")]).push.arguments((1,))


def test_parameters_give_the_same_bytes_as_values():
    code = pushing("layout(offset = 8) float a; vec3 v; vec2 w; layout(row_major) mat2 m;")
    late = {"a": 1, "v": (2, 3, 4), "y": 6, "column": (7, 8)}
    a, v, y, column = map(gpu.param, late)
    data, _, parameters = Interface([code]).push.arguments((a, v, (5, y), (column, (9, 10))))
    data = bytearray(data)
    for name, offset, encode, _ in parameters:
        encoded = encode(late[name])
        data[offset : offset + len(encoded)] = encoded
    assert data == Interface([code]).push.arguments((1, (2, 3, 4), (5, 6), ((7, 8), (9, 10)))).data
    with pytest.raises(gpu.ArgumentError, match=r"push\.a"):
        parameters[0].encode("one")


REFERENCES = """
    layout(buffer_reference, buffer_reference_align = 16) readonly buffer In { vec4 v[]; };
    layout(buffer_reference, buffer_reference_align = 4) buffer Out { float v[]; };
    layout(buffer_reference) buffer Node;
    layout(buffer_reference) buffer Node { Node next; };
"""


def test_buffers_in_push_constants_pass_their_addresses():
    code = pushing("In a; Out b; uint64_t c; Node d;", REFERENCES, "b.v[0] = length(a.v[gl_LocalInvocationIndex]);")
    a, b, c = Buffer()[4:], Buffer()[1:], Buffer(3, "i2")
    data, uses = relocated(Interface([code]).push.arguments((a, b, c, None)))
    assert data == struct.pack("<4Q", 0x1010, 0x1004, 0x1000, 0)
    assert [(use.operand, use.writes) for use in uses] == [(a, False), (b, True), (c, True)]
    assert relocated(Interface([code]).push.arguments((16, 32, 48, 64)))[0] == struct.pack("<4Q", 16, 32, 48, 64)
    for first, message in [
        (Buffer()[2:14], "aligned to 16 bytes"),
        (Buffer((4, 3)), "stride of 16"),
        (Buffer(4, "f8"), "not float64"),
        (np.zeros(4, "f4"), r"bridge\.array"),
        (Image(), "takes a buffer"),
        (gpu.param("a"), "cannot be a gpu.param"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            relocated(Interface([code]).push.arguments((first, b, c, None)))
    [late] = Interface([code]).push.arguments((a, b, gpu.param("c"), None)).late
    assert late.encode(5) == struct.pack("<Q", 5)
    with pytest.raises(gpu.ArgumentError, match="buffer at submit"):
        late.encode(c)


SPECIAL = """
    layout(local_size_x = 32, local_size_x_id = 0, local_size_y = 2) in;
    layout(constant_id = 1) const bool FAST = false;
    layout(constant_id = 2) const double GAIN = 1.0;
    layout(constant_id = 7) const int PAD = 1;
    shared vec2 tile[gl_WorkGroupSize.x * 2 + uint(PAD)];
    shared float extra[FAST ? 10 : 20 / PAD];
    layout(binding = 0) buffer B { float v[PAD]; };
"""


def test_specialization():
    code = shader(SPECIAL, "tile[0].x = extra[0] * float(GAIN);")
    assert code.specializer.specialize(None)[:4] == ([], b"", (32, 2, 1), 65 * 8 + 80)
    entries, data, local_size, shared_bytes, _ = code.specializer.specialize({"FAST": True, "GAIN": 0.5, 0: 64, 7: -3})
    assert entries == [(1, 0, 4), (2, 8, 8), (0, 16, 4), (7, 20, 4)]
    assert data == struct.pack("<I4xdIi", 1, 0.5, 64, -3)
    assert (local_size, shared_bytes) == ((64, 2, 1), 125 * 8 + 40)
    assert code.specializer.specialize({"local_size_x": 8}).local_size == (8, 2, 1)


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"fast": True}, r"it has local_size_x \(id 0\), FAST \(id 1\)"),
        ({3: 1}, "no specialization constant 3"),
        ({"PAD": 1.5}, "an integer"),
        ({"FAST": 2}, "outside"),
        ({"PAD": 1, 7: 1}, "twice"),
        ({0: 0}, "local size"),
        ({"PAD": -2}, "length -10"),
        ({"PAD": 0}, "undefined"),
        ([1], "maps names or ids"),
    ],
)
def test_wrong_constants(constants, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        shader(SPECIAL, "tile[0].x = extra[0] * float(GAIN);").specializer.specialize(constants)


def test_constants_cannot_move_the_members_of_a_block():
    code = pushing("float weights[N]; float bias;", "layout(constant_id = 0) const int N = 2;")
    assert code.specializer.specialize({"N": 2}).entries == [(0, 0, 4)]
    with pytest.raises(gpu.ArgumentError, match="defines="):
        code.specializer.specialize({"N": 3})


def test_the_stages_of_a_graphics_pipeline():
    vertex = shader(
        """layout(location = 3) in mat2x3 model; layout(location = 0) in ivec2 cell;
        layout(location = 0) out Shade { float light; vec2 uv[2]; } shade;
        layout(binding = 1) readonly buffer B { float v[]; }; layout(push_constant) uniform P { vec2 shift; };""",
        "gl_Position = vec4(v[gl_VertexIndex]);",
        "vertex",
    )
    fragment = shader(
        """layout(location = 0) out vec4 colour; layout(binding = 0) uniform sampler2D picture;
        layout(binding = 1) buffer B { float v[]; }; layout(push_constant) uniform P { vec2 shift; float gain; };""",
        "colour = gl_FragCoord;",
        "fragment",
    )
    inputs = [each[:5] for each in vertex.inputs]
    assert inputs == [(0, "cell", "i4", 2, 0), (3, "model[0]", "f4", 3, 0), (4, "model[1]", "f4", 3, 0)]
    assert [(v.location, v.name) for v in vertex.outputs] == [
        (0, "shade.light"),
        (1, "shade.uv[0]"),
        (2, "shade.uv[1]"),
    ]
    assert (fragment.inputs, [each[:5] for each in fragment.outputs]) == ((), [(0, "colour", "f4", 4, 0)])
    assert [(b.name, b.writes) for b in Interface([vertex, fragment]).bindings] == [("picture", False), ("v", True)]
    assert Interface([vertex, fragment]).push.arguments(((1, 2), 3)).data == struct.pack("<3f", 1, 2, 3)
    other = shader("layout(binding = 1) uniform sampler2D picture;", "textureSize(picture, 0);", "fragment")
    with pytest.raises(gpu.ArgumentError, match="share set 0, binding 1"):
        Interface([vertex, other])
    with pytest.raises(gpu.ArgumentError, match="overlap"):
        Interface([vertex, shader("layout(push_constant) uniform P { int shift; };", "", "fragment")])
