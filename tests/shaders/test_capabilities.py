"""A shader gives the right result, or is refused with the name of what the device lacks."""

import shutil
import subprocess

import pytest

import gpu

from .helpers import glsl, results

SIZE = "layout(local_size_x = 8) in;"


def right_or_refused(bridge, make, lacking, expected):
    physical = bridge.device._core.physical
    if lacking in {*bridge.device.features, *bridge.device.extensions, *physical.shader_properties}:
        assert results(bridge, make(), len(expected)) == expected
    else:
        with pytest.raises(gpu.UnsupportedError, match=f"{lacking}.*does not offer"):
            make()


@pytest.mark.parametrize(
    ("extension", "declarations", "body", "lacking", "expected"),
    [
        (
            "GL_KHR_shader_subgroup_clustered",
            "",
            "o[i] = subgroupClusteredAdd(float(i), 2);",
            "VK_SUBGROUP_FEATURE_CLUSTERED_BIT",
            [1, 1, 5, 5, 9, 9, 13, 13],
        ),
        ("GL_EXT_shader_atomic_float2", "", "atomicMax(o[0], float(i));", "shaderBufferFloat32AtomicMinMax", [7]),
        ("GL_EXT_shader_atomic_float", "", "atomicAdd(o[0], float(i));", "shaderBufferFloat32AtomicAdd", [28]),
        (
            "GL_EXT_shader_realtime_clock",
            "",
            "o[i] = float(clockRealtime2x32EXT().x >= 0);",
            "VK_KHR_shader_clock",
            [1] * 8,
        ),
        (
            "GL_EXT_nonuniform_qualifier",
            "layout(binding = 0) buffer Same { float same[]; } all[1];",
            "all[nonuniformEXT(i / 8)].same[i] = 2;",
            "shaderStorageBufferArrayNonUniformIndexing",
            [2] * 8,
        ),
    ],
    ids=["clustered", "atomicMax", "atomicAdd", "clock", "nonuniform"],
)
def test_capabilities(bridge, extension, declarations, body, lacking, expected):
    def make():
        return glsl(bridge, SIZE + declarations, f"uint i = gl_LocalInvocationIndex; {body}", extension)

    right_or_refused(bridge, make, lacking, expected)


def test_atomics_need_the_feature_for_their_kind_of_memory(device, monkeypatch):
    monkeypatch.setattr(device._core, "features", device.features - {"shaderSharedFloat32AtomicAdd"})
    glsl(device, "", "atomicAdd(o[0], 1);", "GL_EXT_shader_atomic_float")
    with pytest.raises(gpu.UnsupportedError, match=r"Device\(features=\['shaderSharedFloat32AtomicAdd'\]\)"):
        glsl(device, "shared float s;", "atomicAdd(s, 1);", "GL_EXT_shader_atomic_float")


@pytest.mark.skipif(not shutil.which("spirv-as"), reason="spirv-tools is not installed")
@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("OpCapability Pipes", "capability Pipes, which Vulkan does not allow"),
        ('OpExtension "SPV_VKCUDA_absent"', "extension SPV_VKCUDA_absent"),
        ("OpCapability RayTracingKHR", "RayTracingKHR, which needs VK_KHR_ray_tracing_pipeline"),
    ],
)
def test_what_a_module_declares_is_checked(device, tmp_path, declaration, words):
    (tmp_path / "a").write_text(f"""OpCapability Shader\n{declaration}\nOpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main"\nOpExecutionMode %main LocalSize 1 1 1
        %void = OpTypeVoid\n%type = OpTypeFunction %void
        %main = OpFunction %void None %type\n%start = OpLabel\nOpReturn\nOpFunctionEnd""")
    subprocess.run(["spirv-as", "--target-env", "spv1.5", "a", "-o", "a.spv"], cwd=tmp_path, check=True)
    with pytest.raises(gpu.UnsupportedError, match=words):
        device.shader(tmp_path / "a.spv")


@pytest.mark.needs("slangpy")
def test_cooperative_matrices():
    """Without validation, since older layers reject them. The group is one subgroup, of whatever size that is."""
    source = """using namespace linalg;
        RWStructuredBuffer<float> o;
        [numthreads(32, 1, 1)] void main() {
            let sum = CoopMat<float, MemoryScope.Subgroup, N, N, CoopMatMatrixUse.MatrixAccumulator>(1.5);
            (sum + sum).Store<CoopMatMatrixLayout.RowMajor>(o, 0, N);
        }"""
    with gpu.vk.Device() as device:
        side = 8 if device.info.kind == "cpu" else 16
        if "VK_KHR_cooperative_matrix" not in device.info.extensions:
            with pytest.raises(gpu.UnsupportedError, match=r"CooperativeMatrixKHR.*does not offer"):
                device.shader(source=source, language="slang", defines={"N": side})
            return
        out = device.buffer(side * side, "f4")
        with device.record() as commands:
            commands.dispatch(device.shader(source=source, language="slang", defines={"N": side}), 1, out)
        commands.submit()
        assert out.numpy().tolist() == [3] * side * side
