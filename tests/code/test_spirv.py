"""The SPIR-V reader, on other compilers' output and on damaged input."""

import contextlib
import functools
import random
import shutil
import subprocess

import numpy as np
import pytest

import gpu
from gpu.code.shaders._interface import Interface, Reports
from gpu.code.shaders._shader import ShaderCode, load_shader
from gpu.code.shaders.arguments._fit import misfit
from gpu.code.shaders.spirv._words import Decoration, Op

SEEDS = {
    "compute": """#version 460
        #extension GL_EXT_buffer_reference : require
        #extension GL_EXT_debug_printf : require
        layout(local_size_x_id = 0, local_size_y = 2) in;
        layout(constant_id = 1) const int N = 4;
        layout(constant_id = 2) const bool FAST = true;
        struct Item { vec3 at; mat2 turn[2]; };
        layout(buffer_reference) buffer Items { Item items[]; };
        layout(binding = 0) readonly buffer A { uint count; float a[]; };
        layout(binding = 1) uniform B { layout(row_major) mat3 m; } b[2];
        layout(binding = 2, rgba8) uniform image2D picture;
        layout(push_constant) uniform P { Items p; Item item; };
        shared float tile[gl_WorkGroupSize.x * 2 + uint(FAST ? N : 8 / N)];
        float first() { return p.items[0].at.x; }
        void main() { tile[0] = first() + a[0] + b[1].m[0][0]; debugPrintfEXT("%f", imageLoad(picture, ivec2(0))); }""",
    "vertex": """#version 460
        #extension GL_EXT_nonuniform_qualifier : require
        layout(location = 0) in mat2 turn;
        layout(location = 0) out Shade { float light; vec2 uv[2]; };
        layout(binding = 0) uniform texture2D heights[];
        layout(binding = 0) uniform sampler how;
        void main() { gl_Position = textureLod(sampler2D(heights[gl_InstanceIndex], how), turn[0], 0); }""",
    "fragment": """#version 460
        struct Pair { float x[2]; };
        layout(input_attachment_index = 0, binding = 0) uniform subpassInput before;
        layout(binding = 1) uniform U { Pair pair; };
        layout(location = 0) out vec4 colour;
        void main() { Pair copy = pair; colour = subpassLoad(before) * copy.x[int(gl_FragCoord.x)]; }""",
}


@functools.cache
def seed(stage):
    return load_shader(source=SEEDS[stage], stage=stage).spirv


def exercise(data):
    """Use `data` in every way. Only the library's own errors may come of it."""
    for stage in SEEDS:
        with contextlib.suppress(gpu.Error):
            code = ShaderCode(data, "fuzzed", stage)
            for block in (block for binding in code.bindings for block in binding.blocks):
                for dtype in ("f4", [("a", "u4"), ("b", "f4", 3)]):
                    misfit(block, np.dtype(dtype), (8, 4))
            for constants in (None, {0: 3, 1: 0, 2: False}, {1: -1}):
                with contextlib.suppress(gpu.Error):
                    code.specializer.specialize(constants)
            interface = Interface([code])
            stored = [each for each in interface.bindings if each.kind == "storage_image"]
            interface.link(
                stage,
                dict.fromkeys(interface.open_arrays, 2),
                dict.fromkeys(stored, "r8"),
                Reports(1 << 40 if code.printer.words else None, 1 << 41),
            )
            for binding in interface.bindings:
                with contextlib.suppress(gpu.Error):
                    interface.dtype(binding.name, 2)
                    if binding.kind == "uniform_buffer":
                        interface.block_arguments(binding, np.eye(3))
            with contextlib.suppress(gpu.Error):
                interface.dtype("Item", 0)
            interface.push.arguments((None, ((1, 2, 3), [gpu.param("m"), range(4)])))


def instructions(data):
    """Each instruction, as a writable view of a copy of `data`, and that copy."""
    words = np.frombuffer(data, np.uint32).copy()
    found, at = [], 5
    while at < len(words):
        found.append(words[at : at + (words[at] >> 16)])
        at += len(found[-1])
    return found, words


