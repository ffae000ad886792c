"""Starts a launch's weights on their way into the GPU's cache, all at once.

Its groups read the same weights in step, so each new line of them would keep all groups waiting.
"""

from __future__ import annotations

from .buffers import Memory
from .code import Code
from .grid import pieces
from .hardware import Hardware

_SECTOR_WORDS = 8  # that one load brings into the cache
_FEWEST_WORDS = 4 << 10
_MOST_WORDS_ON_OPENGL = 400_000  # more cost 2 to 4% there, and gain as much on OpenCL
_CACHE_WORDS_FOR_A_CORE = 20 << 10
_MOST_LOADS = 12  # for a thread


def prefetch_constants(
    code: Code, memory: Memory, first_line: int, groups: int, threads: int, hardware: Hardware
) -> None:
    """GLSL has no prefetch. So these are loads, with a use that the driver cannot rule out."""
    most_words = hardware.cores * _CACHE_WORDS_FOR_A_CORE
    if hardware.language == "opengl":
        most_words = min(most_words, _MOST_WORDS_ON_OPENGL)
    if not _FEWEST_WORDS <= memory.constant_words <= most_words:
        return
    sectors, all_threads = pieces(memory.constant_words, _SECTOR_WORDS), groups * threads
    if sectors > _MOST_LOADS * all_threads:
        return
    with code.inserted_at(first_line):
        # The later frames of a batch load only the last sector.
        place = f"group * {threads} + thread + min(frame, 1) * {sectors}"
        first = code.integer(place, 0, all_threads + sectors)
        turns = range(pieces(sectors, all_threads))
        own = [(first + turn * all_threads).at_most(sectors - 1) for turn in turns]
        words = [memory.load_constant_word(sector * _SECTOR_WORDS) for sector in own]
    with code.when([f"(({' ^ '.join(words)}) | 0x4000) == frame"]):  # no batch is that large
        memory.store_word(memory.outputs[0], 0, "0")
