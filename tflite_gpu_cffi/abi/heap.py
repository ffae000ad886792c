"""Gives a thread's freed memory back to the system."""

from __future__ import annotations

from . import libc

_HEAP_BYTES = 64 << 20  # the most that glibc keeps at the end of a thread's heap
_BLOCK_BYTES = 96 << 10  # a larger block might not come from that heap


def trim_this_threads_heap() -> None:
    """``malloc_trim`` spares the free end of any heap but the main thread's.

    So that end is first put behind a block that is in use.
    """
    blocks = [libc.malloc(_BLOCK_BYTES) for _ in range(_HEAP_BYTES // _BLOCK_BYTES)]
    for block in blocks[:-1]:
        libc.free(block)
    libc.malloc_trim(0)
    libc.free(blocks[-1])
