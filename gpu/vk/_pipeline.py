"""Compute pipelines, and what they share with graphics pipelines."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._errors import ArgumentError
from .._lifetime import Record, make_room
from ._api import Raw, new, vk
from ._capabilities import check_shader
from ._core import Child, Core
from ._descriptors import Layout

if TYPE_CHECKING:
    from ..code.shaders._shader import ShaderCode
    from ..code.shaders._specialize import Specialization
    from ._device import Device


class ComputePipeline(Child):
    """A compute shader, ready to dispatch. Made by `Device.shader` or `Bridge.shader`."""

    def __init__(
        self,
        device: Device,
        code: ShaderCode,
        constants: Mapping[Any, object] | None,
        label: str | None,
        group: Record | None = None,
    ) -> None:
        self._device = device
        self._core = core = device._core
        self._code = code
        special = code.specialize(constants)
        self._local_size = special.local_size
        _check_size(core, code, special)
        make_room()
        with core.child("VkPipeline", label or code.name, group=group) as record:
            stage = vk.SHADER_STAGE_COMPUTE_BIT
            self._layout = Layout(core, record, code.bindings, code.push_size, stage)
            info = new(
                "VkComputePipelineCreateInfo",
                stage=shader_stage(core, record, code, stage, special),
                layout=self._layout.raw,
            )
            self._raw = create_pipeline(core, record, "Compute", info)
        self._record = record

    @property
    def local_size(self) -> tuple[int, int, int]:
        """The invocations in one work group, along x, y and z."""
        return self._local_size


def shader_stage(core: Core, record: Record, code: ShaderCode, stage: int, special: Specialization) -> Raw:
    """Make a shader module, which `record` destroys, and the struct that puts it in a pipeline."""
    check_shader(core, code)
    words = vk.ffi.from_buffer("uint32_t[]", code.spirv)
    module = core.create(record, "ShaderModule", new("VkShaderModuleCreateInfo", codeSize=len(code.spirv), pCode=words))
    constants = new(
        "VkSpecializationInfo",
        mapEntryCount=len(special.entries),
        pMapEntries=special.entries,
        dataSize=len(special.data),
        pData=vk.ffi.from_buffer(special.data),
    )
    return new(
        "VkPipelineShaderStageCreateInfo",
        stage=stage,
        module=module,
        pName=code.entry,
        pSpecializationInfo=constants if special.entries else None,
    )


def create_pipeline(core: Core, record: Record, kind: str, info: Raw) -> Raw:
    """Make a "Compute" or "Graphics" pipeline, which `record` destroys."""
    out = vk.ffi.new("VkPipeline *")
    result = getattr(core.fn, f"vkCreate{kind}Pipelines")(core.raw, vk.NULL, 1, info, vk.NULL, out)
    if result >= 0:
        record.on_destroy(lambda: core.fn.vkDestroyPipeline(core.raw, out[0], vk.NULL))
    core.raise_messages()
    core.check(result, f"vkCreate{kind}Pipelines", record)
    core.name_object(out[0], vk.OBJECT_TYPE_PIPELINE, record.label)
    return out[0]


def _check_size(core: Core, code: ShaderCode, special: Specialization) -> None:
    limits, size = core.limits, special.local_size
    most = tuple(limits.maxComputeWorkGroupSize)
    if math.prod(size) > limits.maxComputeWorkGroupInvocations or any(a > b for a, b in zip(size, most, strict=True)):
        raise ArgumentError(
            f"shader {code.name!r} has a local size of {size}; this device allows {most}, and "
            f"{limits.maxComputeWorkGroupInvocations} in all"
        )
    if special.shared_bytes > limits.maxComputeSharedMemorySize:
        raise ArgumentError(
            f"shader {code.name!r} needs {special.shared_bytes:,} bytes of shared memory; this device allows "
            f"{limits.maxComputeSharedMemorySize:,}"
        )
