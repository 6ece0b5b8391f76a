"""Golden files, and pictures of differences."""

from __future__ import annotations

import io
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import ArgumentError
from .._files import replacing
from ._failure import UPDATES_VARIABLE
from ._poison import Mask

_PNG_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SWAP_RED_AND_BLUE = [2, 1, 0, 3]
_LOCK_SECONDS = 600


class Golden:
    """The file for data like `like`. A path that ends in neither .png nor .npy gets the suffix that suits the data."""

    def __init__(self, path: str | os.PathLike[str], like: NDArray[Any], *, is_image: bool, is_bgra: bool) -> None:
        self.path = Path(path)
        self._is_bgra = is_bgra
        self._channels = (*like.shape, 1)[2] if like.ndim in (2, 3) else 0
        fits_png = like.dtype == np.uint8 and self._channels in _PNG_MODES and like.size > 0
        if self.path.suffix.lower() not in (".png", ".npy"):
            self.path = Path(f"{self.path}.{'png' if is_image and fits_png else 'npy'}")
        self._is_png = self.path.suffix.lower() == ".png"
        self._flat = like.ndim == 2
        if self._is_png and not fits_png:
            raise ArgumentError(
                f"a PNG holds height × width × 1 to 4 channels of uint8, not {like.dtype}{list(like.shape)}: use .npy"
            )
        self.actual_path = self.path.with_suffix(f".actual{self.path.suffix}")
        self.diff_path = self.path.with_suffix(".diff.png")

    def load(self) -> NDArray[Any]:
        """The contents, with channels in the data's order. Never unpickles."""
        try:
            if self._is_png:
                return self._load_png()
            with self.path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise ArgumentError(f"the golden file {self.path} cannot be read: {error}") from None

    def save(self, data: NDArray[Any], path: Path) -> None:
        """Write `data` in this file's format."""
        if self._is_png:
            _write(path, _png(data[..., _SWAP_RED_AND_BLUE] if self._is_bgra else data))
            return
        if "float" in data.dtype.name and not issubclass(data.dtype.type, np.floating):
            data = data.astype("f4")  # .npy has no bfloat16 or float8, and float32 holds them exactly
        stream = io.BytesIO()
        np.save(stream, data, allow_pickle=False)
        _write(path, stream.getvalue())

    @contextmanager
    def updating(self, test: str) -> Iterator[str | None]:
        """Gives the first test of this run that updated the file, if any. One such block runs at a time in a run."""
        folder, path = os.environ.get(UPDATES_VARIABLE) or _own_updates().name, os.fsencode(self.path.resolve())
        with closing(sqlite3.connect(Path(folder, "updates"), timeout=_LOCK_SECONDS)) as updates, updates:
            updates.execute("begin immediate")
            updates.execute("create table if not exists updates (path primary key, test)")
            earlier = updates.execute("select test from updates where path = ?", [path]).fetchone()
            yield earlier and os.fsdecode(earlier[0])
            updates.execute("insert or ignore into updates values (?, ?)", [path, os.fsencode(test)])

    def forget_failure(self) -> None:
        """Remove what an earlier mismatch left beside the file."""
        for path in (self.actual_path, self.diff_path):
            with suppress(OSError):
                path.unlink()

    def _load_png(self) -> NDArray[Any]:
        from PIL import Image

        with Image.open(self.path, formats=["PNG"]) as picture:
            # Optimizers store the same pixels with a palette or fewer channels, which converting undoes.
            wanted = picture.convert(_PNG_MODES[self._channels])
            if picture.mode.startswith("I") or wanted.convert("RGBA").tobytes() != picture.convert("RGBA").tobytes():
                raise ValueError(f"its {picture.mode} pixels do not fit {self._channels} channels of 8 bits")
            pixels = np.asarray(wanted)
        pixels = pixels if self._flat else np.atleast_3d(pixels)
        return pixels[..., _SWAP_RED_AND_BLUE] if self._is_bgra else pixels


def draw_difference(path: Path, expected: NDArray[Any], wrong: Mask) -> None:
    """Save the expected picture in dim grey, with wrong pixels in red. Layers and slices go one below another."""
    if wrong.ndim == 2:
        expected, wrong = expected[..., None], wrong[..., None]
    rows = (-1, *wrong.shape[-2:])
    with np.errstate(all="ignore"):
        shades = expected.reshape(rows)[..., :3].real.astype("f8").mean(axis=2)
        shades = np.nan_to_num(shades, posinf=0, neginf=0)
        grey = np.nan_to_num((shades - shades.min()) / (np.ptp(shades) or 1) * 96).astype("u1")
    picture = np.repeat(grey[..., None], 3, axis=2)
    picture[wrong.reshape(rows).any(axis=2)] = (255, 0, 0)
    _write(path, _png(picture))


def _png(pixels: NDArray[Any]) -> bytes:
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(stream, "PNG")
    return stream.getvalue()


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):  # writing the file then fails, and gives the reason
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)


@cache
def _own_updates() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="vkcuda-golden-")
