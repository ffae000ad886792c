"""Turns a picture file into a model's input."""

from __future__ import annotations

import os

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError
from ..graph.source import Array
from .arrays import TensorInfo

_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}


def upright(path: str | os.PathLike[str]) -> Image.Image:
    """The picture as a viewer shows it, with 8 bits a channel."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"it cannot be read as a picture, .npy or .npz file: {error}.") from None
    assert picture is not None
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
        picture = Image.fromarray(np.rint(np.clip(np.asarray(picture) / 257, 0, 255)).astype("u1"))
    elif picture.mode == "F":
        raise InputError("its pixels are floats of unknown range. Save them as a .npy file.")
    return picture


def as_input(
    picture: Image.Image, info: TensorInfo, span: tuple[float, float] | None, fit: str = "stretch"
) -> Array:
    """Resize the picture, and map black and white to ``span``.

    Without a span, a float input gets 0 to 1, and an integer input its type's whole range.
    """
    shape = info.shape[1:] if len(info.shape) > 2 and info.shape[0] == 1 else info.shape
    shape = (*shape, 1) if len(shape) == 2 else shape
    channels_first = len(shape) == 3 and shape[2] not in _CHANNELS
    shape = (*shape[1:], shape[0]) if channels_first else shape
    if len(shape) != 3 or shape[2] not in _CHANNELS or info.dtype.kind not in "fiu":
        raise InputError(f"input {info} is not a picture. Give it a .npy file.")
    size = shape[1], shape[0]
    if shape[2] != 4:  # what is transparent shows as white, whatever colour hides there
        rgba = picture.convert("RGBA")
        picture = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)
    picture, smooth = picture.convert(_CHANNELS[shape[2]]), Image.Resampling.BILINEAR
    if fit == "stretch":
        picture = picture.resize(size, smooth)
    else:
        picture = (ImageOps.pad if fit == "pad" else ImageOps.fit)(picture, size, smooth)
    pixels = np.asarray(picture, np.float32).reshape(shape)
    pixels = (np.moveaxis(pixels, 2, 0) if channels_first else pixels).reshape(info.shape)
    if span is None and info.dtype.itemsize == 1:
        return np.asarray(pixels + np.iinfo(info.dtype).min, info.dtype, order="C")
    low, high = span or (0, 1 if info.dtype.kind == "f" or info.quantization else 255)
    return np.ascontiguousarray(info.quantize(low + pixels * ((high - low) / 255)))
