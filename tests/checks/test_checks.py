"""The checks of independence and of the i.i.d. assumption, and `priorly describe`."""

import json
import tracemalloc
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from scipy import signal, stats

import priorly as pr
from priorly.frames.variables import read_variable
from priorly.statistics.contingency import RandomTables


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def is_about_one_in_twenty(pvalues):
    alarms = sum(pvalue < 0.05 for pvalue in pvalues)
    return stats.binom.ppf(1e-4, len(pvalues), 0.04) <= alarms <= stats.binom.isf(1e-4, len(pvalues), 0.05)


def labels_of(counts):
    rows, columns = np.divmod(np.repeat(np.arange(np.size(counts)), np.ravel(counts)), len(counts[0]))
    return rows.astype(str), columns.astype(str)


# Independence.


def test_large_tables_of_labels_get_pearsons_p_value(rng):
    counts = rng.poisson(400, (3, 4))
    expected = stats.chi2_contingency(counts).pvalue
    assert pr.check_independence(*labels_of(counts)).pvalue == approx(expected, rel=2e-3)


@pytest.mark.parametrize("counts", [[[7, 2], [2, 7]], [[2, 3], [4, 400]], [[5, 0], [300, 300]]])
def test_small_tables_get_the_exact_p_value(counts):
    (rows, _), (columns, _), total = np.sum(counts, 1), np.sum(counts, 0), np.sum(counts)
    corners, mean = np.arange(rows + 1), rows * columns / total
    exact = stats.hypergeom.pmf(corners, total, rows, columns)[abs(corners - mean) >= abs(counts[0][0] - mean)].sum()
    assert pr.check_independence(*labels_of(counts)).pvalue == approx(exact, abs=4 * np.sqrt(exact / 2000) + 5e-4)


@pytest.mark.parametrize("size", [1, 100], ids=["shuffled", "cell by cell"])
def test_random_tables_have_the_hypergeometric_law(rng, size):
    rows, columns = size * np.array([[3, 4, 5], [2, 1, 6]]), size * np.array([[6, 1, 5], [3, 3, 3]])
    drawn = RandomTables(rows, columns, np.arange(2)).draw(4000, rng)
    assert (drawn.sum(axis=3) == rows).all() and (drawn.sum(axis=2) == columns).all()
    law = stats.hypergeom(rows.sum(axis=1)[:, None, None], rows[:, :, None], columns[:, None])
    assert np.all(abs(drawn.mean(axis=0) - law.mean()) <= 4.5 * law.std() / np.sqrt(4000))
    assert drawn.var(axis=0) == approx(law.var(), rel=0.12)


@pytest.mark.parametrize("kind", ["numbers", "labels"])
def test_strength_is_the_distance_correlation_by_its_definition(rng, kind):
    a = rng.integers(0, 6, 200)
    b = (a - 2) ** 2 // 3 + rng.integers(0, 2, 200)

    def centred(values):
        ranks = stats.rankdata(values)
        apart = abs(ranks[:, None] - ranks) if kind == "numbers" else 1.0 * (ranks[:, None] != ranks)
        return apart - apart.mean(0) - apart.mean(1)[:, None] + apart.mean()

    def shared(first, second):
        return (first * second).sum() - np.trace(first) * np.trace(second) / 199

    first, second = centred(a), centred(b)
    expected = shared(first, second) / np.sqrt(shared(first, first) * shared(second, second))
    given = (a, b) if kind == "numbers" else (a.astype(str), b.astype(str))
    assert pr.check_independence(*given).strength ** 2 == approx(expected)


DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.05),
    "counts": lambda rng, n: rng.poisson(0.7, n),
}


@pytest.mark.parametrize(
    ("kind", "count", "trials"), [("normal", 80, 500), ("normal", 900, 500), ("mostly zero", 200, 150)]
)
def test_independent_columns_are_rejected_one_time_in_twenty(rng, kind, count, trials):
    pairs = ((DRAWS[kind](rng, count), DRAWS[kind](rng, count)) for _ in range(trials))
    assert is_about_one_in_twenty([pr.check_independence(*pair, rng=rng).pvalue for pair in pairs])


