"""EGL devices and contexts, with no display server."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any, Callable, Iterator, TypeVar

from ..abi import CData, ffi, text
from ..errors import DelegateError, NoDeviceError
from ..threads import Job, Thread
from .base import SOFTWARE_NAMES, Device, process
from .conflicts import load_before_mesa

T = TypeVar("T")

_NONE, _SURFACE_TYPE, _RENDERABLE_TYPE, _ES3_BIT = 0x3038, 0x3033, 0x3040, 0x40
_CLIENT_VERSION, _ES_API, _DRAW, _READ = 0x3098, 0x30A0, 0x3059, 0x305A
_PLATFORM_DEVICE, _PLATFORM_SURFACELESS = 0x313F, 0x31DD
_GL_RENDERER, _GL_VERSION = 0x1F01, 0x1F02
_BAD_ACCESS, _EXTENSIONS = 0x3002, 0x3055
_MOST = 32


@functools.lru_cache(maxsize=None)
def loaders() -> tuple[CData, CData]:
    """The EGL and OpenGL ES libraries."""
    opened = []
    for name, package in (("libEGL.so.1", "libegl1"), ("libGLESv2.so.2", "libgles2")):
        try:
            opened.append(ffi.dlopen(name, ffi.RTLD_NOW | ffi.RTLD_NODELETE))
        except OSError:
            raise NoDeviceError(
                f"the loader {name} is missing (sudo apt-get install {package})"
            ) from None
    return opened[0], opened[1]


@contextlib.contextmanager
def keeping_api() -> Iterator[None]:
    """Put back the thread's choice between OpenGL and OpenGL ES, which is the application's."""
    egl, _ = loaders()
    api = egl.eglQueryAPI()
    try:
        yield
    finally:
        egl.eglBindAPI(api)


def create_context(display: CData) -> CData:
    egl, _ = loaders()
    config, count = ffi.new("void**"), ffi.new("int32_t*")
    wanted = [_RENDERABLE_TYPE, _ES3_BIT, _SURFACE_TYPE, 0, _NONE]
    with keeping_api():
        egl.eglBindAPI(_ES_API)
        egl.eglChooseConfig(display, wanted, config, 1, count)  # none: try without a config
        # Keep the default flush on release: without it, NVIDIA's eglMakeCurrent can crash.
        context = egl.eglCreateContext(display, config[0], ffi.NULL, [_CLIENT_VERSION, 3, _NONE])
        if not context:
            raise NoDeviceError(
                f"it cannot make an OpenGL ES 3 context (EGL error {egl.eglGetError():#x}), "
                "and the delegate needs OpenGL ES 3.1"
            )
        return context


class BindError(DelegateError):
    """A context could not be made current."""

    busy = False  # it exists, but this or another thread is in the way


def _bind_error(code: int) -> BindError:
    error = BindError(f"Cannot make the EGL context current (EGL error {code:#x}).")
    error.busy = code == _BAD_ACCESS
    return error


def under(display: CData, context: CData, function: Callable[..., T], *args: Any) -> T:
    """Run ``function`` with ``context`` current, then put back what was current before."""
    egl, _ = loaders()
    before = egl.eglGetCurrentContext()
    if before == context:
        return function(*args)
    null = ffi.NULL
    restore = (display, null, null, null)
    if before:
        surfaces = egl.eglGetCurrentSurface(_DRAW), egl.eglGetCurrentSurface(_READ)
        restore = (egl.eglGetCurrentDisplay(), *surfaces, before)
    try:
        if not egl.eglMakeCurrent(display, null, null, context):
            raise _bind_error(egl.eglGetError())
        return function(*args)
    finally:
        egl.eglMakeCurrent(*restore)


def describe_current() -> Device:
    """The device of the context that is current on this thread."""
    egl, gl = loaders()
    name, version = text(gl.glGetString(_GL_RENDERER)), text(gl.glGetString(_GL_VERSION))
    number = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    is_es = version.startswith("OpenGL ES")
    needed = "OpenGL ES 3.1" if is_es else "OpenGL 4.3"
    recent = number >= ((3, 1) if is_es else (4, 3))
    hardware = not any(word in name.lower() for word in SOFTWARE_NAMES)
    return Device(
        "opengl",
        name,
        version,
        hardware,
        fp16=hardware and is_es,
        problem=None if recent else f"it has {version}, and the delegate needs {needed}",
        handle=egl.eglGetCurrentDisplay(),
    )


@functools.lru_cache(maxsize=None)
def _probe(display: CData) -> Device | None:
    egl, _ = loaders()
    # Never terminated: the application may be using the same display.
    if not display or not egl.eglInitialize(display, ffi.NULL, ffi.NULL):
        return None
    try:
        context = create_context(display)
    except NoDeviceError as error:
        return Device("opengl", "an EGL device", "", False, False, str(error))
    try:
        return under(display, context, describe_current)
    except BindError:  # a GLX context is in the way on this thread
        job = Job(lambda: under(display, context, describe_current))
        thread = Thread(job.run)
        try:
            thread.start()
            return job.result()
        finally:
            thread.wait()
    finally:
        egl.eglDestroyContext(display, context)


def extension(name: str) -> CData:
    return ffi.cast(name, loaders()[0].eglGetProcAddress(name.encode()))


@functools.lru_cache(maxsize=None)
def _native_devices() -> tuple[CData, ...]:
    query = extension("eglQueryDevicesEXT")
    found, count = ffi.new("void*[]", _MOST), ffi.new("int32_t*")
    if query:
        query(_MOST, found, count)
    return tuple(found[0 : count[0]])


def devices() -> Iterator[Device]:
    """EGL's devices, then Mesa's surfaceless one if it is another. Each is opened on demand."""
    process.enter()
    get_display = extension("eglGetPlatformDisplayEXT")
    if not get_display:
        return
    seen = []
    for native in _native_devices():
        if "EGL_NV_" not in text(extension("eglQueryDeviceStringEXT")(native, _EXTENSIONS)):
            load_before_mesa()
        device = _probe(get_display(_PLATFORM_DEVICE, native, ffi.NULL))
        if device:
            seen.append(device)
            yield device
    if not any(device.hardware for device in seen):
        load_before_mesa()
        device = _probe(get_display(_PLATFORM_SURFACELESS, ffi.NULL, ffi.NULL))
        if device and device not in seen:
            yield device
