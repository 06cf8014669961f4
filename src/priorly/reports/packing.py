"""As many of the charts' rows as a page has room for. `scripts/rows.js` unpacks them.

A column is rounded to whole steps, each row is predicted from the two before it, and the errors of prediction are
compressed. To fit, steps first grow to a share of each column's own uncertainty. Only then are rows merged: a span of
them keeps those that hold its lowest and highest values.
"""

import base64
import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates

from priorly.aliases import Floats, Indices
from priorly.reports.charts import Chart, Column, Layer
from priorly.reports.thinning import BUCKETS, extremes

_DIVISIONS = (10_000, 1000, 100, 20, 6)  # steps in a column's scale, at least. The last adds 0.12% to an sd
_DECIMAL = 100  # from so many divisions up, a step is a power of ten, so that every digit shown is true
# How many rows are merged, for each `Detail`. Rows that are kept need their own times, so shorter spans save nothing.
_SPANS = (1, 1, 16), (1, 1, 48), (1, 1, 128), (1, 16, 128), (1, 48, 128), (1, 128, 128), (8, 128, 128)
_BLANK, _VERBATIM = 0xFFFF, 0xFFFE  # the codes for no value, and for one that is too far from its prediction
_SAMPLE_BLOCKS, _SAMPLE_ROWS = 8, 1024
_MERGED_BYTES = 0.7  # about what a value costs more when its neighbours are left out
_LOG_SCALE, _SCALE_OF_CONSTANT = 0.2, 1e-3  # for a logarithmic column, and for one that never changes
_SLACK = 1.001  # so that 0.0999999 counts as 0.1
_MICROSECOND, _SECOND, _DAY = 1e-3, 1000.0, 86_400_000  # in milliseconds


class _Plan(NamedTuple):
    divisions: int
    spans: tuple[int, ...] = (1, 1, 1)


def packed(charts: list[Chart], room: int) -> dict[str, Any]:
    """The charts, as finely as their JSON fits in so many bytes."""
    packer = _Packer(charts)
    *plans, coarsest = _plans(packer.longest)
    correction = 1.0
    for plan in plans:
        guess = packer.guessed_size(plan)
        if guess * correction <= room:
            found = packer.pack(plan)
            size = len(json.dumps(found))
            if size <= room:
                return found
            correction = size / guess
    return packer.pack(coarsest)


def _plans(rows: int) -> Iterator[_Plan]:
    """From every row in full, down to about the detail of a still picture."""
    yield from map(_Plan, _DIVISIONS)
    for spans in _SPANS:
        yield _Plan(_DIVISIONS[-1], spans)
    span = _SPANS[-1][0]
    while rows / span > BUCKETS:
        span = span * 3 // 2
        yield _Plan(_DIVISIONS[-1], tuple(max(span, least) for least in _SPANS[-1]))


