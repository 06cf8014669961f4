"""What a set of comparisons can settle, from the graphs of who met, beat and came before whom.

Strengths can be compared only within a connected part of the first graph. They have a finite maximum likelihood
estimate if the second is strongly connected. Ford (1957), Solution of a Ranking Problem from Binary Comparisons.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from priorly.aliases import Indices, Mask
from priorly.errors import InputError
from priorly.frames.grouping import Codes
from priorly.workflows.preferences.comparisons import FIRST, SECOND, Comparisons


def refuse_disconnected(comparisons: Comparisons) -> None:
    pairs = comparisons.pairs
    part = _components(comparisons, pairs.first, pairs.second, "weak")
    if part.any():
        smallest = part == np.bincount(part).argmin()
        raise InputError(
            f"the comparisons do not connect: they fall into {part.max() + 1:,} groups, and "
            f"{_names(comparisons, smallest)} never met {_names(comparisons, ~smallest)}; "
            "add comparisons between the groups, or rank each by itself"
        )


def about_unbeaten(comparisons: Comparisons) -> list[str]:
    """Concerns about the items that never lost to the rest or never beat them, if there are such."""
    pairs = comparisons.pairs
    won, lost = pairs.counts[FIRST] > 0, pairs.counts[SECOND] > 0
    winners = np.append(pairs.first[won], pairs.second[lost])
    losers = np.append(pairs.second[won], pairs.first[lost])
    part = _components(comparisons, winners, losers, "strong")
    if not part.any():
        return []
    between = part[winners] != part[losers]
    unbeaten = ~np.isin(part, part[losers[between]])
    winless = ~np.isin(part, part[winners[between]])
    groups = {
        "Unbeaten by the rest": unbeaten & ~winless,
        "Never beat the rest": winless & ~unbeaten,
        "Only ties with the rest": unbeaten & winless,
    }
    fewest = min(items.sum() for items in groups.values() if items.any())
    most = max(fewest, len(part) // 2)  # if one item is unbeaten, it goes without saying that the others never beat it
    doubt = "Wins and losses do not bound their gap from the others, so it rests in part on a weak prior."
    return [f"{how}: {_names(comparisons, items)}. {doubt}" for how, items in groups.items() if 0 < items.sum() <= most]


def order_varies(comparisons: Comparisons) -> bool:
    """Whether no one order of the items says which came first in every pair. Only then is a lean told from strength."""
    part = _components(comparisons, comparisons.pairs.first, comparisons.pairs.second, "strong")
    return bool(part.max() + 1 < len(part))


def _components(comparisons: Comparisons, tails: Codes, heads: Codes, connection: str) -> Indices:
    """The number of each item's component, in the graph that has these edges."""
    edges = np.ones(len(tails)), (tails, heads)
    return connected_components(csr_array(edges, shape=(len(comparisons.items),) * 2), connection=connection)[1]


def _names(comparisons: Comparisons, chosen: Mask) -> str:
    return comparisons.items.listed(np.flatnonzero(chosen), most=4)
