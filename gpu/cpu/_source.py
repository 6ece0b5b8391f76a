"""What the host's preprocessor is given: the user's files, among the headers and macros that NVRTC would offer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..code._text import decode, read_input
from ..code.cuda._includes import Unit, gather, line_directive
from ..code.cuda._module import ModuleCode
from ..code.cuda._nvrtc import find_nvrtc
from ..code.cuda._shims import HEADERS

TARGET = 80
"""The compute capability that the cpu route presents to a kernel, and that NVRTC checks it for."""

USER_CODE = 'static_assert(true, "the user\'s code begins here");'
"""A line that survives preprocessing and ends the prelude."""

# What include/ has, or the prelude makes unnecessary, in place of NVRTC's headers that need libcu++.
_STANDARD = ("cassert", "cfloat", "climits", "cstddef", "cstdint", "limits", "type_traits", "utility")
_IN_PRELUDE = (
    "builtin_types.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_atomic_functions.h", "device_functions.h",
    "device_launch_parameters.h", "initializer_list", "math_functions.h", "vector_functions.h", "vector_types.h",
)  # fmt: skip
_PORTABLE = ("cuComplex.h", "math_constants.h")


def assemble(code: ModuleCode) -> Unit:
    """The translation unit for `code`, with every header that is not in include/."""
    folder = code.path.parent if code.path else Path.cwd()
    name = str(code.path or code.name)
    first = "".join(f'#include "{header}"\n' for header in _values(code.options, "-include", "--pre-include"))
    unit = gather(first + line_directive(name) + (code.text or ""), name, folder, code.include_dirs)
    lines = [
        *(f"#define {macro} {value}" for macro, value in _predefined(code).items()),
        "#include <vkcuda/prelude.h>",
        *(f"#define {macro} {value}" for macro, value in code.defines.items()),
        *(f"#undef {macro}" for macro in _values(code.options, "-U", "--undefine-macro") if macro.isidentifier()),
        "#include <cassert>",
        USER_CODE,
        unit.text,
    ]
    return replace(unit, text="\n".join(lines), headers=_headers() | unit.headers)


def standard(code: ModuleCode) -> int:
    """The C++ standard that `code` asks for, such as 17."""
    asked = [match[1] for value in _values(code.options, "-std", "--std") if (match := re.search(r"(\d\d)$", value))]
    return int(asked[-1]) if asked else 17


def _values(options: Sequence[str], *names: str) -> Iterator[str]:
    """The value of each option with one of these names."""
    remaining = iter(options)
    for option in remaining:
        if match := re.fullmatch(rf"(?:{'|'.join(names)})[= ]?(.*)", option):
            yield match[1] or next(remaining, "")


def _predefined(code: ModuleCode) -> dict[str, int]:
    major, minor = map(int, re.findall(r"\d+", find_nvrtc().name))
    macros = {"__CUDACC__": 1, "__NVCC__": 1, "__LP64__": 1, "__CUDA_ARCH__": TARGET * 10}
    macros |= {"__CUDA_ARCH_LIST__": TARGET * 10, "__CUDACC_VER_MAJOR__": major, "__CUDACC_VER_MINOR__": minor}
    return macros | ({"__CUDACC_RTC__": 1} if code.compiler != "nvcc" else {})


def _headers() -> dict[str, str]:
    headers = {name: text for name, text in HEADERS.items() if name not in _STANDARD and "<cuda/std/" not in text}
    headers |= dict.fromkeys(_IN_PRELUDE, "")
    for name in (*_STANDARD, "cmath", "initializer_list"):
        headers[f"cuda/std/{name}"] = f"#include <{name}>\nnamespace cuda::std {{ using namespace ::std; }}\n"
    for folder in reversed(find_nvrtc().include_dirs):
        headers |= {name: decode(read_input(folder / name)) for name in _PORTABLE if (folder / name).is_file()}
    return headers
