"""One signature of a Numba-CUDA kernel as one piece of PTX, with no driver. It uses private parts of version 0.30."""

from __future__ import annotations

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from numba import cuda
from numba.cuda import compiler, dispatcher
from numba.cuda.cudadrv import nvrtc
from numba.cuda.cudadrv.linkable_code import LTOIR, CUSource, LinkableCode

from ...._errors import UnsupportedError
from .._module import ModuleCode
from ..binaries._contents import newest_isa
from ..binaries._ptx import clean
from ..binaries._ptx_edits import unresolved_calls, with_version
from ..kernels._binary import Hints
from ._python import python_files

IN_NUMBA = "launch it with Numba inside on_cuda()"

_HOME = Path(cuda.__file__).parent
# Numba takes these two from CUDA's device runtime, which comes as machine code only.
_GRID_SYNC = """
#include <cooperative_groups.h>
extern "C" __device__ unsigned long long cudaCGGetIntrinsicHandle(cudaCGScope) { return 0; }
extern "C" __device__ cudaError_t cudaCGSynchronize(unsigned long long, unsigned int) {
    cooperative_groups::this_grid().sync();
    return cudaSuccess;
}
"""


def compile_kernel(kernel: Any, signature: tuple[Any, ...], target: int, driver_version: int | None) -> ModuleCode:
    """Blocks; raises whatever Numba does."""
    name, options, cc = kernel.py_func.__name__, kernel.targetoptions, divmod(target, 10)
    settings = {key: options[key] for key in ("fastmath", "opt", "launch_bounds") if key in options}
    # Numba asks the driver which GPU a device function is for, even when it has been told the kernel's.
    device = mock.patch.object(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=cc))
    with compiler.global_compiler_lock, device:
        library, _ = compiler._compile_pyfunc_with_fixup(
            kernel.py_func, signature, debug=False, lineinfo=True, device=False, abi="numba", cc=cc, **settings
        )
        if library.referenced_objects:
            raise UnsupportedError(
                f"{name} captures a device array, whose address would be compiled into it: pass a buffer as an argument"
            )
        ptx = library.get_asm_str(cc)
        if missing := set.union(*unresolved_calls(clean(ptx))):
            pieces = [*library._linking_files, *(options.get("link") or ())]
            pieces += [CUSource(_GRID_SYNC, "grid_sync.cu")] * ("cudaCGSynchronize" in missing)
            pieces += [str(_HOME / "reshape_funcs.cu")] * any(map(missing.__contains__, dispatcher.reshape_funcs))
            # The linker wants one way of merging this flag, and Numba's is not NVRTC's.
            library.llvm_strs[:] = [
                re.sub(r'i32 2(, !"Debug Info Version")', r"i32 1\1", ir) for ir in library.llvm_strs
            ]
            ptx = _linked(name, library.get_ltoir(cc), pieces, target)
    # A compiler labels PTX with its own version, whatever it uses. The driver then judges whether the label is true.
    label = re.search(r"\.version (\d+)\.(\d+)", ptx)
    if driver_version and label and (int(label[1]), int(label[2])) > (newest := newest_isa(driver_version)):
        ptx = with_version(ptx, newest)
    limit = [f"-maxrregcount={options['max_registers']}"] if options.get("max_registers") else []
    return ModuleCode(name, "ptx", ptx, options=(*limit,), hints=Hints(files=python_files(ptx, _HOME)))


def _linked(name: str, kernel: bytes, pieces: list[Any], target: int) -> str:
    """The kernel with the C++ that it calls, as Numba's float16 arithmetic does."""
    from cuda.bindings import nvjitlink

    inputs = [kernel]
    for piece in map(LinkableCode.from_path_or_obj, pieces):
        # Numba's own callbacks only warn of code that is linked without LTO.
        callback = piece.setup_callback and not piece.setup_callback.__module__.startswith("numba.")
        if callback or not isinstance(piece, CUSource | LTOIR):
            raise UnsupportedError(
                f"{name} is linked with {piece.name}, and only CUDA C++ or LTO-IR with no callback can be: {IN_NUMBA}"
            )
        if isinstance(piece, CUSource):
            inputs.append(nvrtc.compile(piece.data, piece.name, divmod(target, 10), ltoir=True)[0].code)
        else:
            inputs.append(piece.data)
    flags = [f"-arch=sm_{target}", "-lto", "-ptx", "-lineinfo"]
    linker = nvjitlink.create(len(flags), flags)
    try:
        for data in inputs:
            nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, data, len(data), name)
        nvjitlink.complete(linker)
        nvjitlink.get_linked_ptx(linker, ptx := bytearray(nvjitlink.get_linked_ptx_size(linker)))
    except nvjitlink.nvJitLinkError as error:
        nvjitlink.get_error_log(linker, log := bytearray(nvjitlink.get_error_log_size(linker)))
        raise RuntimeError(log.rstrip(b"\0").decode(errors="replace")) from error
    finally:
        nvjitlink.destroy(linker)
    return ptx.rstrip(b"\0").decode(errors="replace")
