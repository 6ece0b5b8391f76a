"""`Bridge.network`: reads a file, and takes the kernels that suit the bridge's GPU."""

from __future__ import annotations

import os

from ..._errors import UnsupportedError
from ...networks import _file
from ...networks._weights import gather
from ..memory._pool import Pool
from ._network import Network, target_of


def load_network(pool: Pool, path: str | os.PathLike[str], label: str | None) -> Network:
    """All is checked before a driver is given any of it."""
    builds, weights = _file.load(path)
    builds, target = sorted(builds, key=lambda code: code.target), target_of(pool)
    fitting = builds[:1] if pool.tracker.side.on_host else [code for code in builds if code.runs_on(target or 0)]
    if not fitting:
        raise UnsupportedError(
            f"{os.fspath(path)!r} holds kernels for {', '.join(f'sm_{code.target}' for code in builds)}, and "
            f"{pool.tracker.queues.device.info.name} is sm_{target}: compile and save the network on such a GPU, or "
            "write it with gpu.torch.export"
        )
    network = Network(pool, fitting[-1], gather(fitting[-1], weights), None, label)
    network._way(None)  # so that what the route cannot run is refused now
    return network
