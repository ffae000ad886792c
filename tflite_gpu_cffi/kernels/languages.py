"""The two shading languages: a table for each, and the frame around a kernel's statements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Sequence

from .functions import helpers_for

NAME = "KERNEL_NAME"  # an OpenCL program holds several kernels, so each is named when it is built

_OPENCL = {
    "TO_INT(x)": "((int)(x))",
    "TO_UINT(x)": "((uint)(x))",
    "TO_FLOAT(x)": "((float)(x))",
    "AS_INT(x)": "as_int(x)",
    "AS_FLOAT(x)": "as_float(x)",
    "FLOAT4(x, y, z, w)": "((float4)(x, y, z, w))",
    "INT2(x, y)": "((int2)(x, y))",
    "INT4(x, y, z, w)": "((int4)(x, y, z, w))",
    "BARRIER": "barrier(CLK_LOCAL_MEM_FENCE)",
    "THREAD": "get_local_id(0)",
    "GROUP_X": "get_group_id(0)",
    "GROUP_Y": "get_group_id(1)",
    "FRAME": "get_group_id(2)",
    "HIDDEN_ZERO": "0",
    "exp(x)": "native_exp(x)",
}
_OPENCL_HALVES = """float2 from_halves(int bits) { return vload_half2(0, (const half*)&bits); }
int to_halves(float x, float y) {
  int bits;
  vstore_half2((float2)(x, y), 0, (half*)&bits);
  return bits;
}"""
_OPENGL = {
    "TO_INT(x)": "int(x)",
    "TO_UINT(x)": "uint(x)",
    "TO_FLOAT(x)": "float(x)",
    "AS_INT(x)": "floatBitsToInt(x)",
    "AS_FLOAT(x)": "intBitsToFloat(x)",
    "FLOAT4(x, y, z, w)": "vec4(x, y, z, w)",
    "INT2(x, y)": "ivec2(x, y)",
    "INT4(x, y, z, w)": "ivec4(x, y, z, w)",
    "BARRIER": "barrier()",  # which orders shared memory too
    "THREAD": "gl_LocalInvocationID.x",
    "GROUP_X": "gl_WorkGroupID.x",
    "GROUP_Y": "gl_WorkGroupID.y",
    "FRAME": "gl_WorkGroupID.z",
    "HIDDEN_ZERO": "int(gl_NumWorkGroups.z >> 16)",
    "from_halves(bits)": "unpackHalf2x16(uint(bits))",
    "to_halves(x, y)": "int(packHalf2x16(vec2(x, y)))",
    **{f"float{n}": f"vec{n}" for n in (2, 4)},
    **{f"int{n}": f"ivec{n}" for n in (2, 4)},
    **{f"f{name}": name for name in ("abs", "min", "max")},
    "rsqrt": "inversesqrt",
}
_WORDS = {1: "int", 2: "int2", 4: "int4"}


@dataclass(frozen=True)
class Binding:
    """A buffer of 32-bit words. Statements reach it as ``<name>_<width>[index]``."""

    name: str
    widths: Sequence[int]
    written: bool


def _defines(table: Mapping[str, str]) -> list[str]:
    return [f"#define {name} {text}" for name, text in table.items()]


def _shared(keyword: str, quads: int, words: int) -> list[str]:
    arrays = {"float4 quads": quads, "float words": words}
    return [f"{keyword} {array}[{size}];" for array, size in arrays.items() if size]


def _opencl_kernel(
    body: Sequence[str], bindings: Sequence[Binding], threads: int, shared: tuple[int, int]
) -> list[str]:
    def pointer(binding: Binding, width: int) -> str:
        return f"__global {'' if binding.written else 'const '}{_WORDS[width]}*"

    parameters = ", ".join(f"{pointer(b, 1)} restrict {b.name}" for b in bindings)
    views = [
        f"{pointer(b, width)} {b.name}_{width} = ({pointer(b, width)}){b.name};"
        for b in bindings
        for width in b.widths
    ]
    return [
        f"__kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))",
        f"void {NAME}({parameters}) {{",
        *(f"  {line}" for line in (*_shared("__local", *shared), *views, *body)),
        "}",
    ]


def _opengl_shader(
    body: Sequence[str], bindings: Sequence[Binding], threads: int, shared: tuple[int, int]
) -> list[str]:
    blocks = [
        f"layout(std430, binding = {place}) {'writeonly' if b.written else 'restrict readonly'} "
        f"buffer B{b.name}_{width} {{ {_WORDS[width]} {b.name}_{width}[]; }};"
        for place, b in enumerate(bindings)
        for width in b.widths
    ]
    return [
        "#version 310 es",
        *_defines(_OPENGL),
        "precision highp float;",
        f"layout(local_size_x = {threads}) in;",
        *blocks,
        *_shared("shared", *shared),
        *helpers_for("\n".join(body)),
        "void main() {",
        *(f"  {line}" for line in body),
        "}",
    ]


def kernel_source(
    language: str,
    body: Sequence[str],
    bindings: Sequence[Binding],
    threads: int,
    shared: tuple[int, int],
) -> str:
    """A whole shader for OpenGL, or one function for ``opencl_program``."""
    frame = _opencl_kernel if language == "opencl" else _opengl_shader
    return "\n".join(frame(body, bindings, threads, shared)) + "\n"


def opencl_program(kernels: Mapping[str, str]) -> str:
    """The source for some kernels, by their names."""
    functions = "\n".join(source.replace(NAME, name) for name, source in kernels.items())
    halves = [_OPENCL_HALVES] if "_halves(" in functions else []
    return "\n".join([*_defines(_OPENCL), *halves, *helpers_for(functions), functions])