def test_fine_and_hidden_links_are_found(rng):
    x, y, noise = rng.random((3, 3000))
    some = noise < 0.03
    items = rng.integers(0, 1200, 3000)
    for pair in [
        (x, np.sin(14 * np.pi * x) + 4 * noise),
        (x, (np.floor(x * 4) % 2 + 2 * np.floor(y * 2) + noise) / 4),
        (x * some, (x + 0.1 * y) * (some | (y < 0.03))),
        (items.astype(str), (items * 7919 % 1000).astype(str)),
    ]:
        assert pr.check_independence(*pair).pvalue < 0.01


def test_a_link_between_two_wandering_series_is_doubted(run, rng):
    a, b = rng.normal(size=(2, 500)).cumsum(axis=1)
    assert "autocorrelated" in pr.check_independence(a, b).concerns[0]
    assert not pr.check_independence(np.sort(a), np.sort(a) ** 2 + rng.normal(size=500)).concerns
    pl.DataFrame({"a": a, "b": b}).write_csv("walks.csv")
    assert "perhaps linked" in run("describe walks.csv").out


def test_whole_numbers_too_large_for_floats_keep_their_order():
    steps = np.arange(100)
    for make in np.array, pl.Series, pd.Series, list:
        assert pr.check_independence(make((2**62 + steps).tolist()), steps).strength == approx(1)


@pytest.mark.parametrize(
    "make",
    [
        list,
        lambda cells: [np.nan if cell is None else cell for cell in cells],
        lambda cells: np.array([cell or " " for cell in cells]),
        lambda cells: np.ma.masked_equal([cell or "?" for cell in cells], "?"),
        pd.Series,
        pd.Categorical,
        lambda cells: pd.Series(cells, dtype=object),
        lambda cells: pd.Series(pd.Categorical(cells, ["c", "unused", "a", "b"], ordered=True)),
        lambda cells: pl.Series(cells, dtype=pl.Categorical),
        lambda cells: pl.Series(cells, dtype=pl.Enum(["c", "b", "a"])),
        pa.array,
        lambda cells: pd.cut([ord(cell) if cell else np.nan for cell in cells], 3),
        lambda cells: pd.cut([ord(cell) if cell else np.nan for cell in cells], 3).as_unordered(),
        lambda cells: pd.PeriodIndex([cell and f"20{ord(cell)}" for cell in cells], freq="Y"),
        lambda cells: pa.chunked_array([cells]).dictionary_encode(),
    ],
)
@pytest.mark.parametrize("times", [30, 900])
def test_labels_and_their_blanks_are_read_from_any_kind_of_column(make, times):
    result = pr.check_independence(make(["a", "b", None, "c"] * times), [1, 2, 9, 3] * times)
    assert result.n == 3 * times
    assert result.strength == approx(pr.check_independence(list("abc") * times, [1, 2, 3] * times).strength)


def test_a_label_that_occurs_once_in_a_long_array_is_its_own():
    cells = ["b", "d"] * 5000
    cells[11], cells[13], cells[15] = "ace"
    found = read_variable(np.array(cells), "a")
    assert [found.labels[code] for code in found.values] == cells


def test_dates_and_flags_with_blanks_count_as_numbers():
    days = [date(2024, 1, 1) + timedelta(k) for k in range(59)] + [None]
    late = [None] + [k > 30 for k in range(1, 60)]
    expected = pr.check_independence(np.arange(1, 59), np.arange(1, 59) > 30).strength
    for make in list, pd.Series, pl.Series:
        assert pr.check_independence(make(days), make(late)).strength == approx(expected)
    assert pr.check_independence(pd.to_datetime(days), pd.array(late)).strength == approx(expected)


def test_a_link_that_differs_between_groups_is_found_though_it_cancels_overall(rng):
    z, a, noise = rng.normal(size=(3, 400))
    for given in z > 0, z, (z > 0).astype(str), {"side": z > 0, "other": rng.integers(0, 2, 400)}:
        assert pr.check_independence(a, np.sign(z) * a + noise, given=given).pvalue < 0.01


@pytest.mark.parametrize(
    "cause",
    [
        lambda z, noise: np.sin(2 * z[0]) + 0.01 * noise,
        lambda z, noise: np.exp(2 * z[0]) + 0.3 * noise,
        lambda z, noise: np.exp(z[0]) * noise,
        lambda z, noise: 2 * z[0] * z[1] + noise,
        lambda z, noise: z[0] + z[1] + noise > 0,
    ],
    ids=["tight", "steep", "spread", "product", "flags"],
)
def test_a_common_cause_of_any_shape_is_explained_away(rng, cause):
    trials = (rng.normal(size=(2, 2, 300)) for _ in range(20))
    results = [pr.check_independence(*cause(z, noise), given=list(z), rng=rng) for z, noise in trials]
    assert sum(result.pvalue < 0.05 for result in results) <= 5


