"""Judges a program by comparing it with the CPU."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from dataclasses import dataclass
from typing import Iterator, Sequence

import numpy as np

from ..abi.sandbox import KernelFailure
from ..delegate.program import NeedsCpu, Program
from ..graph.ops.table import work_of
from ..graph.source import Array, Sizing
from .accuracy import TOLERANCE, Difference, difference
from .probes import probe
from .reference import Arithmetic, Reference, Values, rounds_activations
from .stepwise import Findings, Walk, nudged_results

_PROBES = 2
_MOST_WORK_TWICE = 3_000_000_000  # multiply-adds; with more, one probe is enough


@dataclass(frozen=True)
class Verdict:
    verified: bool = False
    text: str = "not checked"
    error: float = 0.0  # the largest in an output, as a share of its range
    guilty: Sequence[int] = ()  # nodes; if there are any, the program must not be used


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """The least good one, for a model of several partitions."""
    return max(
        verdicts, key=lambda v: (not v.verified, v.error), default=Verdict(text="nothing to check")
    )


class Judge:
    """``samples`` hold values for the model's inputs, and take the place of noise."""

    def __init__(
        self,
        program: Program,
        reference: Reference,
        nodes: Sequence[int],
        samples: Sequence[Values],
    ) -> None:
        self._program, self._reference, self._nodes = program, reference, nodes
        self._graph, self._samples = reference.graph, samples
        self._computed = [i for i in nodes if not self._graph.nodes[i].precomputed]

    def _inputs(self, turn: int) -> dict[int, Array]:
        """The nodes before the partition run too, so that it gets the values it is used to."""
        graph, cpu = self._graph, self._reference.cpu
        earlier = graph.with_ancestors(
            self._computed, lambda node: node.sizing is Sizing.STATIC and cpu.can_run(node)
        )
        earlier = [i for i in earlier if not graph.nodes[i].precomputed]
        values = dict(self._samples[turn]) if self._samples else {}
        for place, index in enumerate(graph.inputs_of(earlier)):
            tensor, limit = graph.tensors[index], self._program.limits.get(index)
            if index not in values:
                quantized = tensor.quantization is not None
                values[index] = probe(
                    tensor.shape, np.dtype(tensor.dtype), turn, place, quantized, limit
                )
        needed, before = (
            graph.inputs_of(self._computed),
            sorted(set(earlier) - set(self._nodes), key=earlier.index),
        )
        return dict(zip(needed, self._reference.run(before, values, needed, Arithmetic.STOCK)))

    def _on_cpu(self, inputs: Values, arithmetic: Arithmetic) -> list[Array]:
        return self._reference.run(self._nodes, inputs, self._program.outputs, arithmetic)

    def _differences(
        self, actual: Sequence[Array], expected: Sequence[Array], nudged: Sequence[list[Array]] = ()
    ) -> list[Difference]:
        tolerance, found = TOLERANCE[self._program.precision], []
        for place, tensor in enumerate(self._program.outputs):
            quantized = self._graph.tensors[tensor].quantization is not None
            others = nudged[place] if nudged else ()
            found.append(difference(actual[place], expected[place], tolerance, quantized, others))
        return found

    def _walk(self, inputs: Values, arithmetic: Arithmetic, nudge: bool = True) -> Findings:
        program = self._program
        trace = program.trace([inputs[tensor] for tensor in program.inputs])
        return Walk(self._reference, inputs, arithmetic, nudge).through(
            self._nodes, trace, program.outputs
        )

    def _explain(
        self, inputs: Values, actual: Sequence[Array], expected: Sequence[Array]
    ) -> Verdict:
        """Look at each kernel. A difference in an output then needs evidence of its cause."""
        graph, outputs = self._graph, self._program.outputs
        made = [graph.tensors[t] for index in self._computed for t in graph.nodes[index].outputs]
        rounds = any(tensor.quantization for tensor in made)  # then it seldom passes without nudges
        findings = self._walk(inputs, Arithmetic.FLOAT_WEIGHTS, nudge=rounds)
        if findings.guilty and not rounds:
            findings = self._walk(inputs, Arithmetic.FLOAT_WEIGHTS)
        error = max(found.error for found in self._differences(actual, expected))
        peer = "the CPU"
        if findings.guilty:
            findings, peer = (
                self._walk(inputs, Arithmetic.EXACT),
                "exact arithmetic where the CPU does not",
            )
            expected = self._on_cpu(inputs, Arithmetic.EXACT)
        if findings.guilty:
            return Verdict(guilty=sorted(findings.guilty))
        if any(findings.seen[t].tobytes() != y.tobytes() for t, y in zip(outputs, actual)):
            return Verdict(guilty=self._computed)  # its kernels are right only when taken apart
        differences = self._differences(actual, expected)
        beyond = [place for place, found in enumerate(differences) if not found.within]
        causes = [findings.excuses.get(outputs[place]) for place in beyond]
        if None in causes:
            nudged = nudged_results(self._reference, self._nodes, inputs, outputs)
            explained = self._differences(actual, expected, nudged)
            if not all(cause or explained[place].within for place, cause in zip(beyond, causes)):
                return Verdict(guilty=self._computed)
        if not beyond and peer == "the CPU":
            return _match(error)
        cause = (
            (causes[0] or "rounding, which moves the CPU's own result as far,")
            if beyond
            else "the CPU's arithmetic"
        )
        text = f"each kernel matches {peer}; {cause} moves an output by {error:.2%} of its range"
        return Verdict(True, text, error)

    def _against_stock(self, inputs: Values, actual: Sequence[Array]) -> str:
        if not any(rounds_activations(self._graph, self._graph.nodes[i]) for i in self._computed):
            return ""
        try:
            stock = self._on_cpu(inputs, Arithmetic.STOCK)
        except KernelFailure:
            return ""
        error = max(found.error for found in self._differences(actual, stock))
        return (
            f" when both multiply in floats; the stock interpreter rounds activations to 8 bits, "
            f"and differs by {error:.2%}"
        )

    def _answers(self) -> Iterator[tuple[Values, Sequence[Array]]]:
        """The inputs that the CPU takes, each with its results."""
        for turn in range(len(self._samples) or _PROBES):
            with contextlib.suppress(KernelFailure):
                inputs = self._inputs(turn)
                yield inputs, self._on_cpu(inputs, Arithmetic.FLOAT_WEIGHTS)

    def _runs(self) -> list[tuple[Values, Sequence[Array], Sequence[Array]]]:
        """The inputs that can be used, each with the GPU's results and the CPU's."""
        runs: list[tuple[Values, Sequence[Array], Sequence[Array]]] = []
        work = sum(work_of(self._graph, self._graph.nodes[index]) for index in self._computed)
        wanted = len(self._samples) or (1 if work > _MOST_WORK_TWICE else _PROBES)
        answers = self._answers()
        with self._program.compiling():
            ready = list(itertools.islice(answers, wanted))
        for inputs, expected in itertools.chain(ready, answers):
            with contextlib.suppress(NeedsCpu):
                actual = self._program.run([inputs[tensor] for tensor in self._program.inputs])
                runs.append((inputs, actual, expected))
            if len(runs) == wanted:
                break
        return runs

    def _judge(
        self, inputs: Values, actual: Sequence[Array], expected: Sequence[Array], look_inside: bool
    ) -> Verdict:
        differences, halves = self._differences(actual, expected), self._program.precision == "fp16"
        if all(found.within for found in differences) and (halves or not look_inside):
            return _match(max(found.error for found in differences))
        return Verdict(guilty=self._computed) if halves else self._explain(inputs, actual, expected)

    def verdict(self) -> Verdict:
        if not self._program.outputs:
            return _match(0)
        misread = [
            i for i in self._computed if self._reference.misreads_weights(self._graph.nodes[i])
        ]
        if misread:
            return Verdict(guilty=misread)
        runs = self._runs()
        by_output = list(zip(*(expected for _, _, expected in runs)))
        if not any(np.isfinite(y).any() for results in by_output for y in results):
            return Verdict(text="unverified, as the CPU has no answer for noise: pass samples=")
        # An output that noise does not move says nothing of what led to it.
        blind = any(map(_says_nothing, by_output))
        verdicts: list[Verdict] = []
        for inputs, actual, expected in runs:
            verdict = self._judge(inputs, actual, expected, look_inside=blind and not verdicts)
            if not verdict.guilty:
                verdicts.append(verdict)
            # Noise may leave a model's domain, and no two kernels agree on the larger of NaN and 1.
            elif (
                self._samples or not verdicts or not self._reference.meets_nan(self._nodes, inputs)
            ):
                return verdict
        worst = overall(verdicts)
        return dataclasses.replace(worst, text=worst.text + self._against_stock(*runs[0][:2]))


def _match(error: float) -> Verdict:
    return Verdict(True, f"matches the CPU to {error:.1e} of an output's range", error)


def _says_nothing(results: Sequence[Array]) -> bool:
    values = [y[np.isfinite(y)] for y in results]
    if len(values) > 1:
        return all(np.array_equal(y, values[0]) for y in values[1:])
    return values[0].size != 1 and len(np.unique(values[0])) < 2
