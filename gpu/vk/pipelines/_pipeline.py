"""Compute pipelines."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._errors import ArgumentError
from ..._lifetime import Record, creation, make_room
from ...code.shaders._interface import Interface
from ..driver._api import Raw, new
from ..driver._core import Child, Core
from ._descriptors import Layout
from ._linking import AnyPipeline, Linked, Linker

if TYPE_CHECKING:
    from ...code.shaders._shader import ShaderCode
    from ...code.shaders.spirv._specialize import Specialization
    from .._device import Device


class ComputeLinker(Linker):
    """Makes a VkPipeline for each way that a compute shader is linked."""

    def __init__(self, core: Core, record: Record, interface: Interface) -> None:
        super().__init__(core, record, interface)
        self._variants: dict[Layout, Raw] = {}

    def variant(self, linked: Linked) -> Raw:
        """The VkPipeline of those modules. The caller keeps the shader alive."""
        if linked.layout not in self._variants:
            info = new("VkComputePipelineCreateInfo", stage=linked.stages[0], layout=linked.layout.raw)
            self._variants[linked.layout] = self.create("Compute", info)
        return self._variants[linked.layout]


class ComputePipeline(AnyPipeline, Child):
    """A compute shader, ready to dispatch. Made by `Device.shader` or `Bridge.shader`."""

    _linker: ComputeLinker

    @creation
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
        interface = Interface([code], constants)
        special = interface.specials[code.stage]
        self._local_size = special.local_size
        _check_size(core, code, special)
        make_room()
        with core.child("VkPipeline", label or code.name, group=group) as record:
            self._linker = ComputeLinker(core, record, interface)
            self._raw = self._linker.variant(self._linker.first)
        self._record = record

    @property
    def local_size(self) -> tuple[int, int, int]:
        """The invocations in one work group, along x, y and z."""
        return self._local_size

    def _details(self) -> str:
        return f"local size {self._local_size}, bindings {[each.name for each in self.bindings]}"


def compute_linker(shader: ComputePipeline) -> ComputeLinker:
    """What makes a compute shader's Vulkan objects."""
    return shader._linker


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
