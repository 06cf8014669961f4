"""Seasonal ARIMA as a part, in the lag operator B:

    φ(B) Δ(B) y[k] = θ(B) ε[k],   ε ~ Normal(0, sd²)

    φ(B) = (1 - Σ ar[i] B^i) (1 - Σ seasonal_ar[i] B^si)        Δ(B) = (1 - B)^d (1 - B^s)^D
    θ(B) = (1 + Σ ma[i] B^i) (1 + Σ seasonal_ma[i] B^si)

It has Harvey's form, with y as the first state and the fewest states there can be. For φ(B) Δ(B) = 1 - Σ a[i] B^i:

    x[k+1][j] = a[j+1] y[k] + x[k][j+1] + θ[j] ε[k+1]

The first state is that of the stationary ARMA of Δ(B) y, plus a diffuse direction for each difference: the coefficients
of φ(B), moved down by one place each time. The first values of y follow from those with a Jacobian of 1, so the log
evidence is exactly that of the differenced series.

Harvey (1989), Forecasting, Structural Time Series Models and the Kalman Filter.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.filters.models.parts.part import Block, Part, UnitRoots, Value
from priorly.filters.models.system import MOST_STATES
from priorly.frames.arrays import finite_array, frozen, whole_number
from priorly.statistics.constraints import PartialAutocorrelations
from priorly.statistics.covariances import square_root
from priorly.statistics.lag_polynomials import from_partials, lag_polynomial, to_partials, with_roots_stretched
from priorly.statistics.parameters import Parameter

MOST_DIFFERENCES = 3
_SIGNS = {"ar": 1, "ma": -1, "seasonal_ar": 1, "seasonal_ma": -1}  # which make each list that of an autoregression
# A moving average's root may lie on the unit circle, and a double one is found to half the digits.
_ROOT_ROUNDING = 1e-6
_WIDEST_GUESS = 0.95  # of a partial autocorrelation
_DIED_AWAY = 1e-9  # the size of a power of the transition whose square is rounding error
_MOST_DOUBLINGS = 60


@dataclass(frozen=True)
class Arima(Part):
    p: int
    d: int
    q: int
    seasonal: tuple[int, int, int, int] | None
    ar: tuple[float, ...] | None
    ma: tuple[float, ...] | None
    seasonal_ar: tuple[float, ...] | None
    seasonal_ma: tuple[float, ...] | None
    sd: float | None

    kind = "arima"

    def __post_init__(self) -> None:
        p, q = whole_number(self.p, "p", 0, MOST_STATES), whole_number(self.q, "q", 0, MOST_STATES)
        d = whole_number(self.d, "d", 0, MOST_DIFFERENCES)
        vars(self).update(p=p, d=d, q=q, seasonal=_checked_seasonal(self.seasonal))
        for field, order in self._orders.items():
            if getattr(self, field) is not None:
                vars(self)[field] = _checked_coefficients(getattr(self, field), field, order)
        self._check_spreads("sd")

    @property
    def _season(self) -> tuple[int, int, int, int]:
        return self.seasonal or (0, 0, 0, 1)

    @property
    def _orders(self) -> dict[str, int]:
        return dict(zip(_SIGNS, (self.p, self.q, self._season[0], self._season[2]), strict=True))

    @property
    def _states(self) -> int:
        seasonal_p, seasonal_d, seasonal_q, period = self._season
        return max(self.p + self.d + (seasonal_p + seasonal_d) * period, self.q + seasonal_q * period + 1)

    @property
    def parameters(self) -> Mapping[str, str]:  # type: ignore[override]
        return {field: field + "{}" for field, order in self._orders.items() if order} | {"sd": "arima{}_sd"}

    @property
    def longest_period(self) -> float:
        return self.seasonal[3] if self.seasonal else 0

    @property
    def shares(self) -> int:
        return sum(self._orders.values())

    def unit_roots(self) -> UnitRoots:
        _, seasonal_d, _, period = self._season
        roots = Counter({Fraction(j, period): seasonal_d for j in range(period // 2 + 1)})
        return roots + Counter({Fraction(0): self.d})

    def columns(self, taken: UnitRoots) -> Mapping[str, Floats]:
        return {"arima{}": np.eye(1, self._states)[0]}

    def block(self, taken: UnitRoots) -> Block:
        assert self.sd is not None
        states, (_, seasonal_d, _, period) = self._states, self._season
        phi, theta = self._polynomial("ar"), self.sd * self._polynomial("ma")
        differences = _differences(self.d, seasonal_d, period)
        loadings = _shifted(theta, 1, states)[0]
        transition = _companion(np.convolve(phi, differences), states)
        spread = _stationary_root(phi, theta, states)
        diffuse = _shifted(phi, len(differences) - 1 - _degree(self.unit_roots() & taken if taken else taken), states)
        return Block(transition, np.outer(loadings, loadings), spread, diffuse)

    def _polynomial(self, field: str) -> Floats:
        """φ or θ."""
        own, seasonal = (
            [-_SIGNS[field] * c for c in getattr(self, name) or ()] for name in (field, f"seasonal_{field}")
        )
        return np.convolve(lag_polynomial(own), lag_polynomial(seasonal, self._season[3]))

    def free(self, field: str, start: Value) -> Parameter:
        if isinstance(start, tuple):
            return Parameter(
                start, scales=(1.0,) * len(start), form="array", constraint=PartialAutocorrelations(_SIGNS[field])
            )
        return super().free(field, start)

    def guess(self, shares: Iterator[float], length: float) -> Mapping[str, Value]:
        found: dict[str, Value] = {"sd": 1.0}
        for field, order in self._orders.items():
            partials = [_WIDEST_GUESS * (2 * next(shares) - 1) for _ in range(order)]
            found[field] = tuple(_SIGNS[field] * c for c in from_partials(partials))
        return found


def _checked_seasonal(seasonal: Sequence[int] | None) -> tuple[int, ...] | None:
    if seasonal is None:
        return None
    if not isinstance(seasonal, (tuple, list, np.ndarray)) or len(seasonal) != 4:
        raise InputError(f"seasonal must be (P, D, Q, period), such as (0, 1, 1, 12), not {seasonal!r}")
    limits = {"P": MOST_STATES, "D": MOST_DIFFERENCES, "Q": MOST_STATES}
    orders = [whole_number(order, name, 0, most) for order, (name, most) in zip(seasonal, limits.items(), strict=False)]
    return (*orders, whole_number(seasonal[3], "the period in seasonal", 2, MOST_STATES)) if any(orders) else None


def _checked_coefficients(given: object, field: str, order: int) -> tuple[float, ...]:
    coefficients = finite_array(given, field).ravel().tolist()
    if len(coefficients) != order:
        raise InputError(f"{field} has {len(coefficients)} coefficients, but its order is {order}")
    is_ar = _SIGNS[field] > 0
    stretch = 1.0 if is_ar else 1 + _ROOT_ROUNDING
    partials = to_partials(with_roots_stretched((_SIGNS[field] * c for c in coefficients), stretch))
    if not all(abs(r) < 1 for r in partials):
        fault = "stationary; a root of 1 belongs in d or D" if is_ar else "invertible"
        raise InputError(f"{field} is {coefficients}, which is not {fault}")
    return tuple(coefficients)


@lru_cache(maxsize=64)
def _differences(d: int, seasonal_d: int, period: int) -> Floats:
    """Δ(B)."""
    factors = [lag_polynomial([-1.0])] * d + [lag_polynomial([-1.0], period)] * seasonal_d
    return frozen(reduce(np.convolve, factors, np.ones(1)))


def _degree(roots: UnitRoots) -> int:
    """That of the real polynomial with these roots. All but 1 and -1 come in conjugate pairs."""
    return sum(count * (1 if frequency.denominator <= 2 else 2) for frequency, count in roots.items())


def _shifted(polynomial: Floats, count: int, states: int, step: int = 1) -> Floats:
    """So many rows of a polynomial's coefficients, each of which lies one `step` to the right of the row before."""
    padded = np.zeros(len(polynomial) + 2 * states)
    padded[: len(polynomial)] = polynomial
    return padded[np.arange(states) - step * np.arange(count)[:, None]]


def _companion(polynomial: Floats, states: int) -> Floats:
    transition = np.eye(states, k=1)
    transition[: len(polynomial) - 1, 0] = -polynomial[1:]
    return transition


def _stationary_root(phi: Floats, theta: Floats, states: int) -> Floats:
    """S such that S'S = P, the stationary covariance of an ARMA's state, with P = F P F' + θ θ' = Σ F^k θ θ' F'^k.

    Without an autoregression that sum is finite. Otherwise each round of the doubling algorithm sums as many again.
    """
    if not phi[1:].any():
        return _shifted(theta, len(theta), states, step=-1)
    power, loadings = _companion(phi, states), _shifted(theta, 1, states)
    cov = loadings.T @ loadings
    for _ in range(_MOST_DOUBLINGS):
        cov += power.dot(cov).dot(power.T)
        power = power.dot(power)
        if np.vdot(power, power) < _DIED_AWAY**2:
            return square_root(cov)
    raise InputError("the autoregression is too near a root of 1 to be stationary; such a root belongs in d or D")
