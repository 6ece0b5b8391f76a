"""Builds the kernels of a file whose host code needs a library that is not installed, such as cuBLAS or OpenGL.

The library's header becomes a nearly empty file, and whatever the compiler then rejects is left out, round by round. A
statement gives way to a call of `LEFT_OUT`, so if any was device code after all, the PTX shows it. Host code that uses
what CUDA 13 or the installed PyTorch has changed or removed is left out in the same way.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ._compiler import Diagnostic, missing_header
from ._includes import Unit, line_directive
from ._outline import Statement, blanked, declarations

LEFT_OUT = "vkcuda_left_out"

# Only libraries that are known to be for the host: any other header might have set a macro that a kernel tests.
_HOST_LIBRARY = re.compile(
    r"""
      (cublas|cufft|cusparse|cusolver|cudnn|cutensor|cudla|cufile|cupti|nccl|npp|nvml|nvjpeg|nvToolsExt|nvrtc|nvsci
       |nvmedia|NvInfer|cblas|lapack|fftw|mkl|png|jpeglib|zlib|hdf5|netcdf|d3d|dxgi)\w*\.h(pp)?
    | (curand|cuda_profiler_api|cudaProfiler|mpi|omp|Python|windows|Windows|unistd|conio|SDL|glad|glew)\.h
    | (nvtx3|GL|GLES\d?|EGL|GLFW|GLUT|OpenGL|glad|X11|SDL\d|vulkan|opencv\d?|pybind11|nanobind|numpy|gtest|benchmark
       |sys|torch|ATen|c10)(/[\w\-]+)+\.h(pp)?
    """,
    re.VERBOSE,
)
# Kernels come to lean on the types that such headers bring along.
_BROUGHT_ALONG = {
    "": "#include <cstdint>\n#include <cstdio>\n",
    "cublas|cusparse|cusolver|nccl|torch|ATen|c10": "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n",
    "cublas|cusparse|cusolver|cufft": "#include <cuComplex.h>\n",
    "cufft": "typedef float cufftReal; typedef double cufftDoubleReal;\n"
    "typedef cuComplex cufftComplex; typedef cuDoubleComplex cufftDoubleComplex;\n",
}
_CHANGED_IN_13 = re.compile(
    r'error.*("cudaMemLocation"|"cudaDeviceProp" has no member|"cudaThread\w+" is undefined|\n.*\bcuCtxCreate)'
)
_MARKER = f'extern "C" __host__ __device__ void {LEFT_OUT}();\n'
_TEMPLATE_LAUNCH = re.compile(r"([\w:]+\s*<[^;{}()]*?>)\s*<<<")


def without_library(unit: Unit, error: Diagnostic) -> Unit | None:
    """`unit` with a stand-in for the header that `error` misses, if that belongs to a library for the host."""
    header = missing_header(error.text)
    if header is None or header in unit.headers or not _HOST_LIBRARY.fullmatch(header):
        return None
    text = unit.text if unit.absent else _MARKER + unit.text
    stand_in = "".join(lines for pattern, lines in _BROUGHT_ALONG.items() if re.match(pattern, header))
    return replace(unit, text=text, headers=unit.headers | {header: stand_in}, absent=(*unit.absent, header))


def without_old_api(unit: Unit, log: str, is_extension: bool) -> Unit:
    """`unit`, ready for `without_rejected` if its host code was written for CUDA 12, or maybe for another PyTorch."""
    if unit.absent or not (is_extension or _CHANGED_IN_13.search(log)):
        return unit
    return replace(unit, text=_MARKER + unit.text, absent=("an older API",))


def without_rejected(unit: Unit, errors: Iterable[Diagnostic]) -> Unit | None:
    """`unit` without the statements that have these errors. None if there is none that can go."""
    lines = defaultdict(set)
    for error in errors:
        lines[error.file].add(error.line)

    def prune(text: str) -> str:
        for file in lines:
            before, directive, own = text.partition(line_directive(file))
            if directive:
                return before + directive + _prune(own, lines[file])
        return text

    pruned = replace(unit, text=prune(unit.text), headers={name: prune(text) for name, text in unit.headers.items()})
    return None if pruned == unit else pruned


def _prune(text: str, lines: set[int]) -> str:
    starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text)]
    outline = declarations(text)
    cuts: dict[int, tuple[int, str]] = {}
    for span in (range(starts[line - 1], starts[line]) for line in lines if line < len(starts)):
        for declaration in _meeting(outline, span):
            if not _may_hold_host_code(declaration):
                continue
            for statement in _culprits(declaration, span, in_function=False):
                if statement is not declaration:
                    cuts[statement.start] = statement.end, _stand_in(text[statement.start : statement.end])
                elif not _is_specialization(declaration):
                    cuts[statement.start] = statement.end, ""
    pieces: list[str] = []
    done = 0
    for start, (end, instead) in sorted(cuts.items()):
        if start >= done:
            pieces += text[done:start], instead, blanked(text[start:end])
            done = end
    return "".join(pieces) + text[done:]


def _meeting(statements: list[Statement], span: range) -> list[Statement]:
    return [each for each in statements if each.start < span.stop and each.end > span.start]


def _may_hold_host_code(declaration: Statement) -> bool:
    return "__global__" not in declaration.words


def _is_specialization(declaration: Statement) -> bool:
    """Without one, a kernel would silently get the primary template."""
    return re.match(r"template <.*> (struct|class) [\w: ]+ <", " ".join(declaration.words)) is not None


def _culprits(statement: Statement, span: range, *, in_function: bool) -> list[Statement]:
    """The smallest statements of a function that cover the line. Outside a function, `statement` itself."""
    words = statement.words
    head = words[: words.index("{")] if "{" in words else []
    is_block = "=" not in head[-1:] and (")" in head or (in_function and head[-1:] in ([], ["else"], ["do"], [":"])))
    inner = _meeting(statement.inner, span)
    if not inner or statement.start >= span.start:
        return [statement]
    found = [each for part in inner for each in _culprits(part, span, in_function=in_function or is_block)]
    return found if is_block or not any(each in inner for each in found) else [statement]


def _stand_in(statement: str) -> str:
    """Keeps the templates that a statement launched. If they too are rejected, the next round drops them."""
    kept = "".join(f"(void)&{' '.join(name.split())}; " for name in _TEMPLATE_LAUNCH.findall(statement))
    return f"{{ {LEFT_OUT}(); {kept}}}" if kept or LEFT_OUT not in statement else ""
