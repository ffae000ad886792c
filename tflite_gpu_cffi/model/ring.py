"""Memory for a stream's copies of its frames, which a batch can upload just as they lie."""

from __future__ import annotations

import math
from typing import List, Sequence

import numpy as np

from ..delegate.program import Program
from ..graph.source import Array
from .arrays import TensorInfo


class Ring:
    """A row of ``places`` frames for each input, and room for a batch that starts at the last."""

    def __init__(
        self, inputs: Sequence[TensorInfo], places: int, batch: int, lane: Program
    ) -> None:
        self.places, self.shapes = places, [info.shape for info in inputs]
        self.rows: list[Array] = []
        for info in inputs:
            shape = (places + batch - 1, *info.shape)
            pinned = lane.pinned_bytes(math.prod(shape) * info.dtype.itemsize)
            row = np.zeros(shape, info.dtype) if pinned is None else pinned.view(info.dtype)
            self.rows.append(row.reshape(shape))


class Lease:
    """One stream's use of a ring. It lasts as long as any of its slots."""

    def __init__(self, ring: Ring) -> None:
        self.ring, self._next = ring, 0

    def copy(self, frame: Sequence[Array]) -> Slot:
        """Overwrites the frame that came ``ring.places`` earlier."""
        slot = Slot(row[self._next, ...] for row in self.ring.rows)
        slot.lease, slot.place = self, self._next
        self._next = (self._next + 1) % self.ring.places
        for copy, x in zip(slot, frame):
            copy[...] = x
        return slot


class Slot(List[Array]):
    lease: Lease
    place: int


def side_by_side(frames: Sequence[Sequence[Array]]) -> list[Array] | None:
    """If the frames follow each other in a ring: each input's row, from the first of them on."""
    slots = [frame for frame in frames if isinstance(frame, Slot)]
    if len(slots) < len(frames) or slots[-1].place - slots[0].place != len(slots) - 1:
        return None
    return [row[slots[0].place :] for row in slots[0].lease.ring.rows]
