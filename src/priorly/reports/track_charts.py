"""The charts of a track: the twins of `track_panels` that a page can zoom."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.frames.times import Clock
from priorly.reports.charts import Chart, Column, Detail, Layer
from priorly.reports.packing import low_quantile
from priorly.reports.panels import COLOURS, REACH, READING, REJECTED
from priorly.reports.stretch import ALTERNATIVE_COLOURS, Stretch

ORDINARY = 4  # sds. A smaller innovation is shown only as part of an even sample
_MOST_NOISE = 100  # times the estimate's sd. More means that a wild reading has dragged the estimate away
_QUARTILE, _QUARTILES_IN_SD = 0.25, 3  # a quarter of normal errors are within a third of their sd
_METRES_IN_A_DEGREE = 111_000
_PROBABILITY_SCALE, _CORRELATION_SCALE = 0.1, 0.3


def estimate_over_time(stretches: list[Stretch], weights: Floats, column: int | None) -> Chart:
    """The estimate of weights @ state, with the measured column that reads it, if one does."""
    bound, layers = stretches[0].track._bound, []
    space = bound.state_space
    ends = space.bounds.of_sum(weights) if space.bounds else ()
    limits = [float(end) if np.isfinite(end) else None for end in ends]
    rotates = any(weights[list(places)].any() for places in space.rotations)
    turn = 2 * math.pi if rotates else float(np.abs(weights * bound.turns()).max())
    for stretch in stretches:
        mean, sd = stretch.estimate(weights)
        ahead = stretch.track.past is not None
        if column is not None and not ahead:
            scale = _noise(stretch, column, mean, sd)
            taken, rejected = (Column(values, scale) for values in stretch.readings(column))
            colour = stretch.colour if stretch.group else READING
            layers.append(Layer("dots", _named("reading", stretch), colour, stretch.times, {"y": taken}))
            layers.append(_crosses(stretch, {"y": rejected}))
        options = {"bounds": limits, "turn": turn, "ahead": ahead}
        label, detail = _named(stretch.track.kind, stretch), Detail.OTHER if column is None else Detail.MAIN
        layers.append(Layer("line", label, stretch.colour, stretch.times, estimate_columns(mean, sd), detail, options))
        if column is not None:
            layers += _expected(stretch, column)
    return chart_of(stretches[0], layers, still=stretches[0].clouds is not None)


def path(stretches: list[Stretch], pair: list[int], names: list[str], read: bool) -> Chart:
    """`read` says that the two measured columns are of these two states."""
    layers = []
    for stretch in stretches:
        track, times = stretch.track, stretch.times
        (x, x_sd), (y, y_sd) = map(stretch.estimate, np.eye(len(track.names))[pair])
        if read and track.past is None:
            scales = _noise(stretch, 0, x, x_sd), _noise(stretch, 1, y, y_sd)
            taken = {"x": Column(stretch.readings(0)[0], scales[0]), "y": Column(stretch.readings(1)[0], scales[1])}
            layers.append(Layer("dots", _named("reading", stretch), READING, times, taken))
            rejected = dict(zip("xy", map(Column, stretch.rejected_places(), scales), strict=True))
            layers.append(_crosses(stretch, rejected))
        with np.errstate(all="ignore"):
            correlation = stretch.of(track.cov[..., pair[0], pair[1]]) / (x_sd * y_sd)
        across = estimate_columns(x, x_sd)
        columns = {"x": across["y"], "x_sd": across["sd"], **estimate_columns(y, y_sd)}
        columns["correlation"] = Column(correlation, _CORRELATION_SCALE)
        layers.append(Layer("line", _named(track.kind, stretch), stretch.colour, times, columns))
        if "degrees" in track._estimates.rows:
            scale = (low_quantile(y_sd) or 1.0) / _METRES_IN_A_DEGREE
            latitude, longitude = (Column(values, scale) for values in stretch.of(track._shaped("degrees")).T)
            label = _named("latitude, longitude", stretch)
            degrees = {"x": latitude, "y": longitude}
            layers.append(Layer("text", label, stretch.colour, times, degrees, Detail.OTHER, {"finest": scale / 10}))
    first = stretches[0]
    in_metres = first.track.log.labels.ground is not None
    return chart_of(first, layers, plane=list(map(str, names[:2])), metres=in_metres, still=first.clouds is not None)


def readings(stretches: list[Stretch], column: int) -> Chart:
    """The first series' readings, where they are no fixed sum of states, with any forecast of them."""
    stretch, *forecasts = (each for each in stretches if each.series == 0)
    taken, rejected = stretch.readings(column)
    symbols = stretch.track.log.labels.symbols
    scale = 1.0 if symbols else low_quantile(np.abs(np.diff(taken[~np.isnan(taken)])), _QUARTILE)
    colours = stretch.likeliest_colours(slice(None)) if stretch.track.alternatives else np.array([READING])
    layers = []
    for colour in map(str, np.unique(colours)):
        own = Column(np.where(colours == colour, taken, np.nan), scale)
        layers.append(Layer("dots", "reading", colour, stretch.times, {"y": own}))
    layers.append(_crosses(stretch, {"y": Column(rejected, scale)}))
    for ahead in forecasts:
        if ahead.expected:
            mean = {"y": Column(ahead.expected[""][:, column], scale)}
            layers.append(Layer("line", "forecast", ahead.colour, ahead.times, mean, options={"ahead": True}))
            layers += _expected(ahead, column)
    return chart_of(stretch, layers, symbols=list(map(str, symbols)) if symbols else None)


