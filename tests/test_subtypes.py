"""The default recipe, the evidence and the verdicts, on cohorts with known answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score as ami

import gpuxspace as gx
from gpuxspace.device.devices import Device
from gpuxspace.inference.null import GaussianCopula
from gpuxspace.parameters import DEFAULTS
from tests.cohorts import QUICK, planted


@pytest.fixture(scope="module")
def three():
    values, is_case, truth = planted()
    return gx.discover(values, is_case), values, is_case, truth


def test_three_subtypes_are_found_supported_and_stable(three):
    found, _, _, truth = three
    assert (found.k, found.verdict, found.p_value) == (3, "supported", 0.001)
    assert "3 of 3 are stable" in found.summary["sentence"]
    assert ami(truth, found.labels) > 0.95
    assert min(found.summary["jaccard"]) > 0.9
    assert found.subtypes()["confidence"].mean() > 0.95


def test_markers_are_the_planted_features_with_their_effect_sizes(three):
    found, values, is_case, truth = three
    markers = found.markers()
    assert not [name for name in markers.columns if name.startswith("p_")]
    for subtype, rows in markers.groupby("subtype"):
        own, top = np.bincount(truth[found.labels == subtype]).argmax(), rows.head(8)
        assert set(top["feature"]) == {f"x{8 * own + offset}" for offset in range(8)}
        assert (top["mean_shap"] > 0).all()
        assert (top["refit_frequency"] > 0.9).all()
        assert set(top["direction_vs_controls"]) == set(top["direction_vs_other_cases"]) == {"up"}
        column = values[:, int(top["feature"].iloc[0][1:])].astype(float)
        one, other = column[is_case][found.labels == subtype], column[~is_case]
        cohens_d = stats.ttest_ind(one, other).statistic * np.sqrt(1 / len(one) + 1 / len(other))
        assert top["effect_vs_controls"].iloc[0] == pytest.approx(cohens_d)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_one_seed_gives_one_result_on_any_threads(recipe):
    values, is_case, _ = planted(400, 600, effect=0.8)
    one, other = (gx.discover(values, is_case, k=3, recipe=recipe, null_draws=3, trees=40, threads=t) for t in (1, 3))
    pd.testing.assert_frame_equal(one.subtypes(), other.subtypes(), check_exact=True)
    pd.testing.assert_frame_equal(one.markers(), other.markers(), check_exact=True)


def test_the_papers_recipe_is_ward_on_the_explanations():
    values, is_case, _ = planted(effect=1.0)
    explained = gx.ExplanationSpace(seed=5).fit(values, is_case).transform(values[is_case])
    found = gx.discover(values, is_case, k=4, recipe="paper", null_draws=0, seed=5)
    assert ami(AgglomerativeClustering(4).fit_predict(explained), found.labels) == pytest.approx(1)
    assert (found.p_value, found.verdict, found.summary["jaccard"]) == (None, "untested", None)


def test_a_signal_that_all_cases_share_does_not_hide_the_subtypes():
    values, is_case, truth = planted(400, 400)
    values[is_case, -100:] += 3
    default, original = (gx.discover(values, is_case, k=3, null_draws=0, recipe=name) for name in ("default", "paper"))
    assert ami(truth, default.labels) > 0.9 > 0.2 > ami(truth, original.labels)


def test_subtypes_that_are_plain_in_the_features_are_not_lost():
    digits = load_digits()
    is_case = np.isin(digits.target, [0, 3, 4, 6])
    plain = ami(digits.target[is_case], AgglomerativeClustering(4).fit_predict(digits.data[is_case]))
    assert ami(digits.target[is_case], gx.discover(digits.data, is_case, k=4, null_draws=0).labels) > plain - 0.05


def test_simulated_subtypes_lie_under_stronger_tissue_differences():
    cohort = gx.simulate(400, 2000, 4)
    cases = cohort.samples[cohort.samples["status"] == "case"]
    by_features = AgglomerativeClustering(6).fit_predict(cohort.values[cohort.samples["status"] == "case"])
    assert ami(cases["tissue"], by_features) > 0.9
    assert ami(cases["subtype"], gx.discover(cohort, label="status", case=["case"], k=4, null_draws=0).labels) > 0.9


@pytest.mark.parametrize(("tissues", "n"), [(15, 200), (30, 500), (45, 900)])
def test_many_tissues_do_not_hide_the_subtypes(tissues, n):
    values, is_case, truth = planted(n, 4000, effect=3.5)
    rng = np.random.default_rng(0)
    values += (0.6 * rng.standard_normal((tissues, 4000)))[rng.integers(tissues, size=n)]
    found = gx.discover(values, is_case, null_draws=3, trees=100)
    assert found.k == 3
    assert ami(truth, found.labels) > 0.9


@pytest.mark.parametrize(("cases", "controls"), [(9, 50), (50, 4)])
def test_too_few_samples_are_refused_with_the_minimum(cases, controls):
    with pytest.raises(
        gx.InputError, match=f"at least 10 cases and 5 controls, but the cohort has {cases} and {controls}"
    ):
        gx.discover(np.eye(cases + controls), np.arange(cases + controls) < cases)


def test_a_chance_imbalance_of_strong_tissues_does_not_discredit_subtypes():
    found = gx.discover(gx.simulate(300, 5000, 2), label="status", case="case", k=2, **QUICK)
    assert (found.k, found.verdict) == (2, "supported")


ONE_POPULATION = {
    "normal": lambda values, is_case, rng: values,
    "heavy tails": lambda values, is_case, rng: (
        values + rng.standard_normal(values.shape) / np.sqrt(rng.chisquare(3, (len(values), 1)))
    ),
    "counts": lambda values, is_case, rng: rng.poisson(np.exp(0.7 * values + 1)),
    "ordinal": lambda values, is_case, rng: np.digitize(values, [-0.5, 0.5, 1.5]),
    "outliers": lambda values, is_case, rng: values * np.where(is_case & (is_case.cumsum() < 3), 8, 1)[:, None],
    "missing": lambda values, is_case, rng: np.where(rng.random(values.shape) < 0.3, np.nan, values),
    "tissues": lambda values, is_case, rng: values + rng.standard_normal((4, 120))[rng.integers(4, size=len(values))],
}


@pytest.mark.parametrize("kind", ONE_POPULATION)
def test_one_population_has_no_subtypes(kind):
    values, is_case, _ = planted(200, k=1, effect=1.5, seed=1)
    found = gx.discover(ONE_POPULATION[kind](values, is_case, np.random.default_rng(0)), is_case, **QUICK)
    assert (found.k, found.verdict) == (1, "no evidence of subtypes")
    assert not found.labels.any()
    assert set(found.markers().head(6)["feature"]) <= {f"x{column}" for column in range(8)}


@pytest.mark.parametrize(
    "draw", [lambda rng, n: rng.uniform(0, 4, n), lambda rng, n: rng.gamma(2, 0.7, n)], ids=["uniform", "gamma"]
)
def test_severity_is_a_gradient(draw):
    values, is_case, _ = planted(effect=0)
    values[is_case, :20] += draw(np.random.default_rng(0), is_case.sum())[:, None]
    found = gx.discover(values, is_case, **QUICK)
    assert (found.k, found.verdict) == (1, "a severity gradient")


def test_without_a_disease_the_model_cannot_tell_but_a_fixed_k_is_delivered():
    values, is_case, _ = planted(200, effect=0)
    free, fixed = gx.discover(values, is_case, **QUICK), gx.discover(values, is_case, k=3, **QUICK)
    assert free.verdict == fixed.verdict == "the model cannot tell cases from controls"
    assert (free.k, fixed.k, len(set(fixed.labels))) == (1, 3, 3)
    assert 0 < fixed.p_value <= 1


@pytest.mark.parametrize("n", [800, 3000])
def test_a_null_draw_keeps_values_gaps_and_correlations_but_not_clusters(n):
    values, is_case, truth = planted(n, 30, effect=4.0, missing=0.05)
    cases, truth = values[is_case][np.argsort(truth)], np.sort(truth)
    drawn = np.empty(cases.shape, np.float32)
    GaussianCopula.of(Device(2), cases, None, DEFAULTS.null).draw(
        Device(2), np.random.default_rng(0), drawn, np.arange(len(cases)), DEFAULTS.null
    )
    np.testing.assert_array_equal(np.sort(drawn, axis=0), np.sort(cases, axis=0))
    np.testing.assert_array_equal(np.isnan(drawn), np.isnan(cases))
    assert np.abs(pd.DataFrame(drawn).corr("spearman") - pd.DataFrame(cases).corr("spearman")).to_numpy().mean() < 0.06
    assert abs(np.nanmean(drawn[truth == 0, :8]) - np.nanmean(drawn[truth != 0, :8])) < 0.5


def test_values_below_a_detection_limit_are_missing_where_a_null_draw_is_low():
    rng = np.random.default_rng(0)
    values = (0.7 * rng.standard_normal((200, 1)) + rng.standard_normal((200, 60))).astype(np.float32)
    values[values < -0.7] = np.nan
    drawn = np.empty_like(values)
    GaussianCopula.of(Device(2), values, None, DEFAULTS.null).draw(Device(2), rng, drawn, np.arange(200), DEFAULTS.null)
    np.testing.assert_array_equal(np.sort(drawn, axis=0), np.sort(values, axis=0))
    real, null = (np.corrcoef(np.isnan(each).sum(axis=1), np.nanmean(each, axis=1))[0, 1] for each in (values, drawn))
    assert real < -0.8
    assert null == pytest.approx(real, abs=0.05)


def test_replicates_are_not_subtypes_when_grouped():
    values, is_case, _ = planted(48, k=1, effect=2.5)
    patient = np.arange(48).repeat(8)
    values = values[patient] + 0.6 * np.random.default_rng(0).standard_normal((len(patient), 120))
    assert gx.discover(values, is_case[patient], **QUICK).p_value == 0.05
    assert gx.discover(values, is_case[patient], group=patient, **QUICK).k == 1


@pytest.fixture
def two_sites():
    values, is_case, _ = planted(400, k=1, effect=1.5)
    rng = np.random.default_rng(0)
    site = np.where(rng.random(400) < np.where(is_case, 0.5, 0.1), "north", "south")
    values[site == "north", 20:70] += 2.5
    sheet = pd.DataFrame(
        {"site": site, "age": rng.normal(50, 9, 400), "ill": is_case, "ward": np.where(is_case, "a", "b")}
    )
    return gx.read(pd.concat([pd.DataFrame(values).add_prefix("g"), sheet], axis=1))


def test_a_site_explains_its_clusters_and_adjusting_removes_them(two_sites):
    compared = gx.discover(two_sites, label="ill", covariate=["age", "site"], **QUICK)
    assert (compared.k, compared.verdict) == (2, "explained by a covariate")
    assert [round(entry["effect_size"]) for entry in compared.summary["covariates"]] == [0, 1]
    assert compared.summary["cohort"]["features"] == 120
    assert gx.discover(two_sites, label="ill", adjust=["site", "age"], **QUICK).k == 1


def test_adjusting_is_the_controls_fit_sharpened_where_the_cases_agree():
    rng = np.random.default_rng(0)
    is_case, north, age = rng.random(600) < 0.5, rng.random(600) < 0.4, rng.normal(50, 9, 600)
    values = rng.standard_normal((600, 200)) + np.outer(north, rng.normal(0, 2, 200)) + age[:, None] / 10
    values[is_case & north, :20] += 20  # a subtype that one site has
    found = gx.discover(values, is_case, adjust={"north": north, "age": age}, k=2, null_draws=0)
    design = np.column_stack([north, age]).astype(float)
    design -= design[~is_case].mean(axis=0)
    on_controls = np.linalg.lstsq(design[~is_case], values[~is_case])[0]
    pooled = np.linalg.lstsq(np.column_stack([design, is_case, ~is_case]), values)[0][:2]
    adjusted = found.to_anndata().X
    np.testing.assert_allclose(adjusted[:, :20], (values - design @ on_controls)[is_case, :20], atol=0.01)
    same = np.isclose(adjusted, (values - design @ pooled)[is_case], atol=1e-4).all(axis=0)
    assert same[20:].mean() > 0.96


@pytest.mark.parametrize(("missing", "repeats"), [(0, 1), (0.3, 1), (0, 3)])
def test_the_error_of_an_adjustment_makes_no_clusters_of_sites(missing, repeats):
    values, is_case, _ = planted(200, 2000, k=1, missing=missing)
    rng, patient = np.random.default_rng(0), np.arange(200).repeat(repeats)
    site = rng.integers(4, size=200)
    values = (values + rng.standard_normal((4, 2000))[site])[patient] + rng.normal(0, 0.2, (len(patient), 2000))
    found = gx.discover(values, is_case[patient], adjust=site[patient], group=patient, k=4, null_draws=0)
    assert ami(site[patient][is_case[patient]], found.labels) < 0.1


def test_the_diagnosis_under_another_name_cannot_be_adjusted_for(two_sites):
    is_case = two_sites.column("ill").to_numpy(bool)
    for column in ("ward", is_case + np.random.default_rng(0).random(400) / 2, np.where(is_case, "II", None)):
        with pytest.raises(gx.InputError, match="the diagnosis"):
            gx.discover(two_sites, label="ill", adjust=column)


def test_a_rare_class_still_gets_a_held_out_score():
    values, is_case, _ = planted(400, effect=3.0)
    keep = is_case | (np.cumsum(~is_case) <= 15)
    summary = gx.discover(values[keep], is_case[keep], k=3, null_draws=0).summary
    assert summary["auroc"] > 0.8
    assert "second forest" in summary["auroc_from"]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_tall_path_stays_within_002_of_the_exact_one(recipe, tune):
    values, is_case, truth = planted(6000, 80, effect=2.2)
    exact = gx.discover(values, is_case, k=3, recipe=recipe, null_draws=0)
    tune(
        size={"max_fitted_samples": 2000, "max_linked_cases": 1000, "micro_clusters": 1000, "max_refitted_samples": 400}
    )
    tall = gx.discover(values, is_case, k=3, recipe=recipe, null_draws=2)
    assert not exact.summary["approximations"]
    assert len(tall.summary["approximations"]) == 2
    assert ami(truth, tall.labels) > ami(truth, exact.labels) - 0.02
    assert tall.subtypes()["confidence"].mean() > 0.9
    calls = tall.assign(values[is_case])["subtype"]
    assert (calls == tall.labels).mean() > 0.95
    assert (calls == tall.labels)[calls != "unassigned"].mean() > 0.99


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("seed", range(12))
def test_any_small_cohort_gets_exactly_k_subtypes(seed, recipe, tmp_path):
    rng = np.random.default_rng(seed)
    cases, controls, width = rng.integers(10, 16), rng.integers(5, 9), rng.integers(1, 6)
    values = rng.integers(1 + seed % 3, size=(cases + controls, width)) * np.where(
        rng.random(width) < 0.2, np.nan, 10.0 ** rng.integers(-20, 20)
    )
    k = int(rng.integers(1, cases + 1))
    found = gx.discover(values, np.arange(cases + controls) < cases, k=k, recipe=recipe, null_draws=2, trees=10)
    assert sorted(set(found.labels)) == list(range(k))
    assert found.subtypes()[["confidence", "p_case"]].stack().between(0, 1).all()
    if seed < 3:
        assert gx.load(found.save(tmp_path / "run")).summary == found.summary