class _Packer:
    """Equal columns, such as the times of one series, are packed once however many layers have them."""

    def __init__(self, charts: list[Chart]) -> None:
        self._charts = charts
        self._columns: dict[Any, list[Column]] = {}
        self._costs: dict[tuple[int, float], float] = {}
        self._layers = [[self._with_times(layer) for layer in chart.layers] for chart in charts]
        times = [layer.times for chart in charts for layer in chart.layers]
        self.longest = max(map(len, times), default=1)
        # All times are rounded alike, so that a rejected reading, far from the next, still meets its own row.
        self._gap = min(filter(None, (low_quantile(np.diff(_sample(each))) for each in times)), default=1.0)

    def _with_times(self, layer: Layer) -> Layer:
        columns = {"t": Column(layer.times), **layer.columns}
        return replace(layer, columns={name: self._shared(column) for name, column in columns.items()})

    def _shared(self, column: Column) -> Column:
        alike = self._columns.setdefault((_sample(column.values).tobytes(), column.scale, column.logarithmic), [])
        for other in alike:
            if other.values is column.values or np.array_equal(other.values, column.values, equal_nan=True):
                return other
        alike.append(column)
        return column

    def _buckets(self, layer: Layer, plan: _Plan) -> int | None:
        """Into how many spans a layer is merged, if it is. A short one, such as of rejected readings, stays whole."""
        buckets = max(self.longest // plan.spans[layer.detail], BUCKETS)
        return buckets if len(layer.times) > 2 * buckets * len(_coordinates(layer)) + buckets else None

    def _rounding(self, name: str, column: Column, divisions: int) -> "_Rounding":
        if name == "t":
            return _time_rounding(self._gap, divisions, self._charts[0].dated)
        return _Rounding(_step(column, divisions), column.logarithmic)

    def guessed_size(self, plan: _Plan) -> float:
        """From the bytes that a sample of each column takes."""
        sizes: dict[Any, float] = {}
        for layer in (layer for layers in self._layers for layer in layers):
            buckets = self._buckets(layer, plan)
            for name, column in layer.columns.items():
                cost = self._cost(name, column, plan.divisions)
                if buckets:
                    sizes[id(layer), name] = 2 * buckets * len(_coordinates(layer)) * (cost + _MERGED_BYTES)
                else:
                    sizes[id(column)] = len(layer.times) * cost
        return sum(sizes.values())

    def _cost(self, name: str, column: Column, divisions: int) -> float:
        key = id(column), divisions
        if key not in self._costs:
            sample = self._rounding(name, column, divisions).steps(_sample(column.values))
            self._costs[key] = len(_encoded(sample)["data"]) / len(sample)
        return self._costs[key]

    def pack(self, plan: _Plan) -> dict[str, Any]:
        columns: list[dict[str, Any]] = []
        places: dict[Any, int] = {}

        def described(layer: Layer) -> dict[str, Any]:
            buckets = self._buckets(layer, plan)
            rows: Indices | slice = _kept(layer, buckets) if buckets else slice(None)
            own = {}
            for name, column in layer.columns.items():
                key = (id(layer), name) if buckets else id(column)
                if key not in places:
                    places[key] = len(columns)
                    rounding = self._rounding(name, column, plan.divisions)
                    encoded = _encoded(rounding.steps(column.values[rows]))
                    columns.append({"step": rounding.step, "logarithmic": rounding.logarithmic, **encoded})
                own[name] = places[key]
            span = round(len(layer.times) / buckets) if buckets else 1
            looks = {"kind": layer.kind, "label": layer.label, "colour": layer.colour}
            return {**looks, **layer.options, "span": span, "columns": own}

        first, pairs = self._charts[0], zip(self._charts, self._layers, strict=True)
        charts = [{**chart.options, "layers": list(map(described, layers))} for chart, layers in pairs]
        clock = {"name": first.time, "dated": first.dated, "zone": first.zone}
        return {"clock": clock, "coarse": plan.divisions < _DECIMAL, "charts": charts, "columns": columns}


def _coordinates(layer: Layer) -> list[Column]:
    """The columns whose extremes are kept."""
    return [layer.columns[name] for name in ("x", "y", "low", "high") if name in layer.columns]


def _kept(layer: Layer, buckets: int) -> Indices:
    """The rows that stand for a layer that is merged into so many spans."""
    rows, kept = np.arange(float(len(layer.times))), np.zeros(len(layer.times), bool)
    for column in _coordinates(layer):
        kept[extremes(rows, column.values, buckets)] = True
    if "ordinary" in layer.options:  # extremes alone would make a sound model look wrong
        kept &= np.abs(layer.columns["y"].values) >= layer.options["ordinary"]
        kept[:: len(rows) // (2 * buckets)] = True
    return np.flatnonzero(kept)


def _sample(values: Floats) -> Floats:
    """A few runs of neighbouring rows, from all along a column."""
    block = len(values) // _SAMPLE_BLOCKS
    if block <= _SAMPLE_ROWS:
        return values
    return values[: block * _SAMPLE_BLOCKS].reshape(-1, block)[:, :_SAMPLE_ROWS].ravel()


class _Rounding(NamedTuple):
    step: float
    logarithmic: bool = False
    origin: float = 0.0
    unit: float = 1.0

    @np.errstate(all="ignore")
    def steps(self, values: Floats) -> Floats:
        """Whole numbers, as floats."""
        if self.logarithmic:
            values = np.log(np.maximum(values, np.finfo(float).tiny))
        return np.rint((values - self.origin) * (self.unit / self.step))


def _step(column: Column, divisions: int) -> float:
    if column.logarithmic:
        return _LOG_SCALE / divisions
    scale = column.scale or low_quantile(np.abs(np.diff(_sample(column.values)))) or _SCALE_OF_CONSTANT
    return _round_below(scale / divisions, (1,) if divisions >= _DECIMAL else (1, 2, 5))


def _time_rounding(gap: float, divisions: int, dated: bool) -> _Rounding:
    """For rows that are seldom closer than `gap`. Dates become milliseconds since 1970, and keep their seconds."""
    step = gap / max(divisions, _DECIMAL)
    if not dated:
        return _Rounding(_round_below(min(step, max(1.0, gap / _DIVISIONS[0]))))
    step = min(max(step * _DAY, _MICROSECOND), _SECOND)
    return _Rounding(_round_below(step), origin=float(dates.date2num(np.datetime64(0, "s"))), unit=_DAY)


def low_quantile(sizes: Floats, share: float = 0.05) -> float | None:
    """A size that only some share of the positive ones are below, if there are any."""
    sizes = sizes[:: len(sizes) // (_SAMPLE_BLOCKS * _SAMPLE_ROWS) + 1]
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    return float(np.quantile(sizes, share)) if len(sizes) else None


def _round_below(size: float, leading: tuple[int, ...] = (1,)) -> float:
    """The largest number up to about `size` that is one of some digits times a power of ten."""
    size = max(size * _SLACK, 1e-300)
    power = math.floor(math.log10(size))
    return max(step for step in (float(f"{digit}e{power}") for digit in leading) if step <= size * _SLACK)


def _encoded(steps: Floats) -> dict[str, Any]:
    """The low bytes of the rows' codes, their high bytes, and then the verbatim values, compressed together."""
    known = np.isfinite(steps)
    values = steps[known]
    order = _best_order(_sample(values))
    errors = _errors(values, order)
    far = ~(np.abs(errors) < _VERBATIM // 2)
    errors[far] = 0
    near = errors.astype(np.int16)
    folded = ((near << 1) ^ (near >> 15)).view(np.uint16)  # 0, -1, 1, -2, ... become 0, 1, 2, 3, ...
    folded[far] = _VERBATIM
    codes = np.full(len(steps), _BLANK, "<u2")
    codes[known] = folded
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no repeats worth the search
    data = compressor.compress(codes.view(np.uint8).reshape(-1, 2).T.tobytes() + values[far].astype("<f8").tobytes())
    return {"rows": len(steps), "order": order, "data": base64.b64encode(data + compressor.flush()).decode()}


def _best_order(values: Floats) -> int:
    """The one whose errors have the fewest digits."""
    return min(range(3), key=lambda order: np.log1p(np.fmin(np.abs(_errors(values, order)), _BLANK)).sum())


@np.errstate(all="ignore")
def _errors(values: Floats, order: int) -> Floats:
    """Each value less its prediction, which by `order` is 0, the one before, or the line through the two before."""
    padded = np.concatenate([[0.0, 0.0], values])
    last, before = padded[1:-1], padded[:-2]
    return values - (0.0 if order == 0 else last if order == 1 else 2 * last - before)
