"""A binding or an address counts as only read if the code cannot store through it."""

import pytest

from gpu.code.shaders._interface import Interface
from gpu.code.shaders._shader import ShaderCode, load_shader
from gpu.code.shaders.spirv._edit import Editor
from gpu.code.shaders.spirv._words import Decoration, Op

from .test_shader_arguments import Buffer

HEAD = """#version 460
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(buffer_reference) readonly buffer Fixed { uint x; };
layout(buffer_reference) buffer Free { uint x; };
layout(binding = 0) buffer Out { uint o; };
"""


def load(push, body, stage="compute"):
    return load_shader(
        source=f"{HEAD}layout(push_constant) uniform P {{ {push} }}; void main() {{ {body} }}", stage=stage
    )


def written(stages, *values):
    return [each.writes for each in Interface(stages).push.arguments(values).relocations]


@pytest.mark.parametrize(
    ("body", "writes"),
    [
        ("b.x = a.x;", False),
        ("o = (a + 1).x;", False),
        ("Free(a).x = 1;", True),
        ("Free(uint64_t(a) + 16).x = 1;", True),
        ("Fixed copy = a; atomicAdd(Free(uvec2(copy)).x, 1);", True),
    ],
)
def test_a_readonly_reference(body, writes):
    assert written([load("Fixed a; Free b;", body)], Buffer(4, "u4"), Buffer(4, "u4")) == [writes, True]


@pytest.mark.parametrize("push", ["Fixed a[1];", "uint64_t a[1];"])
def test_one_stage_that_stores_is_enough(push):
    stages = [load("Fixed a[1];", "o = a[0].x;", "vertex"), load(push, "Free(a[0]).x = 1;", "fragment")]
    assert written(stages, [Buffer(4, "u4")]) == [True]


@pytest.mark.parametrize(
    ("body", "writes"),
    [
        ("o = x + imageLoad(picture, ivec2(0)).x;", [False, False]),
        ("x = 1;", [True, False]),
        ("atomicAdd(x, 1);", [True, False]),
        ("imageStore(picture, ivec2(0), uvec4(x));", [False, True]),
        ("imageAtomicAdd(picture, ivec2(0), x);", [False, True]),
    ],
)
def test_a_binding_that_is_marked_as_not_writable(body, writes):
    declarations = "layout(binding = 1) buffer B { uint x; }; layout(binding = 2, r32ui) uniform uimage2D picture;"
    code = load_shader(source=f"{HEAD}{declarations} void main() {{ {body} }}")
    editor = Editor(code.module)
    editor.head += [[Op.DECORATE, each.sources[0].id, Decoration.NON_WRITABLE] for each in code.bindings[1:]]
    assert [each.writes for each in ShaderCode(editor.spirv(), "marked").bindings[1:]] == writes
