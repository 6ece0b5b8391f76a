"""PyTorch on a bridge: networks in the queue, and tensors in shared memory. Importing this imports PyTorch."""

from ._compile import compile
from ._pool import buffer, pool
from ._shipping import export
from ._tensors import tensor
from .training._compile import compile_training, export_training

__all__ = ["buffer", "compile", "compile_training", "export", "export_training", "pool", "tensor"]
