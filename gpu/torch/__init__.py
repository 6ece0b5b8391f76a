"""PyTorch on a bridge: networks in the queue, and tensors in shared memory. Importing this imports PyTorch."""

from ._compile import compile
from ._pool import buffer, pool
from ._shipping import export
from ._tensors import tensor

__all__ = ["buffer", "compile", "export", "pool", "tensor"]
