"""`priorly attitude`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from priorly import tasks
from priorly.cli.options import FileArgument, Spelling, Wanted, Words, column, option, read, switch
from priorly.cli.outputs import Outputs, check_writable
from priorly.errors import InputError
from priorly.reports.terminal import progress

if TYPE_CHECKING:
    from priorly.filters.model import Model
    from priorly.frames.files.grids import Grid

EXAMPLES = """\b
Examples:
  priorly attitude imu.csv --smooth --output attitude.csv --report attitude.html
  priorly attitude imu.csv --time t --gyro p --gyro q --gyro r --accelerometer fx --accelerometer fy --accelerometer fz
  priorly attitude - --follow --state imu.json
"""


def command(
    spelling: Spelling,
    outputs: Outputs,
    file: FileArgument,
    gyro: Words = column("In rad/s. Repeat it for x, y and z. Names such as gx and gyro_x are found."),
    accelerometer: Words = column("Likewise, in any unit, with gravity."),
    magnetometer: Words = column("Likewise, in any unit. It is looked for only if no sensor is named."),
    time: Words = column("Seconds or dates; repeat it for parts. It is found by its name."),
    by: str | None = column("Make each group its own series."),
    smooth: bool = switch("--smooth", "Use later readings too for each row's estimate."),
    follow: bool = switch("--follow", "Write each row's estimate as the row arrives. FILE is - for standard input."),
    state: Path | None = option("FILE", "With --follow: save the trackers here, and resume from it."),
    max_delay: float | None = option("TIME", "With --follow: take rows that come up to this late.", min=0),
    lag: int | None = option("N", "With --follow: write each row N rows later, smoothed by those.", min=0),
) -> None:
    """Estimate which way a sensor points, from its gyro, accelerometer and magnetometer."""
    from priorly.frames.part_names import joined_name

    sensors = {"gyro": gyro, "accelerometer": accelerometer, "magnetometer": magnetometer}
    choice = _Choice(sensors, joined_name(time), by)
    live = {name: value for name, value in {"max_delay": max_delay, "lag": lag}.items() if value is not None}
    outputs.check(file)
    if follow:
        if smooth or outputs.wants_result:
            raise InputError("--follow writes rows as they come, so it takes no --smooth, --output, --report or --json")
        if state:
            check_writable(state, file)
        from priorly.cli import following

        return following.follow(file, spelling, lambda lines: choice.for_stream(lines, spelling, live), state)
    if state or live:
        raise InputError("--state, --max-delay and --lag need --follow")
    with progress():
        table = read(file, choice.wanted(), spelling, choice.for_file)
        outputs.expect_rows(len(table.frame))
        tasks.start("Smoothing" if smooth else "Filtering", len(table.frame))
        model = choice.model()
        with table.naming_rows():
            track = (model.smooth if smooth else model.filter)(table.frame, time=choice.time, by=by)
        outputs.write_files(track, file.name)
    outputs.print(track)


class _Choice:
    """The columns that were named, until the data's header completes them."""

    def __init__(self, sensors: dict[str, Words], time: str | None, by: str | None) -> None:
        self._sensors: dict[str, Sequence[str]] = {sensor: names for sensor, names in sensors.items() if names}
        self._sought = [sensor for sensor in list(sensors)[: 2 if self._sensors else 3] if not sensors[sensor]]
        self.time, self._by = time, by
        for sensor, names in self._sensors.items():
            if len(names) != 3:
                raise InputError(f"--{sensor} must be given three times, for x, y and z, and names {list(names)}")

    def wanted(self) -> Wanted:
        return Wanted(self.time, [name for names in self._sensors.values() for name in names], by=self._by)

    def model(self) -> "Model":
        from priorly.filters.inertial.model import attitude

        return attitude(**self._sensors)

    def for_file(self, grid: "Grid") -> Wanted:
        from priorly.frames.finding import LOOKED_AT, ColumnPreview

        heads = (cells.drop_nulls().head(LOOKED_AT) for cells in grid.cells)
        self._complete([ColumnPreview.of(name, head) for name, head in zip(grid.names, heads, strict=True) if name])
        return self.wanted()

    def for_stream(
        self, lines: Iterator[str], spelling: Spelling, live: dict[str, Any]
    ) -> tuple["Model", dict[str, Any]]:
        from priorly.frames.files.stream_openings import column_names
        from priorly.frames.finding import ColumnPreview

        if self._sought or self.time is None:
            names = column_names(lines, self.wanted(), spelling)
            self._complete([ColumnPreview(name, "numbers", ordered=True) for name in names if name])
        return self.model(), {"time": self.time, "by": self._by, **live}

    def _complete(self, columns: list[Any]) -> None:
        from priorly.frames.axes import find_axes
        from priorly.frames.finding import find_roles
        from priorly.frames.roles import Roles
        from priorly.frames.tables import absent

        free = absent([each.name for each in columns], self.wanted().names)
        for sensor in self._sought:
            found = find_axes(sensor, free)
            if found:
                self._sensors[sensor] = found
            elif sensor != "magnetometer":
                raise InputError(f"no columns are named like the {sensor}'s; name x, y and z with --{sensor}")
        given = Roles(self.time, self.wanted().numbers, by=self._by)
        self.time = find_roles(columns, given, accuracy=0, flags=True)[0].time
        if self.time is None:
            raise InputError("no column is named like the time; name it with --time")