def chances(stretches: list[Stretch]) -> Chart:
    """The first series' probabilities of the commonest alternatives."""
    first, layers = stretches[0], []
    for stretch in (each for each in stretches if each.series == 0):
        probabilities, options = stretch.of(stretch.track.probabilities), {"ahead": stretch is not first}
        for i, colour in zip(first.commonest, ALTERNATIVE_COLOURS, strict=False):
            columns = {"y": Column(probabilities[:, i], _PROBABILITY_SCALE)}
            label = str(first.track.alternatives[i])
            layers.append(Layer("line", label, colour, stretch.times, columns, options=options))
    return chart_of(first, layers, within=(0, 1))


def effective_size(stretches: list[Stretch]) -> Chart:
    layers = []
    for stretch in stretches:
        columns = {"y": Column(stretch.of(stretch.track._shaped("effective_size")), logarithmic=True)}
        label = _named("effective size", stretch)
        layers.append(Layer("line", label, stretch.colour, stretch.times, columns, Detail.CHECK))
    return chart_of(stretches[0], layers, logarithmic=True)


def innovations(stretches: list[Stretch], names: list[str]) -> Chart:
    layers = []
    for stretch in stretches:
        for column, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
            values, skipped = stretch.of(stretch.track.innovations[..., column]), stretch.rejected(column)
            taken, rejected = (Column(np.where(among, values, np.nan), 1.0) for among in (~skipped, skipped))
            label = _named(str(name), stretch)
            layers.append(
                Layer("dots", label, colour, stretch.times, {"y": taken}, Detail.CHECK, {"ordinary": ORDINARY})
            )
            layers.append(_crosses(stretch, {"y": rejected}))
    return chart_of(stretches[0], layers, unit="sd", within=(-3, 3), usual=REACH)


def estimate_columns(mean: Floats, sd: Floats) -> dict[str, Column]:
    return {"y": Column(mean, low_quantile(sd)), "sd": Column(sd, logarithmic=True)}


def chart_of(stretch: Stretch, layers: list[Layer], **options: Any) -> Chart:
    log = stretch.track.log
    return chart_on(log.clock, log.labels.time, layers, **options)


def chart_on(clock: Clock | None, time: str, layers: list[Layer], **options: Any) -> Chart:
    """A chart of the layers that have any rows."""
    layers = [layer for layer in layers if len(layer.times)]
    if clock is None:
        return Chart(layers, "row", options=options)
    zone = getattr(clock.zone, "key", clock.zone)
    if zone is not None and not isinstance(zone, str):  # a browser knows zones only by name
        first = datetime(1970, 1, 1, tzinfo=UTC) + (clock.stamps[0].astype("M8[s]") - np.datetime64(0, "s")).item()
        zone = first.astimezone(zone).utcoffset() / timedelta(milliseconds=1)
    return Chart(layers, str(time), clock.stamps.dtype.kind == "M", zone, options)


def _named(label: str, stretch: Stretch) -> str:
    return f"{stretch.group}: {label}" if stretch.group else label


def _noise(stretch: Stretch, column: int, mean: Floats, sd: Floats) -> float | None:
    """About the sd of the readings around their estimate, where they are quietest."""
    typical = low_quantile(np.abs(stretch.readings(column)[0] - mean), _QUARTILE)
    if typical is None:
        return low_quantile(sd)
    return min(_QUARTILES_IN_SD * typical, _MOST_NOISE * (low_quantile(sd) or math.inf))


def _crosses(stretch: Stretch, columns: dict[str, Column]) -> Layer:
    """A layer of only the rows that have a value, which are few enough to be kept when others are merged."""
    rows = np.flatnonzero(~np.isnan(columns["y"].values))
    own = {name: Column(column.values[rows], column.scale) for name, column in columns.items()}
    return Layer("crosses", _named("rejected", stretch), REJECTED, stretch.times[rows], own)


def _expected(stretch: Stretch, column: int) -> Iterator[Layer]:
    """A forecast's band for new readings."""
    if stretch.expected is not None:
        low, high = stretch.expected["_low"][:, column], stretch.expected["_high"][:, column]
        scale = low_quantile((high - low) / (2 * REACH))
        columns = {"low": Column(low, scale), "high": Column(high, scale)}
        label = _named("new readings", stretch)
        yield Layer("band", label, stretch.colour, stretch.times, columns, options={"ahead": True})
