import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import gpuxspace as gx
from gpuxspace.describe.clinical import clinical_table
from gpuxspace.describe.covariates import Covariate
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


def test_the_adjusted_ratio_maximises_coxs_likelihood_and_survives_awkward_covariates():
    rng = np.random.default_rng(0)
    labels, site = np.arange(300) % 2, rng.integers(3, size=300)
    age = 60 + 8 * labels + rng.normal(0, 6, 300)
    time, event = rng.exponential(np.exp(-0.1 * (age - 60) - 0.5 * (site == 1))), (site < 2) & (rng.random(300) < 0.8)
    age[:10] = np.nan
    used = ~np.isnan(age) & (site < 2)  # The third site has no event.
    design, times = np.column_stack([labels, (age - 60) / 10, site == 1])[used], time[used]

    def loss(effects):
        risk = np.exp(design @ effects)
        return sum(np.log(risk[times >= times[at]].sum() / risk[at]) for at in np.flatnonzero(event[used]))

    def adjusted(**columns):
        covariates = [Covariate.of(pd.Series(values, name=name)) for name, values in columns.items()]
        outcomes = read_outcomes(pd.Series(time), pd.Series(event))
        return compare_survival(outcomes, labels, 1.0, covariates)[1]["hazard_ratios"].iloc[1]

    row = adjusted(age=age, site=site, months=12 * age, constant=np.ones(300))
    assert row["adjusted_hazard_ratio"] == pytest.approx(np.exp(optimize.minimize(loss, np.zeros(3)).x[0]), rel=1e-3)
    assert row["adjusted_low"] < 1 < row["low"]
    assert np.isnan(adjusted(same=labels)["adjusted_hazard_ratio"])


def test_the_clinical_table_orders_stages_and_tests_as_scipy_does():
    rng = np.random.default_rng(0)
    stages = ["Stage I", "Stage IIa", "Stage IIB", "Stage III", "Stage IV", "Stage IX"]
    labels = np.arange(300) % 2
    columns = {"stage": rng.choice(stages, 300), "age": rng.normal(60, 11, 300), "rare": np.arange(300) % 75 == 0}
    columns |= {"size": rng.choice(["T10", "T2", "T1"], 300), "grade": rng.choice(["high", "low", "medium"], 300)}
    table = clinical_table([Covariate.of(pd.Series(own, name=name)) for name, own in columns.items()], labels, 2)
    levels, p_values = table.groupby("covariate")["level"].agg(list), table.groupby("covariate")["p_value"].first()
    assert (levels["stage"], levels["size"], levels["grade"]) == (
        stages,
        ["T1", "T2", "T10"],
        ["low", "medium", "high"],
    )
    assert p_values["stage"] == pytest.approx(stats.chi2_contingency(pd.crosstab(columns["stage"], labels)).pvalue)
    assert p_values["rare"] == pytest.approx(stats.fisher_exact(pd.crosstab(columns["rare"], labels)).pvalue, abs=0.02)
    low, median, high = np.quantile(columns["age"][::2], [0.25, 0.5, 0.75])
    assert table.query("covariate == 'age'")["subtype_0"].item() == f"{median:.0f} ({low:.0f} to {high:.0f})"
