"""Finds the installed TFLite runtime."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import RuntimeNotFoundError

# By package: its distribution, the module with its Interpreter, and its oldest usable version.
_RUNTIMES = {
    "ai_edge_litert": ("ai-edge-litert", "ai_edge_litert.interpreter", (1, 0)),
    "tflite_runtime": ("tflite-runtime", "tflite_runtime.interpreter", (2, 14)),
    "tensorflow": ("tensorflow", "tensorflow.lite.python.interpreter", (2, 14)),
}


@dataclass(frozen=True)
class Runtime:
    name: str
    version: str
    module: Any

    @property
    def verifies(self) -> bool:
        """Whether it checks a flatbuffer before it reads it."""
        return self.name == "ai-edge-litert" and _number(self.version) >= (2, 5)


def _number(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def _open(package: str) -> Runtime:
    name, module, oldest = _RUNTIMES[package]
    version = str(getattr(importlib.import_module(package), "__version__", "unknown"))
    if () < _number(version) < oldest:
        raise ImportError(f"version {version} is too old: pip install --upgrade {name}")
    if (
        package == "tflite_runtime"
        and _number(version) == (2, 14)
        and _number(np.__version__) > (2,)
    ):
        raise ImportError(
            f"it was built for numpy 1, and numpy {np.__version__} is installed: run "
            "`pip install 'numpy<2'`, or `pip install ai-edge-litert`, which works with numpy 2"
        )
    return Runtime(name, version, importlib.import_module(module))


@functools.lru_cache(maxsize=None)
def find_runtime() -> Runtime:
    """The first that works of ai-edge-litert, tflite-runtime and TensorFlow."""
    problems = []
    for package, (name, _, _) in _RUNTIMES.items():
        try:
            if importlib.util.find_spec(package):
                return _open(package)
        except ImportError as error:
            problems.append(f"{name} cannot be used: {error}.")
    missing = "No TFLite runtime is installed: pip install ai-edge-litert (or tflite-runtime)."
    raise RuntimeNotFoundError(" ".join(problems) or missing)
