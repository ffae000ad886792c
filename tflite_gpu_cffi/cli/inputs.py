"""Reads the files that ``run`` and ``check`` are given."""

from __future__ import annotations

import zipfile
import zlib
from argparse import Namespace
from pathlib import Path
from typing import Any, Iterable

import numpy as np
from PIL import Image

from ..errors import InputError, MissingFileError
from ..graph.source import Array
from ..model.model import Model
from ..model.pictures import as_input, upright


def input_files(names: Iterable[str]) -> list[Path]:
    """A folder stands for the pictures and arrays in it, in the order of their names."""
    readable = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    readable.update([".npy", ".npz"])
    files = []
    for path in map(Path, names):
        if not path.exists():
            raise MissingFileError(f"{path} does not exist.")
        found = [path]
        if path.is_dir():
            found = [f for f in sorted(path.iterdir()) if f.suffix.lower() in readable]
            found = [f for f in found if f.is_file() and not f.name.startswith(".")]
        if not found:
            raise InputError(f"The folder {path} has no pictures, .npy or .npz files.")
        files += found
    return files


def _arrays(path: Path, model: Model) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            named = dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it is damaged, or holds no plain arrays: {error}") from None
    unnamed = list(named) == [f"arr_{place}" for place in range(len(named))]
    return tuple(named.values()) if unnamed or len(named) == len(model.inputs) == 1 else named


def read_input(path: Path, model: Model, arguments: Namespace) -> list[Array]:
    """The model's inputs from one file, known by its content and not by its name."""
    with path.open("rb") as file:
        is_array = file.read(6).startswith((b"\x93NUMPY", b"PK"))
    try:
        if is_array:
            return model.fit(_arrays(path, model))
        picture = upright(path)
        if len(model.inputs) != 1:
            raise InputError(f"the model has {len(model.inputs)} inputs. Put them in a .npz file.")
        return [as_input(picture, model.inputs[0], arguments.range, arguments.fit)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
