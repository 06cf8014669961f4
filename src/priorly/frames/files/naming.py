"""A name for each column that is asked for, where the header gives it none or the same as another."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from priorly.errors import InputError, unknown
from priorly.frames.files.asking import Wanted
from priorly.frames.files.grids import HEAD_ROWS, Grid
from priorly.frames.files.layouts import DATE, column_number, kind_of
from priorly.frames.notices import say
from priorly.frames.tables import absent, match_name
from priorly.summary import listed

NO_NAMES = "No row names the columns, so they go by number, from 1. If one does, give its line with --header."


def with_names(grid: Grid, wanted: Wanted) -> Grid:
    """The grid, with each wanted name on just one column. Raise if one is on none or on two."""
    names = list(grid.names)
    if not any(names):
        say(NO_NAMES)
        names = [str(k) if column.count() else "" for k, column in enumerate(grid.cells, 1)]
    elif not names[0] and _holds_dates(grid):  # as pandas writes an index
        names[0] = "column 1"
    names = by_number(names, wanted.names, grid.names)
    # Where one column is there twice, it is no matter which is read.
    names = _told_apart(names, lambda k, other: other < k and grid.cells[:, k].equals(grid.cells[:, other]))
    named = [name for name in names if name]
    lacking = [repr(name) for name in dict.fromkeys(absent([*wanted.optional_ids, *wanted.names], named))]
    for name in wanted.names:
        if absent([name], named) and not absent(name.split(","), named):
            raise InputError(f"there is no column {name!r}; repeat the option for each column")
        if absent([name], named) and not any(grid.names):
            raise InputError(f"there is no column {name!r}; no row names the columns, so give 1 to {len(names)}")
        if absent([name], named) and len(lacking) > 1:
            raise InputError(f"{unknown('column', name, named)} (the file lacks {listed(lacking)})")
        match_name(name, named)
    for name in wanted.optional:
        if not absent([name], named):
            match_name(name, named)
    return replace(grid, names=_told_apart(names, lambda k, other: True), header=grid.names)


def by_number(names: list[str], wanted: list[str], header: list[str]) -> list[str]:
    """The names, with each wanted one such as `column_3` in its place, unless the `header` has numbers for names."""
    names = list(names)
    for name in () if any(name.isdecimal() for name in header) else absent(wanted, names):
        place = column_number(name, len(names))
        if place is not None and absent([names[place]], wanted):
            names[place] = name
    return names


def _holds_dates(grid: Grid) -> bool:
    cells = grid.cells[:, 0].head(HEAD_ROWS).drop_nulls()
    return 2 * sum(kind_of(str(cell)) == DATE for cell in cells) > len(cells)


def _told_apart(names: list[str], twin: Callable[[int, int], bool]) -> list[str]:
    """With its place after the name of each column that is the `twin` of another of that name."""
    places = defaultdict(list)
    for k, name in enumerate(names):
        places[name].append(k)
    return [
        f"{name} (column {k + 1})" if name and any(twin(k, other) for other in places[name][:2] if other != k) else name
        for k, name in enumerate(names)
    ]
