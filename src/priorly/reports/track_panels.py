"""Pictures of a track: each state over time, the path where there are two axes, and the innovations."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba

from priorly.aliases import Floats
from priorly.beliefs.multivariate import gaussian
from priorly.errors import InputError
from priorly.filters.expected import Expected
from priorly.filters.model import Simulation
from priorly.filters.track import Track
from priorly.filters.tracker import Tracker
from priorly.reports import track_charts
from priorly.reports.belief_panels import add_ellipse, belief_panels
from priorly.reports.panels import (
    COLOURS,
    FORECAST,
    REACH,
    READING,
    REJECTED,
    Panel,
    dots,
    draw_dots,
    literal,
    plane_among,
    whole_ticks,
)
from priorly.reports.stretch import ALTERNATIVE_COLOURS, Stretch
from priorly.reports.thinning import bucket_starts, extremes, scattered, thinned_dots, thinned_line
from priorly.workflows.tracking import Tracking

MOST_MEASURES, MOST_OTHER_STATES, MOST_PARTS, ELLIPSES = 6, 4, 12, 16
_CLOUD_COLUMNS, _CLOUD_LEVELS, _MOST_PARTICLES = 600, 120, 400
_UNSETTLED = 10  # times the median width of a band
_CROSSES: dict[str, Any] = {"marker": "x", "linestyle": "none", "color": REJECTED, "markersize": 5, "zorder": 4}


def panels(result: object) -> list[Panel]:
    match result:
        case Tracking():
            return track_panels(result.forecast or result.track)
        case Tracker():
            return belief_panels(result.belief)
        case Simulation():
            columns = {"readings": result.readings, "states": result.states}
            return [Panel(name.capitalize(), _draw_columns, values, name) for name, values in columns.items()]
        case Expected():
            return panels(result._track)
        case Track():
            return track_panels(result)
    raise InputError("a model has no picture of its own; draw its track, or its simulation")


def _draw_columns(values: Floats, name: str, ax: Axes) -> None:
    steps = np.arange(float(len(values)))
    for i, (column, colour) in enumerate(zip(values.reshape(len(values), -1).T, COLOURS, strict=False)):
        ax.plot(*thinned_line(steps, column), color=colour, linewidth=1, label=f"{name}[:, {i}]")
    ax.set(xlabel="step")


def track_panels(shown: Track) -> list[Panel]:
    """The panels of a track. Those of a forecast show the track before it too."""
    tracks = [shown]
    while tracks[0].past is not None:
        tracks.insert(0, tracks[0].past)
    track, stretches = tracks[0], _stretches(tracks)
    count, states = track.log.series_count, np.eye(len(track.names))
    of_some = f" (the first {len(COLOURS)} of {count:,} series)" if count > len(COLOURS) else ""
    recorded = [stretch for stretch in stretches if stretch.track is track]

    observation = track._bound.linear_sensors()
    sensors, reads = [] if observation is None else list(observation), track._bound.states_read()
    # An array's column has no name, but the state that it reads does.
    default_names = [f"reading {i}" if state is None else track.names[state] for i, state in enumerate(reads)]
    names = list(track.log.labels.measures or default_names)
    linear = {i: row for i, row in enumerate(sensors[:MOST_MEASURES]) if not np.isnan(row).any()}
    panels = [_estimate_panel(names[i], of_some, stretches, row, i) for i, row in linear.items()]
    pair: list[Any] = reads[:MOST_MEASURES]
    if (len(pair) == 2 or track.log.labels.ground) and None not in pair and pair[0] != pair[1]:
        panels.append(_path(of_some, stretches, pair[:2], names, read=True))
    elif places := plane_among(track.names):
        plane = [track.names[i] for i in places]
        panels.insert(0, _path(of_some, stretches, list(places), plane, read=False))
    most = MOST_PARTS if track._bound.kind == "parts" else MOST_OTHER_STATES
    for i in [i for i in range(len(states)) if i not in pair][:most]:
        name, drawn = track.names[i], stretches
        regressor = i - len(states) + len(track.log.labels.regressors)  # the effects are the last columns
        if regressor >= 0:
            name = f"{name} \N{MULTIPLICATION SIGN} {track.log.labels.regressors[regressor]}"
            drawn = [replace(stretch, regressor=regressor) for stretch in stretches]
        panels.append(_estimate_panel(name, of_some, drawn, states[i], None))
    if track.alternatives:
        chances = Panel("Probabilities", _draw_chances, stretches).charted(track_charts.chances, stretches)
        panels.insert(len(panels) if track.names else 0, chances)
    for i, name in enumerate(names[:MOST_MEASURES]):
        if i not in linear:
            panels.append(Panel(name, _draw_readings, stretches, i, name).charted(track_charts.readings, stretches, i))
    if "effective_size" in track._estimates.rows:
        worth = Panel("What the particles are worth", _draw_effective_size, recorded)
        panels.append(worth.charted(track_charts.effective_size, recorded))
    if not np.isnan(track.innovations).all():
        title = "Innovations: if the model fits, 95% lie within the band, with no pattern"
        innovations = Panel(title, _draw_innovations, recorded, names)
        panels.append(innovations.charted(track_charts.innovations, recorded, names))
    return panels


def _estimate_panel(name: str, of_some: str, stretches: list[Stretch], weights: Floats, column: int | None) -> Panel:
    panel = Panel(name + of_some, _draw_estimate_over_time, stretches, weights, column, name)
    return panel.charted(track_charts.estimate_over_time, stretches, weights, column)


def _path(of_some: str, stretches: list[Stretch], pair: list[int], names: list[str], read: bool) -> Panel:
    panel = Panel("Path" + of_some, _draw_path, stretches, pair, names, read, tall=True)
    return panel.charted(track_charts.path, stretches, pair, names, read)


def _stretches(tracks: list[Track]) -> list[Stretch]:
    found, groups = [], tracks[0].log.labels.group_names(len(COLOURS))
    for series, group in enumerate(groups):
        step = 0
        for track in tracks:
            colour = FORECAST if track.kind == "forecast" and len(groups) == 1 else COLOURS[series]
            name = literal(group) if track.past is None else ""
            label = f"{track.kind}, 95%" if len(groups) == 1 else name
            found.append(Stretch(track, series, colour, label, group if len(groups) > 1 else None, step))
            step += len(found[-1].times)
    return found


def _draw_estimate_over_time(
    stretches: list[Stretch], weights: Floats, column: int | None, name: str, ax: Axes
) -> None:
    in_view, rejected = [], []
    alone = stretches[-1].series == 0
    for stretch in stretches:
        if column is not None and stretch.track.past is None:
            taken, skipped = (thinned_dots(stretch.times, values) for values in stretch.readings(column))
            draw_dots(ax, *taken, READING if alone else stretch.colour, "readings" if alone else "")
            in_view.append(taken[1])
            rejected.append(skipped)
        in_view += _draw_estimate(ax, stretch, weights, stretch.clouds if alone else None)
        if column is not None:
            in_view += _draw_expected(ax, stretch, column, alone)
    _draw_rejected(ax, np.concatenate(in_view), rejected)
    label_axes(ax, stretches[0].track, name)


def _draw_estimate(ax: Axes, stretch: Stretch, weights: Floats, clouds: Floats | None) -> list[Floats]:
    """The mean, with its clouds or else its band. Return the values that have to be in view."""
    times, (mean, sd), ahead = stretch.times, stretch.estimate(weights), stretch.track.past is not None
    starts, kept = bucket_starts(times), extremes(times, mean)
    line: dict[str, Any] = {"linestyle": "--" if ahead else "-", "marker": "o" if len(times) == 1 else None}
    label = stretch.label if clouds is None else stretch.label.replace("95%", "mean and cloud")
    wraps = 1 + np.flatnonzero(stretch.wraps(weights, mean, kept))
    broken = (np.insert(values[kept], wraps, np.nan) for values in (times, mean))
    ax.plot(*broken, label=label, color=stretch.colour, linewidth=1.3, zorder=3, **line)
    ax.update_datalim([(times[0], 0), (times[-1], 0)], updatey=False)  # the first rows may be undetermined
    if clouds is not None:
        return [_draw_clouds(ax, times, weights @ clouds, stretch.colour)]
    low, high = np.fmin.reduceat(mean - REACH * sd, starts), np.fmax.reduceat(mean + REACH * sd, starts)
    bounds = stretch.track._bound.state_space.bounds
    low, high = np.clip([low, high], *bounds.of_sum(weights)) if bounds else (low, high)
    ax.fill_between(times[starts], low, high, color=stretch.colour, alpha=0.22, linewidth=len(times) == 1)
    # The first few rows can be far less sure than the rest, and should not set the scale.
    widths = high - low
    usual = widths[np.isfinite(widths)]
    first_usual = int(np.argmax(widths <= _UNSETTLED * np.median(usual))) if len(usual) else 0
    settled = slice(0 if ahead else max(min(len(starts) // 10, 5), first_usual), None)
    return [low[settled], high[settled]]


def _draw_expected(ax: Axes, stretch: Stretch, column: int, labelled: bool) -> list[Floats]:
    """A forecast's band for new readings. Return its edges."""
    if stretch.expected is None:
        return []
    starts = bucket_starts(stretch.times)
    low = np.fmin.reduceat(stretch.expected["_low"][:, column], starts)
    high = np.fmax.reduceat(stretch.expected["_high"][:, column], starts)
    style: dict[str, Any] = {"label": "new readings, 95%" if labelled else "", "linewidth": len(starts) == 1}
    ax.fill_between(stretch.times[starts], low, high, color=stretch.colour, alpha=0.13, **style)
    return [low, high]


