"""Saved trackers: plain JSON, laid out in docs/saved-trackers.md. Every later release must open every version."""

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from priorly.errors import InputError
from priorly.filters.structure import Structure
from priorly.frames.arrays import Floats, distinct_names, finite_array, number, probability, whole_number
from priorly.frames.saving import PathLike, replacing
from priorly.frames.times import Instant, Stamp, instant
from priorly.kernels.records import Buffer

FORMAT, VERSION = "priorly-tracker", 1
LARGEST_FILE = 1 << 30


class Clock(NamedTuple):
    time: Instant | None
    ahead: float
    rows_at_time: int
    fresh: bool


class State(NamedTuple):
    """All that a tracker holds beyond its model."""

    clock: Clock
    measures: tuple[str, ...] | None
    gate: float | None
    banked: float  # log evidence, to which the workspace's totals add
    buffer: Buffer


def write(path: PathLike, structure: Structure, state: State) -> None:
    model = {name: matrix.tolist() for name, matrix in _meaning(structure).items()}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "method": "kalman",
        "model": {"continuous": structure.continuous, "states": structure.name_states(None), **model},
        "measures": state.measures,
        "gate": state.gate,
        "trackers": [_tracker(structure, state)],
    }
    with replacing(path) as file:
        file.write(json.dumps(document, allow_nan=False).encode() + b"\n")


def read(path: PathLike, structure: Structure) -> State:
    """The saved tracker, if it is whole and its state means the same under this model."""
    name = os.fspath(path)
    try:
        if Path(path).stat().st_size > LARGEST_FILE:
            raise InputError(f"it is over {LARGEST_FILE >> 30} GiB")
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise ValueError
        if document["version"] != VERSION:
            raise InputError(
                f"it has format version {document['version']}, and this release reads {VERSION}; upgrade Priorly"
            )
        _check_model(document, structure)
        return _state(document, structure)
    except OSError as error:
        raise InputError(f"cannot resume from {name}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot resume from {name}: {error}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot resume from {name}: it is not a saved tracker, or it is damaged") from error


def _meaning(structure: Structure) -> dict[str, Floats]:
    """The matrices that give the state its meaning. The noise may be tuned between a save and a resume."""
    return {"dynamics": structure.dynamics, "control": structure.control, "observation": structure.observation}


def _check_model(document: dict[str, Any], structure: Structure) -> None:
    model, states = document["model"], list(structure.name_states(None))
    if document["method"] != "kalman":
        raise InputError(f"its method is {document['method']!r}, not 'kalman'")
    if model["states"] != states:
        raise InputError(f"its states are {model['states']}, but this model's are {states}")
    if model["continuous"] != structure.continuous:
        raise InputError(f"its model was {'continuous' if model['continuous'] else 'discrete'}, and this one is not")
    for name, matrix in _meaning(structure).items():
        if np.shape(model[name]) != matrix.shape or not np.allclose(model[name], matrix, rtol=1e-9, atol=0):
            shown = name if name != "dynamics" else "drift" if structure.continuous else "transition"
            raise InputError(f"its model had another {shown}; only the noise may change")


def _fields(structure: Structure, buffer: Buffer) -> dict[str, Floats]:
    """Views of the belief's arrays, by their names in the file."""
    work, states = buffer[0], structure.system.states
    belief = work["belief"]
    flats = belief["flats"]
    return {
        "mean": belief["mean"][:states],
        "variances": belief["variances"][:states],
        "directions": belief["unit"][:states, :states],
        "flat": belief["flat"][:flats, :states],
        "flat_origin": belief["flat_origin"][:flats, :states],
        "flat_log_scale": belief["flat_log_scale"][:flats],
        "magnitude": work["magnitude"][:states],
    }


def _tracker(structure: Structure, state: State) -> dict[str, Any]:
    work, clock = state.buffer[0], state.clock
    log_volume = work["log_volume"] + math.log(work["volume"]) + work["scalars"] * math.log(2 * math.pi)
    fields = {name: np.nan_to_num(values).tolist() for name, values in _fields(structure, state.buffer).items()}
    return {
        "group": None,
        "time": None if clock.time is None else {"nanoseconds" if type(clock.time) is Stamp else "number": clock.time},
        "ahead": clock.ahead,
        "rows_at_time": clock.rows_at_time,
        "fresh": clock.fresh,
        "held": {
            "inputs": [None if math.isnan(value) else value for value in work["inputs"][: structure.needs.inputs]]
        },
        "log_evidence": state.banked + work["belief"]["flat_evidence"] - (log_volume + work["distance"]) / 2,
        "belief": {"kind": "factored", **fields},
        "random_state": None,
        "recent": [],
    }


def _state(document: dict[str, Any], structure: Structure) -> State:
    (tracker,) = document["trackers"]
    belief, buffer = tracker["belief"], structure.system.workspace()
    work = buffer[0]
    work["belief"]["flats"] = whole_number(len(belief["flat"]), "flat", 0, structure.system.states)
    for name, view in _fields(structure, buffer).items():
        view[:] = finite_array(belief[name], name).reshape(view.shape)
    directions = _fields(structure, buffer)["directions"]
    if work["belief"]["variances"].min() < 0 or not np.array_equal(np.triu(directions), np.eye(len(directions))):
        raise ValueError
    work["volume"] = 1.0
    work["inputs"][: structure.needs.inputs] = np.array(tracker["held"]["inputs"], float).reshape(
        structure.needs.inputs
    )
    time = tracker["time"]
    if time is not None:
        time = Stamp(time["nanoseconds"]) if "nanoseconds" in time else instant(time["number"])
    clock = Clock(time, number(tracker["ahead"], "ahead", low=0), int(tracker["rows_at_time"]), bool(tracker["fresh"]))
    gate = None if document["gate"] is None else probability(document["gate"], "gate")
    measures = distinct_names(document["measures"], structure.needs.measures)
    return State(clock, measures, gate, number(tracker["log_evidence"], "log_evidence"), buffer)
