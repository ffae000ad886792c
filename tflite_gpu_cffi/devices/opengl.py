"""What we ask of the OpenGL context that is current: its limits, and mapped buffers."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ..abi import CData, ffi, text
from . import egl
from .base import HostMemory, Limits

_EXTENSIONS, _STORAGE_BUFFER = 0x1F03, 0x90D2
_THREADS, _SHARED_BYTES, _BLOCKS, _BINDINGS, _BLOCK_BYTES = 0x90EB, 0x8262, 0x90DB, 0x90DD, 0x90DE
_NVIDIA_CORES = 0x933B
_READ, _WRITE, _PERSISTENT_AND_COHERENT, _CLIENT_STORAGE = 0x1, 0x2, 0xC0, 0x200
_COMMANDS_COMPLETE, _FLUSH_FIRST, _SIGNALLED = 0x9117, 0x1, (0x911A, 0x911C)
_INDIRECT_BUFFER, _STATIC_DRAW = 0x90EE, 0x88E4
_ONE_SECOND = 1_000_000_000


def has_extension(name: str) -> bool:
    gl = egl.loaders()[1]
    names = text(gl.glGetString(_EXTENSIONS)).split()
    gl.glGetError()  # a desktop context refuses that question
    return name in names


def limits() -> Limits:
    gl = egl.loaders()[1]

    def ask(name: int) -> int:
        answer = ffi.new("int[4]")
        gl.glGetIntegerv(name, answer)
        gl.glGetError()  # a name that the driver does not know leaves 0
        return int(answer[0]) % (1 << 32)

    buffers = min(ask(_BLOCKS), ask(_BINDINGS))
    return Limits(ask(_NVIDIA_CORES), ask(_THREADS), ask(_SHARED_BYTES), buffers, ask(_BLOCK_BYTES))


def mapped_buffer(size: int, written: bool) -> HostMemory | None:
    """One that stays mapped while kernels use it. Pass it to ``delete_buffers``."""
    if not has_extension("GL_EXT_buffer_storage"):
        return None
    gl, name = egl.loaders()[1], ffi.new("unsigned*")
    access = _PERSISTENT_AND_COHERENT | (_READ if written else _WRITE)
    gl.glGenBuffers(1, name)
    gl.glBindBuffer(_STORAGE_BUFFER, name[0])
    egl.extension("glBufferStorageEXT")(_STORAGE_BUFFER, size, ffi.NULL, access | _CLIENT_STORAGE)
    start = gl.glMapBufferRange(_STORAGE_BUFFER, 0, size, access)
    gl.glBindBuffer(_STORAGE_BUFFER, 0)
    if gl.glGetError() or not start:
        delete_buffers([name[0]])
        return None
    return HostMemory(np.frombuffer(ffi.buffer(start, size), np.uint8), name[0])


def dispatch_nothing(programs: Sequence[int]) -> None:
    """Makes the driver finish compiling them. It would skip a direct dispatch of no groups."""
    gl, name = egl.loaders()[1], ffi.new("unsigned*")
    no_groups = ffi.new("unsigned[3]")
    gl.glGenBuffers(1, name)
    gl.glBindBuffer(_INDIRECT_BUFFER, name[0])
    gl.glBufferData(_INDIRECT_BUFFER, ffi.sizeof(no_groups), no_groups, _STATIC_DRAW)
    for program in programs:
        gl.glUseProgram(program)
        gl.glDispatchComputeIndirect(0)
    gl.glFinish()
    delete_buffers([name[0]])


class Fence:
    """Waits as ``glFinish``, after which NVIDIA's driver takes up to 0.1 ms longer for a run."""

    def __init__(self) -> None:
        self._syncs: list[CData] = []

    def wait(self) -> None:
        gl = egl.loaders()[1]
        sync = gl.glFenceSync(_COMMANDS_COMPLETE, 0)
        self.delete()  # the last one, now that the host has time for that
        self._syncs.append(sync)
        if gl.glClientWaitSync(sync, _FLUSH_FIRST, _ONE_SECOND) not in _SIGNALLED:
            gl.glFinish()

    def delete(self) -> None:
        while self._syncs:
            egl.loaders()[1].glDeleteSync(self._syncs.pop())


def delete_buffers(names: Sequence[int]) -> None:
    if names:
        egl.loaders()[1].glDeleteBuffers(len(names), list(names))
