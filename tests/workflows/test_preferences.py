"""Rankings against closed forms, a general optimiser and simulated truths."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special

import priorly as pr
from priorly.formulas.differences import gradient_and_hessian
from priorly.workflows.preferences import information

STRENGTHS = np.array([0.9, 0.3, -0.2, -1.0])
NAMES = np.array(list("wxyz"))


def duels(rng, count, leans=(0.0,), tie=0.6, strengths=STRENGTHS):
    first = rng.integers(4, size=count)
    second = (first + rng.integers(1, 4, count)) % 4
    judge = rng.integers(len(leans), size=count)
    half = (strengths[first] - strengths[second] + np.array(leans)[judge]) / 2
    outcome = (np.c_[half, np.full(count, np.log(tie)), -half] + rng.gumbel(size=(count, 3))).argmax(axis=1)
    winner = np.choose(outcome, [NAMES[first], "tie", NAMES[second]])
    return pd.DataFrame({"first": NAMES[first], "second": NAMES[second], "winner": winner, "judge": judge})


def games(*rows):
    return pd.DataFrame([row.split() for row in rows], columns=["first", "second", "winner"])


def test_two_items_have_the_log_odds_of_their_wins():
    gap = pr.rank(games(*["a b a"] * 30, *["a b b"] * 10, *["a b tie"] * 20)).difference("a", "b")
    assert (gap.mean, gap.var) == approx((np.log(3), 1 / 30 + 1 / 10), rel=1e-3)


def test_strengths_and_their_errors_are_those_of_a_general_optimiser():
    table = duels(np.random.default_rng(0), 1500, leans=[0.5])
    first, second = (np.searchsorted(NAMES, table[side]) for side in ("first", "second"))
    outcome = 1 - (table.winner == table["first"]) + (table.winner == table["second"])

    def log_likelihood(x):
        strengths = np.append(x[:3], -x[:3].sum())
        half = (strengths[first] - strengths[second] + x[3]) / 2
        return special.log_softmax(np.c_[half, 0 * half + x[4], -half], axis=1)[table.index, outcome].sum()

    x = optimize.minimize(lambda x: -log_likelihood(x), np.zeros(5)).x
    _, hessian = gradient_and_hessian(lambda xs: map(log_likelihood, xs), x, log_likelihood(x), np.full(5, 1e-3))
    sd = np.sqrt(np.linalg.inv(-hessian).diagonal())
    result = pr.rank(table)
    found = result.to_frame()
    assert [*found.strength[:3], result.judges.lean[0]] == approx(x[:4], abs=1e-3)
    assert [*found.strength_sd[:3], result.judges.lean_sd[0]] == approx(sd[:4], rel=2e-3)
    assert list(found.best_rank) == list(found.worst_rank) == [1, 2, 3, 4] and not result.concerns
    assert list(found.wins) == [(table.winner == name).sum() for name in NAMES]


def test_intervals_hold_the_strengths_and_each_judges_lean():
    rng, leans, held = np.random.default_rng(1), [0.0, 1.0, -0.4], []
    for _ in range(40):
        result = pr.rank(duels(rng, 600, leans), judge="judge")
        table = pd.concat([result.to_frame().set_index("item").loc[NAMES], result.judges])
        held.append((table.low < [*STRENGTHS, *leans]) & (table.high > [*STRENGTHS, *leans]))
    assert np.mean(held) == approx(0.95, abs=0.035)


@pytest.mark.parametrize("judge", [None, "judge"])
def test_sparse_and_dense_algebra_agree(judge, monkeypatch):
    table = duels(np.random.default_rng(1), 200, [0, 1, 0.5])
    dense = pr.rank(table, judge=judge)
    monkeypatch.setattr(information, "_MOST_DENSE", 0)
    assert repr(pr.rank(table, judge=judge)) == repr(dense)


def test_judges_of_two_comparisons_each_do_not_stretch_the_strengths():
    result = pr.rank(duels(np.random.default_rng(2), 6000, [0.3] * 3000), judge="judge")
    assert result.difference("w", "z").mean == approx(1.9, abs=0.15)


def test_many_judges_take_little_memory():
    rng, rows = np.random.default_rng(0), 200_000
    sizes = {"first": 100, "second": 100, "judge": 10_000, "question": 50_000}
    table = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    table["winner"] = np.where(rng.random(rows) < 0.6, table["first"], table["second"])
    pr.rank({name: column[:3000] for name, column in table.items()}, judge="judge", question="question")
    tracemalloc.start()
    result = pr.rank(table, judge="judge", question="question")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * rows * len(table)
    assert result.judges["lean"].mean() == approx(np.log(0.6 / 0.4), abs=0.02)


def test_copies_of_a_comparison_on_one_question_add_nothing():
    table = duels(np.random.default_rng(3), 300).assign(question=range(300))
    once, copied = pr.rank(table), pr.rank(pd.concat([table] * 4), question="question")
    assert list(copied.to_frame().strength_sd) == approx(list(once.to_frame().strength_sd), rel=0.01)


@pytest.mark.parametrize("words", [("A", "Draw", "B"), ("first", "tie (both bad)", "second"), ("left", "=", "right")])
def test_a_winner_may_be_given_by_position(words):
    table = duels(np.random.default_rng(4), 60)
    placed = np.select([table.winner == table["first"], table.winner == "tie"], words[:2], words[2])
    assert repr(pr.rank(table.assign(winner=placed))) == repr(pr.rank(table))


def test_numbered_items_and_blank_winners():
    result = pr.rank(pd.DataFrame({"first": [1, 1, 2, 1], "second": [2, 2, 1, 3], "winner": [1, 2, 1, None]}))
    assert list(result) == [1, 2] and "1 row without a winner" in repr(result)


def test_a_name_is_the_same_with_spaces_around_it_or_as_text():
    assert list(pr.rank({"first": ["x ", " y"], "second": ["y", "x"], "winner": ["x", " x"]})) == ["x", "y"]
    assert list(pr.rank({"first": [1.0, 2.0], "second": [2, 1], "winner": ["2", "tie"]})) == [2, 1]


def test_no_lean_is_taken_from_an_order_that_is_fixed_or_follows_the_result():
    table = games(*["a base a"] * 3, "a base base", "b base b", "b base base").assign(judge="j")
    result = pr.rank(table, judge="judge")
    assert result.difference("a", "base").mean == approx(np.log(3)) and result.judges.lean.isna().all()
    assert "one order" in result.concerns[0]
    assert pr.rank(games("a b a", "a b a", "b a b")).difference("a", "b").mean == approx(np.log(2))


@pytest.mark.parametrize(
    "rows, concern",
    [
        (["a b a", "c a a", "b c b", "b c c"], "Unbeaten by the rest: 'a'"),
        (["a b b", "c a c", "b c b", "b c c"], "Never beat the rest: 'a'"),
        (["a b a", "b a tie"], "Unbeaten by the rest: 'a'"),
        (["a b tie", "b a tie"], "Only ties"),
        (["a b a", "b c b", "c a c", "b a a", "c b b", "a c c"] * 10, "do not fit one order"),
        (["a b a", "a b b", "a a a"], "1 comparison of an item with itself"),
    ],
)
def test_what_the_comparisons_cannot_settle_is_named(rows, concern):
    result = pr.rank(games(*rows))
    assert concern in result.concerns[0] and result["a"].concerns and result.to_frame().strength.abs().max() < 5


@pytest.mark.parametrize(
    "table, cause",
    [
        (games("a b a", "b e b", "c d d"), "'c' and 'd' never met 'a', 'b' and 'e'"),
        (games("x y x", "x y z"), "row 1: column 'winner' has 'z', where it should have 'x', 'y' or 'tie'"),
        (games("a b a", "b a b", "a c b"), "row 2: column 'winner' has 'b'"),
        (games("x y A", "x y B", "x y C"), "row 2: column 'winner' has 'C'"),
        ({"first": ["x", None], "second": ["y", "y"], "winner": ["x", "y"]}, "row 1: column 'first' is blank"),
        ({"first": [1], "second": ["2"], "winner": [1]}, "different kinds"),
        (games(), "no comparisons"),
    ],
)
def test_comparisons_that_cannot_be_used(table, cause):
    with pytest.raises(pr.InputError, match=cause):
        pr.rank(table)


def test_the_command_gives_the_same_ranking(run):
    table = duels(np.random.default_rng(5), 200, [0, 1])
    table.to_csv("duels.csv", index=False)
    found, result = json.loads(run("rank duels.csv --judge judge --json").out), pr.rank(table, judge="judge")
    assert [row["strength"] for row in found["items"]] == approx(list(result.to_frame().strength))
    assert [row["lean"] for row in found["judges"]] == approx(list(result.judges.lean))
