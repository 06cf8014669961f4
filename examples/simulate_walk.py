"""Write a simulated GPS log to the CSV file named on the command line.

Its times are uneven, part of its error persists, and it has a dropout, three glitches and two fixes at 0, 0.
"""

import sys

import numpy as np
import polars as pl

import priorly as pr

rng = np.random.default_rng(6)
seconds = rng.integers(1, 5, 240).cumsum()
walker = pr.constant_velocity(process_sd=0.08, noise_sd=3.0, axes=2)
metres = walker.simulate(len(seconds), time=seconds, rng=rng).readings.copy()
drift = pr.LinearModel.continuous([[-1 / 60]], [[2 * 1.5**2 / 60]], [[1]], [[0]], pr.Normal(0, 1.5))
metres += np.hstack([drift.simulate(len(seconds), time=seconds, rng=rng).readings for _ in range(2)])
metres[110:135] = np.nan
metres[[40, 170, 205]] += [[35, -20], [-30, 40], [45, 25]]
degrees = [8.0, 47.0] + metres / [76_056, 111_171]
degrees[108:110] = 0.0

when = np.datetime64("2026-05-01T09:00", "ms") + seconds * np.timedelta64(1, "s")
log = pl.DataFrame({"when": when, "lat": degrees[:, 1], "lon": degrees[:, 0]})
log.fill_nan(None).write_csv(sys.argv[1], datetime_format="%Y-%m-%d %H:%M:%S", float_precision=7)
