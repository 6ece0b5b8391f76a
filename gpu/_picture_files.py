"""Picture files. Pillow reads and writes them, except for PNGs with 16-bit colour, which it would cut to 8 bits."""

from __future__ import annotations

import io
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError, show
from ._files import replacing

_DEEP_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")
"""The formats that can hold 16 bits a channel, by Pillow's names."""
_ORIENTATION, _BITS_PER_SAMPLE = 0x112, 0x102
_LUMA = (0.299, 0.587, 0.114)


def is_file(data: object) -> bool:
    """Whether this is for `read_file`: a path, or a picture that Pillow has opened."""
    return isinstance(data, str | os.PathLike) or type(data).__module__.startswith("PIL.")


def read_file(source: Any, channels: int | None = None, *, as_bytes: bool = False) -> NDArray[Any]:
    """A picture, the right way up, with all its bits, or with 16 cut to 8 if it is wanted `as_bytes`.

    With one channel it is grey, and otherwise RGBA. If `channels` is None, only grey of over 8 bits stays grey.
    """
    import png
    from PIL import Image

    try:
        if isinstance(source, Image.Image):
            pixels = _decode(source, channels)
        else:
            with Image.open(source) as picture:
                deep = not as_bytes and _has_deep_colour(picture)
                pixels = _decode_deep_colour(picture, channels) if deep else _decode(picture, channels)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError, png.Error, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ArgumentError(f"cannot read {str(source)!r} as a picture: {cause}") from None
    return (pixels >> 8).astype(np.uint8) if as_bytes and pixels.dtype == np.uint16 else pixels


def holds_16_bits(path: str | os.PathLike[str]) -> bool:
    """Whether the format that a path's suffix names can hold 16 bits a channel."""
    return _format_of(path) in _DEEP_FORMATS


def write_file(path: str | os.PathLike[str], pixels: NDArray[Any]) -> None:
    """Save grey, RGB or RGBA pixels of 8 or 16 bits, in the format that the suffix names."""
    format = _format_of(path)
    try:
        content = encode(pixels[..., :3] if format == "JPEG" and pixels.ndim == 3 else pixels, format)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot write {str(path)!r}: {error}") from None
    with replacing(path) as file:
        file.write(content)


def encode(pixels: NDArray[Any], format: str) -> bytes:
    """The bytes of a file in one of Pillow's formats."""
    import png
    from PIL import Image

    file = io.BytesIO()
    if pixels.dtype == np.uint8 or pixels.ndim == 2:
        Image.fromarray(pixels).save(file, format)
    elif format == "PNG":
        height, width, channels = pixels.shape
        writer = png.Writer(width, height, greyscale=False, alpha=channels == 4, bitdepth=16)
        writer.write_packed(file, (row.tobytes() for row in pixels.astype(">u2")))
    else:
        raise ValueError("16-bit colour is written only as .png. For 8 bits, save bridge.image(image, format='rgba8')")
    return file.getvalue()


def _format_of(path: str | os.PathLike[str]) -> str:
    from PIL import Image

    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a picture is saved under a path, not {show(path)}")
    format = Image.registered_extensions().get(Path(path).suffix.lower(), "")
    if format not in Image.SAVE:
        raise ArgumentError(f"the name {str(path)!r} must end in a picture's suffix, such as .png, .jpg or .webp")
    return format


def _decode(picture: Any, channels: int | None) -> NDArray[Any]:
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(picture)
    if not picture.mode.startswith(("I", "F")):
        return np.asarray(upright.convert("L" if channels == 1 else "RGBA"))
    # Pillow widens the 16 bits of a PGM file to 32, and its older versions those of a PNG too.
    has_16_bits = picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format in ("PNG", "PPM"))
    grey = np.asarray(upright, np.uint16 if has_16_bits else None)
    return grey if channels in (None, 1) else _as_rgba(grey[..., None], picture)


def _has_deep_colour(picture: Any) -> bool:
    """Whether a file that Pillow has opened, and not yet loaded, has more bits than Pillow would give."""
    if picture.mode.startswith(("I", "F")) or not picture.tile:
        return False
    if picture.format == "TIFF":
        return bool(np.max(picture.tag_v2.get(_BITS_PER_SAMPLE, 1)) > 8)
    decoder, _, _, arguments = picture.tile[0]
    if picture.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255  # the last argument is the value of white
    return picture.format in ("PNG", "SGI") and "16" in f"{decoder} {arguments}"


def _decode_deep_colour(picture: Any, channels: int | None) -> NDArray[Any]:
    import png
    from PIL import Image, ImageOps

    if picture.format != "PNG":
        raise ValueError("16-bit colour is read only from PNG files. Convert it, or take 8 bits with format='rgba8'")
    picture.fp.seek(0)
    width, height, rows, _ = png.Reader(bytes=picture.fp.read()).read()
    stored = np.array(list(rows), np.uint16).reshape(height, width, -1)
    planes = [Image.fromarray(plane) for plane in np.moveaxis(stored, -1, 0)]
    for plane in planes:
        plane.getexif()[_ORIENTATION] = picture.getexif().get(_ORIENTATION, 1)
    pixels = _as_rgba(np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes]), picture)
    return np.rint(pixels[..., :3] @ _LUMA).astype(np.uint16) if channels == 1 else pixels


def _as_rgba(pixels: NDArray[Any], picture: Any) -> NDArray[Any]:
    """Spread grey over three channels, and add an alpha where there is none. A PNG may name one colour as clear."""
    channels = pixels.shape[-1]
    if channels % 2:
        opaque = pixels.dtype.type(0xFFFF if pixels.dtype == np.uint16 else 1)
        pixels = np.dstack([pixels, (pixels != picture.info.get("transparency", np.nan)).any(-1) * opaque])
    return pixels[..., [0, 0, 0, 1]] if channels < 3 else pixels
