"""Gets a program that has passed the check, by giving up fp16 and then our fusions if need be."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Sequence

from ..abi import libc
from ..cache import Cache, code_identity, digest
from ..delegate.building import Variant, build_program
from ..delegate.gpu import Gpu
from ..delegate.program import Program
from ..delegate.tuning import tuned
from ..graph.source import Graph
from .reference import CpuKernels, Reference, Values
from .verdict import Judge, Verdict

log = logging.getLogger("tflite_gpu_cffi")


class Mismatch(Exception):
    """The device gets these nodes wrong, however they are compiled."""

    def __init__(self, nodes: Sequence[int]) -> None:
        super().__init__(nodes)
        self.nodes = nodes


@dataclass(frozen=True)
class CheckedProgram:
    program: Program
    verdict: Verdict


def _identity(gpu: Gpu, graph: Graph, nodes: Sequence[int]) -> str:
    """Of what was asked for. A program's own digest covers what was made of it."""
    parts: list[object] = [code_identity(), gpu.library.identity, gpu.context.device]
    for node in map(graph.nodes.__getitem__, nodes):
        tensors = [graph.tensors[t] for t in (*node.inputs, *node.outputs) if t >= 0]
        forms = [(tensor.shape, tensor.dtype) for tensor in tensors]
        parts.append((node.index, node.op, node.inputs, node.options, forms))
    return digest(*parts)


def checked_program(
    gpu: Gpu, graph: Graph, nodes: Sequence[int], cpu: CpuKernels, samples: Sequence[Values] = ()
) -> CheckedProgram:
    """Raises ``Mismatch``, or what ``build_program`` does. A verdict is reached only once."""
    halves = [Variant(halves=True)] if gpu.options.is_precision_loss_allowed() else []
    variants = [*halves, Variant(), Variant(fuse=False)]
    cache, identity = Cache.default(gpu.options.is_cache_enabled()), _identity(gpu, graph, nodes)
    gpu = tuned(gpu, graph, nodes, variants[0], cache, identity)

    def judge(program: Program) -> Verdict:
        if not gpu.options.is_verify_enabled():
            return Verdict()
        given = [values.tobytes() for sample in samples for values in sample.values()]
        key = digest("verdict", identity, program.digest, *given)
        own = Judge(program, Reference(graph, cpu), nodes, samples)
        return Verdict(**cache.remembered(key, lambda: vars(own.verdict())))

    for variant in variants:
        program = build_program(gpu, graph, nodes, variant)
        try:
            verdict = judge(program)
            program.try_out()
        except BaseException:
            program.close()
            raise
        libc.malloc_trim(0)  # the weights and the check's tensors passed through the heap
        if not verdict.guilty:
            if halves and not variant.halves:
                log.warning(
                    "The model is too far from the CPU's answer in fp16, so it runs in fp32."
                )
            if not variant.fuse:
                device = gpu.context.device
                log.warning("%s gets our fused kernels wrong, so plain ones are used.", device)
            return CheckedProgram(program, verdict)
        program.close()
    raise Mismatch(verdict.guilty)
