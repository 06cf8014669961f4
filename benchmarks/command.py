"""Whole processes: `priorly filter` beside a statsmodels script that does the same job."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import Case, Race

import priorly as pr

SCRIPT = """
import pandas as pd, statsmodels.api as sm
log = pd.read_csv("log.csv")
fit = sm.tsa.UnobservedComponents(log.y, "llevel", use_exact_diffuse=True).fit(disp=False)
pd.DataFrame({"t": log.t, "y": fit.smoothed_state[0], "y_sd": fit.smoothed_state_cov[0, 0] ** 0.5}).to_csv("out.csv")
"""


def whole_process(cold):
    folder = tempfile.TemporaryDirectory()
    readings = pr.local_level(0.5, 1).simulate(100, rng=0).readings[:, 0]
    pl.DataFrame({"t": np.arange(100), "y": readings}).write_csv(Path(folder.name, "log.csv"))

    def run(*command):
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            subprocess.run(command, cwd=folder.name, env=environment, check=True, capture_output=True)
        return pl.read_csv(Path(folder.name, "out.csv")).select("y", "y_sd").to_numpy().T

    options = ["--time", "t", "--measure", "y", "--smooth", "--output", "out.csv"]
    ours = partial(run, Path(sys.executable).with_name("priorly"), "filter", "log.csv", *options)
    return Race(
        ours, {"statsmodels": partial(run, sys.executable, "-c", SCRIPT)}, tolerance=1e-3, rounds=1 if cold else 3
    )


CASES = [
    Case("`priorly filter` chooses, fits and smooths 100 rows", 1, 2, partial(whole_process, False)),
    Case("The same, first run after install", 0.125, 1, partial(whole_process, True)),
]
