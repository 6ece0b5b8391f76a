"""Gives the file of a PyTorch extension the headers and settings that `torch.utils.cpp_extension` would."""

from __future__ import annotations

import importlib.util
import re
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ._compiler import stamp
from ._includes import FALLBACKS, Unit

HEADER = re.compile(r"(torch|ATen|c10|pybind11)/.+|Python\.h")
OPTIONS = ("--expt-relaxed-constexpr", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE")
NO_HALF_OPERATORS = tuple(
    f"-D__CUDA_NO_{name}__"
    for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
)
"""PyTorch's builds define these. Some extensions need them, and others undefine them."""

_API = "torch/csrc/api/include"
_TYPES = """#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuComplex.h>
#include <library_types.h>
"""
# <ATen/cuda/CUDAContext.h> names these types, and a PyTorch for the CPU comes without their libraries.
_LIBRARY_TYPES = {
    "cublas_v2.h": "typedef struct cublasContext* cublasHandle_t; enum cublasStatus_t {};",
    "cublasLt.h": "typedef struct cublasLtContext* cublasLtHandle_t;",
    "cusparse.h": "typedef struct cusparseContext* cusparseHandle_t; enum cusparseStatus_t {};",
    "cusolverDn.h": "typedef struct cusolverDnContext* cusolverDnHandle_t;",
    "cusolver_common.h": "enum cusolverStatus_t {};",
}
# Older extensions give AT_DISPATCH a tensor's type() where PyTorch now wants its scalar_type().
_OLD_DISPATCH = """
#include <ATen/core/DeprecatedTypeProperties.h>
namespace detail {
template <class = void>
at::ScalarType scalar_type(const at::DeprecatedTypeProperties& type) { return type.scalarType(); }
}
"""
# Tensors and PYBIND11_MODULE are all that most files use of <torch/extension.h>, and compile in under half its time.
_SHORT_EXTENSION = """#pragma once
#include <torch/types.h>
#include <iostream>
#include <unordered_map>
struct vkcuda_bindings {
    template <class... _Ts> vkcuda_bindings& def(const _Ts&...) { return *this; }
    const char*& doc();
};
#define PYBIND11_MODULE(name, variable, ...) void vkcuda_bind(vkcuda_bindings& variable)
"""


def find_pytorch(include_dirs: Sequence[Path]) -> Path | None:
    """PyTorch's include folder: one among the user's, else that of the installed package, which is not imported."""
    spec = importlib.util.find_spec("torch")
    installed = [Path(root, "include") for root in (spec and spec.submodule_search_locations) or ()]
    return next((each for each in (*include_dirs, *installed) if (each / _API / "torch/version.h").is_file()), None)


def identity(root: Path | None) -> str:
    """Text that changes when PyTorch is installed, replaced or removed."""
    return stamp(root / _API / "torch/version.h") if root else ""


def folders(root: Path | None) -> list[Path]:
    """The include folders that an extension is built with."""
    return [root, root / _API, Path(sysconfig.get_path("include"))] if root else []


def with_pytorch(unit: Unit, root: Path) -> Unit:
    """`unit` with PyTorch's and Python's headers, and a short <torch/extension.h>."""
    headers = {f"{FALLBACKS}/{name}": f"{_TYPES}{text}\n" for name, text in _LIBRARY_TYPES.items()}
    headers["torch/extension.h"] = _SHORT_EXTENSION
    # The detour through a folder that only PyTorch has reaches the real header.
    headers["ATen/Dispatch.h"] = f"#pragma once\n#include <ATen/core/../Dispatch.h>{_OLD_DISPATCH}"
    return replace(unit, headers=unit.headers | headers, libraries=[*unit.libraries, *folders(root)])


def with_whole_extension(unit: Unit) -> Unit | None:
    """`unit` with the real <torch/extension.h>, if it includes the short one."""
    headers = {name: text for name, text in unit.headers.items() if text != _SHORT_EXTENSION}
    is_used = any("torch/extension.h" in text for text in (unit.text, *headers.values()))
    return replace(unit, headers=headers) if is_used and headers != unit.headers else None
