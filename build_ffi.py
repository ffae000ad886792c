"""Turns headers/ into the out-of-line ABI-mode cffi module, so that import parses no C."""

from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).resolve().parent
HEADERS = ("tflite.h", "operators.h", "gpu_delegate.h", "egl.h", "opencl.h", "libc.h")


def build_ffi() -> None:
    builder = FFI()
    for header in HEADERS:
        builder.cdef((ROOT / "headers" / header).read_text())
    builder.set_source("tflite_gpu_cffi.abi._ffi", None)
    builder.compile(tmpdir=str(ROOT))


if __name__ == "__main__":
    build_ffi()
