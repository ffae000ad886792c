"""Finds and opens the delegate library."""

from __future__ import annotations

import functools
import logging
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from ..errors import LibraryNotFoundError
from . import CData, ffi, text
from .callbacks import immortal

NAME = "libtensorflowlite_gpu_delegate.so"
PATH_VARIABLE = "TFLITE_GPU_DELEGATE_LIBRARY"
BUNDLED = Path(__file__).resolve().parent.parent / "lib" / NAME

HOOK_VERSION = 3  # as in native/src/own_kernels.cc

_REQUIRED = ("TfLiteGpuDelegateV2Create", "TfLiteGpuDelegateV2Delete")
_ELF_MACHINES = {3: "i686", 40: "armv7l", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_LEVELS = (logging.DEBUG, logging.DEBUG, logging.WARNING, logging.ERROR)

log = logging.getLogger("tflite_gpu_cffi.native")


@dataclass(frozen=True)
class Library:
    """An open delegate library. It stays open for the life of the process."""

    path: str
    origin: str
    patched: bool  # our build of this version, which runs our kernels, and on any thread
    identity: str  # changes when the file does
    functions: CData


def _log_message(severity: int, message: CData) -> None:
    log.log(_LEVELS[min(severity, 3)], "%s", text(message))


_logger = immortal(ffi.callback("void(int, const char*)", _log_message))


def _architecture(path: str) -> str | None:
    with open(path, "rb") as file:
        header = file.read(20)
    machine = int.from_bytes(header[18:20], "little")
    return _ELF_MACHINES.get(machine, f"machine {machine}") if header[:4] == b"\x7fELF" else None


def _why_not_loadable(path: str, error: OSError) -> str:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        built_for, needed = _architecture(path), _architecture("/proc/self/exe")
        if built_for is None:
            return "it is not a shared library"
        if built_for != needed:
            return f"it is for another architecture: {built_for}, not {platform.machine()}"
    elif os.path.isabs(path) and not os.path.exists(path):
        return "no such file"
    return str(error).split("': ", 1)[-1].split(".  Additionally")[0]


def _exports(functions: CData, name: str) -> bool:
    try:
        return bool(getattr(functions, name))
    except ffi.error:
        return False


@functools.lru_cache(maxsize=None)
def _open(path: str, origin: str) -> Library:
    try:
        functions = ffi.dlopen(path, ffi.RTLD_NOW | ffi.RTLD_NODELETE)
    except OSError as error:
        raise LibraryNotFoundError(_why_not_loadable(path, error)) from None
    missing = [name for name in _REQUIRED if not _exports(functions, name)]
    if missing:
        raise LibraryNotFoundError(
            f"it lacks the symbols {' and '.join(missing)}, so it is not the GPU delegate"
        )
    has_hook = _exports(functions, "TfLiteGpuDelegateHookVersion")
    patched = has_hook and functions.TfLiteGpuDelegateHookVersion() == HOOK_VERSION
    if patched:
        functions.TfLiteGpuDelegateSetLogger(_logger)
    if not os.path.isabs(path):  # only the loader knows where it found it
        mapped = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
        path = next((row.split(None, 5)[5] for row in mapped if NAME in row), path)
    status = os.stat(path) if os.path.exists(path) else None
    identity = f"{path} {status and (status.st_size, status.st_mtime_ns)}"
    return Library(path, origin, patched, identity, immortal(functions))


def find_library(path: str | os.PathLike[str] | None = None) -> Library:
    """The first usable library of: ``path``, the variable, the wheel's copy, the system's."""
    named = {"the library argument": path, PATH_VARIABLE: os.environ.get(PATH_VARIABLE)}
    places = [(os.path.abspath(os.path.expanduser(p)), origin) for origin, p in named.items() if p]
    chosen = len(places)
    places += [(str(BUNDLED), "the wheel"), (NAME, "the system's loader path")]
    failures: list[str] = []
    for place, origin in places:
        try:
            library = _open(os.path.join(place, NAME) if os.path.isdir(place) else place, origin)
        except LibraryNotFoundError as error:
            failures.append(f"{place} ({origin}): {error}")
            if len(failures) <= chosen and os.path.exists(place):
                break  # the user meant this very file, so another must not stand in for it
        else:
            for failure in failures[:chosen]:
                log.warning("Using %s, as there is no library at %s", library.path, failure)
            return library
    raise LibraryNotFoundError(
        "\n  ".join(["Cannot load the GPU delegate library. Tried:", *failures])
        + f"\nSet {PATH_VARIABLE} to a build for this machine, or reinstall the package "
        "without TFLITE_GPU_SKIP_BUILD."
    )
