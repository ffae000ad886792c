"""Compiles our kernels, many at once. We keep OpenCL's binaries, and OpenGL keeps its own."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from ..abi import CData, address_of, ffi, text
from ..cache import Cache, digest
from ..devices import egl, opencl, opengl
from ..devices.base import Context
from ..devices.choice import devices_of, open_context
from ..devices.opencl import OpenClContext
from ..kernels.languages import opencl_program
from .gpu import Gpu
from .helpers import helper_count, helpers_at_work, wait_for
from .native import BuildError

_BINARY_SIZES, _BINARIES, _BUILD_LOG = 0x1165, 0x1166, 0x1183
_COMPUTE_SHADER, _LINK_STATUS = 0x91B9, 0x8B82
_LOG_BYTES = 1 << 16
_KERNELS_IN_A_PROGRAM = 2  # each program has a fixed cost, but they can be built side by side


def _complaint(log: str) -> BuildError:
    lines = [line for line in log.splitlines() if "error" in line.lower()] or log.splitlines()
    return BuildError(f"The driver cannot compile a kernel: {' '.join(lines[:3])[:400]}")


class Compiled:
    """The programs for some sources. Use it only inside its device's context.

    A model, its batches and its check share one, and the last of them frees it.
    """

    def __init__(self, context: Context, cache: Cache, token: str | None = None) -> None:
        self.kernels: dict[str, tuple[int, str]] = {}  # by source: its program, and its name there
        self._context, self._cache, self._token = context, cache, token
        self._programs: list[CData] = []
        self._unlinked: dict[str, CData] = {}  # OpenGL's programs, by source
        self._failure: str | None = None  # OpenGL's log
        self._users = 0

    @classmethod
    def on(cls, gpu: Gpu) -> Compiled:
        options, folder = gpu.options, gpu.options.get_serialization_dir()
        cache = Cache.default(options.is_cache_enabled())
        if folder:
            cache = Cache(Path(folder).expanduser())
        return cls(gpu.context, cache, options.get_model_token())

    def acquire(self, sources: Iterable[str]) -> None:
        """Make programs for the new sources. Call ``finish`` next, and ``release`` in any case."""
        self._users += 1
        new = [source for source in dict.fromkeys(sources) if source not in self.kernels]
        device = self._context.device
        count = helper_count(device, self._cache, new)
        job = {"device": repr(device), "folder": str(self._cache.folder), "token": self._token}
        if device.backend == "opencl":
            # We start at one end, and find in the cache what the helpers did from the other.
            size = _KERNELS_IN_A_PROGRAM
            bundles = [new[first : first + size] for first in range(0, len(new), size)]
            with helpers_at_work({**job, "backend": "opencl"}, bundles[:0:-1], count - 1):
                for bundle in bundles:
                    self.build(bundle)
        elif new:
            if count > 1:  # Mesa does most of its compiling only at our first run
                bundles = [[source] for source in new]
                with helpers_at_work({**job, "backend": "opengl"}, bundles, count) as helpers:
                    wait_for(helpers)
            self.build(new)

    def build(self, sources: Sequence[str]) -> None:
        if isinstance(self._context, OpenClContext):
            self._build_opencl(self._context, sources)
            return
        for source in sources:
            self._programs.append(egl.loaders()[1].glCreateProgram())
            self._unlinked[source] = self._programs[-1]
            self.kernels[source] = self._programs[-1], ""

    def finish(self) -> None:
        """OpenGL compiles only now, so that the check can work in the meantime."""
        if self._unlinked:
            unlinked, self._unlinked = self._unlinked, {}
            self._failure = _link_opengl(unlinked)
        if self._failure is not None:
            raise _complaint(self._failure)

    def release(self) -> None:
        self._users -= 1
        while self._programs and not self._users:
            self.kernels.clear()
            self._unlinked.clear()
            if isinstance(self._context, OpenClContext):
                opencl.loader().clReleaseProgram(self._programs.pop())
            else:
                egl.loaders()[1].glDeleteProgram(self._programs.pop())

    def _build_opencl(self, context: OpenClContext, sources: Sequence[str]) -> None:
        cl, device, null = opencl.loader(), context.device, ffi.NULL
        named = {f"kernel{place}": source for place, source in enumerate(sources)}
        whole, cache = opencl_program(named).encode(), self._cache
        key = digest("kernels", device, self._token, whole)

        def is_built(program: CData) -> bool:
            if program:
                self._programs.append(program)
            return bool(program) and not cl.clBuildProgram(
                program, 1, [device.handle], b"", null, null
            )

        binary, program = cache.get(key), null
        if binary:
            program = cl.clCreateProgramWithBinary(
                context.open(),
                1,
                [device.handle],
                [len(binary)],
                [ffi.from_buffer(binary)],
                null,
                null,
            )
        if not is_built(program):
            program = cl.clCreateProgramWithSource(
                context.open(), 1, [ffi.from_buffer(whole)], [len(whole)], null
            )
            if not is_built(program):
                log = ffi.new("char[]", _LOG_BYTES)
                cl.clGetProgramBuildInfo(
                    program, device.handle, _BUILD_LOG, _LOG_BYTES - 1, log, null
                )
                raise _complaint(text(log))
            if cache.folder:
                cache.put(key, _binary_of(program))
        self.kernels.update({source: (address_of(program), name) for name, source in named.items()})


def _link_opengl(programs: Mapping[str, CData]) -> str | None:
    """They are given by source. Returns the log of one that fails."""
    gl, shaders = egl.loaders()[1], []
    if opengl.has_extension("GL_KHR_parallel_shader_compile"):
        egl.extension("glMaxShaderCompilerThreadsKHR")(len(os.sched_getaffinity(0)))
    try:
        # Nothing is asked until all have started, so that a driver can use its threads.
        for source, program in programs.items():
            shaders.append(gl.glCreateShader(_COMPUTE_SHADER))
            gl.glShaderSource(shaders[-1], 1, [ffi.new("char[]", source.encode())], ffi.NULL)
            gl.glCompileShader(shaders[-1])
            gl.glAttachShader(program, shaders[-1])
            gl.glLinkProgram(program)
        linked = ffi.new("int*")
        for shader, program in zip(shaders, programs.values()):
            gl.glGetProgramiv(program, _LINK_STATUS, linked)
            if not linked[0]:
                logs = [ffi.new("char[]", _LOG_BYTES) for _ in range(2)]
                gl.glGetShaderInfoLog(shader, _LOG_BYTES, ffi.NULL, logs[0])
                gl.glGetProgramInfoLog(program, _LOG_BYTES, ffi.NULL, logs[1])
                return "\n".join(map(text, logs))
        return None
    finally:
        for shader in shaders:
            gl.glDeleteShader(shader)


def _binary_of(program: CData) -> bytes:
    cl, size = opencl.loader(), ffi.new("size_t*")
    cl.clGetProgramInfo(program, _BINARY_SIZES, ffi.sizeof("size_t"), size, ffi.NULL)
    binary = ffi.new("char[]", size[0])
    places = ffi.new("char*[]", [binary])
    failed = cl.clGetProgramInfo(program, _BINARIES, ffi.sizeof(places), places, ffi.NULL)
    return b"" if failed else bytes(ffi.buffer(binary))


def compile_as_a_helper(
    backend: str, device: str, folder: str, token: str | None, bundles: list[list[str]]
) -> None:
    """All that a helper's process does. It leaves nothing but entries in the caches."""
    same = next(found for found in devices_of(backend) if repr(found) == device)
    context = open_context(same, any_thread=True)
    compiled = Compiled(context, Cache(Path(folder)), token)
    for bundle in bundles:
        context.call(compiled.build, bundle)
        context.call(compiled.finish)
    if backend == "opengl":
        context.call(opengl.dispatch_nothing, [program for program, _ in compiled.kernels.values()])
