"""The time spent in the compiler by all the manual's examples, and that of `priorly compile`, from an empty cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import readable

MANUAL = Path(__file__).parents[1] / "tests/test_docs.py"


def time_manual():
    """Run the manual in this process. Print the number of kernels that it compiled, the wait, and the CPU's seconds."""
    import pytest

    from priorly.kernels.jit import compiling

    waits, work, compile_kernel = [], [], compiling._compile

    def timed(*arguments):
        start, cpu_start = time.perf_counter(), time.process_time()
        result = compile_kernel(*arguments)
        waits.append(time.perf_counter() - start)
        work.append(time.process_time() - cpu_start)
        return result

    compiling._compile = timed
    status = pytest.main(["-q", str(MANUAL)])
    print(len(waits), sum(waits), sum(work))
    sys.exit(status)


def run_cold(*command):
    """What a command prints, and its seconds."""
    with tempfile.TemporaryDirectory() as empty:
        start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": empty}
        printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
        return printed, time.perf_counter() - start


def print_table():
    print("\n| Compiling | Time | Must | Aim |\n|---|---|---|---|")
    kernels, seconds, work = run_cold(sys.executable, __file__)[0].split()[-3:]
    print(f"| The whole manual in one process, {kernels} kernels | {readable(float(seconds))} | 12 s | 5 s |")
    print(f"| The same, summed over the cores | {readable(float(work))} | | |")
    _, seconds = run_cold(Path(sys.executable).with_name("priorly"), "compile")
    print(f"| `priorly compile`, on all cores | {readable(seconds)} | | |")


if __name__ == "__main__":
    time_manual()
