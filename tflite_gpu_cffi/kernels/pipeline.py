"""From nodes to launches: the passes in their order, and what comes out of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterator, Mapping, Sequence

from ..graph.lowering import lower
from ..graph.ops.operands import Target
from ..graph.passes.attention import fuse_attention, spell_out_softmax, turn_long_keys
from ..graph.passes.few_outputs import widen_few_outputs
from ..graph.passes.long_products import split_long_products
from ..graph.passes.long_sums import split_long_sums
from ..graph.passes.norms import fuse_norms
from ..graph.passes.thin_products import flatten_thin_products
from ..graph.passes.transposes import sink_transposes
from ..graph.passes.upsampling import skip_upsampling
from ..graph.passes.weighted_sums import sum_single_columns
from ..graph.source import Graph
from ..graph.steps import Input, Step, StepGraph
from .attention import choose_split
from .buffers import Buffer
from .bus import copy_at_the_ends
from .hardware import Hardware
from .languages import opencl_program
from .launches import Launch, write_launches
from .tile_choice import gains_by_a_norm


@dataclass(frozen=True)
class Listing:
    """All that a device needs to run some nodes."""

    graph: StepGraph
    launches: Sequence[Launch]
    buffers: Mapping[Step, Buffer]
    hardware: Hardware

    @property
    def inputs(self) -> dict[int, Buffer]:
        """By tensor. An input that no kernel reads is left out."""
        read = {buffer for launch in self.launches for buffer in launch.inputs}
        pairs = self.buffers.items()
        return {step.tensor: b for step, b in pairs if isinstance(step, Input) and b in read}

    @property
    def outputs(self) -> dict[int, Buffer]:
        return {tensor: self.buffers[step] for tensor, step in self.graph.outputs.items()}

    def describe(self) -> Iterator[str]:
        """The steps, then each launch with its source."""
        names = {step: f"%{place}" for place, step in enumerate(self.graph.steps())}
        for step, name in names.items():
            stored = ", stored" if step in self.buffers else ""
            yield f"{name} = {step} of {[names[x] for x in step.sources]}{stored}".replace("'", "")
        of_buffer = {buffer: names[step] for step, buffer in self.buffers.items()}
        for place, launch in enumerate(self.launches):
            reads, writes = (
                " ".join(of_buffer[b] for b in x) for x in (launch.inputs, launch.outputs)
            )
            groups = launch.groups[0] * launch.groups[1]
            yield f"\n// Launch {place}, {launch.name}: {writes} from {reads}"
            yield f"// {groups} groups of {launch.threads}, {launch.constant_bytes} constant bytes"
            is_opencl = self.hardware.language == "opencl"
            yield opencl_program({f"launch{place}": launch.source}) if is_opencl else launch.source


def list_launches(
    graph: Graph, nodes: Collection[int], hardware: Hardware, quantized: bool, fuse: bool = True
) -> Listing:
    """Raises ``Refused`` if the nodes do not fit the device."""
    steps = lower(graph, nodes, Target(quantized, hardware.halves))
    if fuse and hardware.cooperative:
        steps = fuse_attention(steps, lambda step: choose_split(step, hardware) is not None)
        steps = sum_single_columns(steps)
    steps = spell_out_softmax(steps)
    if fuse:
        steps = turn_long_keys(skip_upsampling(sink_transposes(steps), hardware.cores))
    if fuse and hardware.cooperative:
        steps = widen_few_outputs(steps, hardware.cores)
        steps = fuse_norms(steps, lambda step: gains_by_a_norm(step, hardware))
    if hardware.cooperative:
        steps = flatten_thin_products(split_long_sums(steps, hardware.cores))
    steps = split_long_products(steps, hardware.most_work)
    steps = copy_at_the_ends(steps, graph.tensors, hardware.remote)
    return Listing(steps, *write_launches(steps, hardware, fuse), hardware)
