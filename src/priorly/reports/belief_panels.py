"""Pictures of beliefs: densities, masses, joint tables, ellipses, and the budget of a propagation."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib import patches, ticker
from matplotlib.axes import Axes

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief, Ellipse
from priorly.beliefs.continuous import Continuous
from priorly.beliefs.counts import Count
from priorly.beliefs.foreign import as_belief
from priorly.beliefs.multivariate import MultivariateNormal
from priorly.beliefs.propagation import Propagation
from priorly.beliefs.samples import Samples
from priorly.beliefs.table import Table
from priorly.beliefs.transformed import Transformed
from priorly.errors import InputError
from priorly.reports.panels import COLOURS, FORECAST, READING, Panel, legend, literal

MOST_PAIRS, MOST_BARS = 3, 30


def panels(result: Any) -> list[Panel]:
    if isinstance(result, Propagation):
        return propagation_panels(result)
    return belief_panels(as_belief(result, "result"))


def belief_panels(belief: Belief) -> list[Panel]:
    """A belief's picture, with its prior where it has one."""
    if not belief.dims:
        if isinstance(belief, Continuous) and belief.sd == math.inf and not np.isfinite(belief.interval()).all():
            raise InputError("the belief is still undetermined, so there is nothing to draw")
        title = "Posterior and prior" if belief.prior else "Probabilities" if _is_discrete(belief) else "Density"
        return [Panel(title, partial(_draw_one, belief, belief.prior, "prior"))]
    shown = list(range(belief.dims[0]))
    if isinstance(belief, MultivariateNormal):
        shown = np.flatnonzero(np.isfinite(belief.var)).tolist() or [0]
    if not isinstance(belief, (Table, Samples, MultivariateNormal)) or len(shown) == 1:
        return [Panel(belief.labels[i], belief_panels(belief.component(i))[0].draw) for i in shown[: 2 * MOST_PAIRS]]
    pairs = [shown[min(i, len(shown) - 2) :][:2] for i in range(0, len(shown), 2)][:MOST_PAIRS]
    draw: Any = _draw_cells if isinstance(belief, Table) else _draw_plane
    return [
        Panel(" and ".join(belief.labels[i] for i in pair), partial(draw, belief, pair), tall=True) for pair in pairs
    ]


def propagation_panels(result: Propagation) -> list[Panel]:
    linear = result.linear if 0 < result.linear.sd < math.inf and not _is_discrete(result.belief) else None
    answer = Panel("The result", partial(_draw_one, result.belief, linear, "first order"))
    return (
        [answer, Panel("Where its variance comes from", partial(_draw_budget, result.budget))]
        if result.budget
        else [answer]
    )


def add_ellipse(ax: Axes, ellipse: Ellipse, **style: Any) -> None:
    ax.add_patch(
        patches.Ellipse(tuple(ellipse.center), *2 * ellipse.semi_axes, angle=math.degrees(ellipse.angle), **style)
    )


def _is_discrete(belief: Belief) -> bool:
    return isinstance(belief, (Table, Count)) or (isinstance(belief, (Continuous, Samples)) and belief.sd == 0)


def _draw_one(belief: Belief, other: Belief | None, other_name: str, ax: Axes) -> None:
    """A belief about one variable, with another for comparison."""
    name = "posterior" if other_name == "prior" else "full answer"
    if isinstance(belief, Table) and not (
        len(belief) > MOST_BARS and all(isinstance(each, (int, float)) for each in belief)
    ):
        _draw_bars(belief, other, ax)
    elif _is_discrete(belief):
        _draw_stems(belief, other, ax)
    else:
        _draw_density(belief, other, (name, other_name), ax)
    ax.set(xlabel=literal(belief.names[0]) if belief.names else None, ylim=(0, ax.get_ylim()[1]))
    legend(ax)


