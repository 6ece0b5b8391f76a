"""From steps to Vulkan commands."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ...work import _actions
from ...work._steps import Action, Step
from ..driver._api import Raw, new
from ..driver._core import Core
from ..queues._barriers import Command
from . import _compute, _transfer_commands
from ._compute import Encoder

_ENCODERS: dict[type, Callable[[Core, Any], Encoder]] = {
    _actions.RoutedLaunch: _compute.encode_launch,
    _actions.Prepared: lambda _, action: action.encode,
    _actions.Copy: _transfer_commands.encode_copy,
    _actions.Blit: _transfer_commands.encode_blit,
    _actions.Fill: _transfer_commands.encode_fill,
    _actions.Update: _transfer_commands.encode_update,
    _actions.Clear: _transfer_commands.encode_clear,
    _actions.Initialize: _transfer_commands.encode_initialize,
    _actions.FullBarrier: _transfer_commands.encode_full_barrier,
}


def commands_for(core: Core, steps: Iterable[Step]) -> list[Command]:
    """One command for each step. Debuggers and validation messages show their labels."""
    encoders: dict[Action, Encoder] = {}  # many steps share an action
    commands = []
    for action, _, data, _, _, label, _ in steps:
        encode = encoders.get(action)
        if encode is None:
            encode = encoders[action] = _ENCODERS[type(action)](core, action)
        commands.append((_labelled(core, encode, label) if label and core.debug_utils else encode, data))
    return commands


def _labelled(core: Core, encode: Encoder, label: str) -> Encoder:
    info = new("VkDebugUtilsLabelEXT", pLabelName=str(label))

    def labelled(cmd: Raw, block: bytes) -> None:
        core.fn.vkCmdBeginDebugUtilsLabelEXT(cmd, info)
        encode(cmd, block)
        core.fn.vkCmdEndDebugUtilsLabelEXT(cmd)

    return labelled
