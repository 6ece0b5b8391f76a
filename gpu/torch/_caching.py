"""Keeps lowered networks in the disk cache. An entry has kernels and launches, and no weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import __version__
from ..code._cache import cached
from ..networks import _file
from ..networks._code import DTYPES, NetworkCode
from ..networks._description import VERSION
from ._trace import Traced


def cached_code(traced: Traced, device: Any, context: str, lower: Callable[[], NetworkCode]) -> NetworkCode:
    """What `lower` gives for this graph, these versions and this `context`. It is called only on a miss."""
    import torch._inductor.config
    import triton

    graph = traced.graph(device)
    ops = [node.target for node in graph.graph.nodes if isinstance(node.target, torch._ops.OperatorBase)]
    if any(op.namespace not in ("aten", "prims", "higher_order") for op in ops):
        return lower()  # a user's op can change, and keep its name
    code = traced.code
    if any(spec.dtype.name not in DTYPES for spec in (*code.inputs, *code.outputs, *(w.spec for w in code.weights))):
        return lower()  # which is quick, since no kernel takes that type. Nor does a file
    # The key leaves out what only `update` reads, so that a flag which does not reach the graph costs no compile.
    key = [__version__, str(VERSION), torch.__version__, triton.__version__, context]
    key += [repr(replace(code, attributes=(), unused=None)), repr(torch._inductor.config.save_config_portable())]
    key += [part.code for part in graph.modules() if isinstance(part, torch.fx.GraphModule)]
    key += [repr([value.stride() for value in traced.values])]
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    payload = cached("network", [*key, *sources], lambda: (_file.encode([lower()], {}), {}))
    (lowered,), _ = _file.decode(payload, f"the cached form of {code.name}", cached=True)
    return replace(lowered, attributes=code.attributes, unused=code.unused)
