"""ONNX's ops as functions of PyTorch's. Importing a file adds its ops to the table."""

from . import _elementwise, _fourier, _indexing, _layers, _recurrent, _resizing, _shapes, _windows  # noqa: F401
from ._sequences import SEQUENCE_OPS
from ._table import NEWEST_OPSET, OLDEST_OPSET, OPS, Refusal, only, refusal_of, torch_type

__all__ = ["NEWEST_OPSET", "OLDEST_OPSET", "OPS", "SEQUENCE_OPS", "Refusal", "only", "refusal_of", "torch_type"]
