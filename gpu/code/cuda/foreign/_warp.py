"""Warp's kernels. Warp generates one kernel's C++, which is then compiled like any other.

So Warp needs no driver, the code suits the driver that is installed, and the sanitizer gets an unoptimised build.
The generator is no public interface of Warp's; this follows version 1.20.
"""

from __future__ import annotations

import ast
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import warp

from ...._errors import ArgumentError, UnsupportedError, show
from .._module import ModuleCode
from ..binaries._contents import Entry, Parameter
from ..binaries._types import CType
from ..kernels._binary import Hints
from ..kernels._packer import Packer
from ._python import FlatKernel, PythonKernel, Specialised, check_sizes
from ._warp_arguments import IN_WARP, Member, infer_type, member

_VERSION = "1.20"
_BACKWARD = "backward"
_DEFAULT_BLOCK = 256
_HOME = Path(warp.__file__).parent
# Warp's own flags. Without MathDx, whose code comes as a library to link, tiles use Warp's plain C++.
_FLAGS = (
    f"-I{_HOME / 'native'}", "-DNDEBUG", "-DWP_ENABLE_MATHDX=0", "--device-as-default-execution-space",
    "--extra-device-vectorization", "--diag-suppress=177,550",
)  # fmt: skip
_BY_ID = re.compile(r"\bwp::(?:tile_)?((mesh|volume|bvh|hash_grid)_\w+)(?<!_t)\s*[(<]")
_CLASSES = {"mesh": "Mesh", "volume": "Volume", "bvh": "Bvh", "hash_grid": "HashGrid"}


