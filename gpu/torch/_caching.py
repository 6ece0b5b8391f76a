"""Keeps lowered networks in the disk cache. An entry has kernels and launches, and no weights."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..code._cache import cached
from ..networks import _file
from ..networks._code import NetworkCode
from ._trace import Traced


def cached_code(traced: Traced, device: Any, context: str, lower: Callable[[], NetworkCode]) -> NetworkCode:
    """What `lower` gives for this graph, these versions and this `context`. It is called only on a miss."""
    import triton

    graph = traced.graph(device)
    ops = [node.target for node in graph.graph.nodes if isinstance(node.target, torch._ops.OperatorBase)]
    if any(op.namespace not in ("aten", "prims", "higher_order") for op in ops):
        return lower()  # a user's op can change, and keep its name
    key = [__version__, str(_file.VERSION), torch.__version__, triton.__version__, context, repr(traced.code)]
    key += [part.code for part in graph.modules() if isinstance(part, torch.fx.GraphModule)]
    key += [repr([value.stride() for value in traced.values])]
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    payload = cached("network", [*key, *sources], lambda: (_file.encode(lower(), {}), {}))
    return _file.decode(payload, f"the cached form of {traced.code.name}", cached=True)[0]
