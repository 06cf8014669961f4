"""`fuse` against enumeration, a plain twin of Dawid and Skene's EM, and simulated crowds."""

import math
import tracemalloc

import numpy as np
import polars as pl
import pytest
from crowds import garbled, gauges, panel, table, workers
from pytest import approx

import priorly as pr

METHODS = ["auto", "majority", "dawid-skene"]


def matrix(consensus):
    return np.array([consensus[item]._probabilities() for item in consensus])


@pytest.mark.parametrize("seed", range(20))
def test_known_reliabilities_give_the_product_of_the_likelihoods(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, 6)
    said, prior = rng.integers(labels, size=(6, 4)), rng.dirichlet(np.ones(labels))
    reliability = [rng.choice([0, 1, 0.5]), *rng.random(3)]
    weights = np.tile(prior, (6, 1))
    for (item, source), label in np.ndenumerate(said):
        right = reliability[source]
        weights[item] *= np.where(np.arange(labels) == label, right, (1 - right) / (labels - 1))
    result = pr.fuse(table(said), reliability=dict(enumerate(reliability)), prior=dict(enumerate(prior)))
    expected = weights / weights.sum(axis=1, keepdims=True)
    assert matrix(result) == approx(expected, rel=1e-9)
    assert result.to_frame()["answer"].to_list() == expected.argmax(axis=1).tolist()  # even one that nobody gave
    assert result.prevalence._probabilities() == approx(expected.mean(axis=0))


def test_witnesses_who_cannot_both_be_right_are_impossible_beside_unknown_ones_too():
    with pytest.raises(pr.ImpossibleEvidence, match="item 1"):
        pr.fuse(table(np.array([[0, 0, 1], [0, 1, 1]])), reliability={0: 1, 1: 1})


def test_stated_reliabilities_hold_while_the_others_are_learned():
    sources = pr.fuse(panel(3000, [0.9, 0.7]).answers, reliability={0: 0.9}).sources
    assert sources.row(0) == (0, 0.9, 0.9, 0.9, 3000)
    assert sources["low"][1] < 0.7 < sources["high"][1] < sources["low"][1] + 0.1


@pytest.mark.parametrize("labels", [2, 3, 9])
def test_dawid_skene_is_plain_em(labels):
    crowd = panel(500, [0.85, 0.8, 0.7, 0.7, 0.6], labels)
    said = np.eye(labels)[crowd.answers["answer"].to_numpy().reshape(500, 5)]
    chances = said.mean(axis=1)
    for _ in range(300):
        confusions = np.einsum("it,isl->stl", chances, said) / chances.sum(axis=0)[:, None]
        chances = chances.mean(axis=0) * np.einsum("stl,isl->its", confusions, said).prod(axis=2)
        chances /= chances.sum(axis=1, keepdims=True)
    result = pr.fuse(crowd.answers, method="dawid-skene")
    assert np.abs(matrix(result) - chances).mean() < 1e-3
    assert result.confusion(2) == approx(confusions[2], abs=0.01)


def test_dawid_skene_without_room_for_matrices_gives_nearly_the_same(monkeypatch):
    answers = panel(2000, [0.85, 0.8, 0.7, 0.7, 0.6], 3).answers
    whole = matrix(pr.fuse(answers, method="dawid-skene"))
    monkeypatch.setattr("priorly.fusion.fuse._has_room_for_matrices", lambda answers: False)
    assert np.abs(matrix(pr.fuse(answers, method="dawid-skene")) - whole).mean() < 0.003


