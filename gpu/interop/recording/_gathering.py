"""Each bridge's copy of the shader that builds an indirect command from counts in buffers."""

from __future__ import annotations

from pathlib import Path
from weakref import WeakKeyDictionary

from ... import vk
from ..._lifetime import creation
from ..order._tracker import Tracker

_made: WeakKeyDictionary[Tracker, vk.ComputePipeline] = WeakKeyDictionary()


@creation
def gatherer(tracker: Tracker) -> vk.ComputePipeline:
    """Made on first use, and closed with the bridge."""
    if tracker not in _made:
        shader = tracker.queues.device.shader(Path(vk.__file__).with_name("counts.spv"), label="counts")
        tracker.record.own(shader)
        _made[tracker] = shader
    return _made[tracker]
