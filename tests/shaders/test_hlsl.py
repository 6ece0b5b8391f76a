"""HLSL means what it means to Direct3D: stages meet by semantic, and `#pragma pack_matrix` holds."""

import numpy as np
import pytest

import gpu
from tests.interop.helpers import run

from .helpers import results

pytestmark = pytest.mark.needs("slangpy")

VERTEX = """struct Inner { float u : UV; float v : UV1; };
struct Out { float4 at : SV_Position; float4 colour : COLOR; float t[2] : TEXCOORD3; Inner inner; };
Out main(uint i : SV_VertexID, out float fog : FOG) {
    Out o;
    o.at = float4(float2(i & 1, i >> 1) * 4 - 1, 0, 1);
    o.colour = float4(1, 2, 3, 4); o.t[0] = 5; o.t[1] = 6; o.inner.u = 7; o.inner.v = 8; fog = 9;
    return o;
}"""


def drawn(bridge, inputs, colour, head=""):
    fragment = f"{head}\nfloat4 main({inputs}) : SV_Target {{ return float4({colour}); }}"
    pipeline = bridge.pipeline(vertex_source=VERTEX, fragment_source=fragment)
    target = bridge.image(width=1, height=1, format="rgba32f")
    run(bridge, "draw", pipeline, target=target, count=3)
    return target.numpy().ravel().round(3).tolist()


@pytest.mark.parametrize(
    ("head", "inputs", "colour", "expected"),
    [
        ("", "float v : uv1, float t : TEXCOORD4, float2 c : COLOR0", "v, t, c", [8, 6, 1, 2]),
        ("struct In { float t[2] : TEXCOORD3; float f : FOG; };", "In i", "i.t[0], i.t[1], i.f, 0", [5, 6, 9, 0]),
        ("struct In { float a, b; };", "float4 unused : COLOR, In i : UV", "i.a, i.b, 0, 0", [7, 8, 0, 0]),
        ("", "[[vk::location(2)]] float t : FOG", "t, 0, 0, 0", [5, 0, 0, 0]),
        ("struct In { [[vk::location(3)]] float t : OTHER; };", "In i", "i.t, 0, 0, 0", [6, 0, 0, 0]),
    ],
)
def test_stages_meet_by_semantic_unless_locations_are_given(bridge, head, inputs, colour, expected):
    assert drawn(bridge, inputs, colour, head) == expected