def _draw_bars(table: Table, prior: Any, ax: Axes) -> None:
    likeliest = set(np.argsort(-table.chances(), kind="stable")[:MOST_BARS].tolist())
    outcomes = [outcome for k, outcome in enumerate(table) if k in likeliest]
    places, width = np.arange(len(outcomes)), 0.4 if prior else 0.7
    if prior:
        ax.bar(
            places - 0.2, [float(prior.pdf(each)) for each in outcomes], width, color=READING, alpha=0.4, label="prior"
        )
    ax.bar(
        places + 0.2 * bool(prior),
        [float(table[each]) for each in outcomes],
        width,
        color=COLOURS[0],
        label="posterior" * bool(prior),
    )
    labels = [literal(f"{each:.4g}" if isinstance(each, float) else each) for each in outcomes]
    ax.set_xticks(places, labels, rotation=90 if sum(map(len, labels)) > 40 else 0)
    ax.set_ylabel("probability" + f" (the top {MOST_BARS})" * (len(table) > MOST_BARS))
    ax.grid(False, axis="x")


def _draw_stems(belief: Belief, prior: Belief | None, ax: Axes) -> None:
    outcomes = np.unique(belief.quantile(np.linspace(1e-4, 1 - 1e-4, 5000)))
    outcomes = outcomes[:: len(outcomes) // 500 + 1]
    (low, high), masses = belief.interval(), belief.pdf(outcomes)
    if prior and _is_discrete(prior):
        ax.plot(outcomes, prior.pdf(outcomes), "o", color=READING, alpha=0.5, markersize=3, label="prior")
    inside, thickness = (outcomes >= low) & (outcomes <= high), max(1, min(8, 150 / len(outcomes)))
    ax.vlines(outcomes[inside], 0, masses[inside], COLOURS[0], linewidth=thickness, label="95% interval")
    ax.vlines(outcomes[~inside], 0, masses[~inside], COLOURS[0], linewidth=thickness, alpha=0.35)
    ax.set_ylabel("probability")
    if isinstance(belief, Count):
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))


def _span(belief: Belief) -> tuple[float, float]:
    """The range to show: nearly all of the belief, but not so much of a heavy tail that the rest is lost."""
    low, lower, upper, high = belief.quantile([0.0005, 0.025, 0.975, 0.9995])
    return max(low, lower - (upper - lower) / 2), min(high, upper + (upper - lower) / 2)


def _curve(belief: Belief, span: tuple[float, float]) -> tuple[Floats, Floats]:
    """Points of the density. For samples it is a histogram, and a point mass is left out."""
    if isinstance(belief, Samples):
        edges = np.linspace(*span, int(np.clip(np.sqrt(belief.effective_size), 8, 80)) + 1)
        masses = np.histogram(belief.values, edges, weights=belief.weights)[0]
        return np.repeat(edges, 2)[1:-1], np.repeat(masses / np.diff(edges), 2)
    x = np.union1d(np.linspace(*span, 500), np.linspace(*_span(belief), 300).clip(*span))
    x = np.setdiff1d(x, belief.point_masses) if isinstance(belief, Transformed) else x
    return x, belief.pdf(x)


def _draw_density(belief: Belief, other: Belief | None, names: tuple[str, str], ax: Axes) -> None:
    span = _span(belief)
    if other and not _is_discrete(other):
        width, (low, high) = span[1] - span[0], _span(other)
        span = max(min(span[0], low), span[0] - 3 * width), min(max(span[1], high), span[1] + 3 * width)
    margin = (span[1] - span[0] or 1.0) / 50
    span = span[0] - margin, span[1] + margin
    if other and not _is_discrete(other):
        ax.plot(*_curve(other, span), "--", color=READING if names[1] == "prior" else FORECAST, label=names[1])
    (x, density), (low, high) = _curve(belief, span), belief.interval()
    ax.plot(x, density, color=COLOURS[0], label=names[0] * bool(other))
    ax.fill_between(
        x, density, where=(x >= low) & (x <= high), color=COLOURS[0], alpha=0.2, linewidth=0, label="95% interval"
    )
    # A density that is infinite somewhere should not flatten the rest.
    usual = np.max(np.diff(belief.cdf(np.linspace(*_span(belief), 31)))) * 30 / (np.ptp(_span(belief)) or 1.0)
    if isinstance(belief, Transformed) and len(atoms := belief.point_masses):
        masses = belief.pdf(atoms)
        for atom, mass in sorted(zip(atoms, masses, strict=True), key=lambda pair: -pair[1])[:6]:
            height = mass * (density.max() / masses.max() or 1.0)
            ax.stem([atom], [height], linefmt=COLOURS[0], basefmt=" ", label="point mass")
            ax.annotate(f"{mass:.2g}", (atom, height), (5, 0), textcoords="offset points", fontsize=9)
    elif (density.max() > 3 * usual and not isinstance(belief, Continuous)) or not np.isfinite(density).all():
        ax.set_ylim(0, 2 * usual)
    ax.set(ylabel="density" if density.any() else "probability", xlim=span)


