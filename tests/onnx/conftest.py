from importlib.util import find_spec

import pytest

from tests.support import standin

if standin.active() or not all(map(find_spec, ("onnx", "onnxruntime", "torch"))):  # PyTorch cannot use the stand-in
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def _exact_convolutions():
    """PyTorch allows TensorFloat-32 in convolutions by default, and onnxruntime on the CPU has none."""
    import torch

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
