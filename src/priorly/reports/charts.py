"""What a page's script is told to draw. A chart is the twin of a panel that can be zoomed."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

from priorly.aliases import Floats


class Detail(IntEnum):
    """How much a layer's rows matter. Where a page has no room for them all, the last of these are merged first."""

    MAIN = 0
    OTHER = 1
    CHECK = 2


@dataclass(frozen=True)
class Column:
    """A value for each row, or NaN. It may be rounded to a small share of its `scale`, or of itself if logarithmic."""

    values: Floats
    scale: float | None = None  # such as its sd; without one, the changes from row to row give one
    logarithmic: bool = False


@dataclass(frozen=True)
class Layer:
    """Marks of one kind and colour, for rows in order of time.

    Its columns are `y`, with `sd` for a line that has a band; or `low` and `high` for a band alone. In a plane there is
    `x` too, with `x_sd` and `correlation` for an ellipse. A line of several targets has each row's `target`. A layer of
    text is not drawn, only shown under the pointer.
    """

    kind: Literal["line", "band", "dots", "crosses", "shade", "text"]
    label: str
    colour: str
    times: Floats  # as `plotted_times` gives them
    columns: dict[str, Column]
    detail: Detail = Detail.MAIN
    options: dict[str, Any] = field(default_factory=dict)  # as scripts/charts.js lists them


@dataclass(frozen=True)
class Chart:
    layers: list[Layer]
    time: str  # its name
    dated: bool = False
    zone: str | float | None = None  # a name from the IANA's list, or milliseconds ahead of UTC
    options: dict[str, Any] = field(default_factory=dict)  # as scripts/charts.js lists them
