"""Vulkan and CUDA on the same memory."""

from ._errors import *  # noqa: F403
from ._handles import HandleKind as HandleKind
from ._lifetime import live_objects as live_objects
from .code._packed import param as param