@pytest.mark.parametrize(
    ("inputs", "colour", "words"),
    [
        ("float f : DEPTH", "f, 0, 0, 0", "as DEPTH0, and vertex shader .* writes FOG0, COLOR0"),
        ("float4 f : FOG", "f", "as FOG0, which .* does not write like that"),
    ],
)
def test_an_input_that_nothing_writes(bridge, inputs, colour, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        drawn(bridge, inputs, colour)


ROWS, COLUMNS = "#pragma pack_matrix(row_major)\n", "#pragma pack_matrix( column_major ) // as it was\n"


@pytest.mark.parametrize(
    ("language", "first", "second", "expected"),
    [
        ("hlsl", "", "", "cc"),
        ("hlsl", ROWS, "", "rr"),
        ("hlsl", "", ROWS, "cr"),
        ("hlsl", ROWS, COLUMNS, "rc"),
        ("hlsl", f"#if 0\n{ROWS}#endif\n", f"/* {ROWS} */", "cc"),
        ("hlsl", "", '#include "rows.h"\n', "cr"),
        ("slang", "", "", "rr"),
        ("slang", COLUMNS, "", "cc"),
    ],
)
def test_pack_matrix(bridge, tmp_path, language, first, second, expected):
    (tmp_path / "rows.h").write_text(ROWS)
    source = f"""typedef float4x4 Mat;
        RWStructuredBuffer<float> o;
        {first}
        cbuffer A : register(b1) {{ float4x4 a; }}
        StructuredBuffer<Mat> b;
        {second}
        struct Pair {{ matrix<float, 4, 4> m[1]; }}; StructuredBuffer<Pair> c;
        cbuffer D {{ column_major float4x4 d; }}
        void touch(inout float4x4 m) {{ m[0][0] = 0; }}
        [numthreads(1, 1, 1)] void main() {{
            float4x4 local; local = a; touch(local);
            o[0] = local[0][1]; o[1] = b[0][0][1]; o[2] = c[0].m[0][0][1]; o[3] = d[0][1];
        }}"""
    shader = bridge.shader(source=source, language=language, include_dirs=tmp_path)
    x, out = bridge.array(np.arange(16, dtype="f4")), bridge.zeros(4, "f4")
    run(bridge, "dispatch", shader, 1, o=out, A=x, b=x, c=x, D=x)
    early, late = ({"r": 1, "c": 4}[each] for each in expected)
    assert out.numpy().tolist() == [early, early, late, 4]


@pytest.mark.parametrize(("language", "order", "expected"), [("hlsl", "row_major", 17), ("slang", "column_major", 20)])
def test_an_order_on_an_array_of_matrices(bridge, language, order, expected):
    source = f"""typedef float4x4 Mat; RWStructuredBuffer<float> o;
        cbuffer A {{ {order} float4x4 a[2]; }}
        cbuffer B {{ {order} Mat b[2]; }}
        struct C {{ {order} matrix<float, 4, 4> first, rest[1]; }}; StructuredBuffer<C> c;
        [numthreads(1, 1, 1)] void main() {{ o[0] = a[1][0][1]; o[1] = b[1][0][1]; o[2] = c[0].rest[0][0][1]; }}"""
    shader, x = bridge.shader(source=source, language=language), bridge.array(np.arange(32, dtype="f4"))
    assert results(bridge, shader, 3, A=x, B=x, c=x) == [expected] * 3


def test_an_error_behind_the_pragma_keeps_its_line(bridge):
    with pytest.raises(gpu.CompileError) as caught:
        bridge.shader(source=f"{ROWS}\n[numthreads(1, 1, 1)] void main() {{ oops; }}")
    assert (caught.value.file, caught.value.line) == ("<source>", 3)


@pytest.mark.parametrize(("language", "field"), [("slang", "m"), ("hlsl", "m.T")])
def test_a_matrix_is_the_same_as_a_value_and_in_a_record(bridge, language, field):
    source = """RWStructuredBuffer<float> o; struct M { float4x4 m; }; StructuredBuffer<M> s;
        [numthreads(1, 1, 1)] void main(uniform float4x4 m, uniform M r) {
            o[0] = m[0][1]; o[1] = s[0].m[0][1]; o[2] = r.m[0][1];
        }"""
    shader, a = bridge.shader(source=source, language=language), np.arange(16, dtype="f4").reshape(4, 4)
    records = np.zeros(1, shader.dtype("s"))
    records[field] = a.T if field.endswith(".T") else a
    assert results(bridge, shader, 3, s=bridge.array(records), m=a, r=records[0]) == [1, 1, 1]


@pytest.mark.parametrize("language", ["hlsl", "slang"])
def test_a_matrix_between_stages(bridge, language):
    source = """struct Out { float4 at : SV_Position; float2x3 m : M; float after : AFTER; };
        Out vs(uint i : SV_VertexID) {
            Out o; o.at = float4(float2(i & 1, i >> 1) * 4 - 1, 0, 1);
            o.m = float2x3(0, 1, 2, 3, 4, 5); o.after = 6;
            return o;
        }
        float4 fs(float after : AFTER, float2x3 m : M) : SV_Target { return float4(m[1], after); }"""
    stages = {"vertex_source": source, "fragment_source": source, "vertex_entry": "vs", "fragment_entry": "fs"}
    target = bridge.image(width=1, height=1, format="rgba32f")
    run(bridge, "draw", bridge.pipeline(**stages, language=language), target=target, count=3)
    assert target.numpy().ravel().round(3).tolist() == [3, 4, 5, 6]
