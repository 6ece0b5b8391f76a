"""Testing kernels and shaders: checked buffers, comparisons and timing. None of these needs pytest.

Names load on first use, because pytest imports this package, for its plugin, in every project where it is installed.
"""

import typing as _typing
from importlib import import_module as _import_module

if _typing.TYPE_CHECKING:
    from ._checked import CheckedBridge
    from ._close import assert_close
    from ._failure import CheckError
    from ._measure import Timing, measure

_HOMES = {
    "CheckError": "._failure",
    "CheckedBridge": "._checked",
    "Timing": "._measure",
    "assert_close": "._close",
    "measure": "._measure",
}

__all__ = ["CheckError", "CheckedBridge", "Timing", "assert_close", "measure"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
