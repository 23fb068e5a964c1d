import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.metrics import adjusted_mutual_info_score as ami

import gpuxspace as gx
from gpuxspace.cluster.calibration import calibrated, fit_sharpness
from gpuxspace.device.devices import Device
from gpuxspace.inference.discrimination import HeldOut
from gpuxspace.inference.replication import in_group_proportions
from gpuxspace.linalg.factors import Factors
from gpuxspace.parameters import DEFAULTS
from gpuxspace.pipeline.resemblance import least_probability
from tests.test_assign import VERSION_1

WIDTH = 240
LOADINGS = 0.35 * np.random.default_rng(0).standard_normal((4, WIDTH))


def cohort(sizes, seed, controls=0, effect=2.5):
    """A frame, and each row's subtype; -1 is a control. Four factors run through everyone."""
    rng, truth = np.random.default_rng(seed), np.repeat([-1, *range(len(sizes))], [controls, *sizes])
    values = rng.standard_normal((len(truth), WIDTH)) + rng.standard_normal((len(truth), 4)) @ LOADINGS
    values[:, :90] += effect * (np.arange(90) // 30 == truth[:, None])
    return pd.DataFrame(values).add_prefix("ENSG0").rename(f"c{seed}-{{}}".format), truth


def on_another_platform(frame, share=1.0):
    rng = np.random.default_rng(1)
    noisy = frame + 0.3 * rng.standard_normal(frame.shape)
    return (noisy * rng.uniform(0.3, 3, WIDTH) + rng.normal(7, 3, WIDTH)).sample(frac=share, axis=1, random_state=0)


@pytest.fixture(scope="module", params=[True, False], ids=["controls", "no controls"])
def trained(request, tmp_path_factory):
    """A model alone; its name for each planted subtype; and how many controls a second cohort has."""
    frame, truth = cohort([80, 70, 60], 0, controls=70)
    found = gx.discover(frame, truth >= 0, no_controls=not request.param, k=3, null_draws=0)
    folder = found.save(tmp_path_factory.mktemp("trained") / "run")
    (folder / "cases.npz").unlink()
    return gx.load(folder), found.labels[[0, 80, 150]], 40 * request.param


def test_strangers_are_unassigned_and_held_out_cases_are_called(trained):
    model, names, _ = trained
    new, truth = cohort([100, 100, 100], 1)
    calls = model.assign(new)
    assert (calls["subtype"] == names[truth]).mean() >= 0.95
    rng = np.random.default_rng(0)
    noise = new.mean() + new.std() * pd.DataFrame(rng.standard_normal(new.shape), new.index, new.columns)
    shuffled = new.set_axis(rng.permutation(new.columns), axis=1)
    for strangers in (noise, shuffled):
        assert (model.assign(strangers)["subtype"] == "unassigned").mean() > 0.9
    assert model.assign(noise)["note"].str.contains("do not vary together|resembles the controls").mean() > 0.9


@pytest.mark.parametrize(
    ("options", "controls"),
    [({}, 40), ({"engine": "library"}, 40), ({"model": "xgboost"}, 8), ({"model": "xgboost"}, 600)],
)
def test_held_out_cases_are_called_by_any_model_where_controls_are_like_them(options, controls):
    (frame, truth), (new, _) = cohort([200, 200], 0, controls, effect=0.5), cohort([500, 500], 1, effect=0.5)
    found = gx.discover(frame, truth >= 0, k=2, null_draws=0, trees=100, **options)
    assert (found.assign(new)["note"] == "resembles the controls").mean() < 0.04


def test_a_model_of_screened_features_turns_controls_away():
    (frame, truth), (new, new_truth) = cohort([100, 100], 0, 200, 1.6), cohort([100, 100], 1, 200, 1.6)
    home, away = np.c_[np.r_[frame, new], np.random.default_rng(0).standard_normal((800, 12_000))].reshape(2, 400, -1)
    is_called = gx.discover(home, truth >= 0, k=2, null_draws=0).assign(away)["subtype"] != "unassigned"
    assert is_called[new_truth >= 0].mean() > 0.9
    assert is_called[new_truth < 0].mean() < 0.2


def test_stray_counts_in_silent_genes_do_not_make_a_stranger():
    frame, truth = cohort([100, 100], 0, controls=70)
    frame.iloc[truth >= 0, -20:] = 0
    found = gx.discover(frame, truth >= 0, k=2, null_draws=0)
    new, _ = cohort([100, 100], 1)
    new.iloc[:, -20:] = np.eye(20)[np.arange(200) % 20]
    assert (found.assign(new)["subtype"] != "unassigned").mean() >= 0.95


@pytest.mark.parametrize("gap", [0.5, 2, 4, 8])
def test_the_cut_between_cases_and_controls_loses_few_cases_however_they_overlap(gap):
    rng = np.random.default_rng(0)
    cases, controls, new = (1 / (1 + np.exp(-rng.normal(side * gap / 2, 1, 1000))) for side in (1, -1, 1))
    cut = least_probability(HeldOut(cases, controls), DEFAULTS.profile)
    assert (new < cut).mean() < 0.03
    assert (controls < cut).mean() > 0.95 * norm.cdf(gap - 2.5)


@pytest.mark.parametrize("sizes", [(50, 50, 50), (130, 10, 10), (0, 40, 110)])
@pytest.mark.parametrize("share", [1.0, 0.25])
def test_alignment_survives_another_platform_and_another_mix(trained, sizes, share):
    model, names, controls = trained
    new, truth = cohort(sizes, 2, controls)
    calls = model.assign(on_another_platform(new, share), align=True, label=truth >= 0)["subtype"]
    assert (calls[truth >= 0] == names[truth[truth >= 0]]).mean() > 0.9
    assert (calls[truth < 0] != "unassigned").sum() <= 0.15 * controls


@pytest.mark.parametrize("sizes", [(50, 50, 50), (0, 60, 90), (70, 0, 50)])
def test_a_subtype_replicates_where_the_second_cohort_has_it(trained, sizes):
    model, names, controls = trained
    new, truth = cohort(sizes, 3, controls)
    checked = model.validate(on_another_platform(new, 0.5), truth >= 0)
    assert checked.subtypes["replicates"][names].tolist() == [size > 0 for size in sizes]
    assert checked.verdict == ("replicated" if all(sizes) else "partly replicated")
    assert checked.calls["sample_id"].tolist() == new.index.tolist()


def test_nothing_replicates_in_one_population(trained):
    model, _, controls = trained
    new, truth = cohort([150], 4, controls, effect=0)
    new.iloc[controls:, :90] += 0.8
    assert model.validate(on_another_platform(new), truth >= 0).verdict == "not replicated"


def test_several_assays_validate_with_whichever_the_second_cohort_has():
    (home, _), (away, truth) = cohort([60, 60, 60], 0), cohort([40, 50, 30], 1)
    found = gx.discover({"rna": home.iloc[:, ::2], "protein": home.iloc[:, 1::2]}, no_controls=True, k=3, null_draws=0)
    away = 3 * away + 10
    for assays in ({"rna": away.iloc[:, ::2], "protein": away.iloc[::2, 1::2]}, {"protein": away.iloc[:, 1::2]}):
        checked = found.validate(assays)
        assert checked.verdict == "replicated"
        assert ami(truth, checked.calls["subtype"].astype(str)) > 0.9


def test_features_match_and_are_shown_by_either_name(tmp_path):
    frame, truth = cohort([40, 40], 0, controls=30)
    symbols = {
        name: f"GENE{'ABCDEFGHIJKLMNOP'[at % 16]}{'ABCDEFGHIJKLMNOP'[at // 16]}" for at, name in enumerate(frame)
    }
    pd.Series(symbols).to_csv(tmp_path / "names.tsv", sep="\t", header=False)
    options = {"k": 2, "null_draws": 0, "trees": 30}
    plain = gx.discover(frame, truth >= 0, **options)
    expected, renamed = plain.assign(frame), frame.rename(columns=symbols).iloc[:, ::-1]
    with pytest.raises(gx.InputError, match="--feature-names"):
        plain.assign(renamed)
    pd.testing.assert_frame_equal(plain.assign(renamed.T, feature_names=tmp_path / "names.tsv"), expected)
    probes = renamed.set_axis([f"{at}_at" for at in range(WIDTH)], axis=1)
    named = gx.discover(
        frame, truth >= 0, feature_names=pd.DataFrame({"a": symbols.values(), "b": symbols.keys()}), **options
    )
    assert named.markers()["name"].tolist() == named.markers()["feature"].map(symbols).tolist()
    model = gx.load(named.save(tmp_path / "run") / "model.npz")
    pd.testing.assert_frame_equal(model.assign(renamed), expected)
    pd.testing.assert_frame_equal(model.assign(probes, feature_names=dict(zip(probes, renamed, strict=True))), expected)
    assert "ENSG" not in (tmp_path / "run/figures/marker_heatmap.tsv").read_text()
    with pytest.raises(gx.InputError, match="none of the features"):
        gx.discover(probes, truth >= 0, feature_names=symbols)


def test_each_refusal_has_its_numbers_and_its_remedy(trained):
    model, _, _ = trained
    new, _ = cohort([20, 20, 20], 5)
    with pytest.raises(gx.InputError, match=r"another scale.*--align.*--transform"):
        model.assign(on_another_platform(new))
    with pytest.raises(gx.InputError, match=r"at least 20 cases.*has 12"):
        model.assign(new[:12], align=True)
    with pytest.raises(gx.InputError, match=r"for 9 of the 240 features.*needs 24"):
        model.validate(new.iloc[:, :9])
    with pytest.raises(gx.InputError, match=r"0\.1\.0"):
        gx.load(VERSION_1 / "default").validate(VERSION_1 / "cohort.zarr")


def test_logged_values_for_a_model_of_counts_name_the_transform():
    frame, truth = cohort([40, 40], 0, controls=30)
    counts = np.random.default_rng(0).poisson(np.exp(0.5 * frame + np.linspace(1, 8, WIDTH))) + 0 * frame
    found = gx.discover(counts, truth >= 0, k=2, null_draws=0, trees=30)
    logged = np.log2(1 + 1e6 * counts.div(counts.sum(axis=1), axis=0))
    with pytest.raises(gx.InputError, match="--transform none"):
        found.assign(logged)
    assert found.validate(logged, truth >= 0).verdict == "replicated"


def test_the_command_writes_a_report_that_opens_with_the_verdict(cli, tmp_path):
    for name, seed in (("home", 0), ("away", 1)):
        frame, truth = cohort([40, 40, 40], seed, controls=30)
        (frame + 5 * seed).rename_axis("sample_id").T.to_csv(tmp_path / f"{name}.tsv", sep="\t")
        rng = np.random.default_rng(seed)
        columns = {
            "ill": truth >= 0,
            "days": rng.exponential(4.0**truth),
            "dead": 1,
            "known": truth,
            "age": rng.random(150),
        }
        pd.DataFrame(columns, frame.index.rename("sample_id")).to_csv(tmp_path / f"{name}.csv")
    home, away = (
        [tmp_path / f"{n}.tsv", "--samples", tmp_path / f"{n}.csv", "--label", "ill"] for n in ("home", "away")
    )
    cli("discover", *home, "-k", 3, "--null-draws", 0, "-o", tmp_path / "run")
    model, out = shutil.copy(tmp_path / "run/model.npz", tmp_path), tmp_path / "validation"
    printed = cli(
        "validate", model, *away, "--survival", "days,dead", "--covariate", "age", "--compare", "known", "-o", out
    )
    assert printed.stdout.startswith("All 3 subtypes replicate")
    assert "<h1>All 3 subtypes replicate" in (out / "report.html").read_text("utf-8")
    summary = json.loads((out / "summary.json").read_text("utf-8"))
    assert summary["compare"]["ami"] > 0.95
    assert summary["survival"]["p_value"] < 1e-6
    assert {path.stem for path in (out / "figures").iterdir()} == {
        "proportions",
        "marker_heatmap",
        "survival",
        "agreement",
    }
    cli("assign", model, *away, "--align", "-o", tmp_path / "calls.tsv")
    assert (tmp_path / "calls.tsv").read_text() == (out / "calls.tsv").read_text()
    assert "the input" in cli("validate", tmp_path / "run", *away, "-o", tmp_path / "run", "--overwrite", code=2).stderr


def test_the_in_group_proportion_is_its_definition_and_chance_in_noise():
    rng = np.random.default_rng(0)
    points, centroids = rng.standard_normal((200, 40)), rng.standard_normal((3, 40))
    labels, patients = cdist(points, centroids, "cosine").argmin(axis=1), np.arange(200) // 2
    found = in_group_proportions(Device(1), points, labels, centroids, patients, 0, DEFAULTS.replication)
    nearest = (cdist(points, points, "cosine") + 9 * (patients == patients[:, None])).argmin(axis=1)
    np.testing.assert_allclose(found[:, 0], pd.Series(labels[nearest] == labels).groupby(labels).mean())
    assert found[:, 2].min() > 0.01


@pytest.mark.parametrize("shape", [(300, 20), (20, 50)])
def test_the_factors_solve_as_their_covariance_does(shape):
    rng = np.random.default_rng(0)
    rows = (
        rng.standard_normal(shape) + rng.standard_normal((shape[0], 2)) @ rng.standard_normal((2, shape[1]))
    ).astype("f4")
    factors = Factors.of(rows, 4)
    precision = np.linalg.inv(factors.loadings @ factors.loadings.T + np.diag(factors.noise))
    np.testing.assert_allclose(factors.solve(rows), rows @ precision, atol=2e-3)
    deviation = np.sqrt(np.linalg.inv(precision).diagonal())
    bounded = deviation * np.tanh(rows / deviation)
    expected = np.log((bounded @ precision * bounded).sum(axis=1) / (bounded**2 @ precision.diagonal()))
    np.testing.assert_allclose(factors.strangeness(rows), expected, atol=2e-3)


def test_calibration_recovers_how_overconfident_a_classifier_is():
    rng = np.random.default_rng(0)
    log_odds = rng.exponential(2, 5000)
    right, claimed = rng.random(5000) < 1 / (1 + np.exp(-log_odds)), 1 / (1 + np.exp(-4 * log_odds))
    sharpness = fit_sharpness(claimed, right)
    assert sharpness == pytest.approx(0.25, rel=0.15)
    assert right[abs(calibrated(claimed, sharpness) - 0.9) < 0.03].mean() == pytest.approx(0.9, abs=0.04)


def test_a_model_does_not_give_away_a_subtype_of_one_case(tmp_path):
    frame, truth = cohort([40, 40], 0, controls=30)
    frame.iloc[-1] += 30
    found = gx.discover(frame, truth >= 0, k=3, null_draws=0, recipe="paper", linkage="single")
    subtypes = gx.load(found.save(tmp_path / "run") / "model.npz")._results.model.subtypes
    assert min(found.summary["sizes"]) < 3
    profile = found._results.model.assays[0].profile
    np.testing.assert_allclose(subtypes.centroids[0][subtypes.sizes == 0][0], profile.means[1])
