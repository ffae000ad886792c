"""How steps lie in memory, and the loads and stores that reach them."""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from ..graph.source import Array
from ..graph.steps import Constant, Step
from .code import Code
from .index import Index, fixed
from .languages import Binding

_BITS = {"int4": 4, "bool": 8, "int8": 8, "uint8": 8, "int16": 16, "float16": 16, "int64": 64}
_LANES = "xyzw"
# NVIDIA's GLSL compiler must not see large constants in an index. Its time grows with a whole
# index, and it got a kernel wrong whose offsets were past what a float holds exactly.
_LARGEST_LITERAL, _FARTHEST_WORD = 256, 1 << 22


def words_for(size: int, storage: str) -> int:
    """Rounded up to whole vectors of four."""
    return -(-size * _BITS.get(storage, 32) // 128) * 4


@dataclass(frozen=True, eq=False)
class Buffer:
    """Holds a step's values for each frame of a batch. A stamp may follow each frame's."""

    size: int
    storage: str
    stamped: bool

    @property
    def stamp_word(self) -> int:
        return words_for(self.size, self.storage)

    @property
    def words(self) -> int:
        return self.stamp_word + 4 * self.stamped


def pack_constants(constants: Sequence[Constant], memory: Array) -> None:
    """Write them end to end, into bytes that are zero."""
    for constant in constants:
        values = constant.load()
        if constant.storage == "int4":
            nibbles = np.append(values, np.int8(0))[: constant.size + constant.size % 2] & 15
            values = nibbles[::2] | nibbles[1::2] << 4
        dtype = np.dtype(constant.storage.replace("int4", "int8"))
        with np.errstate(over="ignore"):  # the check finds what fp16 cannot hold
            memory[: values.size * dtype.itemsize].view(dtype).reshape(values.shape)[...] = values
        memory = memory[4 * words_for(constant.size, constant.storage) :]


def _as_words(values: Sequence[str], storage: str) -> list[str]:
    if storage == "float32":
        return [f"AS_INT({x})" for x in values]
    if storage == "float16":
        return [f"to_halves({x}, {y})" for x, y in zip(values[::2], values[1::2])]
    if storage == "int32":
        return list(values)
    if storage == "int64":
        return [word for x in values for word in (x, f"({x}) >> 31")]
    bits, mask = _BITS[storage], (1 << _BITS[storage]) - 1
    fields = [f"(TO_UINT({x}) & {mask}u) << {i * bits % 32}" for i, x in enumerate(values)]
    firsts = range(0, len(fields), 32 // bits)
    return [f"TO_INT({' | '.join(fields[i : i + 32 // bits])})" for i in firsts]


class Memory:
    """The buffers of one launch. Its constants share the last of them."""

    def __init__(self, code: Code, frame: Index, buffers: dict[Step, Buffer]) -> None:
        self.inputs: list[Buffer] = []
        self.outputs: list[Buffer] = []
        self.constants: dict[Constant, int] = {}  # with each one's first word
        self.constant_words = 0
        self._code, self._frame, self._buffers = code, frame, buffers
        self._widths: dict[str, set[int]] = collections.defaultdict(set)

    def has_buffer(self, step: Step) -> bool:
        return step in self._buffers

    def _place_of_buffer(self, buffer: Buffer) -> tuple[str, Index]:
        if buffer in self.outputs:
            return f"b{self.outputs.index(buffer)}", self._frame * buffer.words
        if buffer not in self.inputs:
            self.inputs.append(buffer)
        return f"a{self.inputs.index(buffer)}", self._frame * buffer.words

    def _place(self, step: Step) -> tuple[str, Index, str]:
        """A step's buffer, its first word there, and its storage."""
        if not isinstance(step, Constant):
            return (*self._place_of_buffer(self._buffers[step]), self._buffers[step].storage)
        if step not in self.constants:
            self.constants[step] = self.constant_words
            self.constant_words += words_for(step.size, step.storage)
        return "c", fixed(self.constants[step]), step.storage

    def _element(self, name: str, word: Index, width: int) -> str:
        self._widths[name].add(width)
        place = divmod(word, width)[0]
        if abs(place.constant) <= (_FARTHEST_WORD // width if place.terms else _LARGEST_LITERAL):
            return f"{name}_{width}[{self._code.text(place)}]"
        rest = self._code.text(place - place.constant)
        return f"{name}_{width}[({rest} + ({place.constant} | HIDDEN_ZERO))]"

    def _words(self, name: str, first: Index, count: int) -> list[str]:
        code = self._code
        if count not in (2, 4) or not first.is_multiple(count):
            return [code.let("int", self._element(name, first + i, 1)) for i in range(count)]
        vector = code.let(f"int{count}", self._element(name, first, count))
        return [f"{vector}.{lane}" for lane in _LANES[:count]]

    def load(self, step: Step, at: Index, count: int) -> list[str]:
        """``count`` values in a row."""
        name, start, storage = self._place(step)
        bits = _BITS.get(storage, 32)
        if bits == 32:
            words = self._words(name, start + at, count)
            return words if step.integer else [f"AS_FLOAT({word})" for word in words]
        if count == 4 and bits == 16 and at.is_multiple(4):
            words = self._words(name, start + divmod(at, 2)[0], 2)
            return [self._unpack(words[i // 2], fixed(i % 2), storage) for i in range(4)]
        places = [divmod(at + i, 32 // bits) for i in range(count)]
        return [
            self._unpack(self._words(name, start + word, 1)[0], slot, storage)
            for word, slot in places
        ]

    def _unpack(self, word: str, slot: Index, storage: str) -> str:
        code, bits = self._code, _BITS[storage]
        if storage == "float16":
            pair = code.let("float2", f"from_halves({word})")
            if slot.terms:
                return f"({code.text(slot)} == 0 ? {pair}.x : {pair}.y)"
            return f"{pair}.{_LANES[slot.constant]}"
        if storage in ("uint8", "bool"):
            return f"(({word} >> {code.text(slot * bits)}) & 255)"
        at_the_top = f"TO_INT(TO_UINT({word}) << {code.text(slot * -bits + (32 - bits))})"
        return code.let("int", f"{at_the_top} >> {32 - bits}")  # a statement, which a board counts

    def store(self, step: Step, at: Index, values: Sequence[str]) -> None:
        """A buffer of narrow values takes only four at once."""
        name, start, storage = self._place(step)
        first = divmod(at * _BITS.get(storage, 32), 32)[0]
        self._store_words(name, start + first, _as_words(values, storage))

    def _store_words(self, name: str, first: Index, words: Sequence[str]) -> None:
        count = len(words)
        if count in (2, 4) and first.is_multiple(count):
            target = self._element(name, first, count)
            self._code.line(f"{target} = INT{count}({', '.join(words)});")
        else:
            for place, word in enumerate(words):
                self._code.line(f"{self._element(name, first + place, 1)} = {word};")

    # These three take a word that is a multiple of 4, and add no width to a buffer's bindings.

    def load_word(self, buffer: Buffer, word: int) -> str:
        name, start = self._place_of_buffer(buffer)
        return self._words(name, start + word, min(self._widths[name]))[0]

    def load_constant_word(self, word: Index) -> str:
        return self._words("c", word, min(self._widths["c"]))[0]

    def store_word(self, buffer: Buffer, word: int, value: str) -> None:
        name, start = self._place_of_buffer(buffer)
        self._store_words(name, start + word, [value] * min(self._widths[name]))

    def bindings(self, most_views: int) -> tuple[list[Binding], list[str]]:
        """The buffers in their order, and the kernel's statements.

        GLSL counts each width of a buffer against its limit. Past that, a vector is put
        together from single words.
        """
        lines = self._code.lines
        names = [f"a{place}" for place in range(len(self.inputs))]
        names += [f"b{place}" for place in range(len(self.outputs))] + ["c"] * bool(self.constants)
        for name in names:
            if sum(map(len, self._widths.values())) > most_views and len(self._widths[name]) > 1:
                self._widths[name] = {1}
                lines = [_word_by_word(name, line) for line in lines]
        return [Binding(n, sorted(self._widths[n]), n.startswith("b")) for n in names], lines


def _word_by_word(name: str, line: str) -> str:
    found = re.search(rf"\b{name}_([24])\[(.*?)\]", line)
    if not found:
        return line
    width = int(found[1])
    words = [f"{name}_1[{found[2]} * {width} + {i}]" for i in range(width)]
    before, after = line[: found.start()], line[found.end() :]
    if after.startswith(" = "):
        return before + " ".join(f"{w} = {after[3:-1]}.{x};" for w, x in zip(words, _LANES))
    return f"{before}INT{width}({', '.join(words)}){after}"
