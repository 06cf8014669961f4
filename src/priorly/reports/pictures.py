"""`plot`: the picture of any belief or result."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priorly.beliefs.normal import MultivariateNormal, Normal
from priorly.errors import InputError
from priorly.filters.model import Simulation
from priorly.filters.track import Track
from priorly.filters.tracker import Tracker
from priorly.fitting.result import Fit
from priorly.reports.belief_panels import normal_panels, vector_panels
from priorly.reports.panels import COLOURS, Panel, legend
from priorly.reports.thinning import thinned_line
from priorly.reports.track_panels import track_panels
from priorly.workflows.tracking import Tracking


def plot(result: Any, ax: Axes | None = None) -> Figure:
    """Draw a belief or a result on a new pyplot figure, or its first panel on `ax`. Return the figure."""
    shown = panels(result)
    if ax is not None:
        shown[0].draw_on(ax)
        return ax.get_figure(root=True)  # type: ignore[return-value]
    from matplotlib import pyplot

    heights = [4.5 if panel.tall else 2.5 for panel in shown]
    figure = pyplot.figure(figsize=(8, sum(heights) + 0.3), layout="constrained")
    for panel, own in zip(shown, figure.subplots(len(shown), squeeze=False, height_ratios=heights).flat, strict=True):
        panel.draw_on(own)
    return figure


def panels(result: Any) -> list[Panel]:
    match result:
        case Track():
            return track_panels(result)
        case Tracking():
            return track_panels(result.forecast or result.track)
        case Fit():
            return panels(result.explained())
        case Tracker():
            return panels(result.belief)
        case Simulation():
            return [
                Panel(name.capitalize(), partial(_draw_columns, getattr(result, name), name))
                for name in ("readings", "states")
            ]
        case Normal():
            return normal_panels(result)
        case MultivariateNormal():
            return vector_panels(result)
    raise InputError(f"result must be a belief or a result to draw, not a {type(result).__name__}")


def _draw_columns(values: Any, name: str, ax: Axes) -> None:
    for i, (column, colour) in enumerate(zip(values.T, COLOURS, strict=False)):
        ax.plot(*thinned_line(column), color=colour, linewidth=1, label=f"{name}[:, {i}]")
    ax.set(xlabel="step")
    legend(ax)
