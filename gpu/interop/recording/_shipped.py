"""Each bridge's copies of the shaders that this package ships compiled."""

from __future__ import annotations

from pathlib import Path
from weakref import WeakKeyDictionary

from ..._lifetime import creation
from ...vk import ComputePipeline
from ..order._tracker import Tracker

_PACKAGE = Path(__file__).parents[2]
_made: WeakKeyDictionary[Tracker, dict[str, ComputePipeline]] = WeakKeyDictionary()


@creation
def shipped_shader(tracker: Tracker, path: str) -> ComputePipeline:
    """The one at `path` in the package. It is made on first use, and closed with the bridge."""
    made = _made.setdefault(tracker, {})
    if path not in made:
        shader = tracker.queues.device.shader(_PACKAGE / path, label=Path(path).stem)
        tracker.record.own(shader)
        made[path] = shader
    return made[path]
