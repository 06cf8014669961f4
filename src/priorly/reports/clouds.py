"""Pictures of the clouds of a particle track."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba

from priorly.aliases import Floats

_COLUMNS, _LEVELS, _DOTS = 600, 120, 400


def draw_density(ax: Axes, times: Floats, clouds: Floats, colour: str) -> Floats:
    """Shade where an array (rows, particles) lies at each time, darkest at that time's mode. Return the range shown."""
    rows = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], _COLUMNS), "right") - 1)
    rows = np.arange(len(times))[np.diff(times, append=np.inf) > 0] if len(times) <= _COLUMNS else rows
    values, times = clouds[rows], times[rows]
    low, high = np.quantile(values[min(len(rows) // 10, 5) :], [0.002, 0.998], axis=1)
    margin = 0.02 * (high.max() - low.min()) or 0.5
    levels = np.linspace(low.min() - margin, high.max() + margin, _LEVELS + 1)
    counts = np.array([np.histogram(row, levels)[0] for row in values]).T
    half = np.diff(times).min() / 2 if len(times) > 1 else 0.5
    edges = np.concatenate([[times[0] - half], (times[1:] + times[:-1]) / 2, [times[-1] + half]])
    shades = LinearSegmentedColormap.from_list("cloud", [to_rgba(colour, 0), to_rgba(colour, 0.7)])
    ax.pcolormesh(edges, levels, counts / counts.max(axis=0).clip(1), cmap=shades, vmin=0, vmax=1, rasterized=True)
    return levels[[0, -1]]


def draw_particles(ax: Axes, across: Floats, up: Floats, colour: str) -> None:
    """Some of one cloud's particles, in a plane."""
    some = slice(None, None, len(across) // _DOTS + 1)
    ax.plot(across[some], up[some], ".", color=colour, markersize=2, markeredgewidth=0, alpha=0.35, rasterized=True)
