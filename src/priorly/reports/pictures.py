"""`plot`: the picture of any belief or result."""

import importlib
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priorly.reports.panels import Panel

# The module whose `panels` draws the results of each package. A picture waits for the imports of its own result only.
_DRAWN_BY = {
    "priorly.filters": "track_panels",
    "priorly.workflows.tracking": "track_panels",
    "priorly.fitting": "fit_panels",
    "priorly.workflows.ranking": "fit_panels",
    "priorly.fusion": "fusion_panels",
    "priorly.checks": "check_panels",
    "priorly.workflows.describing": "check_panels",
    "priorly.workflows.rows": "row_panels",
    "priorly.experiments": "experiment_panels",
}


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
    home = type(result).__module__
    drawer = next((module for package, module in _DRAWN_BY.items() if home.startswith(package)), "belief_panels")
    return importlib.import_module(f"{__package__}.{drawer}").panels(result)
