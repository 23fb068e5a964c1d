"""A number is read as the number that it is, or refused; never as another, and never as a word."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import gpuxspace as gx
from gpuxspace.cohort.adjustment import as_measurement
from gpuxspace.cohort.numbers import as_numbers
from tests.cohorts import planted, write_cohort

MATRIX = pd.DataFrame(np.eye(2), ["a", "b"], ["g1", "g2"])


def days_in(tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    return as_numbers(gx.read(MATRIX, tmp_path / "s.csv").samples["days"]).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('id,days\na,"1,5"\nb,"1,234"', [1.5, 1.234]),
        ("id;days\na;1,234\nb;7", [1.234, 7]),
        ("id;days\na;1.234\nb;0.5", [1.234, 0.5]),
        ("id,days,other\na,-666,x\nb,-3000,y", [-666, -3000]),
        ("id,days\na,−2.5\nb,1e3", [-2.5, 1000]),
    ],
)
def test_a_sheets_numbers(tmp_path, text, expected):
    assert days_in(tmp_path, text) == expected


@pytest.mark.parametrize(
    "text",
    [
        'id,days\na,"1,234"\nb,7',
        "id;days\na;1.234\nb;7",
        "id\tdays\tage\na\t1.234\t6,5\nb\t7\t5",
        'id,days\na,"1,234"\nb,0.5',
    ],
)
def test_a_sheets_thousands_are_refused_as_a_matrixs_are(tmp_path, text):
    with pytest.raises(gx.InputError, match=r"column 'days'.*'1,234'"):
        days_in(tmp_path, text)


@pytest.mark.parametrize("word", ["-666", "Not Reported", "unknown", "--", "#DIV/0!"])
def test_codes_for_nothing_known_are_missing(tmp_path, word):
    np.testing.assert_array_equal(days_in(tmp_path, f"id,days\na,{word}\nb,7"), [np.nan, 7])


@pytest.mark.parametrize("name", ["platelets", "composite_score", "parasite", "centre_distance", "lipid", "study_day"])
def test_only_whole_words_make_numbers_codes(name):
    assert as_measurement(pd.Series(range(30), name=name)) is not None
    for coded in ("site", "SITE_ID", "PlateID", "batch number", "tissue_source_site", "siteid", "Batch2"):
        assert as_measurement(pd.Series(range(30), name=coded)) is None


@pytest.mark.parametrize(("odd", "count"), [("<0.01", 1), ("<0.01", 45), ("90+", 2), ("BLQ", 40), ("12%", 60)])
def test_a_measurement_with_words_in_it_is_neither_dropped_nor_made_categories(tmp_path, odd, count):
    cells = [odd] * count + [f"{row}.25" for row in range(60 - count)]
    column = pd.Series([f"{row}%" for row in range(12, 72)] if count == 60 else cells, name="crp")
    frame = pd.DataFrame({"sample_id": [f"s{row}" for row in range(60)], "g": 1.5, "crp": column})
    frame.to_csv(tmp_path / "m.csv", index=False)
    for attempt in (lambda: as_measurement(column), lambda: gx.read(frame), lambda: gx.read(tmp_path / "m.csv")):
        with pytest.raises(gx.InputError, match=rf"'crp'.*{odd.rstrip('+')}"):
            attempt()


def test_grades_and_bands_stay_categories():
    for levels in (["0", "1+", "2+", "3+"], ["<40", "40-60", ">60"], ["1", "2", "3a"]):
        assert as_measurement(pd.Series(levels * 20, name="score")) is None


def test_a_text_column_that_is_left_out_is_named_on_the_terminal(cli, tmp_path):
    matrix, _, sheet = write_cohort(tmp_path)
    frame = pd.read_csv(matrix, sep="\t", index_col=0).T.assign(smoker="yes", ward=["a", "b"] * 60)
    frame.to_csv(matrix, sep="\t")
    options = ["--label", "status", "--case", "tumour", "-k", 2, "--null-draws", 0, "--covariate", "ward"]
    done = cli("discover", matrix, "--samples", sheet, *options, "--trees", 5, "-o", tmp_path / "run")
    assert "text columns are not features: 'smoker'." in done.stderr


@pytest.mark.parametrize("change", ["renamed", "lacking", "further"])
def test_counts_are_per_million_of_the_library_that_the_model_knew(change):
    values, is_case, _ = planted(120, 600, effect=3.0)
    depth = np.exp(values / 2 + 3)
    depth[:, -5:] = depth.sum(axis=1, keepdims=True) / 5  # Half of the library, and no marker.
    counts = pd.DataFrame(np.random.default_rng(0).poisson(depth), columns=[f"g{at}" for at in range(600)])
    found = gx.discover(counts, is_case, k=3, null_draws=0, trees=50, transform="log-cpm")
    large = counts.columns[-5:]
    new = {
        "renamed": counts.rename(columns=dict(zip(large, "abcde", strict=True))),
        "lacking": counts.drop(columns=large),
        "further": counts.assign(another=10**5),
    }[change]
    logged = np.log2(1 + 1e6 * counts.div(counts.sum(axis=1), axis=0))
    expected = found.assign(logged if change == "further" else logged.drop(columns=large), transform="none")
    calls = found.assign(new)
    assert (calls["subtype"] == expected["subtype"])[is_case].mean() > 0.97
    assert np.abs(calls["p_case"] - expected["p_case"]).mean() < (0.03 if change == "lacking" else 1e-3)


def test_histogram_boostings_float64_thresholds_are_kept():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((500, 4)) + np.array([1e7, 0, 1e6, 0])
    is_case = values[:, 0] - 1e7 + values[:, 1] + rng.standard_normal(500) > 0
    values[rng.random(values.shape) < 0.1] = np.nan
    model = HistGradientBoostingClassifier(max_iter=30).fit(values, is_case)
    explained = gx.explain(model, values)
    np.testing.assert_allclose(
        explained.values.sum(axis=1) + explained.base_value, model.decision_function(values), atol=1e-5
    )