CROWDS = {
    "three sources": lambda: panel(2000, [0.9, 0.75, 0.65]),
    "a rare label": lambda: panel(3000, [0.9, 0.85, 0.8, 0.75, 0.7], prevalence=[0.95, 0.05]),
    "many weak sources": lambda: panel(1000, [0.62] * 25),
    "a liar": lambda: panel(1000, [0.75] * 4 + [0.05]),
    "ten copies": lambda: panel(1000, [0.85, 0.85, 0.8] + [0.7] * 10, 3, family=range(3, 13), follows=1),
    "related judges": lambda: panel(1000, [0.88, 0.88, 0.75, 0.75, 0.75], family=[2, 3, 4]),
    "twenty labels": lambda: workers(1500, 40, 5, 20, clarity=3.5),
    "three hundred labels": lambda: workers(600, 20, 4, 300, clarity=6.5),
    "a few answers from each": lambda: workers(800, 600, 5, 4, clarity=2, habits=0.5),
    "misleading items": lambda: workers(1500, 40, 7, 2, clarity=1.8, misleading=1, habits=0.5),
    "misleading items of many labels": lambda: workers(1500, 20, 6, 200, clarity=8, misleading=1.5),
    "good judges and a few hard items": lambda: workers(4000, 8, 8, 2, seed=192, clarity=4.5, misleading=1.2),
}


@pytest.mark.parametrize("name", CROWDS)
def test_the_default_is_calibrated_and_as_good_as_counting_votes(name):
    crowd = CROWDS[name]()
    accuracy, claimed = crowd.score(pr.fuse(crowd.answers))
    assert accuracy > crowd.score(pr.fuse(crowd.answers, method="majority"))[0] - 0.01
    assert claimed == approx(accuracy, abs=0.05)


@pytest.mark.parametrize("accuracies", [[0.9, 0.7], [0.85, 0.75, 0.65], [0.9, 0.8, 0.8, 0.7, 0.6]])
def test_the_intervals_cover_the_true_accuracies(accuracies):
    frames = [pr.fuse(panel(600, accuracies, seed=seed).answers).sources for seed in range(20)]
    assert (
        np.mean([(each["low"].to_numpy() <= accuracies) & (each["high"].to_numpy() >= accuracies) for each in frames])
        > 0.88
    )


@pytest.mark.parametrize("name", ["related judges", "misleading items", "three hundred labels"])
def test_neither_the_order_of_the_rows_nor_the_names_of_the_labels_matters(name):
    answers = CROWDS[name]().answers
    renamed = answers.with_columns(-pl.col("answer")).sample(fraction=1, shuffle=True, seed=0)
    assert matrix(pr.fuse(renamed))[:, ::-1] == approx(matrix(pr.fuse(answers)), abs=1e-6)


def test_a_dozen_known_answers_overturn_a_crowd_that_is_mostly_wrong():
    crowd = panel(2000, [0.85, 0.85, 0.15, 0.15, 0.15])
    assert crowd.score(pr.fuse(crowd.answers, known=dict(enumerate(crowd.truth[:12]))))[0] > 0.95


@pytest.mark.parametrize("labels", [3, 300])
@pytest.mark.parametrize("method", METHODS)
def test_a_known_answer_is_certain_even_if_nobody_gave_it(method, labels):
    result = pr.fuse(panel(300, [0.8] * 4, labels).answers, known={5: 999}, method=method)
    assert result[5][999] == 1
    assert result.to_frame().row(5) == (5, 999, 1)
    assert result.confusion(0).sum(axis=1) == approx(1)


