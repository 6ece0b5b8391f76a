"""ONNX models as networks. Importing this imports ONNX and PyTorch, which the `onnx` extra installs."""

from importlib.util import find_spec as _find_spec

for _name in ("onnx", "torch"):
    if _find_spec(_name) is None:
        raise ModuleNotFoundError(f"gpu.onnx needs the package {_name}: pip install 'vkcuda[onnx]'", name=_name)

from ._compile import compile, export  # noqa: E402

__all__ = ["compile", "export"]
