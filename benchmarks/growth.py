"""How time and memory grow from a million rows to ten million."""

import time
import tracemalloc

import numpy as np
import polars as pl
from timing import readable

import priorly as pr

MODEL = pr.constant_velocity(0.1, 1, axes=2)
JOBS = {
    "track": (pr.track, False, {}),
    "track, as a filter": (pr.track, False, {"smooth": False}),
    "log_evidence": (MODEL.log_evidence, False, {}),
    "filter": (MODEL.filter, False, {}),
    "smooth": (MODEL.smooth, False, {}),
    "smooth with a gate": (MODEL.smooth, False, {"gate": 0.9999}),
    "smooth, shuffled rows of 1,000 groups": (MODEL.smooth, True, {"by": "group"}),
}


def log_of(rows, shuffled):
    rng = np.random.default_rng(0)
    columns = {"t": rng.uniform(0.5, 1.5, rows).cumsum(), "x": rng.normal(size=rows), "y": rng.normal(size=rows)}
    if shuffled:
        columns |= {"t": rng.permutation(columns["t"]), "group": rng.integers(1000, size=rows)}
    return pl.DataFrame(columns)


def measure(run, shuffled, options, rows):
    """The best time, and in megabytes the input, the result and the peak of what NumPy allocated."""
    log, times = log_of(rows, shuffled), []
    options = {"time": "t", "measures": ["x", "y"], **options}
    for _ in range(3):
        start = time.perf_counter()
        run(log, **options)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    result = run(log, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    kept = sum(getattr(result, name, np.empty(0)).nbytes for name in ("mean", "cov", "innovations", "rejected"))
    return min(times), log.estimated_size() / 1e6, kept / 1e6, peak / 1e6


def print_table():
    print("\n| Job | 1e6 rows | 1e7 rows | Growth | Input | Result | Peak |\n|---|---|---|---|---|---|---|")
    for name, job in JOBS.items():
        (small, *_), (large, *sizes) = (measure(*job, rows) for rows in (10**6, 10**7))
        cells = name, readable(small), readable(large), f"{large / small:.1f}x", *(f"{size:,.0f} MB" for size in sizes)
        print("|", " | ".join(cells), "|", flush=True)