class WarpKernel(PythonKernel):
    """Takes Warp's `dim` for the grid, and its `block_dim` for the block."""

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.func)
        if not hasattr(kernel, "uses_warp_entry_point_abi"):
            raise UnsupportedError(f"Warp {warp.__version__} is too old: pip install 'vkcuda[warp]' brings {_VERSION}")
        self._kernel = kernel
        self._names = [argument.label for argument in kernel.adj.args]
        options = kernel.module.options | kernel.options
        if not kernel.uses_warp_entry_point_abi:
            raise UnsupportedError(f"{self.name} has an entry_point_abi of its own, which only its runtime can launch")
        if options["deterministic"] != warp.DeterministicMode.NOT_GUARANTEED:
            raise UnsupportedError(f"{self.name} is in a deterministic mode, which needs Warp's launcher: {IN_WARP}")
        self.kernel_names += (_BACKWARD,) * (options["enable_backward"] and self.name != _BACKWARD)

    def specialise(self, name: str, grid: Any, block: Any, args: tuple[Any, ...]) -> Specialised:
        backward, kernel = name != self.name, self._kernel
        names = self._names + [f"adj_{each}" for each in self._names if backward]
        self.check_count(names, args)
        block = _DEFAULT_BLOCK if block is None else block
        if not (_is_count(block) and 0 < block <= 1024):
            raise ArgumentError(f"the block of {self.name} is Warp's block_dim, 1 to 1024 or None, not {show(block)}")
        if kernel.is_generic:
            given = zip(kernel.adj.args, args, strict=False)
            types = [infer_type(self, each.label, each.type, value) for each, value in given]
            with self.compiling("Warp"):
                kernel = kernel.add_overload(types)
        code, members = self.once((kernel, backward, block), lambda: self._generate(kernel, names, int(block)))
        bounds, threads = self._bounds(grid, kernel)
        values: list[object] = [bounds]
        for position, (each, value) in enumerate(zip(members, args, strict=True)):
            # A number's adjoint goes nowhere, so None serves for it, as it does in Warp.
            values += each.zeros() if value is None and position >= len(self._names) else each.values(value)
        # A grid-stride loop covers what the largest grid does not. With no threads, one block finds nothing to do.
        return Specialised(code, min(max(-(-threads // int(block)), 1), (1 << 31) - 1), int(block), tuple(values))

    def _bounds(self, dim: Any, kernel: Any) -> tuple[bytes, int]:
        """Warp's `launch_bounds_t`, and the number of threads. Sizes that `wp.tid()` does not return share an index."""
        sizes = tuple(dim) if isinstance(dim, Sequence) or np.ndim(dim) == 1 else (dim,)
        if not (1 <= len(sizes) <= 4 and all(_is_count(size) and 0 <= size < 1 << 31 for size in sizes)):
            raise ArgumentError(
                f"the grid of {self.name} is Warp's dim, 1 to 4 integers from 0 to 2**31 - 1, not {show(dim)}. For a "
                "number that changes, launch the most and pass that number as a gpu.param that the kernel tests"
            )
        sizes, count = tuple(map(int, sizes)), kernel.adj.kernel_dim
        threads = math.prod(sizes)
        if threads >= 1 << (63 if kernel.grid_stride else 31):
            raise ArgumentError(f"the dim {sizes} of {self.name} has too many threads for one launch: split it")
        shape = (*sizes, 1, 1, 1)[:count]
        return struct.pack(f"{count}IQQ", *shape, threads, math.prod(sizes[count:])), threads

    def _generate(self, kernel: Any, names: list[str], block: int) -> tuple[ModuleCode, list[Member]]:
        backward = len(names) > len(self._names)
        types = [argument.type for argument in kernel.adj.args] * (1 + backward)
        members = [member(kind, label, self.name) for kind, label in zip(types, names, strict=True)]
        with self.compiling("Warp"):
            source, symbol, shared_bytes, options = _source(kernel, block, backward)
        if used := _BY_ID.search(source):
            raise UnsupportedError(
                f"{self.name} calls wp.{used[1]}, and the id of a wp.{_CLASSES[used[2]]} leads to pointers that hold "
                f"only on Warp's own device: {IN_WARP}"
            )
        bounds_size = struct.calcsize(f"{kernel.adj.kernel_dim}IQQ")

        name = f"{self.name}.{_BACKWARD}" if backward else self.name

        def make_kernel(entry: Entry) -> FlatKernel:
            check_sizes(entry, [bounds_size, *(each.size for each in members)], "Warp", _VERSION)
            packers = [Packer(Parameter(0, bounds_size, CType("dim", "struct")), f"the dim of {self.name}")]
            for each, parameter in zip(members, entry.parameters[1:], strict=True):
                packers += each.packers(parameter.offset)
            return FlatKernel(entry, name, packers, shared_bytes)

        flags = [*_FLAGS, *(f"-I{folder}" for folder in options["extra_cuda_include_dirs"])]
        flags += ["--use_fast_math"] * options["fast_math"] + ["--fmad=false"] * (not options["fuse_fp"])
        files = {ast.literal_eval(name) for name in set(re.findall(r'^#line \d+ (".*")$', source, re.MULTILINE))}
        own = sorted(file for file in files if not Path(file).is_relative_to(_HOME / "_src"))
        hints = Hints(default=symbol, make_kernel=make_kernel, files=tuple(own))
        # The cache does not see Warp's headers, so the text names their version.
        source += f"// Warp {warp.__version__}\n"
        code = ModuleCode(self.name, "source", source, b"", Path(self.file), (*flags,), compiler="nvrtc", hints=hints)
        return code, members


def _source(kernel: Any, block: int, backward: bool) -> tuple[str, str, int, dict[str, Any]]:
    """The C++ of one kernel without the rest of its module, its symbol, its tiles' bytes, and the module's options."""
    from warp._src import codegen, context

    options = kernel.module.resolve_options(warp.config, block) | {
        "output_arch": None,  # which keeps MathDx out
        "enable_backward": backward,
        "lineinfo": True,
        "line_directives": True,
    }
    with context._codegen_lock:
        builder = context.ModuleBuilder(kernel.module, options, context.ModuleHasher([kernel], options), target="cuda")
        symbol = (codegen.cuda_kernel_backward_name if backward else codegen.cuda_kernel_forward_name)(kernel)
        source = builder.codegen("cuda")
        # Otherwise a module that holds both directions would have two kernels, and callers expect one.
        for other in {codegen.cuda_kernel_forward_name(kernel), codegen.cuda_kernel_backward_name(kernel)} - {symbol}:
            source = re.sub(rf'extern "C" .*__global__ void .*{other}\(', f"static __device__ void {other}(", source)
        shared_bytes, hashed = builder.build_meta()[f"{symbol}_smem_bytes"], kernel.get_mangled_name()
    # Warp's hash changes with any global variable that has the name of a local one, which would defeat the cache.
    return source.replace(hashed, kernel.key), symbol.replace(hashed, kernel.key), shared_bytes, options


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
