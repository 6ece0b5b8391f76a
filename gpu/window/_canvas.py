"""Opening one of rendercanvas's canvases, or saying why there can be none."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any
from weakref import WeakSet

from .._errors import ArgumentError, UnavailableError, show
from ._placing import Size

_WITHOUT_A_DISPLAY = (
    "Run this on a desktop, under `ssh -X`, or in a notebook with the `notebook` extra (pip install "
    "'rendercanvas[notebook]'). To run it unseen, set RENDERCANVAS_BACKEND=offscreen; to keep a frame, use "
    "bridge.image(data).save(path)"
)
_open: WeakSet[Any] = WeakSet()


def open_canvas(backend: str | None, title: str, size: Size) -> Any:
    """A canvas whose `parts` are closed just before its native window goes, whoever closes it."""
    module = _load(backend)
    # Qt's and wx's windows only wrap the canvas, and hide its closing. rendercanvas picks them where they are in use.
    if issubclass(module.RenderCanvas, import_module("rendercanvas.base").WrapperRenderCanvas):
        if backend:
            raise ArgumentError(f"a Window cannot use the {backend} backend: use 'glfw', which works beside it")
        module = _load("glfw")
    if module.RenderCanvas.__module__ == "rendercanvas.glfw":
        _start_glfw(module.glfw)
    canvas = _extended(module.RenderCanvas)(size=size, title=title)
    _open.add(canvas)
    if hasattr(canvas, "_repr_mimebundle_"):
        import_module("IPython.display").display(canvas)
    return canvas


@atexit.register
def _close_all() -> None:
    """Close the windows before GLFW's own exit hook runs, which would take the display from under their swapchains."""
    for canvas in list(_open):
        if canvas.opened_by == os.getpid():
            canvas.close()


def _load(backend: str | None) -> ModuleType:
    if backend is not None and not (isinstance(backend, str) and backend.isidentifier()):
        raise ArgumentError(f"backend names one of rendercanvas's, such as 'glfw' or 'offscreen', not {show(backend)}")
    name = f"rendercanvas.{backend or 'auto'}"
    try:
        module = import_module(name)
    except ImportError as error:
        if backend and error.name == name:
            raise ArgumentError(f"rendercanvas has no backend {backend!r}: try 'glfw' or 'offscreen'") from None
        cause = str(error).partition("\n")[0].rstrip(".")
        remedy = "pip install rendercanvas glfw; for a notebook, pip install 'rendercanvas[notebook]'"
        raise UnavailableError(f"a window needs the `window` or `notebook` extra ({cause}): {remedy}") from None
    if not hasattr(module, "RenderCanvas"):
        raise ArgumentError(f"rendercanvas has no backend {backend!r}: try 'glfw' or 'offscreen'")
    return module.module if name == "rendercanvas.auto" else module


def _start_glfw(glfw: Any) -> None:
    """Raise if GLFW cannot start. rendercanvas would go on regardless, and GLFW would abort the process."""
    with warnings.catch_warnings(action="ignore"):
        started = glfw.init()
    if not started:
        cause = (glfw.get_error()[1] or b"GLFW did not start").decode(errors="replace")
        raise UnavailableError(f"there is no display to open a window on ({cause}). {_WITHOUT_A_DISPLAY}")


def _keeping_interrupts(call: Callable[..., object], *arguments: object) -> None:
    """Make a call in which C may call back into Python, and raise any Ctrl-C or `sys.exit` that a callback met.

    An exception cannot pass through C, so Python hands it to `sys.unraisablehook` and carries on.
    """
    lost: list[Any] = []
    usual, gets_signals = sys.unraisablehook, threading.current_thread() is threading.main_thread()
    try:
        if gets_signals:
            sys.unraisablehook = lost.append
        call(*arguments)
    finally:
        if gets_signals:
            sys.unraisablehook = usual
        while lost:
            if isinstance(lost[0].exc_value, KeyboardInterrupt | SystemExit):
                raise lost.pop(0).exc_value
            usual(lost.pop(0))


@cache
def _extended(base: type) -> type:
    class Canvas(base):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            self.parts, self.opened_by = ExitStack(), os.getpid()
            self.is_visible, self.needs_drawing = True, False
            super().__init__(**options)

        def request_draw(self, draw_function: Any = None) -> None:
            self.needs_drawing = True
            super().request_draw(draw_function)

        def set_logical_size(self, width: float, height: float) -> None:
            _keeping_interrupts(super().set_logical_size, width, height)
            if hasattr(self, "_repr_mimebundle_"):  # a browser's answer is not heard until the cell has ended
                self._size_info.set_physical_size(width, height, 1.0)

        def _rc_gui_poll(self) -> None:
            _keeping_interrupts(super()._rc_gui_poll)

        def _set_visible(self, visible: bool) -> None:
            self.is_visible = self.needs_drawing = visible
            super()._set_visible(visible)

        def _rc_close(self) -> None:
            try:
                self.parts.close()
            finally:
                super()._rc_close()

    return Canvas
