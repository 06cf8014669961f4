"""Pictures of a fit."""

from priorly.fitting.result import Fit
from priorly.reports import pictures
from priorly.reports.panels import Panel


def panels(result: Fit) -> list[Panel]:
    return pictures.panels(result.explained())