def _draw_clouds(ax: Axes, times: Floats, clouds: Floats, colour: str) -> Floats:
    """Shade where an array (rows, particles) lies at each time, darkest at that time's mode. Return the range shown."""
    rows = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], _CLOUD_COLUMNS), "right") - 1)
    rows = np.arange(len(times))[np.diff(times, append=np.inf) > 0] if len(times) <= _CLOUD_COLUMNS else rows
    values, times = clouds[rows], times[rows]
    low, high = np.quantile(values[min(len(rows) // 10, 5) :], [0.002, 0.998], axis=1)
    margin = 0.02 * (high.max() - low.min()) or 0.5
    levels = np.linspace(low.min() - margin, high.max() + margin, _CLOUD_LEVELS + 1)
    counts = np.array([np.histogram(row, levels)[0] for row in values]).T
    half = np.diff(times).min() / 2 if len(times) > 1 else 0.5
    edges = np.concatenate([[times[0] - half], (times[1:] + times[:-1]) / 2, [times[-1] + half]])
    shades = LinearSegmentedColormap.from_list("cloud", [to_rgba(colour, 0), to_rgba(colour, 0.7)])
    ax.pcolormesh(edges, levels, counts / counts.max(axis=0).clip(1), cmap=shades, vmin=0, vmax=1, rasterized=True)
    return levels[[0, -1]]


def _draw_effective_size(stretches: list[Stretch], ax: Axes) -> None:
    for stretch in stretches:
        sizes = stretch.of(stretch.track._shaped("effective_size"))
        ax.plot(*thinned_line(stretch.times, sizes), color=stretch.colour, linewidth=1)
    ax.set(yscale="log", ylim=(0.8, None))
    label_axes(ax, stretches[0].track, "effective size")


def _draw_by_state(stretch: Stretch, readings: Floats, ax: Axes) -> None:
    """Each reading in the colour of its row's likeliest alternative."""
    kept = scattered(stretch.times, readings)
    colours = stretch.likeliest_colours(kept)
    for colour in np.unique(colours):
        own = kept[colours == colour]
        ax.plot(stretch.times[own], readings[own], color=colour, **dots(len(kept)))


def _draw_readings(stretches: list[Stretch], column: int, name: str, ax: Axes) -> None:
    """The first series' readings, where they are no fixed sum of states, with any forecast of them."""
    stretch, *forecasts = (each for each in stretches if each.series == 0)
    if stretch.track.alternatives:
        _draw_by_state(stretch, stretch.readings(column)[0], ax)
    else:
        draw_dots(ax, *thinned_dots(stretch.times, stretch.readings(column)[0]), READING)
    for ahead in forecasts:
        if ahead.expected:
            mean = thinned_line(ahead.times, ahead.expected[""][:, column])
            ax.plot(*mean, color=ahead.colour, linestyle="--", linewidth=1.3, label="forecast")
            _draw_expected(ax, ahead, column, labelled=True)
    symbols = stretch.track.log.labels.symbols
    if symbols and len(symbols) <= 12:
        ax.set_yticks(range(len(symbols)), map(literal, symbols))
    label_axes(ax, stretch.track, name)


def _draw_chances(stretches: list[Stretch], ax: Axes) -> None:
    """The first series' probabilities, stacked. The least likely alternatives share a band if there are many."""
    own: list[Any] = [stretch for stretch in stretches if stretch.series == 0]
    times = np.concatenate([stretch.times for stretch in own])
    chances = np.concatenate([stretch.of(stretch.track.probabilities) for stretch in own])
    starts = bucket_starts(times)
    chances = np.add.reduceat(chances, starts) / np.diff(starts, append=len(times))[:, None]
    shown = own[0].commonest
    labels, bands = [literal(own[0].track.alternatives[i]) for i in shown], list(chances.T[shown])
    if len(shown) < chances.shape[1]:
        labels, bands = [*labels, "others"], [*bands, 1 - sum(bands)]
    ax.stackplot(times[starts], bands, labels=labels, colors=ALTERNATIVE_COLOURS, alpha=0.75, step="mid", linewidth=0)
    if len(own) > 1:
        ax.axvline(own[0].times[-1], color=READING, linestyle="--", linewidth=1, label="forecast from here")
    ax.set_ylim(0, 1)
    label_axes(ax, own[0].track, "probability")


def _draw_rejected(ax: Axes, in_view: Floats, rejected: list[tuple[Floats, Floats]]) -> None:
    """Set the scale, and mark rejected readings. One far outside it goes on the edge, so as not to flatten the rest."""
    in_view = in_view[np.isfinite(in_view)]
    low, high = (in_view.min(), in_view.max()) if len(in_view) else (0.0, 0.0)
    times, values = (np.concatenate(part) for part in zip(*rejected, (np.empty(0), np.empty(0)), strict=True))
    near = np.abs(values - (low + high) / 2) <= high - low
    low, high = values[near].min(initial=low), values[near].max(initial=high)
    low, high = low - 0.06 * (high - low), high + 0.06 * (high - low)
    if near.any():
        ax.plot(times[near], values[near], label="rejected", **_CROSSES)
    for beyond, edge, marker in (~near & (values > high), high, "^"), (~near & (values < low), low, "v"):
        if beyond.any():
            style: dict[str, Any] = {**_CROSSES, "marker": marker, "clip_on": False}
            ax.plot(times[beyond], np.full(beyond.sum(), edge), label="rejected, off scale", **style)
    if low < high:
        ax.set_ylim(low, high)


def _draw_path(stretches: list[Stretch], pair: list[int], names: list[str], read: bool, ax: Axes) -> None:
    """`read` says that the two measured columns are of these two states."""
    skipped = []
    for stretch in stretches:
        times, axes = stretch.times, np.eye(len(stretch.track.names))[pair]
        across, up = (stretch.estimate(row)[0] for row in axes)
        if read and stretch.track.past is None:
            (taken_x, _), (taken_y, _) = stretch.readings(0), stretch.readings(1)
            kept = np.union1d(scattered(times, taken_x), scattered(times, taken_y))
            draw_dots(ax, taken_x[kept], taken_y[kept], READING, "readings")
            x, y = stretch.rejected_places()
            skipped.append(np.array([x, y])[:, scattered(times, x + y)])
        kept = np.union1d(extremes(times, across), extremes(times, up))
        clouds = stretch.clouds
        label = stretch.label if clouds is None else stretch.label.replace("95%", "mean and clouds")
        ax.plot(across[kept], up[kept], color=stretch.colour, linewidth=1.3, label=label)
        known, covs = np.flatnonzero(~np.isnan(across + up)), stretch.of(stretch.track.cov[..., np.c_[pair], pair])
        count = min(len(known), ELLIPSES if stretch.track.past is None else ELLIPSES // 4)
        for k in known[np.linspace(len(known) - 1, 0, count).astype(int)]:
            if clouds is None:
                ellipse = gaussian(np.array([across[k], up[k]]), covs[k]).ellipse()
                add_ellipse(ax, ellipse, facecolor=(stretch.colour, 0.15), edgecolor=stretch.colour, linewidth=0.6)
            else:
                some = clouds[k, pair, :: clouds.shape[2] // _MOST_PARTICLES + 1]
                ax.plot(*some, ".", color=stretch.colour, markersize=2, markeredgewidth=0, alpha=0.35, rasterized=True)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    for x, y in skipped:
        near = (np.abs(x - (left + right) / 2) < right - left) & (np.abs(y - (bottom + top) / 2) < top - bottom)
        ax.plot(x[near], y[near], label="rejected" if near.any() else "", **_CROSSES)
    in_metres = stretches[0].track.log.labels.ground is not None
    if in_metres or 1 / 20 < (right - left) / (top - bottom) < 20:  # otherwise the two can hardly be in one unit
        ax.set_aspect("equal", adjustable="datalim")
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))


def _draw_innovations(stretches: list[Stretch], names: list[str], ax: Axes) -> None:
    ax.axhspan(-REACH, REACH, color=READING, alpha=0.12, linewidth=0)
    in_view, rejected = [np.array([-3.0, 3.0])], []
    for stretch in stretches:
        for column, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
            values, skipped = stretch.of(stretch.track.innovations[..., column]), stretch.rejected(column)
            taken = thinned_dots(stretch.times, np.where(skipped, np.nan, values), track_charts.ORDINARY)
            draw_dots(ax, *taken, colour, literal(name) if len(names) > 1 else "")
            in_view.append(taken[1])
            rejected.append(thinned_dots(stretch.times, np.where(skipped, values, np.nan)))
    _draw_rejected(ax, np.concatenate(in_view), rejected)
    label_axes(ax, stretches[0].track, "innovation, in sd")


def label_axes(ax: Axes, track: Track, name: str) -> None:
    clock = track.log.clock
    ax.set(xlabel=literal(track.log.labels.time) if clock else "row", ylabel=literal(name))
    if clock and clock.stamps.dtype.kind == "M":
        locator = dates.AutoDateLocator(tz=clock.zone, minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=clock.zone))
    elif not clock or clock.stamps.dtype.kind == "i":
        whole_ticks(ax.xaxis, nbins="auto", steps=[1, 2, 5, 10])
