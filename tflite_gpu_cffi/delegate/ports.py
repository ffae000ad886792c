"""A program's inputs and outputs: the host memory through which their values pass."""

from __future__ import annotations

import numpy as np

from ..abi import CData, ffi
from ..abi.context import CUSTOM
from ..devices.base import HostMemory
from ..graph.source import Array, Shape
from ..kernels.buffers import Buffer

_MANY_BYTES = 1 << 18  # from which a streaming copy pays for its call


class Port:
    """``slots`` has a view for each frame, and ``stamps`` the word after each.

    ``streaming_copy`` is the library's, for memory that only a card reads.
    """

    def __init__(
        self,
        buffer: Buffer,
        shape: Shape,
        frames: int,
        memory: HostMemory | None,
        streaming_copy: CData | None = None,
    ) -> None:
        self.memory = memory or HostMemory(np.zeros(4 * buffer.words * frames, np.uint8))
        rows = self.memory.array.reshape(frames, -1)
        values = rows.view(buffer.storage)[:, : buffer.size]
        self.slots: list[Array] = [row.reshape(shape) for row in values]
        self.stamps: Array = rows.view(np.uint32)[:, buffer.stamp_word :][:, :1]
        self._streaming_copy = streaming_copy if self.slots[0].nbytes >= _MANY_BYTES else None

    def write(self, frame: int, values: Array) -> None:
        slot, copy = self.slots[frame], self._streaming_copy
        if (
            copy
            and (values.dtype, values.shape) == (slot.dtype, slot.shape)
            and values.flags.c_contiguous
        ):
            copy(ffi.from_buffer(slot), ffi.from_buffer(values), slot.nbytes)
        else:
            slot[...] = values

    def attach(self, tensor: CData, raw: bool) -> None:
        """With ``raw``, our patched delegate hands the bytes to the kernels as they are."""
        tensor.data = ffi.from_buffer(self.memory.array)
        if raw:
            tensor.allocation_type, tensor.buffer_handle = CUSTOM, self.memory.buffer
