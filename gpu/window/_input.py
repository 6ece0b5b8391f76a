"""The mouse and the keyboard, from a stream of events to what a frame wants to know."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._placing import Size, fit

EVENTS = ("pointer_down", "pointer_up", "pointer_move", "pointer_leave", "wheel", "key_down", "key_up")

_BUTTONS = {1: "left", 2: "right", 3: "middle"}
_NOTCH = -100
_MOST_PRESSES = 256


@dataclass(frozen=True)
class Input:
    """The mouse and the keyboard. Made by `Window.poll`.

    Buttons are "left", "middle" and "right". Keys are named as in a browser, with letters in lower case: "w", " ",
    "Escape", "ArrowUp", "Shift".
    """

    mouse: tuple[float, float] | None
    """The pointer's x and y in the pixels of the last picture, or None when it is not over that."""
    drag: tuple[float, float]
    """How far the pointer has moved with a button held since the last poll, in the window's pixels, right and down."""
    wheel: float
    """The notches that the wheel has turned since the last poll. Up is positive."""
    held: frozenset[str]
    """The keys and buttons that are down."""
    pressed: tuple[str, ...]
    """The keys and buttons that have gone down since the last poll, in order."""


class Listener:
    """Collects rendercanvas's events until they are taken."""

    def __init__(self) -> None:
        self._at: tuple[float, float] | None = None
        self._drag, self._wheel = (0.0, 0.0), 0.0
        self._keys: set[str] = set()
        self._buttons: set[str] = set()
        self._pressed: deque[str] = deque(maxlen=_MOST_PRESSES)

    def hear(self, event: Mapping[str, Any]) -> None:
        """Take in one of `EVENTS`."""
        kind = event["event_type"]
        if kind.startswith("key"):
            key = event["key"].lower() if len(event["key"]) == 1 else event["key"]
            if kind == "key_up":
                self._keys.discard(key)
            elif key not in self._keys:
                self._keys.add(key)
                self._pressed.append(key)
        elif kind == "wheel":
            self._wheel += event["dy"] / _NOTCH
        elif kind == "pointer_leave":
            self._at = self._at if self._buttons else None
        else:
            before, self._at = self._at, (event["x"], event["y"])
            if before and self._buttons:
                self._drag = self._drag[0] + event["x"] - before[0], self._drag[1] + event["y"] - before[1]
            self._buttons = {_BUTTONS[button] for button in event["buttons"] if button in _BUTTONS}
            if kind == "pointer_down" and event["button"] in _BUTTONS:
                self._pressed.append(_BUTTONS[event["button"]])

    def take(self, picture: Size | None, window: tuple[float, float]) -> Input:
        """What has happened since the last time."""
        mouse = None
        if self._at and picture:
            left, top, width, height = fit(picture, window)
            x, y = (self._at[0] - left) / width, (self._at[1] - top) / height
            mouse = (x * picture[0], y * picture[1]) if 0 <= x < 1 and 0 <= y < 1 else None
        taken = Input(mouse, self._drag, self._wheel, frozenset(self._keys | self._buttons), tuple(self._pressed))
        self._drag, self._wheel = (0.0, 0.0), 0.0
        self._pressed.clear()
        return taken