def changed(stage, op, operand, value):
    """A seed with one operand changed in every instruction `op`. A function gives the value from the instruction."""
    found, words = instructions(seed(stage))
    for instruction in found:
        if instruction[0] & 0xFFFF == op:
            instruction[1 + operand] = value(instruction[1:]) if callable(value) else value
    return words.tobytes()


def test_either_byte_order():
    swapped = load_shader(source=np.frombuffer(seed("compute"), np.uint32).byteswap().tobytes())
    assert swapped.spirv == seed("compute")
    assert (swapped.version, swapped.capabilities) == ((1, 5), {1, 5347})


def test_every_truncation_is_refused():
    data = seed("compute")
    for size in [*range(4, len(data), 4), len(data) - 1]:
        with pytest.raises(gpu.CompileError, match="not valid SPIR-V"):
            load_shader(source=data[:size])


def test_files_that_are_not_spirv(tmp_path):
    for content in (b"", b"#version 450\n", bytes(64), seed("compute") + bytes(4), seed("compute") * 2):
        (tmp_path / "a.spv").write_bytes(content)
        with pytest.raises(gpu.CompileError, match="not valid SPIR-V"):
            load_shader(tmp_path / "a.spv")
    with pytest.raises(gpu.CompileError, match="neither source nor SPIR-V"):
        load_shader(source=b"\x04" + seed("compute")[1:])


def test_the_size_limit(tmp_path):
    with open(tmp_path / "a.spv", "wb") as file:
        file.truncate((256 << 20) + 4)
    with pytest.raises(gpu.ArgumentError, match="256 MiB"):
        load_shader(tmp_path / "a.spv")


@pytest.mark.parametrize(
    ("stage", "op", "operand", "value", "message"),
    [
        ("compute", Op.TYPE_FLOAT, 0, 1 << 30, "outside the header's bound"),
        ("compute", Op.TYPE_FLOAT, 1, 24, "not a scalar type"),
        ("compute", Op.TYPE_VECTOR, 1, lambda operands: operands[0], "not a scalar type"),
        ("compute", Op.TYPE_STRUCT, 1, lambda operands: operands[0], "nest more than"),
        ("compute", Op.TYPE_ARRAY, 2, lambda operands: operands[1], "not an integer constant"),
        ("compute", Op.CONSTANT, 2, 0, "length 0"),
        ("compute", Op.FUNCTION_CALL, 2, 1, "function %1 is missing"),
        ("compute", Op.VARIABLE, 2, 77, "storage class"),
        ("vertex", Op.TYPE_ARRAY, 1, lambda operands: operands[0], "more inputs or outputs"),
        ("vertex", Op.CONSTANT, 2, 0x7FFFFFFF, "more inputs or outputs"),
    ],
)
def test_damage_is_named(stage, op, operand, value, message):
    with pytest.raises((gpu.CompileError, gpu.UnsupportedError), match=message):
        load_shader(source=changed(stage, op, operand, value), stage=stage)


@pytest.mark.parametrize("stage", SEEDS)
def test_random_damage_raises_only_our_errors(stage):
    choose = random.Random(0)
    for _ in range(500):
        words = np.frombuffer(seed(stage), np.uint32).copy()
        words[choose.randrange(len(words))] = choose.choice([choose.randrange(80), 0xFFFFFFFF])
        exercise(words.tobytes())


def test_overlapping_members_are_refused():
    found, words = instructions(seed("compute"))
    for instruction in found:
        if instruction[0] & 0xFFFF == Op.MEMBER_DECORATE and instruction[3] == Decoration.OFFSET:
            instruction[4] = 0
    with pytest.raises(gpu.CompileError, match="overlap at byte 0"):
        load_shader(source=words.tobytes())


def test_stripped_names():
    found, words = instructions(seed("compute"))
    kept = [words[:5], *(each for each in found if each[0] & 0xFFFF not in (Op.NAME, Op.MEMBER_NAME))]
    code = load_shader(source=np.concatenate(kept).tobytes())
    assert [binding.name for binding in code.bindings] == ["binding_0", "binding_1", "binding_2"]
    assert code.specializer.specialize({0: 5}).local_size == (5, 2, 1)
    push = (0, ((1, 2, 3), range(8)))
    original = load_shader(source=seed("compute"))
    assert Interface([code]).push.arguments(push) == Interface([original]).push.arguments(push)


