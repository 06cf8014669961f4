"""Results as strict JSON, under their attributes' names and without per-row arrays."""

import json
import math
from typing import Any

import numpy as np

from priorly.filters.track import Track
from priorly.workflows.tracking import Tracking


def tracking_json(result: Tracking) -> str:
    track, fit = result.track, result.fit
    fields = {
        "model": type(result.model).__name__,
        "method": track.method,
        "kind": track.kind,
        "names": track.names,
        "rows": len(track.log),
        "series": track.log.series_count,
        "log_evidence": track.log_evidence,
        "rejected_count": int(track.rejected.sum()),
        **({"params": fit.params, "stderr": fit.stderr, "converged": fit.converged, "aic": fit.aic} if fit else {}),
        **({"scores": result.scores} if result.scores else {}),
        **_latest("latest", track),
        **_latest("forecast", result.forecast),
        "concerns": result.concerns,
    }
    return json.dumps(_strict(fields), allow_nan=False, indent=2)


def _latest(name: str, track: Track | None) -> dict[str, Any]:
    """The belief at the latest time, if there is just one series."""
    if track is None or track.log.series_count > 1:
        return {}
    row = track.log.numbers(len(track.log) - 1)
    return {name: {"mean": track.mean[row], "sd": np.sqrt(np.diagonal(track.cov[row]))}}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _strict(each) for name, each in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):
        return [_strict(each) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
