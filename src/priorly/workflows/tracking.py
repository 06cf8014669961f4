"""The main job: choose a model, fit what is open, filter or smooth, and forecast."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from priorly import tasks
from priorly.filters.model import Model
from priorly.filters.track import Track
from priorly.fitting.result import Fit
from priorly.summary import Summarised, Summary, plus_minus
from priorly.workflows.recipes import Recipe


@dataclass(frozen=True, repr=False, eq=False)
class Tracking(Summarised):
    """A track, with how its model was arrived at."""

    model: Model
    track: Track
    fit: Fit | None
    scores: dict[str, float]  # each candidate's predictive log density, if the model was chosen
    forecast: Track | None
    notes: tuple[str, ...] = ()  # concerns about the file

    @property
    def concerns(self) -> tuple[str, ...]:
        return self.notes + (self.fit.estimate_concerns if self.fit else ()) + self.track.concerns

    def to_frame(self) -> pl.DataFrame:
        """The track's rows and then the forecast's. With a gate, a last column marks the rejected readings."""
        frames = [track.to_frame() for track in (self.track, self.forecast) if track is not None]
        if self.track.gate is not None and "rejected" not in frames[0].columns:
            frames[0] = frames[0].with_columns(rejected=self.track.rejected)
            frames[1:] = [frame.with_columns(rejected=False) for frame in frames[1:]]
        return pl.concat(frames, how="vertical_relaxed")

    def fields(self) -> dict[str, Any]:
        track, fit = self.track, self.fit
        return {
            "model": type(self.model).__name__,
            "method": track.method,
            "kind": track.kind,
            "names": track.names,
            "rows": len(track.log),
            "series": track.log.series_count,
            "log_evidence": track.log_evidence,
            "rejected_count": int(track.rejected.sum()),
            **({"params": fit.params, "stderr": fit.stderr, "converged": fit.converged, "aic": fit.aic} if fit else {}),
            **({"scores": self.scores} if self.scores else {}),
            **_latest("latest", track),
            **_latest("forecast", self.forecast),
            "concerns": self.concerns,
        }

    def summary(self) -> Summary:
        summary, facts = self.track.summary(), [("model", self.model.summary().title)]
        if len(self.scores) > 1:
            best, *rest = sorted(self.scores, key=self.scores.__getitem__, reverse=True)
            behind = " and ".join(f"{name} by {self.scores[best] - self.scores[name]:.1f}" for name in rest)
            facts.append(("chosen", f"it beats {behind} in predictive log density"))
        if self.fit:
            facts += [(name, f"{plus_minus(value, stderr)} (fitted)") for name, value, stderr in self.fit.entries()]
        if (clock := self.track.log.clock) and (step := self.track.log.median_step()):
            unit = "seconds" if clock.stamps.dtype.kind in "mM" else f"in the unit of {self.track.log.labels.time!r}"
            facts.append(("median step", f"{step:.4g} {unit}"))
        table = summary.table
        if self.forecast is not None and self.track.log.series_count == 1:
            ahead = [f"{len(self.forecast):,} ahead", *(row[1] for row in self.forecast.summary().table[1:])]
            table = tuple((*row, cell) for row, cell in zip(table, ahead, strict=True))
        return replace(summary, facts=(*facts, *summary.facts), table=table, concerns=self.concerns)


def _latest(name: str, track: Track | None) -> dict[str, Any]:
    """The belief at the latest time, if there is just one series."""
    if track is None or track.log.series_count > 1:
        return {}
    return {name: track.fields_at(track.log.numbers(len(track.log) - 1))}


def run_tracking(table: pl.DataFrame, recipe: Recipe, smooth: bool, forecast: int, **options: Any) -> Tracking:
    """`options` are those of `filter`."""
    likelihood = recipe.draft().likelihood(table, **options)
    log, options = likelihood.whole, {"gate": likelihood.gate, **likelihood.options}
    recipe, scores = recipe.chosen(likelihood)
    model, fitted = recipe.fitted(log, **options)
    tasks.start("Smoothing" if smooth else "Filtering", len(table))
    track = (model.smooth if smooth else model.filter)(log, **options)
    return Tracking(model, track, fitted, scores, track.forecast(forecast) if forecast else None)
