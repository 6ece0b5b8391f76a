"""The names of the routes, and those that one bridge has."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Route: TypeAlias = Literal["nv", "nvx", "stream", "cpu"]
"""Where a kernel runs: in the Vulkan queue through either of NVIDIA's extensions, on a CUDA stream, or on the host."""

QUEUE_ROUTES = ("nv", "nvx")
ROUTES = (*QUEUE_ROUTES, "stream", "cpu")


class Routes(NamedTuple):
    """`available` are those that a launch may name, and `tried` those tried in turn for one that names none."""

    available: tuple[str, ...]
    tried: tuple[str, ...]
    broken: tuple[tuple[str, str], ...] = ()
    """Those that the device offers and that failed when the bridge was opened, each with the failure."""


def first_line(error: Exception) -> str:
    """A failure on one route, as the reason for taking another."""
    return str(error).partition("\n")[0]
