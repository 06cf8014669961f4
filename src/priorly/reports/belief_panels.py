"""Pictures of beliefs."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes

from priorly.beliefs.normal import Ellipse, MultivariateNormal, Normal, gaussian
from priorly.errors import InputError
from priorly.reports.panels import COLOURS, Panel, legend, literal

MOST_PAIRS = 3


def normal_panels(belief: Normal) -> list[Panel]:
    if belief.sd == math.inf:
        raise InputError("the belief is still undetermined, so there is nothing to draw")
    return [Panel("Density", partial(_draw_density, belief))]


def vector_panels(belief: MultivariateNormal) -> list[Panel]:
    names = belief.names or [f"[{i}]" for i in range(len(belief.mean))]
    known = np.flatnonzero(np.isfinite(belief.var))
    if len(known) < 2:
        only = known[0] if len(known) else 0
        return normal_panels(gaussian(belief.mean[[only]], belief.cov[np.ix_([only], [only])]))  # type: ignore[arg-type]
    pairs = [[known[min(i, len(known) - 2)], known[min(i + 1, len(known) - 1)]] for i in range(0, len(known), 2)]
    return [
        Panel(
            f"{names[i]} and {names[j]}",
            partial(_draw_pair, gaussian(belief.mean[[i, j]], belief.cov[np.ix_([i, j], [i, j])]), names[i], names[j]),
            tall=True,
        )
        for i, j in pairs[:MOST_PAIRS]
    ]


def add_ellipse(ax: Axes, ellipse: Ellipse, **style: Any) -> None:
    ax.add_patch(
        patches.Ellipse(tuple(ellipse.center), *2 * ellipse.semi_axes, angle=math.degrees(ellipse.angle), **style)
    )


def _draw_density(belief: Normal, ax: Axes) -> None:
    if belief.sd == 0:
        ax.stem([belief.mean], [1.0], basefmt=" ")
        ax.set_ylabel("probability")
        return
    whole, central = (np.linspace(*belief.interval(level), 300) for level in (0.9999, 0.95))
    ax.plot(whole, belief.pdf(whole), color=COLOURS[0])
    ax.fill_between(central, belief.pdf(central), color=COLOURS[0], alpha=0.2, linewidth=0, label="95% interval")
    ax.set(ylabel="density", ylim=(0, None))
    legend(ax)


def _draw_pair(belief: Any, across: str, up: str, ax: Axes) -> None:
    for level, alpha in (0.95, 0.15), (0.5, 0.3):
        style = {"facecolor": (COLOURS[0], alpha), "edgecolor": COLOURS[0], "linewidth": 0.8}
        add_ellipse(ax, belief.ellipse(level), label=f"{level:.0%} region", **style)
    ax.plot(*belief.mean, "+", color=COLOURS[0], label="mean")
    ax.set(xlabel=literal(across), ylabel=literal(up))
    legend(ax)
