"""What the kernels need to know of a device."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    language: str  # "opencl" or "opengl"
    cores: int = 1  # processors that each run their own groups of threads
    # Shared memory is fast, and one small layer leaves the GPU idle. So threads share their sums,
    # and layers share a launch.
    cooperative: bool = False
    most_threads: int = 128  # in a group
    shared_bytes: int = 1 << 14
    most_buffers: int = 8  # in a kernel
    buffer_bytes: int = 1 << 27
    # Multiply-adds, or statements, that one launch may run before the driver resets the GPU.
    most_work: int = 1 << 62
    remote: bool = False  # inputs and outputs lie in the host's memory, across a bus
    stamps: bool = False  # the driver may drop a launch in silence, so each must prove that it ran
    halves: bool = False  # floats are stored in fp16
    least_threads: int = 1  # that a group has in any case, as its kernel shares a launch

    @property
    def slow_branches(self) -> bool:
        """A Pi spends more instructions on a branch around a load than on a mask after it.

        NVIDIA's OpenGL waits for a load in a branch before it starts the next. Its
        ``optionNV(ifcvt)`` pragma ends the wait, but breaks stores.
        """
        return self.language == "opengl" or not self.cooperative
