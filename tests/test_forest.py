import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import gpuxspace as gx
from gpuxspace.device.devices import Device
from gpuxspace.device.hashing import below, draw, shuffled
from gpuxspace.trees.binning import MISSING, bin_features, bin_in_blocks
from gpuxspace.trees.forest import Growth, grow_forest
from tests import naive
from tests.cohorts import planted

CPU = Device(2)


def grown(values, is_case, **growth):
    return grow_forest(CPU, bin_features(CPU, values), is_case, Growth(**growth))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [1, 7, 300, 5000])
def test_a_code_counts_the_edges_below_its_value(n, order):
    rng = np.random.default_rng(n)
    columns = [
        rng.standard_cauchy(n),
        rng.integers(3, size=n),
        np.full(n, np.nan),
        np.zeros(n),
        3e38 * rng.uniform(-1, 1, n),
    ]
    values = np.array(np.column_stack(columns), np.float32, order=order)
    values[rng.random(values.shape) < 0.1] = np.nan
    codes, edges = bin_features(CPU, values)
    for column, own, limits in zip(values.T, codes, edges, strict=True):
        np.testing.assert_array_equal(own, np.where(np.isnan(column), MISSING, np.searchsorted(limits, column)))
        assert (own[~np.isnan(column)] < MISSING).all()
    np.testing.assert_array_equal(bin_in_blocks(CPU, values.shape, values.__getitem__).codes, codes)


def test_few_distinct_values_and_rare_ones_keep_their_own_bins():
    values = np.zeros((20_000, 3), np.float32)
    values[:, 0] = np.arange(20_000) % 200
    values[123, 1], values[456, 2] = 1e-6, -1e-6
    assert [len(np.unique(codes)) for codes in bin_features(CPU, values).codes] == [200, 2, 2]


@pytest.mark.parametrize("n", [12, 25, 200])
@pytest.mark.parametrize("seed", range(4))
def test_the_root_takes_the_best_gini_split(n, seed):
    rng = np.random.default_rng(seed)
    is_case = np.arange(n) % 2 == 0
    column = (rng.standard_normal(n) + is_case).astype(np.float32)
    column[rng.random(n) < 0.2 * (seed % 2)] = np.nan
    with np.errstate(over="ignore"):
        key = draw(draw(draw(seed, 0), 0), 0)
        bits = [int(draw(key, turn)) for turn in range(n)]
    rows = [np.flatnonzero(is_case == bool(b >> 62))[below(b, int((is_case == bool(b >> 62)).sum()))] for b in bits]
    weights = np.bincount(rows, minlength=n)
    tree = grown(column[:, None], is_case, trees=1, seed=seed).ensemble.tree(0)
    left = np.where(np.isnan(column), tree.missing_left[0], column <= tree.threshold[0])
    assert tree.cover[1] == weights[left].sum()
    assert naive.best_gini(np.where(left, 0.0, 1.0), weights, is_case) == pytest.approx(
        naive.best_gini(column, weights, is_case)
    )


@pytest.mark.parametrize("count", [1, 2, 5, 16, 17, 300])
def test_candidates_are_a_fair_permutation(count):
    half_bits = ((count - 1).bit_length() + 1) // 2
    keys = np.random.default_rng(0).integers(2**62, size=30 * min(count, 17)).tolist()
    with np.errstate(over="ignore"):
        assert sorted(shuffled(keys[0], at, count, half_bits) for at in range(count)) == list(range(count))
        firsts = [shuffled(key, 0, count, half_bits) for key in keys]
    assert np.bincount(firsts).max() < len(keys) / count + 5 * np.sqrt(len(keys) / count) + 2


def real_cohorts():
    cancer, digits = load_breast_cancer(), load_digits()
    yield cancer.data, cancer.target == 0
    yield digits.data, digits.target < 3
    yield planted(3000, 200, effect=1.5, missing=0.3)[:2]
    values, is_case, _ = planted(3000, 100, effect=1.5)
    yield np.where(values > 1.3, values, 0), is_case


@pytest.mark.parametrize(("values", "is_case"), list(real_cohorts()))
def test_held_out_auroc_is_scikit_learns(values, is_case):
    train = np.arange(len(values)) % 2 == 0
    space = gx.ExplanationSpace(300).fit(values[train], is_case[train])
    rival = RandomForestClassifier(300, class_weight="balanced", random_state=0, n_jobs=2).fit(
        values[train], is_case[train]
    )
    ours = roc_auc_score(is_case[~train], space.transform(values[~train]).sum(axis=1))
    assert ours == pytest.approx(roc_auc_score(is_case[~train], rival.predict_proba(values[~train])[:, 1]), abs=0.01)
    assert space.oob_auroc_ == pytest.approx(ours, abs=0.04)


def test_the_bootstrap_balances_classes_and_leaves_are_pure():
    values = planted(1000, 20)[0]
    ensemble = grown(values, np.arange(1000) < 50, trees=60).ensemble
    leaves = ensemble.nodes.left < 0
    assert set(np.round(ensemble.nodes.value[leaves] * 60, 5)) == {0, 1}
    assert ensemble.nodes.value[leaves] @ ensemble.nodes.cover[leaves] / 1000 == pytest.approx(0.5, abs=0.01)


def test_out_of_bag_scores_come_from_the_trees_thresholds():
    values, is_case, _ = planted(200, 6, missing=0.2)
    model = grown(values, is_case, trees=1, min_leaf=5)
    unseen = np.flatnonzero(~np.isnan(model.out_of_bag))
    assert 50 < len(unseen) < 100
    assert model.ensemble.nodes.cover.min() >= 5
    nodes = model.ensemble.nodes
    drawn = nodes.value @ nodes.cover / nodes.cover[0]  # the share of cases in the bootstrap
    leaves = np.array([naive.output(model.ensemble, values[row]) for row in unseen])
    balanced = leaves / drawn / (leaves / drawn + (1 - leaves) / (1 - drawn))
    np.testing.assert_allclose(model.out_of_bag[unseen], balanced, atol=1e-5)


def test_missingness_alone_can_be_the_signal():
    is_case = np.arange(200) % 2 == 0
    values = np.where(is_case, np.nan, np.random.default_rng(0).random(200))[:, None]
    assert gx.ExplanationSpace(20).fit(values, is_case).oob_auroc_ == 1


def test_groups_keep_replicates_from_leaking_into_the_score():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    values, is_case = (
        (rng.standard_normal((100, 20))[groups] + 0.1 * rng.standard_normal((600, 20))).astype("f"),
        groups % 2 == 0,
    )
    assert roc_auc_score(is_case, grown(values, is_case).out_of_bag) > 0.99
    assert roc_auc_score(is_case, grown(values, is_case, groups=groups).out_of_bag) < 0.65


def test_the_search_passes_over_constant_features():
    values = np.zeros((100, 400), np.float32)
    values[:50, 77] = 1
    ensemble = grown(values, values[:, 77] > 0, trees=10).ensemble
    assert ensemble.used_features().tolist() == [77]
    assert np.diff(ensemble.starts).tolist() == [3] * 10


def test_the_forest_depends_on_the_seed_and_not_on_threads():
    values, is_case, _ = planted()
    one, three, other = (
        gx.ExplanationSpace(threads=t, seed=s).fit_transform(values, is_case) for t, s in ((1, 0), (3, 0), (1, 1))
    )
    np.testing.assert_array_equal(one, three)
    assert not np.array_equal(one, other)
