"""Picks the device for a back end, and opens a context on it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import glob
import logging
import os
import threading
from typing import Iterator

from ..errors import Error, NoDeviceError
from ..threads import Thread
from . import egl, opencl
from .base import Context, Device, process
from .gl_contexts import CallersContext, FreeContext, OwnContext, callers_context

BACKENDS = ("opencl", "opengl")
TITLES = {"opencl": "OpenCL", "opengl": "OpenGL", "cpu": "CPU"}
_DRIVERS = {"opencl": "mesa-opencl-icd", "opengl": "libegl-mesa0 libgl1-mesa-dri"}

_choosing = threading.RLock()
_opened: list[Context] = []  # opening is slow, so the context that was tried waits for its user

log = logging.getLogger("tflite_gpu_cffi")


def devices_of(backend: str, patched: bool = True) -> Iterator[Device]:
    """One back end's devices. Raises ``NoDeviceError`` if its loader is missing."""
    if backend == "opengl":
        yield from egl.devices()
        return
    for device in opencl.devices():
        if not (patched or device.problem or device.handle == opencl.unpatched_choice()):
            problem = "an unpatched library uses only the first GPU of the first platform"
            device = dataclasses.replace(device, problem=problem)
        yield device


def list_devices() -> list[Device]:
    """Every OpenCL and OpenGL device, usable or not."""
    found: list[Device] = []
    for backend in BACKENDS:
        try:
            found += devices_of(backend)
        except NoDeviceError as error:
            log.debug("No %s: %s", TITLES[backend], error)
    return found


def access_advice() -> str | None:
    """What keeps this process from the machine's GPU, if that can be seen."""
    nodes = glob.glob("/dev/dri/renderD*")
    if nodes and not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return (
            f"You have no access to {nodes[0]}: run `sudo usermod -aG render,video $USER` "
            "and log in again."
        )
    if nodes or glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/nvhost*"):
        return None
    if os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
        return (
            "This container has no GPU device: start it with `--device /dev/dri`, or for NVIDIA "
            "with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=all`."
        )
    return "There is no GPU device in /dev: the machine has no GPU, or its kernel driver is off."


@functools.lru_cache(maxsize=None)
def _notice_once(device: Device) -> None:
    log.warning(
        "Running on %s (%s): it is no GPU, and is slower than the CPU. "
        "`tflite-gpu doctor` says what is missing.",
        device,
        TITLES[device.backend],
    )


def choose(backend: str | None, wanted: int | str | None, patched: bool = True) -> Device:
    """Hardware OpenCL, else hardware OpenGL, else a software driver.

    ``wanted`` is an index among a back end's devices, or a part of a device's name.
    """
    process.enter()
    with _choosing:
        device = _best(backend, wanted, patched)
        if not device.hardware:
            _notice_once(device)
    return device


def has_hardware(patched: bool) -> bool:
    process.enter()
    with _choosing, contextlib.suppress(NoDeviceError):
        return _best(None, None, patched).hardware
    return False


def _tried(device: Device) -> Device:
    """With its problem, if it is an OpenCL GPU that is listed but cannot be opened."""
    if device.backend != "opencl" or not device.hardware or not device.handle:
        return device
    context = opencl.OpenClContext.shared(device)
    try:
        context.open()
    except NoDeviceError as error:
        return dataclasses.replace(device, problem=str(error).rstrip("."))
    _opened[:] = [context]
    return device


def _best(backend: str | None, wanted: int | str | None, patched: bool) -> Device:
    software, reasons = [], []
    for name in [backend] if backend else BACKENDS:
        found = []
        try:
            for index, device in enumerate(devices_of(name, patched)):
                by_name = isinstance(wanted, str) and wanted.lower() in device.name.lower()
                if device.problem is None and (by_name or wanted in (None, index)):
                    device = _tried(device)
                    if device.hardware and not device.problem:
                        return device
                    software += [] if device.problem else [device]
                found.append(
                    f"device {index} is {device}" + f", but {device.problem}" * bool(device.problem)
                )
        except NoDeviceError as error:
            found.append(str(error))
        no_driver = f"no driver has a device (Mesa's: sudo apt-get install {_DRIVERS[name]})"
        reasons.append(f"{TITLES[name]}: {'; '.join(found) or no_driver}.")
    if software:  # Mesa's OpenGL, which comes last, compiles far faster than its OpenCL
        return software[-1]
    what = "usable GPU" if wanted is None else f"usable GPU that matches device={wanted!r}"
    raise NoDeviceError(" ".join([f"There is no {what}.", *reasons, access_advice() or ""]).strip())


def open_context(device: Device, any_thread: bool, thread_bound: bool = False) -> Context:
    """A context for a delegate that is being attached on this thread.

    ``thread_bound`` is for a library whose OpenGL kernels cannot move between threads.
    """
    if device.backend == "opencl":
        context = opencl.OpenClContext.shared(device)
        _opened.clear()
        context.open()
        return context
    CallersContext.retry_waiting()
    if any_thread:
        return FreeContext.shared(device, thread_bound)
    return callers_context() or OwnContext(device)


@contextlib.contextmanager
def head_start(backend: str | None, wanted: int | str | None) -> Iterator[None]:
    """Start the driver that ``choose`` is about to need, on a thread: it takes 0.1 to 0.3 s."""

    def start() -> None:
        with contextlib.suppress(Error):  # the caller will meet the same error
            process.enter()
            with _choosing:
                _best(backend, wanted, True)

    thread = Thread(start)
    try:
        thread.try_to_start()
        yield
    finally:
        thread.wait()
        _opened.clear()
