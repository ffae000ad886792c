"""The one table of reasons for which a node stays on the CPU."""

from __future__ import annotations

import enum
from typing import Any


class Rule(enum.Enum):
    """Each value is the reason that reports show."""

    OP = "the GPU delegate has no kernel for this op that gives the CPU's answer"
    OPENCL_ONLY = "only the OpenCL back end has this op"
    TYPE = "the GPU computes in floats, and this node has a tensor of type {}"
    QUANTIZED = "quantized models are turned off in the options"
    DYNAMIC = "its shapes are not known until it runs"
    STATE = "it reads or writes a variable"
    EMPTY = "it has an empty tensor"
    ALL_CONSTANT = "all of its inputs are constants"
    NOT_CONSTANT = "the GPU needs its input {} to be a constant"
    OPTION = "the GPU has no kernel for {}"
    OPERANDS = "its operands are of an unexpected form: {}"
    TOO_LONG = "it loops over {} values, and drivers may cut such a loop short"
    TOO_SCATTERED = "it would take {} copies on the GPU"
    ROUNDING = "the GPU may round {} the other way"
    POWER = "OpenGL's pow is undefined for a negative base"
    UNPATCHED = "upstream's library gets {} wrong; ours has the fix"
    CONSTANT_FOR_CPU = "it makes a constant that the CPU needs"
    CONTROL_FLOW = "it is in the body of a loop or a branch"
    BUILD = "the delegate failed on it: {}"
    NOT_WORTH_IT = "its partition is too small to pay for the trip to the GPU"
    PARTITION_LIMIT = "its partition is beyond the limit of {}"
    MISMATCH = "the check found that this device gets it wrong"
    RESIZED = "after a resize its partition does not fit the GPU: {}"
    CPU_CHOSEN = "the model runs on the CPU"


class Refused(Exception):
    """A rule keeps the node at hand on the CPU."""

    def __init__(self, rule: Rule, *details: Any) -> None:
        super().__init__(rule.value.format(*details))
