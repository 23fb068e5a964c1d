"""The subtypes are a consensus, at every k; rare ones are found, and outliers are not subtypes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score as ami
from sklearn.metrics import adjusted_rand_score as ari
from statsmodels.duration.survfunc import survdiff

import gpuxspace as gx
from gpuxspace.cluster.consensus import adjusted_rand, consensus, overlaps, votes
from gpuxspace.device.devices import Device
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.refits import Subsample
from gpuxspace.inference.resampling import refit_resamples
from gpuxspace.options import Design, Settings
from gpuxspace.parameters import DEFAULTS
from gpuxspace.pipeline.design import label_cohort
from tests.cohorts import QUICK, planted
from tests.test_assign import VERSION_1


@pytest.mark.parametrize("seed", range(10))
def test_the_indices_are_those_of_sets(seed):
    rng, k = np.random.default_rng(seed), 2 + seed % 3
    labels, labelings = np.arange(40) % k, rng.integers(k, size=(4, 40))
    assert adjusted_rand(labels, labelings, k) == pytest.approx([ari(labels, each) for each in labelings])
    for turn, subtype, cluster in np.ndindex(4, k, k):
        own, other = set(np.flatnonzero(labels == subtype)), set(np.flatnonzero(labelings[turn] == cluster))
        assert overlaps(labels, labelings, k)[turn, subtype, cluster] == len(own & other) / len(own | other)


def test_votes_ignore_how_a_refit_numbers_its_clusters():
    labels = np.repeat([0, 1], 4)
    labelings = np.array([labels, 1 - labels, 1 - labels, [0, 0, 0, 1, 1, 1, 1, 1]])
    assert votes(labels, labelings, 2)[np.arange(8), labels].tolist() == [1, 1, 1, 0.75, 1, 1, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_consensus_mends_every_labellings_errors(seed):
    rng, k = np.random.default_rng(seed), 2 + seed
    truth = rng.integers(k, size=200)
    noisy = np.where(rng.random((20, 200)) < 0.25, rng.integers(k, size=(20, 200)), truth)
    renumbered = np.array([rng.permutation(k)[each] for each in noisy])
    assert ari(truth, consensus(Device(1), renumbered, k, seed, DEFAULTS.clustering)) == 1


def test_a_majority_for_a_rare_cluster_beats_a_minority_for_a_large_split():
    rare, halves = (np.arange(100) < 4) * 1, np.arange(100) % 2
    assert ari(rare, consensus(Device(1), np.array([rare] * 13 + [halves] * 7), 2, 0, DEFAULTS.clustering)) == 1


def test_each_case_is_in_16_of_20_refits_with_the_rest_of_its_group():
    values, is_case, _ = planted(100, 24)
    groups = np.arange(100) // 2
    samples = label_cohort(gx.read(values), Design(is_case, group=groups), "none").samples
    subsample = Subsample(samples, np.arange(100), np.arange(is_case.sum()), is_whole=True)
    resamples = refit_resamples(Runner(NativeEngine(Device(2))), subsample, Settings(trees=5, k=2))
    assert resamples.labelings[2].shape == (20, is_case.sum())
    assert set(np.bincount(np.concatenate(resamples.kept))) == {16}
    for kept in resamples.kept:
        assert set(groups[kept]).isdisjoint(np.delete(groups, kept))


@pytest.mark.parametrize("null_draws", [0, 2])
def test_confidence_says_how_often_another_seed_agrees(null_draws):
    values, is_case, _ = planted(240, 60, effect=0.7)
    one, *others = (gx.discover(values, is_case, k=5, null_draws=null_draws, seed=seed) for seed in range(4))
    agreeing = votes(one.labels, np.array([other.labels for other in others]), 5)[np.arange(is_case.sum()), one.labels]
    confidence = one.subtypes()["confidence"]
    assert confidence.mean() < min(0.9, agreeing.mean() + 0.05)
    assert agreeing[confidence >= 0.9].mean() >= 0.9 > agreeing[confidence < 0.6].mean()
    assert one.assign(values[is_case])["subtype"].tolist() == one.labels.tolist()


@pytest.fixture(scope="module")
def nested():
    """Two close subtypes, and one far from both."""
    values, is_case, truth = planted(260, 80, effect=2.5)
    values[np.flatnonzero(is_case)[truth == 2], 40:] += 3
    rng = np.random.default_rng(0)
    extras = {"survival": (rng.exponential(size=260), rng.random(260) < 0.7), "covariate": rng.random(260)}
    return gx.discover(values, is_case, k="2-5", trees=100, **extras), values[is_case], truth


def test_every_k_is_kept_and_only_the_right_one_is_called_supported(nested):
    found, cases, truth = nested
    assert (found.k, found.summary["stable"], found.at(3)) == (3, 3, found)
    assert ari(truth == 2, found.at(2).labels) == 1
    assert found.evidence()["splits_supported"].tolist() == [True, True, False, False]
    for k in (4, 5):
        other = found.at(k)
        assert (other.k, other.summary["chosen_k"], len(other.summary["jaccard"])) == (k, 3, k)
        assert "subtypes are supported" not in other.summary["sentence"]
        assert set(other.markers()["subtype"]) == set(range(k))
        assert len(other.summary["survival"]["subtypes"]) == len(other.summary["covariates"][0]["by_subtype"]) == k
        assert other.assign(cases)["subtype"].tolist() == other.labels.tolist()
    with pytest.raises(gx.InputError, match="it has them at k = 2, 3, 4, 5"):
        found.at(6)


def test_the_nesting_and_the_consensus_matrix(nested):
    found = nested[0]
    rows = found.nesting().query("k == 4")
    expected = pd.crosstab(found.at(4).labels, found.labels).stack()
    assert dict(zip(zip(rows["subtype"], rows["parent"], strict=True), rows["cases"], strict=True)) == dict(
        expected[expected > 0]
    )
    assert rows.groupby("subtype")["share"].sum().tolist() == pytest.approx([1] * 4)
    same = found.labels[:, None] == found.labels
    assert np.abs(found.consensus().to_numpy() - same).mean() < 0.02
    assert list(found.consensus().index) == found.subtypes()["sample_id"].tolist()


def test_another_k_is_the_same_after_loading_and_can_be_saved(nested, tmp_path):
    found, cases, _ = nested
    loaded = gx.load(found.save(tmp_path / "run")).at(4)
    again = gx.load(loaded.save(tmp_path / "four"))
    for table in ("subtypes", "markers", "nesting", "consensus", "evidence"):
        pd.testing.assert_frame_equal(getattr(again, table)(), getattr(found.at(4), table)())
    assert again.summary["sentence"] == found.at(4).summary["sentence"]
    assert gx.load(tmp_path / "four/model.npz").assign(cases)["subtype"].tolist() == again.labels.tolist()
    assert again.at(3).labels.tolist() == found.labels.tolist()
    assert pd.read_csv(tmp_path / "run/subtypes_by_k.tsv", sep="\t")["k4"].tolist() == again.labels.tolist()
    assert pd.read_csv(tmp_path / "four/figures/spaces.tsv", sep="\t")["subtype"].tolist() == again.labels.tolist()


def test_survival_at_another_k_is_that_of_its_own_subtypes(tmp_path):
    cohort = gx.simulate(150, 100)
    options = {"label": "status", "case": "case", "survival": "months,event", "null_draws": 0, "trees": 30}
    found = gx.load(gx.discover(cohort, k="2-4", **options).save(tmp_path / "run"))
    for k in (2, 3, 4):
        cases = cohort.samples[cohort.samples["status"] == "case"]
        statistic, _ = survdiff(cases["months"], cases["event"], found.at(k).labels)
        assert found.at(k).summary["survival"]["log_rank"] == pytest.approx(statistic)


def test_a_run_of_version_1_has_its_own_k_alone():
    old = gx.load(VERSION_1 / "default")
    assert old.at(old.k) is old
    assert old.nesting().empty
    for attempt in (lambda: old.at(old.k + 1), old.consensus):
        with pytest.raises(gx.InputError, match="this run has no"):
            attempt()


@pytest.mark.parametrize(("common", "rare", "width"), [(1, 10, 120), (2, 8, 120), (1, 4, 1000)])
def test_a_rare_subtype_is_found(common, rare, width):
    values, is_case, truth = planted(240, width, k=common, effect=2.5, seed=3)
    values[np.flatnonzero(is_case)[:rare], -width // 5 :] += 5
    truth[:rare] = common
    for found in (gx.discover(values, is_case, **QUICK), gx.discover(values, is_case, k=common + 1, null_draws=0)):
        assert ami(truth, found.labels) > 0.95
        assert found.summary["outliers"] == []


def test_screening_keeps_a_rare_subtypes_markers(tune):
    tune(size={"screened_features": 150})
    values, is_case, _ = planted(240, 3000, k=1)
    values[np.flatnonzero(is_case)[:6], -40:] += 5
    values[:, 100:1000] *= 3  # These vary more than the markers do.
    assert np.flatnonzero(gx.discover(values, is_case, k=2, null_draws=0).labels).tolist() == list(range(6))


@pytest.mark.parametrize("k", [1, 3])
def test_outliers_are_flagged_and_are_no_subtype(k):
    values, is_case, truth = planted(240, k=k, effect=2.5)
    strays = np.flatnonzero(is_case)[:3]
    values[strays] += 8 * np.random.default_rng(0).standard_normal((3, 120))
    found = gx.discover(values, is_case, **QUICK)
    assert found.k == k
    assert ami(truth[3:], found.labels[3:]) > 0.95
    assert found.summary["outliers"] == list(map(str, strays))
    assert "3 cases are outliers" in found.summary["warnings"][0]
    assert k == 1 or not found.subtypes()["confidence"][:3].any()


@pytest.mark.parametrize(("width", "columns"), [(30, 1), (30, 12), (600, 5)])
def test_units_do_not_decide(width, columns):
    values, is_case, truth = planted(240, width, effect=2.5)
    records = np.random.default_rng(0).uniform(1e6, 9e6, (240, columns))
    found = gx.discover(np.c_[values, records], is_case, **QUICK)
    assert (found.k, round(ami(truth, found.labels), 1)) == (3, 1)


def test_a_narrow_table_gives_the_same_subtypes_in_any_units():
    values, is_case, _ = planted(200, 24, effect=1.0)
    units = 2.0 ** np.random.default_rng(0).integers(-20, 20, 24)
    one, other = (gx.discover(each, is_case, k=3, null_draws=0).labels for each in (values, values * units))
    assert ari(one, other) > 0.97
