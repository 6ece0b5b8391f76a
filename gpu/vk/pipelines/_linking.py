"""What compute and graphics pipelines share: shader modules and a layout, and reflection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..._dtypes import DType
from ..._lifetime import Record
from ...code.shaders._interface import Interface, Reports
from ..driver._api import Raw, new, vk
from ..driver._capabilities import check_shader
from ..driver._core import Core, OnDevice, handle_for
from ..memory._image import image_of, part_of
from ._descriptors import Layout, Matched, count_kinds, over_limit
from ._reports import LoopWatch, PrintLog

if TYPE_CHECKING:
    from ...code.shaders._shader import ShaderCode
    from ...code.shaders.arguments._descriptors import Binding, BindingInfo


class Linked(NamedTuple):
    """The stages of a pipeline, as VkPipelineShaderStageCreateInfo, with their layout."""

    layout: Layout
    stages: list[Raw]


class Linker:
    """Makes shader modules, layouts and pipelines, which `record` destroys.

    An array of descriptors with no length gets one here, and on some devices a storage image with no format gets one
    too. Such a shader is linked again for each size and format in use.
    """

    def __init__(self, core: Core, record: Record, interface: Interface) -> None:
        self.core, self.record, self.interface = core, record, interface
        for code in interface.stages.values():
            check_shader(core, code)
        self._reports = {stage: self._reports_for(code) for stage, code in interface.stages.items()}
        formatless = "shaderStorageImageReadWithoutFormat" in core.features
        self._untyped = [] if formatless else [each for each in interface.places if each.read_formatless]
        self._linked: dict[object, Linked] = {}
        self.first = self._link(dict.fromkeys(interface.open_arrays, 1), {})

    def linked_for(self, matched: Matched) -> Linked:
        """The modules for those resources. The lengths of open arrays double, so that there are few versions."""
        interface = self.interface
        if not (interface.open_arrays or self._untyped):
            return self.first
        given = dict(matched)
        exact = {binding: len(given.get(binding) or max(given.values(), key=len)) for binding in interface.open_arrays}
        rounded = {binding: 1 << (length - 1).bit_length() for binding, length in exact.items()}
        counts = count_kinds({binding: rounded.get(binding, binding.count) for binding in interface.places})
        formats = {binding: part_of(image_of(given[binding][0])).native.spec.format for binding in self._untyped}
        fitting = {
            b: each.stored for b, each in formats.items() if each.sampled_kind == b.sampled_kind and not each.is_depth
        }
        return self._link(exact if over_limit(self.core, counts, {}) else rounded, fitting)

    def create(self, kind: str, info: Raw) -> Raw:
        """Make a "Compute" or "Graphics" VkPipeline, which `record` destroys. This compiles, so no lock is held."""
        core, record = self.core, self.record
        out = handle_for(record, "VkPipeline", core.fn.vkDestroyPipeline, core.raw)
        try:
            core.make(f"vkCreate{kind}Pipelines", vk.NULL, 1, info, vk.NULL, out, subject=record)
        finally:
            core.raise_messages()  # which say more than a failed call's result
        core.name_object(out[0], vk.OBJECT_TYPE_PIPELINE, record.label)
        return out[0]

    def _reports_for(self, code: ShaderCode) -> Reports:
        core, record = self.core, self.record
        prints, watched = (
            code.printer.words and core.validates,
            code.has_loops and "llvmpipe" in core.physical.info.driver,
        )
        return Reports(
            PrintLog(core, record, code.printer).address if prints else None,
            LoopWatch(core, record, code.owner).address if watched else None,
        )

    def _link(self, lengths: Mapping[Binding, int], formats: Mapping[Binding, str]) -> Linked:
        key, interface = (*lengths.values(), *formats.items()), self.interface
        if key not in self._linked:
            bits = {stage: getattr(vk, f"SHADER_STAGE_{stage.upper()}_BIT") for stage in interface.stages}
            layout = Layout(self.core, self.record, interface, lengths, sum(bits.values()))
            modules = {stage: interface.link(stage, lengths, formats, self._reports[stage]) for stage in bits}
            self._linked[key] = Linked(layout, [self._stage(stage, bit, modules[stage]) for stage, bit in bits.items()])
        return self._linked[key]

    def _stage(self, stage: str, bit: int, spirv: bytes) -> Raw:
        interface, special = self.interface, self.interface.specials[stage]
        info = new("VkShaderModuleCreateInfo", codeSize=len(spirv), pCode=vk.ffi.from_buffer("uint32_t[]", spirv))
        constants = new(
            "VkSpecializationInfo",
            mapEntryCount=len(special.entries),
            pMapEntries=special.entries,
            dataSize=len(special.data),
            pData=vk.ffi.from_buffer(special.data),
        )
        return new(
            "VkPipelineShaderStageCreateInfo",
            stage=bit,
            module=self.core.create(self.record, "ShaderModule", info),
            pName=interface.stages[stage].entry,
            pSpecializationInfo=constants if special.entries else None,
        )


class AnyPipeline(OnDevice):
    """A compute shader or a graphics pipeline."""

    _linker: Linker

    @property
    def bindings(self) -> tuple[BindingInfo, ...]:
        """The resources that it takes, in the order in which they are passed."""
        return tuple(binding.info() for binding in self._linker.interface.bindings)

    def dtype(self, name: str, *, length: int = 0) -> DType:
        """A NumPy dtype with the shader's own offsets: that of a struct, of a binding's block, or of "push".

        For a block that is just an array of open length, it is an element's. If other members come before such an
        array, `length` says how long it is.
        """
        return self._linker.interface.dtype(name, length)


def interface_of(pipeline: AnyPipeline) -> Interface:
    """What a pipeline takes from the caller."""
    return pipeline._linker.interface