def test_a_lone_source_is_not_believed_however_much_it_says():
    result = pr.fuse(panel(1000, [0.9]).answers)
    assert result.to_frame()["probability"].max() < 0.7
    assert result.sources.select("low", "high").row(0) == (0, 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("items", [500, 3000])
def test_it_is_the_related_sources_that_are_named(method, items):
    crowd = panel(items, [0.88, 0.88, 0.75, 0.75, 0.75], family=[2, 3, 4])
    (concern,) = pr.fuse(crowd.answers, method=method).concerns
    assert concern.startswith("Sources 2, 3 and 4 agree too often")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("accuracies", [[1, 1, 0.7, 0.7, 0.8], [0.97, 0.95, 0.6, 0.6, 0.6], [0.7] * 12])
def test_independent_sources_raise_no_concern_however_good(method, accuracies):
    assert pr.fuse(panel(1000, accuracies, 3).answers, method=method).concerns == ()


def test_where_two_experts_could_be_the_family_both_sets_are_named():
    crowd = panel(1000, [0.75] * 3 + [0.95] * 2, family=[0, 1, 2], seed=1)
    result = pr.fuse(crowd.answers)
    assert [concern[:15] for concern in result.concerns[:2]] == ["Sources 0, 1 an", "Sources 3 and 4"]
    assert crowd.score(result)[0] > 0.8


def test_a_large_batch_of_near_copies_does_not_pass_for_the_truth():
    crowd = panel(1000, [0.85, 0.85, 0.8] + [0.7] * 25, family=range(3, 28), follows=0.95)
    assert crowd.score(pr.fuse(crowd.answers)) == approx((0.92, 0.92), abs=0.03)


def test_a_whole_panel_that_finds_the_same_items_hard_is_no_family():
    for seed in range(5):
        concerns = pr.fuse(workers(1500, 7, 7, 2, seed, clarity=4, misleading=1.3).answers).concerns
        assert "agree too often" not in " ".join(concerns)


def test_sources_that_never_differ_are_a_concern():
    assert "0, 1 and 2 never differ" in pr.fuse(panel(50, [1, 1, 1]).answers).concerns[0]


@pytest.mark.parametrize("follows", [0, 0.6, 1])
def test_a_declared_family_counts_for_what_it_is_worth(follows):
    crowd = panel(3000, [0.7] * 6, family=[0, 1, 2], follows=follows)
    accuracy, claimed = crowd.score(result := pr.fuse(crowd.answers, groups=dict.fromkeys([0, 1, 2], "ours")))
    assert claimed == approx(accuracy, abs=0.03)
    assert not result.concerns


@pytest.mark.parametrize(
    "accuracies, family, groups",
    [
        ([0.99, 0.99, 0.75, 0.75, 0.75], [2, 3, 4], dict.fromkeys([2, 3, 4], "ours")),
        ([1, 0.99, 0.7], [], {0: "a", 1: "b"}),
    ],
)
def test_groups_settle_that_two_experts_are_not_copies(accuracies, family, groups):
    crowd = panel(1000, accuracies, family=family)
    result = pr.fuse(crowd.answers, groups=groups)
    assert min(crowd.score(result)) > 0.98
    assert not result.concerns


def test_known_answers_settle_that_two_experts_are_not_copies():
    crowd = panel(1000, [0.99, 0.99, 0.75, 0.75, 0.75], family=[2, 3, 4])
    result = pr.fuse(crowd.answers, known=dict(enumerate(crowd.truth[:100])))
    assert crowd.score(result)[0] > 0.98
    assert [concern[:18] for concern in result.concerns] == ["Sources 2, 3 and 4"]


def test_a_crowd_simulated_from_the_default_seed_is_no_special_case():
    crowd = panel(2000, [0.88, 0.88, 0.75, 0.75, 0.75], family=[2, 3, 4], seed=0)
    result = pr.fuse(crowd.answers, groups=dict.fromkeys([2, 3, 4], "ours"), rng=0)
    assert np.diagonal(result.confusion(2)) == approx(0.75, abs=0.08)


def test_two_witnesses_of_one_family_who_agree_are_one_piece_of_evidence():
    options = {"reliability": {0: 0.8, 1: 0.8}, "prior": {0: 1, 1: 1}, "groups": {0: "twins", 1: "twins"}}
    assert pr.fuse(table(np.array([[1, 1]])), **options)[0][1] == approx(0.8)


def test_threads_and_blocks_change_nothing(monkeypatch):
    answers = panel(60_000, [0.85, 0.8, 0.7, 0.7, 0.6], 4).answers
    shared = pr.fuse(answers).to_frame()
    monkeypatch.setattr("priorly.tasks.in_parallel", lambda function, parts: list(map(function, parts)))
    assert pr.fuse(answers).to_frame().equals(shared)


@pytest.mark.parametrize("labels", [2, 1000])
@pytest.mark.parametrize("method", METHODS)
def test_memory_follows_the_answers_not_items_times_sources_or_labels(method, labels):
    rng = np.random.default_rng(0)
    said = garbled(rng, rng.integers(labels, size=(10_000, 1)), np.full(4, 0.8), labels)
    answers = table(said, rng.integers(2500, size=said.shape))
    pr.fuse(answers.head(400), method=method)
    tracemalloc.start()
    pr.fuse(answers, method=method).to_frame()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6  # a matrix of items by labels would take 80 MB, and one by sources 200


def test_with_a_thousand_labels_the_peak_is_within_twice_the_input_and_the_result():
    rng = np.random.default_rng(0)
    said = garbled(rng, rng.integers(1000, size=(60_000, 1)), np.full(5, 0.75), 1000)
    answers = table(said, rng.integers(100, size=said.shape))
    pr.fuse(answers.head(4000))
    tracemalloc.start()
    frame = pr.fuse(answers).to_frame()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * answers.estimated_size() + frame.estimated_size()


def test_with_subtypes_the_threads_counts_are_added_without_copies(monkeypatch):
    monkeypatch.setattr("priorly.fusion.agreement._MOST_SOURCES", 20)  # this and the sample take a fixed amount
    monkeypatch.setattr("priorly.fusion.hierarchical._SAMPLED_ANSWERS", 10_000)
    rng = np.random.default_rng(0)
    truth, chances = rng.integers(4, size=(60_000, 1)), rng.uniform(0.3, 1, (60_000, 1))  # items of varied difficulty
    said = np.where(rng.random((60_000, 5)) < chances, truth, rng.integers(4, size=(60_000, 5)))
    answers = table(said, rng.integers(1500, size=said.shape))
    pr.fuse(answers.head(4000))
    tracemalloc.start()
    frame = pr.fuse(answers).to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * answers.estimated_size() + frame.estimated_size()


# Measured values.


def standard_errors(crowd, result):
    frame = result.to_frame().filter(pl.col("sd") > 0)
    return ((frame["answer"] - crowd.truth[frame["item"]]) / frame["sd"]).to_numpy()


@pytest.mark.parametrize("spreads", [[0.5, 1, 1, 2], [1e-3, 1e-3, 1, 1, 100]])
def test_values_are_as_precise_as_known_spreads_would_make_them(spreads):
    crowd = gauges(2000, spreads)
    result = pr.fuse(crowd.answers, method="normal")
    assert result.sources["spread"].to_list() == approx(spreads, rel=0.15)
    assert result[0].sd == approx(1 / math.hypot(*1 / np.array(spreads)), rel=0.1)
    assert standard_errors(crowd, result).std() == approx(1, abs=0.1)
    assert not result.concerns


def test_the_doubt_about_a_level_from_two_known_values_is_in_every_sd():
    errors = []
    for seed in range(30):
        crowd = gauges(60, [0.5, 1, 2], seed)
        shifted = crowd.answers.with_columns(pl.col("answer") + 7)
        errors.append(standard_errors(crowd, pr.fuse(shifted, method="normal", known=dict(enumerate(crowd.truth[:2])))))
    assert np.sqrt(np.mean(np.square(errors))) == approx(1, abs=0.15)


def test_gauges_that_share_an_error_are_named_and_as_a_group_count_for_what_they_are_worth():
    crowd = gauges(1000, [0.3, 0.3, 0.3, 1, 1, 1], shared=1.5)
    assert pr.fuse(crowd.answers, method="normal").concerns[0].startswith("Sources 0, 1 and 2 agree")
    grouped = pr.fuse(crowd.answers, method="normal", groups=dict.fromkeys([0, 1, 2], "rig"))
    assert standard_errors(crowd, grouped).std() == approx(1, abs=0.1)
    assert not grouped.concerns


def test_a_copied_gauge_does_not_pass_for_an_exact_one():
    answers = gauges(500, [2, 1, 1, 1]).answers
    copied = pl.concat([answers, answers.filter(source=0).with_columns(source=pl.lit(9, pl.Int64))])
    result = pr.fuse(copied, method="normal")
    assert result[0].sd == approx(pr.fuse(answers, method="normal")[0].sd, rel=0.05)
    assert result.concerns[0].startswith("Sources 0 and 9 agree")


def test_a_wild_reading_is_named():
    answers = gauges(500, [1] * 5).answers
    answers[16, "answer"] = 1234
    (concern,) = pr.fuse(answers, method="normal").concerns
    assert concern.startswith("Source 1 read 1234 for item 3")