def _draw_plane(belief: Belief, pair: list[int], ax: Axes) -> None:
    plane = belief._select(pair)
    if isinstance(plane, Samples):
        few = len(plane.values) <= 3000 and np.ptp(plane.weights) == 0
        points = plane.values if few else plane.sample(3000, rng=0)
        ax.plot(
            *points.T,
            ".",
            color=COLOURS[0],
            markersize=3 if len(points) > 300 else 6,
            alpha=0.4,
            markeredgewidth=0,
            label="samples",
        )
    else:
        for level, alpha in (0.95, 0.15), (0.5, 0.3):
            style = {"facecolor": (COLOURS[0], alpha), "edgecolor": COLOURS[0], "linewidth": 0.8}
            add_ellipse(ax, plane.ellipse(level), label=f"{level:.0%} region", **style)
    ax.plot(*plane.mean, "+", color="black", label="mean")
    if belief.prior and ((before := belief.prior._select(pair)).sd < 30 * plane.sd).all():
        add_ellipse(ax, before.ellipse(), fill=False, edgecolor=READING, linestyle="--", label="prior, 95%")
    ax.set(xlabel=literal(belief.labels[pair[0]]), ylabel=literal(belief.labels[pair[1]]))
    ax.autoscale_view()
    legend(ax)


def _draw_cells(table: Table, pair: list[int], ax: Axes) -> None:
    plane = table._select(pair)
    across, up = (list(dict.fromkeys(cell[i] for cell in plane))[:MOST_BARS] for i in (0, 1))
    chances = dict(zip(plane, plane.chances(), strict=True))
    grid = np.array([[chances.get((a, b), 0.0) for a in across] for b in up])
    image = ax.imshow(grid, cmap="Blues", vmin=0, origin="lower", aspect="auto")
    ax.set_xticks(range(len(across)), map(literal, across))
    ax.set_yticks(range(len(up)), map(literal, up))
    ax.set(xlabel=literal(table.labels[pair[0]]), ylabel=literal(table.labels[pair[1]]))
    ax.grid(False)
    if max(grid.shape) > 8:
        ax.figure.colorbar(image, ax=ax, label="probability")
        return
    for (row, column), chance in np.ndenumerate(grid):
        ax.text(
            column,
            row,
            f"{chance:.3g}",
            ha="center",
            va="center",
            color="white" if chance > 0.6 * grid.max() else "black",
        )


def _draw_budget(budget: dict[str, float], ax: Axes) -> None:
    names = sorted(budget, key=lambda name: -abs(budget[name]))[:10][::-1]
    bars = ax.barh(range(len(names)), [budget[name] for name in names], 0.6, color=COLOURS[0])
    ax.bar_label(bars, [f"{budget[name]:.1%}" for name in names], padding=3, fontsize=9)
    ax.set_yticks(range(len(names)), map(literal, names))
    ax.xaxis.set(
        major_locator=ticker.MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=ticker.PercentFormatter(1, 0)
    )
    ax.set_xlabel("share of the variance")
    ax.margins(x=0.15)
    ax.grid(False, axis="y")
