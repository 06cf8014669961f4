"""Saved trackers and models: plain JSON, laid out in docs/saved-trackers.md and docs/saved-models.md.

Every later release must open every version.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.frames.saving import PathLike, replacing

if TYPE_CHECKING:
    from priorly.filters.tracker import Tracker

FORMAT, VERSION = "priorly-tracker", 3
MODEL_FORMAT, MODEL_VERSION = "priorly-model", 1
LARGEST_FILE = 1 << 30


def write(path: PathLike, trackers: Mapping[Any, "Tracker"], **sections: Any) -> None:
    """Save one or more trackers of one model, each under its group's name or None, whole or not at all."""
    first = next(iter(trackers.values()))
    entries = [{"group": group, **tracker.to_dict()} for group, tracker in trackers.items()]
    document = {
        "format": FORMAT,
        "version": max(map(_version_for, entries)),
        "method": first.method,
        "model": first.meaning(),
        "measures": first.measures,
        "gate": first.gate,
        "trackers": entries,
        **sections,
    }
    with replacing(path) as file:
        file.write(json.dumps(document, allow_nan=False).encode() + b"\n")


def write_model(path: PathLike, sections: Mapping[str, Any]) -> None:
    document = {"format": MODEL_FORMAT, "version": MODEL_VERSION, **sections}
    with replacing(path) as file:
        file.write(json.dumps(document, allow_nan=False, indent=1).encode() + b"\n")


def logs_to_save(logs: Floats) -> list[float | None]:
    """JSON has no infinity, so the logarithm of 0 is None."""
    return [None if value == -math.inf else value for value in logs.tolist()]


def restored_logs(saved: list[float | None]) -> Floats:
    return np.array([-math.inf if value is None else value for value in saved], float)


def _version_for(entry: dict[str, Any]) -> int:
    """The earliest that can hold an entry, so that older releases open what they can."""
    if entry.keys() & {"runs", "ground", "moment"} or entry["belief"]["kind"] == "adaptive":
        return 3
    return 1 if entry["belief"]["kind"] == "factored" and not entry.keys() & {"model_time", "max_delay"} else 2


def read(path: PathLike, make: "partial[Tracker]") -> dict[Any, "Tracker"]:
    """The saved trackers by group, if the file is whole and their state means the same to those that `make` makes.

    `make` is a model's `tracker` with the caller's keywords. The file supplies those that are absent or None.
    """
    with opened(path, FORMAT, VERSION, "resume from", "saved tracker") as document:
        return _trackers(document, make)


@contextmanager
def opened(path: PathLike, kind: str, newest: int, verb: str, noun: str) -> Iterator[dict[str, Any]]:
    """A file's JSON, if it is of this kind. Whatever goes wrong in the block is blamed on the file, by its name."""
    refusal = f"cannot {verb} {os.fspath(path)}"
    try:
        if Path(path).stat().st_size > LARGEST_FILE:
            raise InputError(f"it is over {LARGEST_FILE >> 30} GiB")
        document = json.loads(Path(path).read_bytes())
        if document["format"] != kind:
            raise ValueError
        if document["version"] not in range(1, newest + 1):
            raise InputError(
                f"it has format version {document['version']}, and this release reads up to {newest}; upgrade Priorly"
            )
        yield document
    except OSError as error:
        raise InputError(f"{refusal}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{refusal}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{refusal}: it is not a {noun}, or it is damaged") from error


def _trackers(document: dict[str, Any], make: "partial[Tracker]") -> dict[Any, "Tracker"]:
    asked = {name: value for name, value in make.keywords.items() if value is not None and str(value) != "auto"}
    own = {name: document[name] for name in ("method", "measures", "gate")}
    own |= {
        name: document["model"][name] for name in ("geographic", "increments", "inputs") if name in document["model"]
    }
    make = partial(make, **own | asked)
    first, measures = make(), document["measures"]
    if first.method != document["method"]:
        raise InputError(f"its method is {document['method']!r}, not {first.method!r}")
    _check_model(document["model"], first.meaning())
    if measures and list(first.measures or ()) != measures:
        raise InputError(f"measures is {list(first.measures or ())}, but the saved tracker read {measures}")
    trackers = {}
    for entry in document["trackers"]:
        trackers[entry["group"]] = tracker = make()
        tracker.restore(entry)
    return trackers


def _check_model(saved: dict[str, Any], present: dict[str, Any]) -> None:
    """The noise may be tuned between a save and a resume, so it is no part of a model's meaning."""
    if saved["states"] != present["states"]:
        raise InputError(f"its states are {saved['states']}, but this model's are {present['states']}")
    if saved.keys() != present.keys():
        raise InputError("its model was of another kind")
    for name, value in present.items():
        if not _alike(saved[name], value):
            if name == "continuous":
                raise InputError(f"its model was {'discrete' if value else 'continuous'}, and this one is not")
            shown = name if name != "dynamics" else "drift" if present["continuous"] else "transition"
            raise InputError(f"its model had another {shown}; only the noise may change")


def _alike(saved: Any, present: Any) -> bool:
    if saved == present:
        return True
    numbers = np.array(present, object)
    if np.shape(np.array(saved, object)) != numbers.shape or not all(type(each) is float for each in numbers.flat):
        return False
    return np.allclose(saved, present, rtol=1e-9, atol=0)
