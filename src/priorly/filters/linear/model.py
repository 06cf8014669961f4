"""Linear Gaussian models from their matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.filters.gates import Sensors
from priorly.filters.linear.continuous import power_series
from priorly.filters.linear.structure import GaussianModel, Structure
from priorly.filters.linear.system import lay_out, packed, saved_initial
from priorly.filters.model import unchangeable
from priorly.frames.arrays import distinct_names, finite_array
from priorly.frames.intake import Needs
from priorly.statistics.covariances import checked_covariance
from priorly.summary import Summary, counted

MOST_STATES = 512
MOST_COLUMNS = 1024


class LinearModel(GaussianModel):
    """x[k+1] = transition @ x[k] + control @ u[k] + w and y[k] = observation @ x[k] + v.

    `process_cov` and `noise_cov` are the covariances of w and v, and may be singular. Any matrix may have a leading
    axis with one entry for each row of the data. `initial` is the belief about the state at the first row, before its
    reading; None is the exact diffuse start.

    >>> LinearModel([[1]], [[0]], [[1]], [[1]]).filter([2, 4]).mean.ravel()
    array([2., 3.])
    """

    _structure: Structure
    _matrices: dict[str, Floats]  # by their arguments' names
    _initial: Any

    def __init__(
        self,
        transition: ArrayLike,
        process_cov: ArrayLike,
        observation: ArrayLike,
        noise_cov: ArrayLike,
        initial: Any = None,
        control: ArrayLike | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        motion = {"transition": transition, "process_cov": process_cov}
        self._build(motion, observation, noise_cov, initial, control, names)

    def _build(self, motion: dict[str, ArrayLike], *rest: Any) -> None:
        structure, matrices = _structure(motion, *rest)
        vars(self).update(_structure=structure, _matrices=matrices, _initial=rest[2])

    def __setattr__(self, name: str, value: Any) -> None:
        raise unchangeable(name)

    @classmethod
    def continuous(
        cls,
        drift: ArrayLike,
        diffusion_cov: ArrayLike,
        observation: ArrayLike,
        noise_cov: ArrayLike,
        initial: Any = None,
        control: ArrayLike | None = None,
        names: Sequence[str] | None = None,
    ) -> Self:
        """dx = (drift @ x + control @ u) dt + dW, discretised exactly for each time step.

        `diffusion_cov` is the covariance of dW per unit of time.
        """
        model, motion = cls.__new__(cls), {"drift": drift, "diffusion_cov": diffusion_cov}
        model._build(motion, observation, noise_cov, initial, control, names)
        return model

    @property
    def structure(self) -> Structure:
        return self._structure

    def to_dict(self) -> dict[str, Any]:
        structure = self.structure
        matrices = {name: matrix.tolist() if matrix.size else None for name, matrix in self._matrices.items()}
        kind = "LinearModel" + ".continuous" * structure.continuous
        return {"kind": kind, **matrices, "initial": saved_initial(self._initial), "names": structure.name_states(None)}

    def summary(self) -> Summary:
        structure, needs = self.structure, self.structure.needs
        facts = ("states", ", ".join(structure.name_states(None))), ("each row", counted(needs.measures, "reading"))
        inputs = [("inputs", str(needs.inputs))] if needs.inputs else []
        return Summary("LinearModel" + ".continuous" * structure.continuous, (*facts, *inputs))


def _structure(
    motion: dict[str, ArrayLike],
    observation: ArrayLike,
    noise_cov: ArrayLike,
    initial: Any,
    control: ArrayLike | None,
    names: Sequence[str] | None,
) -> tuple[Structure, dict[str, Floats]]:
    (moves, dynamics), (spreads, process) = motion.items()
    dynamics = _matrix(dynamics, moves, "states", "states")
    states = dynamics.shape[-1]
    observation = _matrix(observation, "observation", "readings", states)
    control = np.zeros((states, 0)) if control is None else _matrix(control, "control", states, "inputs")
    measures, inputs = observation.shape[-2], control.shape[-1]
    refuse_oversized(states, max(measures, inputs))
    process, _ = checked_covariance(_matrix(process, spreads, states, states), spreads)
    noise_cov, exact = checked_covariance(_matrix(noise_cov, "noise_cov", measures, measures), "noise_cov")

    matrices = {
        moves: dynamics,
        spreads: process,
        "control": control,
        "observation": observation,
        "noise_cov": noise_cov,
    }
    steps = {name: len(matrix) for name, matrix in matrices.items() if matrix.ndim == 3}
    if len(set(steps.values())) > 1:
        raise InputError(f"the matrices that vary by step differ in their number of steps: {steps}")
    start, continuous = packed(initial, states), moves == "drift"
    moving = power_series(dynamics, process, control) if continuous else (dynamics, process, control)
    names = distinct_names(names, states) or getattr(initial, "names", None)
    name_states = partial(_own_names, names or tuple(f"x{i}" for i in range(states)))
    correlated = noise_cov.reshape(-1, measures, measures).any(axis=0)
    system = lay_out(moving, observation, noise_cov, exact, start, Sensors.linked_by(correlated))
    needs = Needs(measures, inputs)
    structure = Structure(
        system, needs, continuous, dynamics, control, observation, noise_cov, exact, name_states, steps
    )
    return structure, matrices


def _own_names(names: tuple[str, ...], measures: tuple[str, ...] | None) -> tuple[str, ...]:
    return names


def _matrix(values: ArrayLike, name: str, rows: int | str, columns: int | str) -> Floats:
    """A matrix, or one for each step. A size given as a word is free. A bare number will do for a 1 x 1 matrix."""
    matrix = finite_array(values, name)
    given = matrix.shape
    matrix = matrix.reshape(1, 1) if matrix.ndim == 0 else matrix
    sizes: dict[int | str, int] = {size: size for size in (rows, columns) if isinstance(size, int)}
    wanted = zip((rows, columns), matrix.shape[-2:], strict=False)
    if (
        matrix.ndim not in (2, 3)
        or not matrix.size
        or any(sizes.setdefault(size, found) != found for size, found in wanted)
    ):
        raise InputError(f"{name} has shape {given}, but must be ({rows}, {columns}) or (steps, {rows}, {columns})")
    return matrix


def refuse_oversized(states: int, columns: int) -> None:
    if states > MOST_STATES or columns > MOST_COLUMNS:
        limit = f"{MOST_STATES} states and {MOST_COLUMNS:,} readings or inputs in a row"
        raise InputError(f"the model has {states:,} states and {columns:,} columns; the limit is {limit}")
