import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import gpuxspace as gx
from gpuxspace.describe.survival import compare_survival, read_outcomes


def compared(time, event, labels):
    return compare_survival(read_outcomes(pd.Series(time), pd.Series(event)), np.asarray(labels))[0]


def naive_hazard_ratio(time, event, exposed):
    """Cox's partial likelihood, for times without ties."""

    def loss(log_ratio):
        risk = np.exp(log_ratio * exposed)
        return sum(np.log(risk[time >= time[at]].sum() / risk[at]) for at in np.flatnonzero(event))

    return np.exp(optimize.minimize_scalar(loss, bounds=(-10, 10)).x)


@pytest.mark.parametrize("seed", range(6))
def test_a_small_aggressive_subtype_gets_its_hazard_ratio(seed):
    rng, labels = np.random.default_rng(seed), (np.arange(500) < 25).astype(int)
    death, follow_up = rng.exponential(1 / (1 + (7 + 6 * seed) * labels)), rng.uniform(0, 2, 500)
    time, event = np.minimum(death, follow_up), (death < follow_up).astype(int)
    row = compared(time, event, labels)["subtypes"][1]
    assert row["hazard_ratio"] == pytest.approx(naive_hazard_ratio(time, event, labels), rel=1e-4)
    assert 1 < row["low"] < row["hazard_ratio"] < row["high"] < 200


def test_a_subtype_that_dies_before_any_other_has_no_ratio_and_spoils_none():
    rng = np.random.default_rng(0)
    time, labels = np.r_[1 + rng.random(60), rng.random(8)], np.repeat([0, 1, 2], [40, 20, 8])
    ratios = [row["hazard_ratio"] for row in compared(time, np.ones(68, int), labels)["subtypes"]]
    np.testing.assert_allclose(ratios, [1, naive_hazard_ratio(time[:60], np.ones(60), labels[:60]), np.nan], 1e-4)


@pytest.mark.parametrize("n", [2, 4, 10, 14])
def test_a_curve_that_ends_at_a_half_has_a_median(n):
    time = np.arange(1.0, n + 1)
    assert compared(time, (time <= n / 2).astype(int), np.zeros(n, int))["subtypes"][0]["median"] == n / 2
    assert np.isnan(compared(np.r_[time, 99], np.r_[time <= n / 2, 0], np.zeros(n + 1, int))["subtypes"][0]["median"])


def test_events_as_people_code_them():
    for event, expected in [
        ([1, 2, 2], [0, 1, 1]),
        (["Dead", "Not Reported", "Alive"], [1, np.nan, 0]),
        ([1] * 3, [1] * 3),
    ]:
        np.testing.assert_array_equal(read_outcomes(pd.Series([1, 2, 3]), pd.Series(event)).event, expected)
    with pytest.raises(gx.InputError, match="not '2'"):
        read_outcomes(pd.Series([1, 2, 3]), pd.Series([0, 1, 2]))


def test_replicates_count_once():
    cohort = gx.simulate(100, 60)
    rows = np.repeat(np.arange(100), 1 + np.arange(100) % 3)
    sheet = cohort.samples.iloc[rows].reset_index(drop=True)
    columns = {"group": sheet["sample_id"], "survival": [sheet["months"], sheet["event"]]}
    found = gx.discover(cohort.values[rows], sheet["status"] == "case", k=3, null_draws=0, trees=30, **columns)
    patients = sheet[sheet["status"] == "case"].assign(label=found.labels).drop_duplicates("sample_id")
    expected, survival = compared(patients["months"], patients["event"], patients["label"]), found.summary["survival"]
    assert survival["p_value"] == pytest.approx(expected["p_value"])
    assert sum(row["cases"] for row in survival["subtypes"]) == survival["patients"] == 80
    columns["survival"][0] = sheet["months"] + np.arange(len(rows))
    with pytest.raises(gx.InputError, match="one patient's, but differ in"):
        gx.discover(cohort.values[rows], sheet["status"] == "case", **columns)
