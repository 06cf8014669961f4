"""What every picture is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

COLOURS = ("#1f62b5", "#1b8a5a", "#8a4fb8", "#7a6a1f")
READING, REJECTED, FORECAST = "#4d5560", "#d1342b", "#e07b12"
REACH = 1.959963984540054  # standard deviations to each side of a 95% band


@dataclass(frozen=True)
class Panel:
    """One pair of axes of a result's picture."""

    title: str
    draw: Callable[[Axes], None]
    tall: bool = False  # it shows a plane, not a course over time

    def draw_on(self, ax: Axes) -> None:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#e6e8eb", linewidth=0.7)
        ax.set_axisbelow(True)
        self.draw(ax)


def literal(text: Any, most: int = 40) -> str:
    """A user's text, cut to fit, in a form that Matplotlib does not take for mathematics or for a hidden label."""
    text = str(text)
    text = text if len(text) <= most else text[: most - 1] + "…"
    return text.replace("$", r"\$") if not text.startswith("_") else " " + text.replace("$", r"\$")


def dots(count: int) -> dict[str, Any]:
    """How to draw so many points: the more, the smaller and fainter."""
    size, alpha = (4, 0.85) if count <= 100 else (3.3, 0.7) if count <= 1000 else (2.4, 0.55)
    return {"marker": "o", "markersize": size, "markeredgewidth": 0, "alpha": alpha, "linestyle": "none"}


def inches_across(ax: Axes) -> float:
    return ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi


def draw_counts(counts: dict[str, int], label: str, ax: Axes) -> None:
    """A bar for each of the first dozen names."""
    names = list(counts)[:12][::-1]
    ax.bar_label(ax.barh(range(len(names)), [counts[name] for name in names], 0.6, color=COLOURS[0]), padding=3)
    ax.set_yticks(range(len(names)), map(literal, names))
    ax.set_xlabel(label)
    ax.margins(x=0.1)
    ax.grid(False, axis="y")


def legend(ax: Axes) -> None:
    """A legend above the axes, where it hides nothing, in as many columns as fit."""
    handles, labels = ax.get_legend_handles_labels()
    if distinct := dict(zip(labels, handles, strict=True)):
        columns = max(1, int(inches_across(ax) / (0.4 + 0.06 * max(map(len, distinct)))))
        spacing: dict[str, Any] = {"borderaxespad": 0, "columnspacing": 1.0, "handlelength": 1.2, "handletextpad": 0.4}
        ax.legend(
            distinct.values(),
            distinct,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            frameon=False,
            fontsize=9,
            **spacing,
        )
