"""Results as strict JSON. A result's `fields` go under their attributes' names, without per-row arrays."""

import json
import math
from datetime import date, time, timedelta
from typing import Any

import numpy as np


def as_json(result: Any) -> str:
    return json.dumps(_strict(result.fields()), allow_nan=False, default=_plain, indent=2)


def _plain(value: Any) -> float | str:
    """A date in ISO form, a duration in seconds, bytes in hexadecimal, and an exact number as a float."""
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.hex() if isinstance(value, bytes) else float(value)


def _strict(value: Any) -> Any:
    if hasattr(value, "fields"):
        value = value.fields()
    if isinstance(value, dict):
        return {name: _strict(each) for name, each in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):
        return [_strict(each) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
