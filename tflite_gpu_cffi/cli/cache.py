"""``tflite-gpu cache``."""

from __future__ import annotations

from argparse import Namespace

from ..cache import Cache, clear_cache
from . import OK
from .common import print_json, printable


def main(arguments: Namespace) -> int:
    if arguments.clear:
        clear_cache()
    cache = Cache.default()
    sizes = [size for _, size in cache.entries()]
    if arguments.json:
        folder = cache.folder and str(cache.folder)
        print_json({"folder": folder, "entries": len(sizes), "bytes": sum(sizes)})
    elif cache.folder:
        print(printable(f"{cache.folder}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB"))
    else:
        print("The cache is off.")
    return OK
