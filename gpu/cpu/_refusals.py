"""Names what the cpu route does not cover. NVRTC has accepted the source, so the fault is never the user's."""

from __future__ import annotations

import re

from .._errors import UnsupportedError
from ..code.cuda._compiler import diagnostics

UNSUPPORTED_NAMES = {
    "__cluster_dims__": "thread block clusters (__cluster_dims__)",
    "cudaTextureObject_t": "textures (cudaTextureObject_t)",
    "cudaSurfaceObject_t": "surfaces (cudaSurfaceObject_t)",
}
"""Words that are refused on sight. The host compiler finds the rest, by not knowing them."""

_FAMILIES = {
    r"mma\.h|nvcuda|wmma": "tensor cores",
    r"cooperative_groups": "cooperative groups",
    r"tex(1D|2D|3D|Cubemap)|texture_|cudaTexture": "textures",
    r"surf(1D|2D|3D|Cubemap)|surface_|cudaSurface": "surfaces",
    r"cuda_pipeline|__pipeline_|cuda_awbarrier|cuda/(pipeline|barrier)": "asynchronous copies and barriers",
    r"__cluster|clusterDim|clusterIdx": "thread block clusters",
    r"cudaLaunchDevice|cudaDeviceSynchronize|cudaStream": "dynamic parallelism",
    r"cuda_fp[468]\.h": "floats of 8 bits or fewer",
    r"cub/|thrust/": "CUB and Thrust",
}
_MAX_LOG_IN_MESSAGE = 2000


class Refusal(Exception):
    """A construct, and the file and line where it was met."""

    def __init__(self, place: str, construct: str, log: str = "") -> None:
        super().__init__(construct)
        self.place = place
        self.construct = construct
        self.log = log

    def as_error(self, module: str) -> UnsupportedError:
        """What the user is told."""
        where = f", at {self.place}" if self.place else ""
        log = f"\nThe host compiler said:\n{self.log[:_MAX_LOG_IN_MESSAGE]}" if self.log else ""
        return UnsupportedError(
            f"the cpu route cannot run {module}: it does not cover {self.construct}{where}. Use a GPU, or leave that "
            f"part out with a macro in defines={log}"
        )


def from_log(log: str) -> Refusal:
    """The construct behind the first error in the host compiler's or linker's log."""
    errors = diagnostics(log)
    if not errors:
        call = re.search(r"undefined (?:reference to|symbol:) [`']?([^'\n]+)", log)
        return Refusal("", f"a use of {call[1]}, which the module does not define" if call else "this code", log)
    file, line, text = errors[0]
    place = f"{file}:{line}"
    if header := re.match(
        r"(\S+): No such file|'(\S+)' file not found|no include path in which to search for (\S+)", text
    ):
        name = header[header.lastindex or 0]
        return Refusal(place, _with_family(name, f"the header <{name}>"))
    unknown = r"not declared|not been declared|does not name a|not a member|undeclared|unknown type|no \w+ named|no arg"
    if re.search(unknown, text) and (quoted := re.search(r"'([\w:]+)'", text)):
        return Refusal(place, _with_family(quoted[1], quoted[1]))
    return Refusal(place, f"a construct that the host compiler rejects ({text})", log)


def _with_family(name: str, shown: str) -> str:
    return next((f"{family} ({shown})" for pattern, family in _FAMILIES.items() if re.match(pattern, name)), shown)
