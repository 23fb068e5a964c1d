"""Repeated rows, leaked labels, confounded subtypes, and markers that rest on few values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpuxspace as gx
from gpuxspace.cohort.moments import class_moments
from gpuxspace.cohort.rows import Rows
from gpuxspace.describe.copies import copied_rows
from gpuxspace.describe.covariates import Covariate, _log_fisher, compare_covariate
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import ENGINES, Runner
from gpuxspace.parameters import DEFAULTS, CopyParameters, Parameters
from gpuxspace.trees.forest import Growth
from tests.cohorts import QUICK, planted, write_cohort

CPU = Device(2)


def copies(values, parameters=DEFAULTS):
    values = values.astype(np.float32)
    pairs = copied_rows(CPU, Rows.ready(values), class_moments(CPU, values, np.arange(len(values)) % 2), parameters)
    return {tuple(sorted(pair)) for pair in pairs.tolist()}


@pytest.mark.parametrize(("width", "noise"), [(4, 0), (30, 0.05), (300, 0.15), (5000, 0.15)])
@pytest.mark.parametrize("repeated", [1, 40, 150])
def test_copies_are_found_and_nothing_else(width, noise, repeated):
    rng = np.random.default_rng([width, repeated])
    values = planted(150, width, missing=0.02 * (width > 4))[0]
    values = np.vstack([values, values[:repeated] + noise * rng.standard_normal((repeated, width))])
    assert copies(values * rng.lognormal(0, 3, width)) == {(row, 150 + row) for row in range(repeated)}


def test_copies_are_found_in_a_cohort_that_is_searched_in_parts():
    values = planted(1000, 50)[0]
    found = copies(np.vstack([values, values[:200]]), Parameters(copies=CopyParameters(compared_together=150)))
    assert found <= {(row, 1000 + row) for row in range(200)}
    assert len(found) >= 195


DISTINCT = {
    "two features": lambda rng: rng.standard_normal((500, 2)),
    "a few scores": lambda rng: rng.integers(4, size=(500, 5)),
    "rare flags": lambda rng: rng.random((500, 30)) < 0.05,
    "a far, rare subtype": lambda rng: (
        rng.standard_normal((200, 20)) + 30 * (np.arange(200) < 6)[:, None] * (np.arange(20) < 8)
    ),
    "one factor": lambda rng: rng.standard_normal((300, 1)) + 0.05 * rng.standard_normal((300, 200)),
}


@pytest.mark.parametrize("kind", DISTINCT)
def test_different_patients_are_not_copies(kind):
    assert copies(DISTINCT[kind](np.random.default_rng(0))) == set()


@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}, {"model": "xgboost"}, {"engine": "library"}], ids=str)
def test_noise_with_each_row_twice_is_noise(options):
    values, is_case, _ = planted(90, 40, effect=0)
    twice, times = np.tile(np.arange(90), 2), np.arange(90.0)
    outcomes = times[twice], np.ones(180)
    found = gx.discover(values[twice], is_case[twice], k="2-3", null_draws=1, trees=20, survival=outcomes, **options)
    assert (found.k, found.summary["cohort"]["repeated_samples"]) == (1, 90)
    assert found.summary["auroc"] < 0.68
    assert found.summary["survival"]["patients"] == is_case.sum()
    assert "90 samples are duplicates" in found.summary["warnings"][0]


def test_copies_within_a_named_group_need_no_warning():
    values, is_case, _ = planted(60, 40)
    twice = np.tile(np.arange(60), 2)
    assert gx.discover(values[twice], is_case[twice], group=twice, k=2, null_draws=0).summary["warnings"] == []


@pytest.mark.parametrize(("engine", "model"), [("native", "forest"), ("library", "forest"), ("native", "xgboost")])
def test_a_tree_takes_a_group_whole_or_not_at_all(engine, model):
    """One feature names the group, so a tree that has a row of a group can give it a leaf."""
    groups = np.arange(600) // 30
    values, is_case = groups[:, None].astype(np.float32), groups % 2 == 0

    def fewest_leaves(groups):
        runner = Runner(ENGINES[engine](CPU), model)
        tuning = type(DEFAULTS.boosting)(max_depth=20)
        ensemble = runner.train(Rows.ready(values), is_case, Growth(20, groups=groups), tuning).ensemble
        return (np.diff(ensemble.starts).min() + 1) // 2

    assert fewest_leaves(groups) < 15 < fewest_leaves(None)


def test_a_feature_that_copies_the_label_is_named(cli, tmp_path):
    files = write_cohort(tmp_path)
    matrix, sheet = pd.read_csv(files[0], sep="\t", index_col=0), pd.read_csv(files[2])
    is_case = (sheet["status"] == "tumour").to_numpy()
    matrix.loc["code"], matrix.loc["stage"] = 1 + is_case, np.where(is_case, np.arange(120) % 4, np.nan)
    matrix.to_csv(files[0], sep="\t")
    said = cli(
        "discover", *files, "--label", "status", "--case", "tumour", "--trees", 50, "-o", tmp_path / "run"
    ).stdout
    assert "warning: 2 features merely copy the label, or nearly: 'code', 'stage'" in said
    assert "stable: 3 of 3" in said
    assert "missing: " in said
    assert "merely copy" in (tmp_path / "run/report.html").read_text()


def compared(values, labels):
    return compare_covariate(Covariate.of(pd.Series(values, name="it")), labels, DEFAULTS.confounding)


def test_effect_sizes_are_scipys_less_chance():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=5000)
    level, measure = np.where(rng.random(5000) < 0.5, labels, 0), labels + rng.standard_normal(5000)
    expected = stats.contingency.association(pd.crosstab(level, labels).to_numpy())
    assert compared(level, labels)["effect_size"] == pytest.approx(expected, abs=0.005)
    assert compared(measure, labels)["effect_size"] == pytest.approx(np.corrcoef(labels, measure)[0, 1], abs=0.005)
    exact = stats.fisher_exact([[9, 3], [11, 40]], alternative="greater").pvalue
    assert np.exp(_log_fisher(9, 12, 20, 63)) == pytest.approx(exact)


@pytest.mark.parametrize("seed", range(5))
def test_a_subtype_is_marked_by_what_it_is_made_of_and_not_by_chance(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.full(25, 4), rng.integers(4, size=225)]
    batch = np.where(labels == 4, "late", rng.choice(["a", "b", "c", "late"], 250))
    (mark,) = compared(batch, labels)["marks"]
    assert (mark["subtype"], mark["values"], mark["inside"], mark["cases"]) == (4, "the value 'late'", 25, 25)
    assert mark["elsewhere"] == np.mean(batch[25:] == "late")
    (mark,) = compared(rng.standard_normal(250) - 3 * (labels == 4), labels)["marks"]
    assert (mark["subtype"], mark["values"][:13]) == (4, "a value up to")
    few = np.r_[np.full(4, 1), np.zeros(246, int)]
    for unrelated in (rng.integers(60, size=250).astype(str) + "x", np.arange(250).astype(str) + "x", rng.random(250)):
        assert compared(unrelated, labels)["marks"] == compared(unrelated, few)["marks"] == []


def test_the_headline_names_a_subtype_that_is_a_batch_but_the_model_does_not(tmp_path):
    values, is_case, _ = planted(400, effect=2.5)
    late = is_case & (np.arange(400) < 50)
    values[late, 60:] += 3
    found = gx.discover(values, is_case, covariate={"plate": np.where(late, "late", "early")}, **QUICK)
    assert (found.k, found.verdict) == (4, "supported")
    assert f"Subtype 3 may reflect plate: {late.sum()} of its {late.sum()} cases" in found.summary["sentence"]
    (found.save(tmp_path / "run") / "cases.npz").unlink()
    assert gx.load(tmp_path / "run").summary["sentence"].endswith("4 of 4 are stable.")


def test_covariates_are_reported_without_subtypes_too():
    values, is_case, _ = planted(300, k=1)
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=300)
    found = gx.discover(values, is_case, covariate={"age": rng.random(300)}, adjust={"site": site}, **QUICK)
    assert found.k == 1
    assert [(each["name"], each["adjusted"]) for each in found.summary["covariates"]] == [
        ("age", False),
        ("site", True),
    ]


@pytest.mark.parametrize("cause", ["sequencing depth", "the share of missing values"])
def test_depth_and_gaps_are_looked_at_without_being_asked(cause):
    values, is_case, truth = planted(240, 200, effect=2.5)
    rng, is_odd = np.random.default_rng(0), np.zeros(240, bool)
    is_odd[np.flatnonzero(is_case)[truth == 0]] = True
    if cause == "sequencing depth":
        depths = np.where(is_odd, 3, 30) * rng.uniform(1, 2, 240)
        values = rng.poisson(np.exp(0.7 * values + rng.normal(1, 1.5, 200)) * depths[:, None])
    else:
        values[rng.random(values.shape) < np.where(is_odd, 0.3, 0.02)[:, None]] = np.nan
    found = gx.discover(values, is_case, k=3, null_draws=0)
    (entry,) = found.summary["covariates"]
    assert entry["name"] == cause in found.summary["sentence"]
    assert found.labels[truth == 0][0] in [mark["subtype"] for mark in entry["marks"]]
    if cause == "sequencing depth":
        medians = pd.Series(values[is_case].sum(axis=1)).groupby(found.labels).median()
        assert [own["median"] for own in entry["by_subtype"].values()] == medians.tolist()


def test_a_marker_rests_on_enough_values_and_says_how_many():
    values, is_case, _ = planted(240, 400)
    rng = np.random.default_rng(0)
    values[:, 24:] = np.where(rng.random((240, 376)) < 0.04, rng.standard_cauchy((240, 376)), np.nan)
    found = gx.discover(values, is_case, k=3, null_draws=0)
    assert found.summary["cohort"]["missing_share"] == pytest.approx(np.isnan(values).mean())
    for row in found.markers().itertuples():
        measured = ~np.isnan(values[:, int(row.feature[1:])])
        own = measured[is_case][found.labels == row.subtype].sum()
        assert (row.n_subtype, row.n_controls) == (own, measured[~is_case].sum())
        assert row.n_other_cases == measured[is_case].sum() - own
        assert own >= 10
        column = values[is_case, int(row.feature[1:])].astype(float)
        one, other = column[found.labels == row.subtype], column[found.labels != row.subtype]
        cohens_d = stats.ttest_ind(one, other).statistic * np.sqrt(1 / len(one) + 1 / len(other))
        assert row.effect_vs_other_cases == pytest.approx(cohens_d)
