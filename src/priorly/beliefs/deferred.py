"""A change of variables that is left undone, because a filter wants the noise and the function apart."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from priorly.beliefs.belief import Belief

DEFERRING = ContextVar("deferring", default=False)  # set while a filter calls a function of its model


@dataclass(frozen=True)
class Deferred:
    """What `transform(noise, g)` gives while deferring. Asked anything else, it works the belief out after all."""

    noise: Any  # a belief, or one of SciPy's
    g: Callable[[Any], Any]

    @classmethod
    def of(cls, belief: Any, g: Callable[[Any], Any]) -> "Deferred":
        if isinstance(belief, Deferred):
            return cls(belief.noise, lambda noise: g(belief.g(noise)))
        return cls(belief, g)

    @cached_property
    def belief(self) -> Belief:
        from priorly.beliefs.transform import transform

        token = DEFERRING.set(False)
        try:
            return transform(self.noise, self.g)
        finally:
            DEFERRING.reset(token)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.belief, name)
