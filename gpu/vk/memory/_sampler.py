"""Samplers: how a texture is filtered, addressed and compared."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..._dtypes import one_of, whole_number
from ..._lifetime import Record, creation, make_room
from ...code.shaders.arguments._bindings import AnySampler
from ..driver._api import Raw, new, vk
from ..driver._core import Child

if TYPE_CHECKING:
    from .._device import Device

ADDRESS_MODES = {"repeat": 0, "mirror": 1, "clamp": 2, "border": 3}
COMPARISONS = {
    "never": 0, "less": 1, "equal": 2, "less_equal": 3, "greater": 4, "not_equal": 5, "greater_equal": 6, "always": 7,
}  # fmt: skip
_BORDERS = {"transparent": 0, "black": 2, "white": 4}
"""The VkBorderColor for a float format. That for an integer format is one more."""


class Sampling(NamedTuple):
    """How a texture is read. Coordinates are always normalized."""

    linear: bool
    address: str
    compare: str | None = None
    border: str = "transparent"
    anisotropy: int = 1

    def fields(self, *, integer: bool) -> dict[str, Any]:
        """The fields of VkSamplerCreateInfo."""
        return {
            **dict.fromkeys(("magFilter", "minFilter", "mipmapMode"), int(self.linear)),
            **dict.fromkeys(("addressModeU", "addressModeV", "addressModeW"), ADDRESS_MODES[self.address]),
            "anisotropyEnable": self.anisotropy > 1,
            "maxAnisotropy": self.anisotropy,
            "compareEnable": self.compare is not None,
            "compareOp": COMPARISONS[self.compare or "never"],
            "maxLod": 1000.0,
            "borderColor": _BORDERS[self.border] + integer,
        }

    def __str__(self) -> str:
        return ", ".join(filter(None, ["linear" if self.linear else "nearest", self.address, self.compare]))


class Sampler(AnySampler, Child):
    """A VkSampler, for a shader that declares its sampler apart from its textures. Made by `Bridge.sampler`."""

    @creation
    def __init__(
        self,
        device: Device,
        filter: str,
        address: str,
        compare: str | None,
        border: str,
        anisotropy: int,
        label: str | None,
        group: Record,
    ) -> None:
        self._device = device
        self._core = core = device._core
        one_of(filter, ("linear", "nearest"), "filter")
        one_of(address, ADDRESS_MODES, "address")
        one_of(compare, (None, *COMPARISONS), "compare")
        one_of(border, _BORDERS, "border")
        if (anisotropy := whole_number(anisotropy, "anisotropy", 1, int(core.limits.maxSamplerAnisotropy))) > 1:
            core.require("samplerAnisotropy", "anisotropy=")
        self._sampling = Sampling(filter == "linear", address, compare, border, anisotropy)
        make_room()
        with core.child("VkSampler", label, group=group) as record:
            info = new("VkSamplerCreateInfo", **self._sampling.fields(integer=False))
            self._raw = core.create(record, "Sampler", info)
            core.name_object(self._raw, vk.OBJECT_TYPE_SAMPLER, label)
        self._record = record

    def _details(self) -> str:
        return str(self._sampling)


def sampler_parts(sampler: Sampler) -> tuple[Raw, Sampling]:
    """A sampler's VkSampler, and how it reads."""
    return sampler._raw, sampler._sampling
