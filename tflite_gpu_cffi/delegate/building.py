"""Makes a program for some nodes, of whichever kernels the library can run."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Sequence

from ..abi import libc
from ..graph.lowering import refusals
from ..graph.ops.operands import Target
from ..graph.rules import Refused
from ..graph.source import Graph
from ..graph.upstream import upstream_refusals
from ..kernels.pipeline import list_launches
from .gpu import Gpu
from .own_program import OwnProgram
from .program import Program
from .upstream_program import UpstreamProgram


@dataclass(frozen=True)
class Variant:
    """One way to compile the same nodes."""

    halves: bool = False
    fuse: bool = True  # without it, each node gets kernels of its own, of the plainest kind


def refusals_on(gpu: Gpu, graph: Graph) -> dict[int, Refused]:
    """The reason for each node that a rule keeps off this GPU."""
    find = refusals if gpu.library.patched else upstream_refusals
    return find(graph, Target(gpu.options.are_quantized_models_allowed()))


def build_program(gpu: Gpu, graph: Graph, nodes: Sequence[int], variant: Variant) -> Program:
    """Raises ``Refused`` or ``BuildError`` if the device cannot take the nodes."""
    program: Program
    if gpu.library.patched:
        cooperative = gpu.hardware.cooperative and variant.fuse
        hardware = dataclasses.replace(gpu.hardware, halves=variant.halves, cooperative=cooperative)
        quantized = gpu.options.are_quantized_models_allowed()
        program = OwnProgram(
            gpu, graph, list_launches(graph, nodes, hardware, quantized, variant.fuse)
        )
    else:
        program = UpstreamProgram(gpu, graph, nodes, variant.halves, variant.fuse)
    libc.malloc_trim(0)  # the weights passed through the heap
    return program
