"""Times calls."""

from __future__ import annotations

import time
from typing import Callable


def sample_times(call: Callable[[], object], seconds: float, at_least: int = 3) -> list[float]:
    """Each call's duration, for about ``seconds`` after one call to warm up."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times
