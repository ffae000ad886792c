"""Writes the statements of a kernel, in the C that OpenCL and GLSL share."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any, Iterator, Sequence

from ..graph.rules import Refused, Rule
from .index import Atom, Index, combine, variable

MOST_TURNS = 60_000  # Mesa's llvmpipe leaves a thread's loops after 65,535 turns in all


@dataclass
class _Scope:
    turns: int  # how often a thread enters it
    runs: int  # likewise, but with each unrolled copy counted
    lines: list[str] = field(default_factory=list)
    known: dict[object, Any] = field(default_factory=dict)


def quad(values: list[str]) -> str:
    return f"FLOAT4({', '.join(values)})"


def lanes_of(name: str) -> list[str]:
    return [f"{name}.{lane}" for lane in "xyzw"]


ZEROS = quad(["0.0f"] * 4)


def _indented(header: str, lines: Sequence[str]) -> list[str]:
    return [f"{header} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


class Code:
    """Names depend only on the order of the calls, so equal layers get equal text."""

    def __init__(self) -> None:
        self._scopes = [_Scope(1, 1)]
        self._names = itertools.count()
        self._turns = 0
        self.statements = 0  # that one thread runs, at most
        self.shared_quads = 0  # the size of ``float4 quads[]``, in shared memory
        self.shared_words = 0  # and of ``float words[]``

    @property
    def lines(self) -> list[str]:
        return self._scopes[0].lines

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def line(self, text: str, statements: int = 1) -> None:
        """A long line counts as several statements."""
        self._scopes[-1].lines.append(text)
        self.statements += statements * self._scopes[-1].runs

    @contextlib.contextmanager
    def inserted_at(self, place: int) -> Iterator[None]:
        """The lines that are written meanwhile go to this place among the outermost ones."""
        later = self.lines[place:]
        del self.lines[place:]
        yield
        self.lines.extend(later)

    def barrier(self) -> None:
        self.line("BARRIER;")

    def use_shared(self, quads: int = 0, words: int = 0) -> None:
        self.shared_quads = max(self.shared_quads, quads)
        self.shared_words = max(self.shared_words, words)

    def recall(self, key: object) -> Any:
        """What was remembered in a scope that is still open, or None."""
        for scope in self._scopes:
            if key in scope.known:
                return scope.known[key]
        return None

    def remember(self, key: object, value: Any) -> None:
        self._scopes[-1].known[key] = value

    def declare(self, ctype: str, text: str) -> str:
        """A new variable."""
        name = f"v{next(self._names)}"
        self.line(f"{ctype} {name} = {text};")
        return name

    def let(self, ctype: str, text: str) -> str:
        """A name for an expression whose value does not change. Equal ones share it."""
        name: str | None = self.recall(text)
        if name is None:
            name = self.declare(ctype, text)
            self.remember(text, name)
        return name

    def integer(self, text: str, low: int, high: int) -> Index:
        """An index whose value the kernel works out here. It must be in this range."""
        return variable(self.declare("int", text) if low < high else "", low, high, self.depth)

    def narrowed(self, index: Index, size: int) -> Index:
        """The same index, in a branch that is taken only if it is from 0 to below ``size``."""
        if index.low >= 0 and index.high < size:
            return index
        unit = 4 if index.is_multiple(4) and size % 4 == 0 else 1
        return self.integer(self.text(divmod(index, unit)[0]), 0, size // unit - 1) * unit

    def _hoisted(self, depth: int, text: str) -> str:
        """Index arithmetic goes into the outermost scope that it can: not all drivers do that."""
        scope = self._scopes[depth]
        if text not in scope.known:
            scope.known[text] = f"i{next(self._names)}"
            scope.lines.append(f"int {scope.known[text]} = {text};")
            self.statements += scope.runs
        return str(scope.known[text])

    def _atom(self, atom: Atom) -> str:
        if not atom.operands:
            return atom.template
        known = self._scopes[atom.depth].known
        if atom not in known:
            text = atom.template.format(*map(self.text, atom.operands))
            known[atom] = self._hoisted(atom.depth, text)
        return str(known[atom])

    def text(self, index: Index) -> str:
        total: list[str] = []
        for depth, terms in itertools.groupby(index.terms, lambda term: term[0].depth):
            total += [self._atom(a) if f == 1 else f"{self._atom(a)} * {f}" for a, f in terms]
            if len(total) > 1 or " " in total[0]:
                total = [self._hoisted(depth, " + ".join(total))]
        if total and index.constant:
            return f"({total[0]} + {index.constant})"
        return total[0] if total else str(index.constant)

    def shared_quad(self, at: Index) -> str:
        return f"quads[{self.text(at)}]"

    def is_below(self, index: Index, size: int) -> list[str]:
        """The conditions, if any are needed, that an index is from 0 to below ``size``."""
        if index.low < 0:
            return [f"TO_UINT({self.text(index)}) < {size}u"]
        return [f"{self.text(index)} < {size}"] if index.high >= size else []

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self._scopes.append(_Scope(self._scopes[-1].turns, self._scopes[-1].runs))
        yield
        lines = self._scopes.pop().lines
        self._scopes[-1].lines += _indented(header, lines)

    def when(self, conditions: Sequence[str]) -> contextlib.AbstractContextManager[None]:
        if not conditions:
            return contextlib.nullcontext()
        return self.block(f"if ({' && '.join(conditions)})")

    @contextlib.contextmanager
    def loop(self, count: int, unroll: int = 1) -> Iterator[Index]:
        """The body is written once, and repeated up to ``unroll`` times in each turn.

        With an ``unroll`` of 0, the driver cannot unroll it either.
        """
        if count == 1:
            yield combine(())
            return
        end, unroll = f"{count}{'' if unroll else ' + HIDDEN_ZERO'}", min(unroll or 1, count)
        turns, name = count // unroll, f"k{next(self._names)}"
        self._scopes.append(_Scope(self._scopes[-1].turns * turns, self._scopes[-1].runs * count))
        self._turns += self._scopes[-1].turns * (turns > 1)
        if self._turns > MOST_TURNS:
            raise Refused(Rule.TOO_LONG, f"over {MOST_TURNS}")
        yield variable(name, 0, count - 1, self.depth)
        body, lines = self._scopes.pop().lines, self._scopes[-1].lines

        def copies(places: Sequence[object]) -> list[str]:
            return [row for at in places for row in _indented("", [f"int {name} = {at};", *body])]

        looped = turns * unroll if turns > 1 else 0
        if unroll == 1:
            lines += _indented(f"for (int {name} = 0; {name} < {end}; ++{name})", body)
        elif looped:
            header = f"for (int {name}s = 0; {name}s < {looped}; {name}s += {unroll})"
            lines += _indented(header, copies([f"{name}s + {at}" for at in range(unroll)]))
        lines += copies(range(looped, count))
