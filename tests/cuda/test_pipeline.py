"""The whole GPU path: on a GPU where there is one, and on the strict stand-in for CuPy elsewhere."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_mutual_info_score

import gpuxspace as gx
from gpuxspace.device.devices import on_gpu, select
from gpuxspace.geometry import isomap, repulsion
from gpuxspace.subtypes import blend, paper, refits
from tests.cohorts import planted
from tests.cuda import stand_in
from tests.cuda.conftest import HAS_GPU

pytestmark = pytest.mark.cuda


def test_auto_takes_the_gpu_and_says_so(cupy, caplog):
    values, is_case, _ = planted()
    with caplog.at_level("INFO", "gpuxspace"):
        found = gx.discover(values, is_case, k=3, null_draws=0)
    assert found.summary["device"] == "cuda"
    assert "Running on GPU" in caplog.text


def test_both_devices_grow_the_same_forest(cupy):
    values, is_case, _ = planted(6000, 300, effect=0.5, missing=0.05)  # Its weights' products are inexact in float32.
    on_cpu, on_card = (gx.ExplanationSpace(8, device=name).fit(values, is_case) for name in ("cpu", "cuda"))
    for expected, found in zip(on_cpu.ensemble_.nodes, on_card.ensemble_.nodes, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_whole_run_agrees_with_the_cpu(cupy, recipe, tmp_path):
    values, is_case, truth = planted(missing=0.02)
    values = np.asfortranarray(values.round())
    extras = {"adjust": np.random.default_rng(0).random(len(values)), "group": np.arange(len(values)) // 2}
    options = {"recipe": recipe, "null_draws": 19, "trees": 60, "k": "2-4", **extras}
    found, expected = (
        gx.discover(data, is_case, device=name, **options)
        for data, name in ((cupy.asarray(values), "cuda"), (values, "cpu"))
    )
    assert (found.k, found.verdict) == (expected.k, expected.verdict)
    assert adjusted_mutual_info_score(expected.labels, found.labels) > 0.95
    assert adjusted_mutual_info_score(truth, found.labels) > 0.7
    assert gx.load(found.save(tmp_path / "run")).labels.tolist() == found.labels.tolist()


def test_counts_from_the_host_and_new_patients(cupy):
    values, is_case, _ = planted(200, 600)
    counts = np.random.default_rng(0).poisson(np.exp(values + np.linspace(-1, 9, 600) ** 3 / 70)).astype(np.float32)
    labels = np.where(np.arange(200) < 5, np.nan, is_case)
    found = gx.discover(counts, labels, k=3, null_draws=0, device="cuda")
    assert found.summary["cohort"]["transform"] == "log-cpm"
    calls = found.assign(cupy.asarray(counts[labels == 1]), device="cuda")
    assert calls["subtype"].tolist() == found.labels.tolist()


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_cohort_streams_through_the_card(cupy, recipe, monkeypatch):
    monkeypatch.setattr(blend, "MAX_ROWS", 300)
    monkeypatch.setattr(paper, "MAX_EXACT_CASES", 100)
    monkeypatch.setattr(refits, "MAX_ROWS", 200)
    values, is_case, truth = planted(900, 40)
    found = gx.discover(values, is_case, k=3, recipe=recipe, null_draws=2, trees=50, device="cuda")
    assert found.summary["approximations"]
    assert adjusted_mutual_info_score(truth, found.labels) > 0.85


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_table_1_agrees_with_the_cpu(cupy, linkage):
    values, is_case, truth = planted(missing=0.01)
    classes = np.full(len(values), -1)
    classes[is_case] = truth
    found, expected = (
        gx.evaluate(values, classes, case=[0, 1, 2], linkage=linkage, device=name) for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found.iloc[:6, 2:], expected.iloc[:6, 2:], rtol=1e-2, atol=1e-2)


def test_stages_return_cupy_for_cupy(cupy, monkeypatch):
    monkeypatch.setitem(repulsion.MAX_EXACT, "cuda", 100)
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


def test_the_matrix_goes_up_once_and_only_results_come_down():
    values, is_case, _ = planted(3000, 3000)
    with stand_in.installed():
        stand_in.traffic.clear()
        gx.discover(values, is_case, k=3, recipe="paper", trees=10, null_draws=0, device="cuda")
    assert values.nbytes < stand_in.traffic["up"] < 1.1 * values.nbytes
    assert stand_in.traffic["down"] < 0.1 * values.nbytes


def test_a_job_too_large_for_the_card_is_refused(cupy, monkeypatch):
    monkeypatch.setattr(type(select("cuda")), "free_memory", lambda self: 1 << 20)
    with pytest.raises(gx.InputError, match=r"needs about \d+ MiB of GPU memory, but only 1 MiB"):
        gx.discover(*planted()[:2], device="cuda")


@pytest.mark.skipif(not HAS_GPU, reason="xgboost needs a real GPU")
def test_xgboost_trains_and_explains_on_the_gpu(cupy):
    pytest.importorskip("xgboost")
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