def test_a_number_is_held_fixed_within_matched_pairs(rng):
    def pvalue():
        pair = np.arange(200) // 2
        level = rng.normal(0, 10, 100)[pair]
        z = level + rng.normal(size=200)
        return pr.check_independence(*(3 * (z - level) + rng.normal(size=(2, 200))), given=[z, pair.astype(str)]).pvalue

    assert sum(pvalue() < 0.05 for _ in range(20)) <= 5


@pytest.mark.parametrize(("noise", "doubted"), [(0.1, True), (1, False)])
def test_shared_rounding_is_a_concern(rng, noise, doubted):
    z = rng.normal(0, 10, 300)
    assert bool(pr.check_independence(*rng.normal(z, noise, (2, 300)).round(), given=z).concerns) == doubted


def test_a_column_that_the_given_one_determines_shows_no_link(rng):
    z = rng.normal(size=200)
    assert pr.check_independence(2 * z, 3 * z + 1, given=z).pvalue == 1
    assert pr.check_independence(z, z, given=np.arange(200).astype(str)).concerns


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([1, 2, 3], [1, 2, 3], [1, 2]), "a has 3 rows, but given has 2"),
        (([1, None], [None, 2]), "no row"),
        (([[1, 2], [3, 4]], [1, 2]), "a must be one column"),
        (("abc", [1, 2, 3]), "a must be one column"),
        (([1, 2], [1j, 2]), "b must hold real numbers"),
        (([1, 2, 3], [1, None, np.inf]), "row 2: b holds inf"),
    ],
)
def test_bad_columns_are_named(arguments, words):
    with pytest.raises(pr.InputError, match=words):
        pr.check_independence(*arguments)


# Independent and identically distributed.


@pytest.mark.parametrize(("kind", "count"), [("normal", 20), ("normal", 200), ("counts", 200), ("mostly zero", 1000)])
@pytest.mark.slow
def test_the_battery_rejects_one_time_in_twenty(rng, kind, count):
    results = [pr.check_iid(DRAWS[kind](rng, count), rng) for _ in range(300)]
    assert is_about_one_in_twenty([result.pvalue for result in results])
    assert all(bool(result.violations) == (result.pvalue < 0.05) for result in results)


def test_dependence_of_any_kind_is_named(rng):
    noise, chaos = rng.normal(size=1000), [0.3]
    for _ in range(999):
        chaos.append(4 * chaos[-1] * (1 - chaos[-1]))
    for series in [
        chaos,
        noise * np.repeat(rng.lognormal(0, 0.7, 250), 4),
        signal.lfilter([1], [1, *[0] * 23, -0.3], noise),
        noise + 0.4 * np.sin(np.arange(1000)),
        np.append(noise[:200], noise[:600]),
        noise * np.where(np.arange(1000) % 8, 1, 4),
    ]:
        assert "dependence" in pr.check_iid(series).violations


def test_a_step_is_not_blamed_on_spread_or_shape_unless_they_change_too(rng):
    noise, late = rng.normal(size=2000), np.arange(2000) > 1530
    assert set(pr.check_iid(noise + 5 * late).violations) == {"location", "dependence"}
    assert {"location", "spread"} <= set(pr.check_iid(noise * (1 + late) + 5 * late).violations)
    assert pr.check_iid(noise * np.linspace(1, 4, 2000)).violations == ("spread",)


def test_memory_alone_is_seldom_taken_for_a_change(rng):
    series = signal.lfilter([1], [1, -0.7], rng.normal(size=(30, 1000)))
    assert sum(pr.check_iid(each).violations == ("dependence",) for each in series) >= 20
    assert all("location" in pr.check_iid(each + 3 * (np.arange(1000) > 600)).violations for each in series)


@pytest.mark.parametrize(
    ("top", "bottom"),
    [
        ([1], [1, 0.7]),
        ([1], [1, *[0] * 11, -0.7]),
        ([1, 0, 0, 0, 0, 1], [1]),
        ([1], [1, -1.2, 0.8]),
        ([1, -0.97], [1, -0.99]),
    ],
    ids=["zigzag", "seasonal", "one lag", "ringing", "faint and long"],
)
def test_the_standard_error_is_that_of_the_spectrum_at_zero(rng, top, bottom):
    errors = [pr.check_iid(signal.lfilter(top, bottom, rng.normal(size=20_000))).stderr for _ in range(5)]
    assert np.median(errors) == approx(sum(top) / sum(bottom) / np.sqrt(20_000), rel=0.25)


