"""Cohorts in which every sample is a case."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import gpuxspace as gx
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.recipes.foil import with_foil
from tests.cohorts import QUICK, planted, sparse_counts

UNTESTED = {"no_controls": True, "null_draws": 0, "trees": 50}


def cases_alone(*arguments, **options):
    values, is_case, truth = planted(*arguments, **options)
    return values[is_case], truth


@pytest.mark.parametrize("shape", [(200, 30), (40, 300)])
def test_the_foil_keeps_each_features_values_and_no_correlation(shape):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((shape[0], 1)) + 0.1 * rng.standard_normal(shape)).astype(np.float32)
    samples = with_foil(Device(2), CaseControl(Rows.ready(values), np.ones(shape[0], bool)), 0)
    real, foil = samples.values[samples.cases], samples.values[samples.controls]
    np.testing.assert_array_equal(real, values)
    np.testing.assert_array_equal(np.sort(foil, axis=0), np.sort(values, axis=0))
    assert np.median(np.abs(np.corrcoef(foil.T))) < 1 / np.sqrt(shape[0])


@pytest.mark.parametrize("seed", range(2))
def test_subtypes_are_found_and_none_are_invented(seed):
    values, truth = cases_alone(240, 60, seed=seed, missing=0.05)
    found = gx.discover(values, no_controls=True, **QUICK)
    assert (found.verdict, found.k) == ("supported", 3)
    assert adjusted_mutual_info_score(truth, found.labels) > 0.85
    markers = found.markers().query("rank <= 4")
    planted_subtype = markers["feature"].str[1:].astype(int) // 8
    assert planted_subtype.groupby(markers["subtype"]).nunique().tolist() == [1, 1, 1]

    none = gx.discover(cases_alone(240, 60, k=1, seed=seed)[0], no_controls=True, **QUICK)
    assert (none.verdict, none.k, len(none.markers())) == ("no evidence of subtypes", 1, 0)


@pytest.mark.parametrize("options", [{"recipe": "paper"}, {"model": "xgboost"}, {"engine": "library"}])
def test_the_explanations_carry_the_subtypes_in_every_model(options):
    values, truth = cases_alone(400, 30, effect=4.0)
    found = gx.discover(values, k=3, **UNTESTED | {"recipe": "paper", "trees": 100} | options)
    assert adjusted_mutual_info_score(truth, found.labels) > 0.5


@pytest.mark.parametrize("k", ["1", "2-4"])
def test_a_whole_study_says_nothing_of_controls(cli, tmp_path, k):
    cli("simulate", "-o", tmp_path / "data", "--n-samples", 120, "--n-features", 200, "--no-controls")
    files = tmp_path / "data/matrix.tsv.gz", "--samples", tmp_path / "data/samples.csv"
    extras = "--covariate", "tissue", "--adjust", "age", "--survival", "months,event", "--trees", 30
    checked = cli("check", *files, "--no-controls")
    ran = cli("discover", *files, "--no-controls", *extras, "-k", k, "-o", tmp_path / "run")
    texts = [(tmp_path / "run" / name).read_text() for name in ("report.html", "markers.tsv")]
    for text in (checked.stdout, ran.stdout, ran.stderr, *texts):
        words = text.replace(str(tmp_path), "").lower()
        assert "control" not in words
        assert "auroc" not in words

    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["k"], summary["auroc"], summary["cohort"]["cases"]) == (1 if k == "1" else 3, None, 120)
    assert summary["survival"]["subtypes"]
    cli("assign", tmp_path / "run/model.npz", *files, "-o", tmp_path / "calls.tsv")
    calls = pd.read_csv(tmp_path / "calls.tsv", sep="\t")
    assert calls["subtype"].tolist() == gx.load(tmp_path / "run").labels.tolist()
    assert calls["p_case"].isna().all()


def test_new_patients_are_called():
    values, truth = cases_alone(500, 60)
    calls = gx.discover(values[:150], k=3, **UNTESTED).assign(values[150:])
    assert (calls["subtype"] != "unassigned").mean() > 0.95
    assert adjusted_mutual_info_score(truth[150:], calls["subtype"].astype(str)) > 0.8


def test_labels_choose_the_cases_and_the_others_play_no_part():
    values, is_case, _ = planted(200, 30)
    chosen = gx.discover(values, np.where(is_case, "ill", "well"), case="ill", k=3, **UNTESTED)
    assert chosen.summary["cohort"]["left_out"] == {"not a case": (~is_case).sum()}
    assert chosen.labels.tolist() == gx.discover(values[is_case], k=3, **UNTESTED).labels.tolist()


def test_an_adjustment_is_least_squares_on_the_cases():
    values, _ = cases_alone(200, 30)
    age = np.random.default_rng(0).random(len(values))
    found = gx.discover(values + 5 * age[:, None], adjust=age, k=3, **UNTESTED)
    np.testing.assert_allclose(found._results.model.assays[0].effects[0], 5 + np.polyfit(age, values, 1)[0], atol=1e-4)


def test_copies_are_kept_together_and_make_no_subtypes():
    values = np.random.default_rng(0).standard_normal((50, 60)).repeat(2, axis=0)
    found = gx.discover(values, no_controls=True, **QUICK)
    assert (found.k, found.summary["cohort"]["repeated_samples"]) == (1, 50)


def test_a_large_wide_sparse_cohort(tune):
    tune(size={"screened_features": 60, "max_fitted_samples": 200})
    counts, is_case = sparse_counts(600, 200)
    found = gx.discover(counts[is_case], k=2, **UNTESTED)
    truth = counts[is_case][:, :10].sum(axis=1) > counts[is_case][:, 10:20].sum(axis=1)
    assert adjusted_mutual_info_score(truth, found.labels) > 0.9


def test_a_batch_needs_no_label(tmp_path):
    pd.DataFrame(cases_alone(120, 30)[0]).add_prefix("g").to_csv(tmp_path / "a.csv", index_label="sample_id")
    (tmp_path / "jobs.toml").write_text("[[job]]\nname = 'a'\nmatrix = 'a.csv'\nno_controls = true\n")
    assert gx.batch(tmp_path / "jobs.toml", tmp_path / "out", k=3, null_draws=0)["k"].tolist() == [3]


@pytest.mark.parametrize("controls", [None, 0, 4])
def test_it_is_never_chosen_silently(controls):
    values, _ = cases_alone(120, 30)
    labels = None if controls is None else np.arange(len(values)) >= controls
    with pytest.raises(gx.InputError, match="--no-controls"):
        gx.discover(values, labels)


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        (9, {}, "at least 10 cases, but the cohort has 9"),
        (30, {"case": "a"}, "--label"),
        (30, {"label": list("ab") * 15, "case": "a", "control": "b"}, "--control cannot be given"),
        (30, {"no_controls": "false"}, "True or False"),
    ],
)
def test_bad_requests(rows, options, said):
    with pytest.raises(gx.InputError, match=said):
        gx.discover(cases_alone(120, 30)[0][:rows], **{"no_controls": True} | options)
