"""The sentences that cast doubt on a consensus."""

import polars as pl

from priorly.frames.arrays import Indices
from priorly.frames.tables import MISSING
from priorly.fusion.coding import Names
from priorly.summary import counted

_MOST_NAMED, _MOST_SETS = 8, 5

TOO_FEW = (
    "No item has answers from three independent sources, so the answers alone cannot show which source is the better. "
    "Add a source, or give some known answers."
)
UNSETTLED = "The estimates were still changing when the search ended, so the answers say little about some sources."
ERR_TOGETHER = (
    "The sources mostly go wrong on the same items. The probabilities allow for that, but a mistake that nearly all of "
    "them make cannot be seen: check some items against the truth."
)


def about_suspects(suspects: list[Indices], sources: Names, merged: bool) -> list[str]:
    ending = (
        "They were counted as one family; if they are just that accurate, some known answers would show it."
        if merged
        else "Put them in one group, or they count for too much."
    )
    largest = sorted(suspects, key=len, reverse=True)
    found = [f"Sources {_listed(each, sources)} agree too often to be independent. {ending}" for each in largest]
    more = [f"So do {counted(len(found) - _MOST_SETS, 'more set')} of sources."] if len(found) > _MOST_SETS + 1 else []
    return found[:_MOST_SETS] + more if more else found


def _listed(members: Indices, sources: Names) -> str:
    names = [repr(sources[member]) for member in members]
    *first, last = (
        names if len(names) <= _MOST_NAMED + 2 else [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    )
    return f"{', '.join(first)} and {last}"


def about_labels(labels: Names) -> list[str]:
    """Labels are taken just as they are written, so say where that may not be what was meant."""
    text = labels.values.cast(pl.String).str.strip_chars().str.to_lowercase()
    numbers, found = text.cast(pl.Float64, strict=False), []
    numeric = not numbers.has_nulls()
    if numeric and len(labels) > 20 and (numbers != numbers.round()).any():
        found.append(
            f'Each of {len(labels):,} numbers was taken as a label. For measured values use the method "normal".'
        )
    plain = numbers if numeric and labels.values.dtype == pl.String and (numbers.abs() < 1e15).all() else text
    if (alike := plain.is_duplicated()).any():
        first, second = labels.values.filter(plain == plain.filter(alike)[0])[:2]
        found.append(f"{first!r} and {second!r} were taken as different labels. If they are one, spell them alike.")
    if (blank := text.is_in([word for word in MISSING if word != "none"])).any():
        found.append(f"{labels.values.filter(blank)[0]!r} was taken as a label. If it means no answer, leave it blank.")
    return found
