"""Where a picture stands in a window."""

from __future__ import annotations

from typing import TypeAlias

Size: TypeAlias = tuple[int, int]
"""A width and a height."""

_COMFORTABLE, _LARGEST = 512, (1600, 900)


def fit(picture: Size, window: tuple[float, float]) -> tuple[int, int, int, int]:
    """The left, top, width and height of the picture at its largest, in the middle of the window."""
    scale = min(window[0] / picture[0], window[1] / picture[1])
    width, height = (max(round(side * scale), 1) for side in picture)
    return int(window[0] - width) // 2, int(window[1] - height) // 2, width, height


def window_for(picture: Size) -> Size:
    """A good size for a window: the picture's, or a multiple of a small one's, within what most screens hold."""
    zoom = -(-_COMFORTABLE // max(picture))
    width, height = picture[0] * zoom, picture[1] * zoom
    if width > _LARGEST[0] or height > _LARGEST[1]:
        width, height = fit(picture, _LARGEST)[2:]
    return max(width, _COMFORTABLE // 4), max(height, _COMFORTABLE // 4)
