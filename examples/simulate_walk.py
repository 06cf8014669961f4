"""Write a simulated GPS log to the CSV file named on the command line: uneven times, a dropout and a few glitches."""

import sys

import numpy as np
import polars as pl

import priorly as pr

rng = np.random.default_rng(6)
seconds = rng.integers(1, 5, 240).cumsum()
walker = pr.constant_velocity(process_sd=0.08, noise_sd=3.0, axes=2)
fixes = walker.simulate(len(seconds), time=seconds, rng=rng).readings.round(2)
fixes[110:135] = np.nan
fixes[[40, 170, 205]] += [[35, -20], [-30, 40], [45, 25]]

when = np.datetime64("2026-05-01T09:00", "ms") + seconds * np.timedelta64(1, "s")
log = pl.DataFrame({"when": when, "east": fixes[:, 0], "north": fixes[:, 1]})
log.fill_nan(None).write_csv(sys.argv[1], datetime_format="%Y-%m-%d %H:%M:%S", float_precision=2)
