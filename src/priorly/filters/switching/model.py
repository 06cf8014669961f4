"""A state that moves by one of several models at a time, as a target does that cruises and then turns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorly.beliefs.table import Table
from priorly.errors import InputError, unknown
from priorly.filters.chains import by_name, distributions
from priorly.filters.linear.model import LinearModel
from priorly.filters.linear.structure import GaussianModel, Structure
from priorly.filters.model import Model
from priorly.filters.nonlinear.linearised import Linearised
from priorly.filters.nonlinear.model import StateSpaceModel
from priorly.filters.nonlinear.wiring import Wiring
from priorly.filters.switching.engine import Interacting
from priorly.frames.logs import Log
from priorly.summary import Summary

MOST_MODELS = 64
_METHODS = ("auto", "kalman", "extended", "unscented")


class SwitchingModel(Model):
    """Gaussian `models` of one state, under the interacting multiple model filter. A dict gives them names.

    `transition[i, j]` is the chance of going from model i to j in a step, and `initial` the models' chances at the
    first row, even by default. Its track also has `probabilities`. The verbs take `method` for models of functions.

    >>> from priorly import local_level
    >>> model = SwitchingModel([local_level(0, 1), local_level(20, 1)], [[0.9, 0.1], [0.5, 0.5]])
    >>> model.filter([0, 0, 0, 30]).probabilities[-1].round(3)
    array([0., 1.])
    """

    def __init__(
        self, models: Sequence[Model] | Mapping[str, Model], transition: ArrayLike, initial: Any = None
    ) -> None:
        if not isinstance(models, (Mapping, list, tuple)) or not 0 < len(models) <= MOST_MODELS:
            raise InputError(f"models must be a list or a dict of 1 to {MOST_MODELS} models")
        named = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
        self.models: tuple[Any, ...] = tuple(named.values())
        self.labels, count = tuple(map(str, named)), len(named)
        self.transition = distributions(transition, "transition", (count, count))
        if isinstance(initial, (Mapping, Table)):
            initial = by_name(initial, tuple(named), "model")
        self.initial = distributions(np.full(count, 1 / count) if initial is None else initial, "initial", (count,))
        facts = {f"models[{name!r}]": _facts(model, f"models[{name!r}]") for name, model in named.items()}
        _refuse_differences(facts)
        functions = [model for model in self.models if isinstance(model, StateSpaceModel)]
        self._reader = functions[0].joined(functions[1:]) if functions else self.models[0]
        self._namer = next((j for j, each in enumerate(facts.values()) if "states" in each), 0)
        self.planar = not functions and any(model.planar for model in self.models)
        self.takes_rates, self.control_width = self._reader.takes_rates, self._reader.control_width

    def read(self, data: Any, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None) -> Log:
        return self._reader.read(data, time, measures, inputs, by)

    def blank_rows(self, steps: int, time: Any, inputs: Any) -> Log:
        return self._reader.blank_rows(steps, time, inputs)

    @property
    def timed(self) -> bool:
        return any(model.timed for model in self.models)

    def columns(self) -> tuple[str, ...]:
        return self._reader.columns()

    def _live_engine(self, measures: Any, **options: Any) -> Interacting:
        named = self._reader.live_measures(measures) if isinstance(self._reader, StateSpaceModel) else None
        return self.engine(None, measures=named, **options)

    def engine(self, log: Log | None, method: str | None = None, measures: Any = None, **others: Any) -> Interacting:
        for name in (name for name, value in others.items() if value is not None):
            raise InputError(f"a SwitchingModel takes no {name}: its options are those of a linear model, and method")
        if (method := method or "auto") not in _METHODS:
            raise unknown("method for a SwitchingModel called", method, _METHODS)
        engines: list[Structure | Linearised] = []
        for model in self.models:
            if isinstance(model, GaussianModel):
                engines.append(model.structure)
            else:
                inputs, settings, columns = self._reader.wired_to(log, measures)
                wiring = Wiring(model, inputs, settings, columns, log)
                engines.append(Linearised(wiring, _method(wiring, method)))
        return Interacting(engines, self.transition, self.initial, self.labels, self._namer)

    def summary(self) -> Summary:
        stays = (f"{chance:.4g}" for chance in self.transition.diagonal())
        rows = zip(self.labels, (model.summary().title for model in self.models), stays, strict=True)
        return Summary("SwitchingModel", table=(("", "model", "chance of staying"), *rows))


def _method(wiring: Wiring, asked: str) -> str:
    for law in wiring.laws:
        if not law.has_moments:
            raise InputError(f"a SwitchingModel mixes normal beliefs, but {law.caller.name} returns another kind")
    return asked if asked != "auto" else "kalman" if all(law.linear for law in wiring.laws) else "unscented"


def _facts(model: Any, name: str) -> dict[str, Any]:
    """What has to be the same for all the models that have it."""
    if isinstance(model, StateSpaceModel):
        facts = {"number of states": len(model.names), "start": "a belief", "angles": sorted(model.angles)}
        facts |= {"sensors": [sensor.columns for sensor in model.sensors], "columns": (0, ())}
        readings = {"number of readings": len(model.measures)} if model.measures else {}
        return facts | readings | ({"states": list(model.names)} if model.initial.names else {})
    if not isinstance(model, GaussianModel):
        raise InputError(f"{name} must be a linear model or a StateSpaceModel, not a {type(model).__name__}")
    structure = model.structure
    structure.require_constant("place in a SwitchingModel")
    states, needs, names = structure.system.states, structure.needs, structure.state_names(None)
    diffuse = structure.system.matrices.starts[0, states + 2 :].any()
    facts = {"number of states": states, "number of readings": needs.measures}
    facts |= {"start": "diffuse" if diffuse else "a belief", "columns": (needs.inputs, needs.accuracy)}
    unnamed = isinstance(model, LinearModel) and names == tuple(f"x{i}" for i in range(states))
    timed = {"kind of control": "continuous" if structure.continuous else "discrete"} if needs.inputs else {}
    return facts | timed | ({} if unnamed else {"states": list(names)})


def _refuse_differences(facts: dict[str, dict[str, Any]]) -> None:
    first: dict[str, tuple[str, Any]] = {}
    for name, own in facts.items():
        for fact, value in own.items():
            other, expected = first.setdefault(fact, (name, value))
            if value != expected and fact == "columns":
                raise InputError(
                    f"{other} and {name} must have the same number of inputs and the same accuracy columns"
                )
            if value != expected:
                raise InputError(f"{other} and {name} differ in their {fact}: {expected} and {value}")