@pytest.mark.skipif(not shutil.which("spirv-link"), reason="spirv-tools is not installed")
@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.3"])
def test_other_versions_with_several_entry_points(tmp_path, target):
    for size, name, element in [(2, "first", "float"), (3, "second", "int")]:
        (tmp_path / "a.comp").write_text(f"""#version 450
            layout(local_size_x = {size}) in;
            layout(binding = 0) buffer B {{ {element} {name}_data[]; }};
            void store() {{ {name}_data[0] = 1; }}
            void main() {{ store(); }}""")
        options = ["--target-env", target, "-e", name, "--source-entrypoint", "main", "-o", name]
        subprocess.run(["glslangValidator", *options, "a.comp"], cwd=tmp_path, check=True)
    subprocess.run(["spirv-link", "--target-env", target, "first", "second", "-o", "both"], cwd=tmp_path, check=True)
    for name in ["first", "second"]:
        code = load_shader(tmp_path / "both", entry=name)
        assert [(b.name, b.kind, len(b.blocks)) for b in code.bindings] == [(f"{name}_data", "storage_buffer", 1)]
    assert load_shader(tmp_path / "second", entry="second").specializer.specialize(None).local_size == (3, 1, 1)


PREAMBLE = """OpCapability Shader
    {capabilities}
    OpMemoryModel Logical GLSL450
    OpEntryPoint {model} %main "main" %var
    OpExecutionMode %main LocalSize 1 1 1
    OpName %var "thing"
    {decorations}
    %void = OpTypeVoid
    %function = OpTypeFunction %void
    %float = OpTypeFloat 32
    %uint = OpTypeInt 32 0
    %two = OpConstant %uint 2
    {types}
    %pointer = OpTypePointer {storage} %type
    %var = OpVariable %pointer {storage}
    %main = OpFunction %void None %function
    %entry = OpLabel
    %value = OpLoad %type %var
    OpReturn
    OpFunctionEnd"""
BOUND = "OpDecorate %var DescriptorSet 0\nOpDecorate %var Binding 0\n"


@pytest.mark.skipif(not shutil.which("spirv-as"), reason="spirv-tools is not installed")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": "Geometry"}, "a geometry shader"),
        ({"capabilities": "OpCapability Kernel"}, "OpenCL kernel"),
        ({"capabilities": "OpCapability Linkage"}, "spirv-link"),
        ({"decorations": "OpDecorate %var Location 0"}, "'thing' has no binding"),
        ({"types": "%type = OpTypeAccelerationStructureKHR"}, "'thing' is an acceleration structure"),
        ({"types": "%type = OpTypeImage %float Rect 0 0 0 1 Unknown"}, "'thing' is a rectangle"),
        ({"types": "%s = OpTypeSampler\n%a = OpTypeArray %s %two\n%type = OpTypeArray %a %two"}, "array of arrays"),
        (
            {
                "capabilities": 'OpExtension "SPV_NV_cooperative_matrix"',
                "decorations": BOUND + "OpMemberDecorate %type 0 Offset 0",
                "types": "%m = OpTypeCooperativeMatrixNV %float %two %two %two\n%type = OpTypeStruct %m",
                "storage": "StorageBuffer",
            },
            "SPV_NV_cooperative_matrix",
        ),
    ],
)
def test_what_cannot_be_used_is_named_and_not_called_damaged(tmp_path, changes, words):
    parts = {"capabilities": "", "model": "GLCompute", "decorations": BOUND, "types": "%type = OpTypeSampler"}
    (tmp_path / "a").write_text(PREAMBLE.format_map({**parts, "storage": "UniformConstant", **changes}))
    subprocess.run(["spirv-as", "--target-env", "spv1.5", "a", "-o", "a.spv"], cwd=tmp_path, check=True)
    with pytest.raises(gpu.UnsupportedError, match=words):
        load_shader(tmp_path / "a.spv")


def test_a_later_version_is_not_called_damaged():
    words = np.frombuffer(seed("compute"), np.uint32).copy()
    words[1] = 0x10700
    with pytest.raises(gpu.UnsupportedError, match=r"SPIR-V 1\.7"):
        load_shader(source=words.tobytes())
