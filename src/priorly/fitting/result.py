"""The result of a fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from priorly.fitting.protocol import Likelihood
from priorly.fitting.search import Estimate
from priorly.frames.arrays import Floats, frozen
from priorly.summary import Summarised, Summary, counted, plus_minus


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Summarised):
    """Maximum-likelihood estimates, with what is known of their errors."""

    model: Any  # make(**params)
    log_likelihood: float
    _estimate: Estimate
    _likelihood: Likelihood

    @classmethod
    def of(cls, estimate: Estimate, model: Any, likelihood: Likelihood) -> Self:
        return cls(model, likelihood.reported(model), estimate, likelihood)

    @property
    def params(self) -> dict[str, Any]:
        """The free parameters: a number each, or a list where the axes plainly differ."""
        return self._estimate.named()

    @property
    def stderr(self) -> dict[str, Any]:
        """From the curvature at the estimate: NaN on a bound, and infinite where the data leave a parameter open."""
        return self._estimate.named(np.sqrt(np.diagonal(self.cov)))

    @property
    def cov(self) -> Floats:
        """The estimates' covariance, in the order of `params`, with a row for each entry of a list."""
        return frozen(self._estimate.cov)

    @property
    def converged(self) -> bool:
        return self._estimate.converged

    @property
    def aic(self) -> float:
        return 2 * len(self.cov) - 2 * self.log_likelihood

    @property
    def residuals(self) -> Floats:
        """The standardised innovations under the fitted model."""
        return self._judged[0]

    @cached_property
    def _judged(self) -> tuple[Floats, tuple[str, ...]]:
        return self._likelihood.residuals(self.model)

    @property
    def concerns(self) -> tuple[str, ...]:
        """What casts doubt on the estimates, and then on the model."""
        return self.estimate_concerns + self._judged[1]

    @property
    def estimate_concerns(self) -> tuple[str, ...]:
        """What casts doubt on the estimates themselves."""
        found = [] if self.converged else ["The search did not converge. Try another start, or set a parameter."]
        for name, value, stderr in self.entries():
            if math.isnan(stderr) and self.converged:
                found.append(
                    f"The data cannot tell {name} from its bound, {value:g}, so it has no standard error and the model "
                    "takes it to be just that. Set it if you know better."
                )
            elif stderr == math.inf:
                found.append(f"The data do not determine {name}. Set it, or add data that depend on it.")
        return tuple(found)

    def explained(self) -> Any:
        """The data under the fitted model: for a filter's model, the smoothed track."""
        return self._likelihood.explained(self.model)

    def entries(self) -> Iterator[tuple[str, float, float]]:
        """Each estimated number's name, value and standard error."""
        for (name, value), stderr in zip(self.params.items(), self.stderr.values(), strict=True):
            if isinstance(value, list):
                yield from ((f"{name}[{axis}]", *pair) for axis, pair in enumerate(zip(value, stderr, strict=True)))
            else:
                yield name, value, stderr

    def summary(self) -> Summary:
        facts = ("model", self.model.summary().title), ("log likelihood", f"{self.log_likelihood:.2f}")
        rows = ((name, plus_minus(value, stderr)) for name, value, stderr in self.entries())
        table = (("parameter", "estimate ± stderr"), *rows)
        return Summary(f"Fit to {counted(len(self._likelihood), 'row')}", facts, table, self.concerns)
