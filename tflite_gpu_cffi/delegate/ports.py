"""A program's inputs and outputs: the host memory through which their values pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..abi import CData, ffi
from ..abi.context import CUSTOM
from ..devices.base import HostMemory
from ..graph.source import Array, Shape
from ..kernels.buffers import Buffer

_MANY_BYTES = 1 << 17  # from which the library's copy pays for its call


def _is_laid_out_like(values: Array, slot: Array) -> bool:
    return values.dtype == slot.dtype and values.shape == slot.shape and values.flags.c_contiguous


class Port:
    """``slots`` has a view for each frame, and ``stamps`` the word after each.

    ``copies`` is the library, if a card is on the other side.
    """

    def __init__(
        self,
        buffer: Buffer,
        shape: Shape,
        frames: int,
        memory: HostMemory | None,
        copies: CData | None = None,
    ) -> None:
        self.memory = memory or HostMemory(np.zeros(4 * buffer.words * frames, np.uint8))
        rows = self.memory.array.reshape(frames, -1)
        values = rows.view(buffer.storage)[:, : buffer.size]
        self.slots: list[Array] = [row.reshape(shape) for row in values]
        self.stamps: Array = rows.view(np.uint32)[:, buffer.stamp_word :][:, :1]
        self._copies = copies if self.slots[0].nbytes >= _MANY_BYTES else None

    def write(self, frame: int, values: Array) -> None:
        slot, copies = self.slots[frame], self._copies
        if copies and _is_laid_out_like(values, slot):
            copies.TfLiteGpuDelegateCopyToCard(*map(ffi.from_buffer, (slot, values)), slot.nbytes)
        else:
            slot[...] = values

    def read(self, frame: int, dtype: np.dtype[Any]) -> Array:
        slot = self.slots[frame]
        if not self._copies:
            return slot.astype(dtype)
        values = np.empty(slot.shape, dtype)
        self.read_into(frame, values)
        return values

    def read_into(self, frame: int, values: Array) -> None:
        slot, copies = self.slots[frame], self._copies
        if copies and _is_laid_out_like(values, slot):
            copies.TfLiteGpuDelegateCopyFromCard(*map(ffi.from_buffer, (values, slot)), slot.nbytes)
        else:
            values[...] = slot

    def attach(self, tensor: CData, raw: bool) -> None:
        """With ``raw``, our patched delegate hands the bytes to the kernels as they are."""
        tensor.data = ffi.from_buffer(self.memory.array)
        if raw:
            tensor.allocation_type, tensor.buffer_handle = CUSTOM, self.memory.buffer
