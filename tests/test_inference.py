"""The evidence, the choice of k, the verdict and the AUROC, each on its own."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, silhouette_score

import gpuxspace as gx
from gpuxspace.device.devices import Device
from gpuxspace.inference.discrimination import Discrimination, auroc
from gpuxspace.inference.evidence import Evidence, is_settled, weigh
from gpuxspace.inference.gradient import Gradient
from gpuxspace.inference.grouping import Grouping, best_grouping
from gpuxspace.inference.tightness import Layout, Tightness
from gpuxspace.inference.verdict import Facts, as_asked_for, judge
from gpuxspace.parameters import DEFAULTS
from gpuxspace.recipes.fitted import Partition
from tests.cohorts import planted


def tightness(silhouettes, gap=0.0):
    return Tightness(silhouettes, silhouettes, None, np.array([gap]))


def grouping(jaccard, silhouette=0.3, **facts):
    k = len(jaccard)
    return Grouping(k, Partition(np.arange(60) % k, None, None), np.array([jaccard]), silhouette, **facts)


def covariate(name, explained=0.0, adjusted=False, marks=()):
    return {"name": name, "explained": explained, "adjusted": adjusted, "marks": marks}


def facts_of(
    draws=39, ties=0, skill=True, severity=False, line=False, jaccard=(0.9,) * 3, controls=50, covariates=(), **facts
):
    p_value = (1 + ties) / (1 + draws) if draws else None
    evidence = Evidence(None, p_value, draws, ties, False, bool(draws) and ties == 0)
    model = Discrimination(0.9, 1e-6 if skill else 0.02, "out of bag", None, None)
    groups = grouping(jaccard, gradient=Gradient(severity, line), **facts)
    return Facts(model, evidence, groups, list(covariates), controls, DEFAULTS)


SHARED = {"shared_with_controls": True}
MARK = {"subtype": 2, "values": "the value 'B'", "inside": 25, "cases": 25, "elsewhere": 0.04}


@pytest.mark.parametrize(
    ("facts", "words", "said"),
    [
        ({}, "supported", "3 subtypes are supported"),
        ({"draws": 19}, "supported", "3 of 3 are stable"),
        ({"severity": True, "covariates": [covariate("site", 0.49)]}, "supported", "p = 0.025"),
        ({"jaccard": (0.9, 0.8, 0.7)}, "supported", "of the 3 clusters, 2 are stable"),
        ({"unsupported_split": (0, 2)}, "supported", "The split between 0 and 2 is no sharper"),
        ({"covariates": [covariate("plate", 0.1, marks=[MARK])]}, "supported", "Subtype 2 may reflect plate: 25 of"),
        ({"draws": 18}, "untested", "needs at least 19"),
        ({"draws": 0}, "untested", "no null cohorts"),
        ({"ties": 20}, "no evidence of subtypes", "20 of 39"),
        ({"ties": 1}, "no evidence of subtypes", "borderline: only 1 of 39"),
        ({"ties": 1, "controls": 5}, "no evidence of subtypes", "5 controls are few"),
        ({"ties": 20, "covariates": [covariate("site", 0.9)]}, "no evidence of subtypes", "20 of 39"),
        ({"jaccard": (0.9, 0.7, 0.7)}, "no evidence of subtypes", "do not come back in refits: 1 of 3 is stable"),
        ({"jaccard": (0.9, 0.9), "unsupported_split": (0, 1)}, "no evidence of subtypes", "split into 2"),
        (SHARED, "no evidence of subtypes", "Tissue, site or batch"),
        (SHARED | {"covariates": [covariate("lab", 0.3)]}, "no evidence of subtypes", "lab accounts for 30%"),
        (SHARED | {"covariates": [covariate("lab", 0, True)]}, "no evidence of subtypes", "lab (already adjusted for)"),
        ({"severity": True, "ties": 20}, "a severity gradient", "20 of 39"),
        ({"severity": True, "line": True}, "a severity gradient", "no gap"),
        (SHARED | {"covariates": [covariate("site", 0.5)]}, "explained by a covariate", "site accounts for 50%"),
        ({"covariates": [covariate("site", 0.5)], "draws": 0}, "explained by a covariate", "site"),
        ({"skill": False}, "the model cannot tell cases from controls", "nothing ties those to the disease"),
    ],
    ids=str,
)
def test_the_verdict_follows_the_manuals_table(facts, words, said):
    chosen, fixed = judge(known := facts_of(**facts)), as_asked_for(known)
    assert chosen.words == fixed.words == words
    assert said in chosen.sentence
    assert said in fixed.sentence
    assert chosen.keeps_clusters == (words in ("supported", "untested", "explained by a covariate"))
    assert ("asked for" in fixed.sentence) != chosen.keeps_clusters
    all_hold = words == "supported" and "jaccard" not in facts and "unsupported_split" not in facts
    assert ("subtypes are supported" in chosen.sentence) == all_hold
    if known.evidence.rejects_null and not chosen.keeps_clusters:
        assert "(p = 0.025), but" in chosen.sentence


@pytest.mark.parametrize(
    ("second", "k"),
    [
        (grouping((0.9,) * 3, 0.4), 3),
        (grouping((0.9,) * 3, 0.29), 3),
        (grouping((0.9,) * 3, 0.2), 2),
        (grouping((0.99,) * 3, 0.2), 3),
        (grouping((0.99,) * 3, 0.9, unsupported_split=(1, 2)), 2),
        (grouping((0.99, 0.7, 0.7), 0.9), 2),
        (grouping((0.9,) * 3, 0.4, **SHARED), 2),
    ],
    ids=["tighter", "as good", "looser", "plain", "a weak split", "unstable", "shared"],
)
def test_the_choice_of_k(second, k):
    assert best_grouping([grouping((0.9, 0.9)), second], DEFAULTS).k == k


def test_the_p_value_is_calibrated_for_the_search_over_k():
    draws = np.random.default_rng(0).standard_normal((1000, 20, 7)) * np.arange(1, 8)
    evidence = (weigh(range(2, 9), tightness(each[0]), list(map(tightness, each[1:])), DEFAULTS) for each in draws)
    assert np.mean([each.p_value <= 0.05 for each in evidence]) == pytest.approx(0.05, abs=0.02)


def sequential(observed, draws):
    for count in DEFAULTS.sequential.looks:
        evidence = weigh(range(2, 9), observed, list(map(tightness, draws[:count])), DEFAULTS, fit_tail=True)
        if is_settled(evidence, DEFAULTS):
            break
    return evidence


def test_the_sequential_test_keeps_its_level_and_stops_when_the_answer_is_plain():
    draws = np.random.default_rng(1).standard_normal((800, 160, 7))
    null = [sequential(tightness(each[0]), each[1:]) for each in draws]
    assert 0.01 < np.mean([each.rejects_null for each in null]) < 0.045
    assert np.mean([each.p_value <= 0.001 for each in null]) < 0.005
    assert np.median([each.draws for each in null]) == 10
    assert max(each.draws for each in null) == 159
    plain = sequential(tightness(np.full(7, 20.0)), draws[0])
    assert (plain.draws, plain.p_value, plain.from_tail) == (10, 0.001, True)
    island = sequential(tightness(np.zeros(7), gap=12), draws[0])
    assert (island.draws, island.p_value, island.from_tail) == (39, 0.025, False)


@pytest.mark.parametrize("seed", range(5))
def test_the_weakest_split_is_the_least_silhouette_of_a_pair(seed):
    rng, k = np.random.default_rng(seed), 2 + seed
    labels = rng.permutation(70) % k
    points = (rng.standard_normal((70, 5)) + 2 * rng.standard_normal((k, 5))[labels]).astype(np.float32)
    found = Layout(points, None, np.zeros(len(points), bool)).tightness(
        Device(2), [labels % 2, labels], DEFAULTS.clustering
    )
    pairs = {(a, b): np.isin(labels, (a, b)) for b in range(k) for a in range(b)}
    splits = {pair: silhouette_score(points[both], labels[both]) for pair, both in pairs.items()}
    assert found.silhouette == pytest.approx(
        [silhouette_score(points, each) for each in (labels % 2, labels)], abs=1e-4
    )
    assert found.weakest_split[1] == pytest.approx(min(splits.values()), abs=1e-4)
    assert tuple(found.weakest_pair[1]) == min(splits, key=splits.get)


@pytest.mark.parametrize("seed", range(5))
def test_the_auroc_is_scikit_learns_with_ties(seed):
    rng = np.random.default_rng(seed)
    is_case = np.arange(50) < 5 + 10 * seed
    scores = (rng.standard_normal(50) + is_case).round(seed % 2)
    assert auroc(scores, is_case) == pytest.approx(roc_auc_score(is_case, scores))


@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}, {"group": np.arange(60) // 2}])
def test_constant_data_has_an_auroc_of_a_half(options):
    found = gx.discover(np.ones((60, 9)), np.arange(60) < 36, null_draws=2, **options)
    assert (found.summary["auroc"], found.k) == (0.5, 1)


def test_screening_does_not_flatter_the_auroc_and_markers_see_every_feature(tune):
    tune(size={"screened_features": 30})
    values, is_case, _ = planted(120, 3000, effect=0)
    found = gx.discover(values, is_case, k=2, null_draws=0)
    assert found.summary["auroc"] < 0.65
    assert "30 of the features" in found.summary["approximations"]["screening"]
    assert found.markers()["feature"].nunique() > 30
