"""The verdict, stability and the AUROC, each on its own."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.discrimination import Discrimination, auroc
from gpuxspace.inference.evidence import weigh
from gpuxspace.inference.gradient import Gradient
from gpuxspace.inference.null_test import NullTest
from gpuxspace.inference.stability import Refit, compare_refits, refit_resamples
from gpuxspace.inference.verdict import judge
from gpuxspace.options import Settings
from gpuxspace.parameters import DEFAULTS
from tests.cohorts import planted


def verdict(*, k, draws=39, tight=True, skill=True, severity=False, line=False, shared=False, explained=0.0):
    null = np.random.default_rng(0).normal(0.2, 0.01, (draws, 1))
    evidence = weigh([3], np.array([0.9 if tight else 0.2]), null, DEFAULTS.verdict)
    model = Discrimination(0.9, 1e-6 if skill else 0.02, "out of bag", None, None)
    test = NullTest(evidence, Gradient(severity, line), shared)
    return judge(
        model, test, [{"name": "age", "explained": 0}, {"name": "site", "explained": explained}], Settings(k=k)
    )


@pytest.mark.parametrize(
    ("facts", "words", "k"),
    [
        ({}, "supported", 3),
        ({"draws": 19}, "supported", 3),
        ({"severity": True, "explained": 0.49}, "supported", 3),
        ({"draws": 18}, "untested", 3),
        ({"draws": 0}, "untested", 3),
        ({"tight": False}, "no evidence of subtypes", 1),
        ({"tight": False, "draws": 5}, "no evidence of subtypes", 1),
        ({"tight": False, "explained": 0.9}, "no evidence of subtypes", 1),
        ({"shared": True}, "no evidence of subtypes", 1),
        ({"severity": True, "tight": False}, "a severity gradient", 1),
        ({"severity": True, "line": True}, "a severity gradient", 1),
        ({"explained": 0.5, "shared": True}, "explained by a covariate", 3),
        ({"explained": 0.5, "draws": 0}, "explained by a covariate", 3),
        ({"skill": False, "explained": 0.9}, "the model cannot tell cases from controls", 1),
    ],
    ids=str,
)
def test_the_verdict_follows_the_manuals_table(facts, words, k):
    chosen, fixed = verdict(k="2-8", **facts), verdict(k=3, **facts)
    assert (chosen.words, chosen.k) == (words, k)
    assert (fixed.words, fixed.k) == (words, 3)
    assert ("asked for" in fixed.sentence) == (k == 1)
    assert ("site" in chosen.sentence.split(":")[-1].split()) == (words == "explained by a covariate")


def test_the_smallest_k_within_noise_of_the_best_is_chosen():
    null = np.random.default_rng(0).normal(0.2, 0.01, (39, 3))
    assert weigh([2, 3, 4], np.array([0.4, 0.595, 0.6]), null, DEFAULTS.verdict).k == 3
    assert weigh([2, 3, 4], np.array([0.4, 0.5, 0.6]), null, DEFAULTS.verdict).k == 4


@pytest.mark.parametrize("seed", range(10))
def test_the_jaccard_index_is_that_of_sets(seed):
    rng = np.random.default_rng(seed)
    k, n = 2 + seed % 3, 40
    labels = np.arange(n) % k
    refits = [Refit(rng.permutation(n)[:32], rng.integers(k, size=32), list(range(k))) for _ in range(4)]
    stability = compare_refits(labels, k, refits)
    for turn, refit in enumerate(refits):
        clusters = [set(refit.cases[refit.labels == cluster]) for cluster in range(k)]
        for subtype in range(k):
            own = set(refit.cases[labels[refit.cases] == subtype])
            overlaps = [len(own & cluster) / len(own | cluster) for cluster in clusters]
            assert stability.jaccard[turn, subtype] == pytest.approx(max(overlaps))
            assert stability.markers[subtype][turn] == np.argmax(overlaps)


def test_votes_ignore_how_a_refit_numbers_its_clusters():
    labels, everyone = np.repeat([0, 1], 4), np.arange(8)
    one_moved = np.array([0, 0, 0, 1, 1, 1, 1, 1])
    refits = [Refit(everyone, each, [0, 1]) for each in (labels, 1 - labels, 1 - labels, one_moved)]
    votes = compare_refits(labels, 2, refits).votes
    assert votes[everyone, labels].tolist() == [1, 1, 1, 0.75, 1, 1, 1, 1]


def test_each_case_is_in_16_of_20_refits_with_the_rest_of_its_group():
    values, is_case, _ = planted(100, 24)
    groups = np.arange(100) // 2
    samples = CaseControl(Rows.ready(values), is_case, groups)
    refits = refit_resamples(Runner(NativeEngine(Device(2))), samples, Settings(trees=5), 2)
    assert len(refits) == 20
    assert set(np.bincount(np.concatenate([refit.cases for refit in refits]))) == {16}
    for refit in refits:
        assert set(groups[is_case][refit.cases]).isdisjoint(np.delete(groups[is_case], refit.cases))


@pytest.mark.parametrize("seed", range(5))
def test_the_auroc_is_scikit_learns_with_ties(seed):
    rng = np.random.default_rng(seed)
    is_case = np.arange(50) < 5 + 10 * seed
    scores = (rng.standard_normal(50) + is_case).round(seed % 2)
    assert auroc(scores, is_case) == pytest.approx(roc_auc_score(is_case, scores))
