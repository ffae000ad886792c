"""Build the library, or find it in the cache, and print the folder that holds it."""

import argparse
from pathlib import Path

from .build import build

parser = argparse.ArgumentParser(prog="python -m native", description=__doc__)
parser.add_argument("--toolchain", type=Path, help="a CMake toolchain file, to cross-compile")
parser.add_argument("--unpatched", action="store_true", help="upstream's behaviour, to compare")
arguments = parser.parse_args()
print(build(arguments.toolchain, arguments.unpatched))