@pytest.mark.parametrize("count", range(1, 14))
def test_the_shortest_series_get_an_answer(rng, count):
    for values in rng.normal(size=count), np.arange(count) % 2, np.arange(count), np.arange(count) == 0:
        result = pr.check_iid(values)
        assert 0 < result.pvalue <= 1 and result.mean == approx(np.mean(values)) and (count >= 10 or result.concerns)
        assert 0 < pr.check_independence(values, values[::-1], given=rng.normal(size=count)).pvalue <= 1


def test_a_result_does_not_follow_later_changes_to_its_input(rng):
    values = rng.normal(size=50)
    result, first = pr.check_iid(values), values[0]
    values[0] = 9
    assert result.values[0] == first


# The command, and the pictures.

NAME = r"<b>$\frac$"


@pytest.fixture
def mixed(rng):
    dose = rng.uniform(-1, 1, 400)
    columns = {"when": [date(2024, 1, 1) + timedelta(k) for k in range(400)], "row": range(400), NAME: dose}
    columns |= {"response": np.where(np.arange(400) % 50, dose**2 + rng.normal(0, 0.1, 400), np.nan)}
    columns |= {"site": rng.choice([NAME, "b", ""], 400), "id": [f"s{k}" for k in range(400)], "stuck": 7, "none": None}
    return pd.DataFrame(columns)


def test_describe_gives_the_moments_and_only_the_true_link(run, mixed):
    mixed.to_csv("mixed.csv", index=False)
    found = json.loads(run("describe mixed.csv --json --output table.xlsx --report page.html").out)
    column, values = found["columns"]["response"], mixed["response"].dropna()
    expected = values.mean(), values.std(), stats.skew(values), stats.kurtosis(values), values.median(), 8
    assert [column[key] for key in ("mean", "sd", "skewness", "excess_kurtosis", "median", "missing")] == approx(
        expected
    )
    assert [link["columns"] for link in found["links"] if link["dependent"]] == [[NAME, "response"]]
    assert pd.read_excel("table.xlsx")["column"].tolist() == list(mixed)
    summary = run("describe mixed.csv").out
    assert all(words in summary for words in ("sorted", "constant", "400 labels", "2024-01-01"))


def test_describe_reads_only_the_columns_named(run, tmp_path):
    (tmp_path / "log.csv").write_text("v,site,bad\n" + "".join(f"{k % 7},a,{k or 'oops'}\n" for k in range(1, -30, -1)))
    assert list(json.loads(run("describe log.csv --measure V --measure site --json").out)["columns"]) == ["v", "site"]
    assert "line 3" in run("describe log.csv --measure bad", status=2).err


def test_each_check_has_a_page_on_which_names_stay_text(tmp_path, mixed):
    wild = np.append(np.arange(5000.0) % 3, 1e90)
    for result in (
        pr.check_iid(mixed[NAME]),
        pr.check_iid(wild),
        pr.check_iid([0.0]),
        pr.check_independence(mixed["site"], mixed[NAME]),
    ):
        pr.report(result, tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert "data:image/png" in page and NAME not in page


def test_a_masked_cell_in_a_list_is_a_blank_and_not_a_label():
    labels = np.ma.array(["a", "b", "a", "b"] * 10, mask=[0, 0, 1, 0] * 10)
    others = ["x", "y"] * 20
    assert str(pr.check_independence(list(labels), others)) == str(pr.check_independence(labels.tolist(), others))


@pytest.mark.parametrize("kind", ["booleans", "categories", "categories with blanks"])
def test_columns_of_one_byte_a_row_take_little_more_memory_than_twice_their_own(kind, rng):
    codes = rng.integers(-1 if "blanks" in kind else 0, 30, size=(3, 2_000_000), dtype=np.int8) // 10
    columns = codes > 0 if kind == "booleans" else [pd.Categorical.from_codes(each, [*"abc"]) for each in codes]
    pr.check_independence(*(each[:3000] for each in columns))
    for count in 2, 3:
        tracemalloc.start()
        pr.check_independence(*columns[:count])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2.2 * codes[:count].nbytes
