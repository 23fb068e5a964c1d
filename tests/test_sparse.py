"""A sparse matrix gives what its dense form does, without being made dense."""

import pickle
import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuxspace as gx
from gpuxspace.cohort.rows import Rows
from gpuxspace.cohort.sparse import SparseMatrix
from gpuxspace.device.devices import Device
from gpuxspace.parallel.shipping import portable
from gpuxspace.trees import uncommon
from gpuxspace.trees.binning import bin_features
from gpuxspace.trees.forest import Growth, grow_forest
from tests.cohorts import sparse_counts

CPU = Device(2)


@pytest.mark.parametrize("transform", ["none", "log2", "log-cpm"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_prepared_rows_and_their_moments_are_numpys(form, transform):
    rng, counts = np.random.default_rng(0), sparse_counts(200, 90)[0].toarray().astype(np.float64)
    counts[rng.random(counts.shape) < 0.01] = np.nan
    chosen, kept, picked = (np.flatnonzero(rng.random(size) < 0.8) for size in (200, 90, 60))
    expected = counts[np.ix_(chosen, kept)]
    totals = np.nansum(expected, axis=1)
    if transform != "none":
        expected = np.log2(1 + expected * (1e6 / totals[:, None] if transform == "log-cpm" else 1))
    expected = expected[:, picked]
    rows = Rows.of(gx.read(form(counts))).subset(chosen).with_transform(transform, kept).features(picked)
    assert rows.stay_sparse
    np.testing.assert_allclose(rows.values(CPU), expected, rtol=1e-6)
    np.testing.assert_array_equal(portable(rows.subset(slice(9, 20))).values(CPU), rows.values(CPU)[9:20])

    classes, depths = rng.integers(3, size=len(chosen)), np.zeros((len(chosen), 1))
    moments = rows.moments(CPU, classes, depths=depths)
    for code, (count, mean, squares) in enumerate(zip(*moments, strict=True)):
        own = expected[classes == code]
        np.testing.assert_array_equal(count, (own == own).sum(axis=0))
        np.testing.assert_allclose(mean, np.nanmean(own, axis=0), rtol=1e-5)
        np.testing.assert_allclose(squares / count, np.nanvar(own, axis=0), rtol=1e-5)
    np.testing.assert_array_equal(depths[:, 0], totals * (transform == "log-cpm"))


@pytest.mark.parametrize(
    "options", [{}, {"transform": "log-cpm"}, {"recipe": "paper"}, {"adjust": np.arange(400) % 3}, {"null_draws": 2}]
)
def test_a_run_is_that_of_the_dense_matrix(tune, options):
    tune(size={"screened_features": 100, "max_fitted_samples": 300}, stability={"rounds": 1})
    counts, is_case = sparse_counts(400, 300)
    options = {"k": 2, "null_draws": 0, "trees": 40} | options
    ours, dense = (gx.discover(each, is_case, **options) for each in (counts, counts.toarray()))
    pd.testing.assert_frame_equal(ours.subtypes(), dense.subtypes())
    pd.testing.assert_frame_equal(ours.markers(), dense.markers(), rtol=1e-4)
    if "adjust" not in options:
        pd.testing.assert_frame_equal(ours.assign(counts), dense.assign(counts.toarray()), atol=1e-3)


def test_no_dense_copy_is_made(tune, tmp_path):
    tune(size={"screened_features": 200})
    counts, is_case = sparse_counts(6000, 12_000, density=0.01)
    anndata.AnnData(counts, pd.DataFrame({"ill": is_case}, list(map(str, range(6000))))).write_h5ad(tmp_path / "a.h5ad")
    gx.discover(counts[:100], is_case[:100], k=2, null_draws=0, trees=10)
    tracemalloc.start()
    try:
        found = gx.discover(tmp_path / "a.h5ad", label="ill", k=2, null_draws=0, trees=10, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.k == 2
    assert peak < 3 * 6000 * 12_000  # A value takes four bytes. The forest's bins and a block of rows take most of it.


def test_it_reads_like_an_array_and_leaves_the_users_matrix_alone():
    given = sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3, 3]), shape=(2, 3))  # unsorted, with a repeat
    values = gx.read(given).values
    assert given.indices.tolist() == [2, 0, 2]
    assert np.asarray(values).tolist() == values[:].tolist() == [[2, 0, 5], [0, 0, 0]]
    assert (values[0, 2], values[:, 2].tolist()) == (5, [5, 0])
    assert isinstance(gx.read(given, samples_in="columns").values, SparseMatrix)
    assert len(pickle.dumps(portable(Rows.of(gx.read(sparse_counts(2000, 300)[0])).subset(slice(5))))) < 9000


@pytest.mark.parametrize(("value", "said"), [(np.inf, "sample '7', feature 'x3'"), (-1, "sample '7' has negative")])
def test_a_bad_entry_is_named(tune, value, said):
    tune(size={"screened_features": 20})
    counts, is_case = sparse_counts(60, 50)
    counts = counts.tolil()
    counts[7, 3] = value
    with pytest.raises(gx.InputError, match=said):
        gx.discover(counts, is_case, transform="log2")


@pytest.mark.parametrize("seed", range(3))
def test_listing_a_features_uncommon_values_changes_no_tree(monkeypatch, seed):
    rng, (counts, is_case) = np.random.default_rng(seed), sparse_counts(1500, 120, seed=seed)
    values = counts.toarray()
    values[:, ::7], values[:, 1::9] = rng.random((1500, 1)), -values[:, 1::9]
    values[:, 2::11] = np.where(values[:, 2::11] == 0, np.nan, values[:, 2::11])
    bins, growth = bin_features(CPU, values), Growth(6, seed, 1 + 3 * seed, rng.integers(500, size=1500))
    assert 30 < (uncommon.list_uncommon(CPU, bins.codes).lengths < uncommon.NOT_LISTED).sum() < 110
    listed = grow_forest(CPU, bins, is_case, growth)
    monkeypatch.setattr(uncommon, "_MIN_SAMPLES", 10**6)
    plain = grow_forest(CPU, bins, is_case, growth)
    for ours, theirs in zip(listed.ensemble.nodes, plain.ensemble.nodes, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_node_stops_at_a_feature_that_varies_too_little_as_in_scikit_learn():
    values, is_case = np.eye(100, dtype=np.float32), np.arange(100) % 2 == 0
    values[:, 0] = is_case  # A root tries this feature one time in ten, and the others cannot fill a leaf.
    forest = grow_forest(CPU, bin_features(CPU, values), is_case, Growth(300, min_leaf=20)).ensemble
    assert np.mean(np.diff(forest.starts) > 1) == pytest.approx(0.1, abs=0.05)
