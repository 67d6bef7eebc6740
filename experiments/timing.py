"""What the benchmarks share: one core, the best of several runs, and a table of ratios."""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Result(NamedTuple):
    work: str
    baseline: str
    ours: float  # seconds, for the same amount of work as `theirs`
    theirs: float
    target: float


def pin_to_one_core() -> None:
    """Call this before JAX or NumPy is imported, since they size their thread pools then."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def seconds(
    work: Callable[[], Any], repeats: int = 5, warm: bool = True, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The least time of several calls, after one that may compile."""
    times = []
    for _ in range(repeats + warm):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times[warm:])


def print_table(results: Iterable[Result]) -> None:
    print("| Work | Baseline | jaxhier (s) | Baseline (s) | Ratio | Target |\n| --- | --- | --- | --- | --- | --- |")
    for work, baseline, ours, theirs, target in results:
        missed = "" if theirs / ours >= target else ", missed"
        print(
            f"| {work} | {baseline} | {ours:.3g} | {theirs:.3g} | {theirs / ours:,.1f}× | {target:g}×{missed} |",
            flush=True,
        )
