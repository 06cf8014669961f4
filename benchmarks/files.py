"""Big files, fast streams and fleets. Each is timed beside the bar that it must clear, since none has a peer."""

import atexit
import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import Case, Race

import priorly as pr

COMMAND = [Path(sys.executable).with_name("priorly"), "filter"]
OPTIONS = "--time t --measure y --model local_level --set process_sd=0.5 --set noise_sd=1".split()  # noqa: SIM905
MODEL = pr.local_level(0.5, 1)
READ_AND_WRITE = """
import polars as pl
pl.read_csv("log.csv").with_columns(y=pl.col("y") / 7, y_sd=0.6248105338438266).write_csv("out.csv")
"""


def scratch():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


def simulated_log(rows):
    readings = MODEL.simulate(rows, rng=0).readings[:, 0].round(3)
    return pl.DataFrame({"t": np.arange(rows), "y": readings})


def last_estimate(written):
    return [np.array(written.splitlines()[-1].split(b",")[1:], float)]


def big_file():
    """The command and the script are whole processes, and write as many digits. The filter is warm."""
    folder = scratch()
    log = simulated_log(10_000_000)
    log.write_csv(folder / "log.csv")

    def ours():
        (folder / "out.csv").unlink(missing_ok=True)
        subprocess.run(
            [*COMMAND, "log.csv", *OPTIONS, "--output", "out.csv"], cwd=folder, check=True, capture_output=True
        )
        with (folder / "out.csv").open("rb") as file:
            file.seek(-200, io.SEEK_END)
            return last_estimate(file.read())

    def bar():
        for _ in range(2):
            (folder / "out.csv").unlink(missing_ok=True)
            subprocess.run([sys.executable, "-c", READ_AND_WRITE], cwd=folder, check=True)
        track = MODEL.filter(log, time="t")
        return [np.r_[track.mean[-1], track.sd[-1]]]

    return Race(ours, {"twice a Polars script's read and write, plus the filter": bar}, rounds=1)


def stream(rows=200_000, rate=50_000):
    """The whole process, with a state file, against the time that the rows would take to come."""
    folder, log = scratch(), simulated_log(rows)
    lines, track = log.write_csv().encode(), MODEL.filter(log, time="t")

    def ours():
        (folder / "state.json").unlink(missing_ok=True)
        command = [*COMMAND, "-", "--follow", *OPTIONS, "--state", folder / "state.json"]
        return last_estimate(subprocess.run(command, input=lines, check=True, capture_output=True).stdout)

    def arrival():
        time.sleep(rows / rate)
        return [np.r_[track.mean[-1], track.sd[-1]]]

    return Race(ours, {f"a stream of {rate:,} rows a second": arrival}, units=rows, rounds=1)


def keep_to_core(core):
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), [core])


def workers(count):
    from distributed import Client, LocalCluster

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    cluster = LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", silence_logs=40, **quiet)
    client = Client(cluster, set_as_default=False)
    atexit.register(cluster.close)
    atexit.register(client.close)
    if hasattr(os, "sched_setaffinity"):  # or else one worker's libraries would use the other's core
        for address, core in zip(client.nthreads(), sorted(os.sched_getaffinity(0)), strict=False):
            client.run(keep_to_core, core, workers=[address])
    return client


def fleet(series=100_000, steps=50, partitions=8):
    """Each file has a stretch of time of every series, so all must be shuffled. Each worker has one core."""
    import dask.dataframe as dd

    import priorly.cluster

    folder, rng, rows = scratch(), np.random.default_rng(0), series * steps
    columns = {"t": np.sort(rng.uniform(0, steps, rows)), "probe": np.tile(np.arange(series), steps)}
    table = pl.DataFrame({**columns, "east": rng.normal(size=rows), "north": rng.normal(size=rows)})
    for number, part in enumerate(table.iter_slices(rows // partitions)):
        part.write_parquet(folder / f"{number}.parquet")
    model = pr.constant_velocity(0.5, 1, axes=2)

    def smooth(client):
        with client.as_current():
            tracks = priorly.cluster.smooth(model, dd.read_parquet(folder), "t", ["east", "north"], by="probe")
            return [client.compute(tracks[["east", "north_velocity_sd"]].sum()).result().to_numpy()]

    return Race(partial(smooth, workers(2)), {"one worker": partial(smooth, workers(1))}, rounds=1)


CASES = [
    Case("`priorly filter` on a CSV file of ten million rows, whole process", 1, None, big_file),
    Case("`priorly filter --follow --state`, a row", 1, None, stream),
    Case("Two Dask workers smooth 100,000 series of 50 rows", 1.6, None, fleet),
]
