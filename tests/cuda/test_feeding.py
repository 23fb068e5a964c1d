"""How values reach the GPU, and how much room a run takes there."""

import threading

import numpy as np
import pytest

import gpuxspace as gx
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Gpu, select
from gpuxspace.embed import tsne
from gpuxspace.options import Settings
from gpuxspace.pipeline import memory as budget
from tests.cohorts import Store, planted

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("form", ["C", "F", "strided", "float64", "flat"])
def test_a_large_array_arrives_as_it_was(cupy, form):
    matrix = np.random.default_rng(0).random((1301, 2003))
    single = matrix.astype(np.float32)
    forms = {"C": single, "F": single.T, "strided": single[::-1, ::2], "float64": matrix, "flat": single.ravel()}
    uploaded = select("cuda", 3).put(forms[form], np.float32)
    assert uploaded.flags.f_contiguous == (form in ("F", "flat"))
    np.testing.assert_array_equal(uploaded.get(), forms[form].astype(np.float32))


def test_no_pinned_copy_of_the_matrix_is_made(cupy):
    from gpuxspace.device import uploading

    pool, sizes = cupy.get_default_pinned_memory_pool(), []
    matrix = np.arange(40 << 20, dtype=np.int32).reshape(-1, 1024)
    cupy.cuda.set_pinned_memory_allocator(lambda size: sizes.append(size) or pool.malloc(size))
    try:
        uploaded = select("cuda").put(matrix)
    finally:
        cupy.cuda.set_pinned_memory_allocator(pool.malloc)
    assert sum(sizes) <= uploading.BUFFERS * uploading.PIECE_BYTES < matrix.nbytes / 4
    np.testing.assert_array_equal(uploaded.get(), matrix)


def test_a_store_is_read_on_every_thread_while_earlier_blocks_go_up(cupy, monkeypatch):
    from gpuxspace.device import uploading

    values, events, together = planted(120, 30)[0], [], threading.Barrier(3, timeout=60)
    store, upload = Store(values, 10), uploading.upload
    store.on_read = lambda: (events.append("read"), together.wait())
    monkeypatch.setattr(uploading, "upload", lambda *arguments: (events.append("upload"), upload(*arguments)))
    np.testing.assert_array_equal(Rows.of_array(store).values(select("cuda", 3)).get(), values)
    assert "upload" in events[:4]
    assert events.count("upload") == 12


def test_the_matrix_goes_up_once_for_the_fit_the_refits_and_the_pictures(cupy, tune, monkeypatch):
    tune(size={"max_refitted_samples": 40})
    tune(stability={"rounds": 1})
    monkeypatch.setattr(tsne, "_PHASES", ((2, 1.0),))
    values, is_case, _ = planted(100, 24, effect=4.0)
    store = Store(values, 10)
    found = gx.discover(store.cohort(), is_case, k=3, null_draws=1, trees=10, transform="none", device="cuda")
    assert "evidence and stability" in found.summary["approximations"]
    assert "svg" in found._repr_html_()
    assert store.rows_read == 100


def test_only_some_numbers_for_each_sample_and_feature_come_down(cupy, monkeypatch, tune):
    """Besides two samples of a fixed size, made small here: for the model's factors, and for the marker heatmap."""
    tune(profile={"side": 20})
    monkeypatch.setattr("gpuxspace.pipeline.shown._CASES", 50)
    monkeypatch.setattr("gpuxspace.pipeline.shown._CONTROLS", 20)
    values, is_case, _ = planted(1200, 1200)
    sizes, get = [], cupy.ndarray.get
    monkeypatch.setattr(cupy.ndarray, "get", lambda array, *a, **k: sizes.append(array.nbytes) or get(array, *a, **k))
    gx.discover(values, is_case, k=3, recipe="paper", trees=1, null_draws=0, device="cuda")
    assert 0 < sum(sizes) < 700 * sum(values.shape) < values.nbytes / 3


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_estimate_covers_the_most_that_a_run_holds(cupy, recipe, monkeypatch):
    monkeypatch.setattr(budget, "_OVERHEAD", 0)
    values, is_case, _ = planted(400, 200)
    pool, peaks, before = cupy.cuda.MemoryPool(), [], cupy.cuda.get_allocator()

    def allocate(size):
        memory = pool.malloc(size)
        peaks.append(pool.used_bytes())
        return memory

    options = {"recipe": recipe, "k": 3, "null_draws": 0, "trees": 64}
    cupy.cuda.set_allocator(allocate)
    try:
        gx.discover(values, is_case, device="cuda", **options)
    finally:
        cupy.cuda.set_allocator(before)
    sample, settings = CaseControl(Rows.ready(values), is_case), Settings(**options)
    assert max(peaks) <= budget.memory_needed(select("cuda"), sample, settings)


def test_a_job_too_large_for_the_card_is_refused(cupy, monkeypatch):
    monkeypatch.setattr(Gpu, "free_memory", lambda self: 1 << 20)
    with pytest.raises(gx.InputError, match=r"needs about \d+ MiB of GPU memory, but only 1 MiB"):
        gx.discover(*planted()[:2], device="cuda")
