"""Timing and table helpers shared by the benchmarks."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

DATA = Path(os.environ.get("BOOLEAN_VQML_DATA", "data"))


def time_once(call: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_time(call: Callable[[], object], budget: float = 0.5, slow: float = math.inf) -> float:
    """Return the shortest of two or more calls in ``budget`` seconds, or of one ``slow`` one."""
    deadline = time.perf_counter() + budget
    if (best := time_once(call)) < slow:
        best = min(best, time_once(call))
    while time.perf_counter() < deadline:
        best = min(best, time_once(call))
    return best


def duration(seconds: float) -> str:
    """Write a time with three digits and a unit."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.3g}'):,g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def ratio(value: float, target: float | None = None) -> str:
    """Write a speed ratio, and check it against its target if it has one."""
    text = f"{value:,.0f}x" if value >= 10 else f"{value:.2g}x"
    return judged(text, target is None or value >= target, target)


def judged(text: str, is_met: bool, target: object) -> str:
    """Return a figure for the page. A missed target is told to the terminal alone."""
    if not is_met:
        print(f"{text} misses its target of {target}", file=sys.stderr)
    return text


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
