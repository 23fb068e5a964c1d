"""The whole GPU path, beside the CPU's. The cohorts are small enough for an emulator."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import gpuxspace as gx
from gpuxspace.device.devices import on_gpu, select
from gpuxspace.embed import isomap, repulsion, tsne
from gpuxspace.trees import contribs
from tests.cohorts import planted, sparse_counts, write_cohort

pytestmark = pytest.mark.cuda


def assert_same_forest(found, expected):
    for ours, theirs in zip(
        *(run._results.model.assays[0].encoder.ensemble.nodes for run in (found, expected)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_auto_takes_the_gpu_and_says_so(cupy, caplog):
    values, is_case, _ = planted(100, 24)
    with caplog.at_level("INFO", "gpuxspace"):
        found = gx.discover(values, is_case, k=3, null_draws=0, trees=10)
    assert found.summary["device"] == "cuda"
    assert "Running on GPU" in caplog.text


@pytest.mark.parametrize("levels", [3, 1000])
def test_both_devices_grow_the_same_forest(cupy, levels):
    values, is_case, _ = planted(6000, 40, effect=0.5, missing=0.05)  # Its weights' products are inexact in float32.
    values = (levels * values).round()
    on_cpu, on_card = (gx.ExplanationSpace(2, device=name).fit(values, is_case) for name in ("cpu", "cuda"))
    for expected, found in zip(on_cpu.ensemble_.nodes, on_card.ensemble_.nodes, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_whole_run_agrees_with_the_cpu(cupy, recipe):
    values, is_case, truth = planted(160, 30, effect=3.0, missing=0.02)
    values = np.asfortranarray(values.round())
    extras = {"adjust": np.random.default_rng(0).random(len(values)), "group": np.arange(len(values)) // 2}
    options = {"recipe": recipe, "null_draws": 4, "trees": 20, "k": "2-4", **extras}
    found, expected = (gx.discover(values, is_case, device=name, **options) for name in ("cuda", "cpu"))
    assert_same_forest(found, expected)
    assert (found.k, found.verdict, found.p_value) == (expected.k, expected.verdict, expected.p_value)
    assert adjusted_rand_score(expected.labels, found.labels) >= 0.99
    assert adjusted_mutual_info_score(truth, found.labels) > 0.7


def test_a_sparse_screened_run_agrees_with_the_cpu(cupy, tune):
    tune(size={"screened_features": 30, "max_fitted_samples": 100}, stability={"rounds": 1})
    counts, is_case = sparse_counts(130, 60)
    options = {"k": 2, "null_draws": 1, "trees": 10, "transform": "log2"}
    found, expected = (gx.discover(counts, is_case, device=name, **options) for name in ("cuda", "cpu"))
    assert_same_forest(found, expected)
    assert found.labels.tolist() == expected.labels.tolist()
    assert found.markers()["feature"][:5].tolist() == expected.markers()["feature"][:5].tolist()


def test_a_run_without_controls_agrees_with_the_cpu(cupy, tune):
    tune(stability={"rounds": 1})
    values, is_case, _ = planted(120, 24, effect=3.0, missing=0.02)
    options = {"no_controls": True, "k": 3, "null_draws": 1, "trees": 10, "adjust": np.arange(is_case.sum()) % 2}
    found, expected = (gx.discover(values[is_case], device=name, **options) for name in ("cuda", "cpu"))
    assert_same_forest(found, expected)
    assert found.labels.tolist() == expected.labels.tolist()


def test_several_assays_agree_with_the_cpu(cupy, tune):
    tune(stability={"rounds": 1, "folds": 2})
    cohort = gx.simulate(70, 40, subtypes=2, assays=2)
    options = {"label": "status", "case": "case", "k": 2, "null_draws": 1, "trees": 6, "transform": "rna=log2"}
    found, expected = (gx.discover(cohort, device=name, **options) for name in ("cuda", "cpu"))
    assert_same_forest(found, expected)
    assert found.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(found.assays()["share"], expected.assays()["share"], atol=0.01)
    assert found.assign(cohort, device="cuda")["subtype"].equals(expected.assign(cohort, device="cpu")["subtype"])


def test_a_validation_agrees_with_the_cpu(cupy, monkeypatch):
    monkeypatch.setattr("gpuxspace.options.DEFAULT_TREES", {"default": 6})
    values, is_case, _ = planted(160, 24, effect=3.0)
    found = gx.discover(values[:80], is_case[:80], k=3, null_draws=0, compare=np.arange(80) % 2, device="cuda")
    on_card, on_cpu = (found.validate(2 * values[80:] + 1, is_case[80:], device=name) for name in ("cuda", "cpu"))
    assert on_card.calls["subtype"].equals(on_cpu.calls["subtype"])
    pd.testing.assert_frame_equal(on_card.subtypes, on_cpu.subtypes, atol=0.02)


def test_a_batch_shares_the_card(cupy, tmp_path, monkeypatch):
    monkeypatch.setattr(tsne, "_PHASES", ((2, 1.0),))
    for seed in range(2):
        write_cohort(tmp_path / f"c{seed}", 60, 24, seed)
    jobs = (
        f"[[job]]\nname = '{at}'\nmatrix = '{at}/matrix.tsv'\nsamples = '{at}/samples.csv'\n" for at in ("c0", "c1")
    )
    (tmp_path / "jobs.toml").write_text("".join(jobs))
    options = {"label": "status", "case": "tumour", "k": 3, "null_draws": 0, "trees": 10}
    for device in ("cuda", "cpu"):
        assert set(gx.batch(tmp_path / "jobs.toml", tmp_path / device, device=device, **options)["status"]) == {"done"}
    for name in ("c0", "c1"):
        found, expected = (gx.load(tmp_path / device / name) for device in ("cuda", "cpu"))
        assert (found.summary["device"], found.labels.tolist()) == ("cuda", expected.labels.tolist())


def test_a_cupy_matrix_is_adjusted_and_saved(cupy, tmp_path):
    values, is_case, truth = planted(100, 24, effect=4.0)
    age = np.random.default_rng(0).random(100)
    found = gx.discover(cupy.asarray(values + 9 * age[:, None]), is_case, k=3, null_draws=0, trees=20, adjust=age)
    assert adjusted_mutual_info_score(truth, found.labels) > 0.9
    assert gx.load(found.save(tmp_path / "run")).labels.tolist() == found.labels.tolist()


def test_counts_from_the_host_and_new_patients(cupy):
    values, is_case, _ = planted(100, 600)
    counts = np.random.default_rng(0).poisson(np.exp(values + np.linspace(-1, 9, 600) ** 3 / 70)).astype(np.float32)
    labels = np.where(np.arange(100) < 5, np.nan, is_case)
    found, expected = (gx.discover(counts, labels, k=3, null_draws=0, trees=40, device=on) for on in ("cuda", "cpu"))
    assert found.summary["cohort"]["transform"] == "log-cpm"
    assert_same_forest(found, expected)
    calls = found.assign(cupy.asarray(counts[labels == 1]), device="cuda")
    assert calls["subtype"].tolist() == found.labels.tolist()


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_cohort_streams_through_the_card(cupy, recipe, tune):
    tune(size={"max_fitted_samples": 300, "max_linked_cases": 100})
    values, is_case, truth = planted(900, 40)
    found = gx.discover(values, is_case, k=3, recipe=recipe, null_draws=0, trees=30, device="cuda")
    assert found.summary["approximations"]
    assert adjusted_mutual_info_score(truth, found.labels) > 0.85


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_table_1_agrees_with_the_cpu(cupy, linkage, monkeypatch):
    monkeypatch.setattr(tsne, "_PHASES", ((20, 12.0), (20, 1.0)))  # Its rows are not compared.
    values, is_case, truth = planted(120, 100, missing=0.01)
    classes = np.full(len(values), -1)
    classes[is_case] = truth
    found, expected = (
        gx.evaluate(values, classes, case=[0, 1, 2], linkage=linkage, trees=20, device=name) for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found.iloc[:6, 2:], expected.iloc[:6, 2:], rtol=1e-2, atol=1e-2)


def test_stages_return_cupy_for_cupy(cupy, monkeypatch):
    monkeypatch.setitem(repulsion.MAX_EXACT, "cuda", 100)
    monkeypatch.setattr(tsne, "_PHASES", ((40, 12.0), (40, 1.0)))
    values, is_case, _ = planted(200, 20)
    forest, space = RandomForestClassifier(5, random_state=0).fit(values, is_case), gx.ExplanationSpace(10)
    space.fit(cupy.asarray(values), cupy.asarray(is_case))
    for stage in (gx.ward, gx.pca, gx.isomap, space.transform, lambda data: gx.explain(forest, data).values):
        found, expected = stage(cupy.asarray(values)), stage(values)
        assert on_gpu(found)
        assert isinstance(expected, np.ndarray)
        np.testing.assert_allclose(found.get(), expected, atol=1e-5)
    assert trustworthiness(values, gx.tsne(cupy.asarray(values)).get()) > 0.9


def test_isomap_bridges_and_uses_landmarks(cupy, monkeypatch):
    monkeypatch.setattr(isomap, "MAX_EXACT", 50)
    points = np.random.default_rng(0).random((90, 3)) + 9 * (np.arange(90) % 3)[:, None]
    np.testing.assert_allclose(gx.isomap(points, device="cuda"), gx.isomap(points, device="cpu"), atol=1e-2)


def test_xgboost_trains_and_explains_on_the_gpu(cupy):
    if fault := contribs._gpu_fault(select("cuda").ordinal):
        pytest.skip(f"xgboost cannot use this GPU: {fault}")
    values, is_case, truth = planted()
    assert (
        adjusted_mutual_info_score(
            truth, gx.discover(values, is_case, k=3, model="xgboost", null_draws=0, device="cuda").labels
        )
        > 0.9
    )
    booster = gx.ExplanationSpace(device="cuda").fit(values, is_case).to_xgboost()
    ours, theirs = (
        gx.explain(booster, cupy.asarray(values), engine=name, device="cuda") for name in ("native", "library")
    )
    np.testing.assert_allclose(ours.values.get(), theirs.values.get(), atol=1e-5)
