"""`rank`: the strengths of items that were compared in pairs."""

from priorly import tasks
from priorly.summary import counted
from priorly.workflows.preferences import graphs
from priorly.workflows.preferences.bradley_terry import fit_strengths
from priorly.workflows.preferences.comparisons import FIRST, SECOND, read_comparisons
from priorly.workflows.preferences.result import Ranking


def rank(
    comparisons: object,
    first: str = "first",
    second: str = "second",
    winner: str = "winner",
    judge: str | None = None,
    question: str | None = None,
) -> Ranking:
    """Rank items from a table with a row for each comparison of two, by the Bradley-Terry model with ties.

    Parameters
    ----------
    comparisons : DataFrame or dict of columns
        A pandas, Polars or PyArrow table, of up to 10,000 items. A row with a blank winner is skipped.
    first, second : str
        The columns that name the two items, in the order in which they were shown.
    winner : str
        The column that names the winner, or says "tie" or "draw". It may instead give the winner's position in every
        row: "first" or "second", "A" or "B", "left" or "right", or the name of its column. For a table of winners and
        losers, it is the same column as `first`.
    judge : str, optional
        The column that says who judged. Each judge then has a lean of its own to the first position.
    question : str, optional
        The column that says on what the two were compared, such as a prompt. Comparisons on one question are then not
        taken to be independent, which widens the intervals.

    Returns
    -------
    Ranking
        Each item's strength with its interval, each judge's lean, and any concerns, such as an unbeaten item.

    Raises
    ------
    InputError
        If a column or row cannot be used, or the comparisons fall into groups that never met.

    Examples
    --------
    >>> games = {"winner": ["ann", "ann", "ann", "bo"], "loser": ["bo", "bo", "bo", "ann"]}
    >>> round(rank(games, "winner", "loser").difference("ann", "bo").mean, 3)  # log(3 / 1)
    1.099
    """
    tasks.start("Ranking")
    rows = read_comparisons(comparisons, first, second, winner, judge, question)
    graphs.refuse_disconnected(rows)
    concerns = graphs.about_unbeaten(rows)
    by_result = not rows.pairs.counts[[FIRST, SECOND]].any(axis=1).all()  # the columns are winners and losers
    leaning = not by_result and graphs.order_varies(rows)
    found = fit_strengths(rows, leaning, separated=bool(concerns))

    if judge is not None and not leaning:
        cause = "The winner is always on one side" if by_result else "The items always come in one order"
        concerns.append(f"{cause}, so a judge's lean cannot be told from their strengths. Show each pair both ways.")
    if found.misfit:
        pair = " against ".join(repr(rows.items[code]) for code in found.misfit)
        concerns.append(
            f"The pairs do not fit one order: {pair} is furthest from what the strengths predict. Preferences may go "
            "round in circles, or comparisons may not be independent, and the intervals may then be too narrow."
        )
    if rows.mirrored:
        concerns.append(f"The ranking leaves out {counted(rows.mirrored, 'comparison')} of an item with itself.")
    if not found.converged:
        concerns.append("The search for the strengths did not converge.")
    return Ranking(tuple(concerns), rows.items, rows.judges, found, rows.tally(), rows.kind)
