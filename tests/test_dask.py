"""On real local clusters."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
import zarr

import gpuxspace as gx
from gpuxspace.batches import dispatch, overlapping, running
from gpuxspace.device.devices import Device
from gpuxspace.engines import native
from gpuxspace.inference import null_test
from gpuxspace.options import Placement
from gpuxspace.parallel.dask_cluster import start_cluster
from gpuxspace.parallel.workers import DaskWorkers, Shared
from gpuxspace.store.exports import write_zarr
from tests.cohorts import planted, write_cohort

distributed = pytest.importorskip("distributed")

JOB = """
[[job]]
name = "{name}"
matrix = "{data}/matrix.tsv"
samples = "{data}/samples.csv"
label = "status"
case = ["tumour"]
k = 3
trees = 40
null_draws = 2
"""


@pytest.fixture(scope="module")
def client():
    with (
        start_cluster(Placement(workers=2), Device(2)) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def jobs_file(folder, **jobs):
    """Each job is a folder of data and, optionally, further lines."""
    for seed, data in enumerate(("a", "b")):
        if not (folder / data).exists():
            write_cohort(folder / data, seed=seed)
    (folder / "jobs.toml").write_text(
        "".join(JOB.format(name=name, data=job[0]) + job[1:] + "\n" for name, job in jobs.items())
    )
    return folder / "jobs.toml"


def results(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for name in ("subtypes", "markers")
        for path in folder.glob(f"[!.]*/{name}.tsv")
    }


def test_a_cluster_that_we_start_listens_on_loopback_only(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [
        link.laddr.ip for process in processes for link in process.net_connections() if link.status == "LISTEN"
    ]
    assert len(listening) >= 4
    assert set(listening) == {"127.0.0.1"}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_many_workers_give_the_result_of_one_process(client, recipe, monkeypatch):
    values, is_case, _ = planted(effect=1.0, missing=0.02)
    options = {"k": 3, "recipe": recipe, "null_draws": 4, "trees": 31, "device": "cpu"}
    alone, spread = gx.discover(values, is_case, **options), gx.discover(values, is_case, client=client, **options)
    pd.testing.assert_frame_equal(spread.subtypes(), alone.subtypes(), check_exact=True)
    assert (spread.p_value, spread.summary["workers"]) == (alone.p_value, "a Dask cluster with 2 slots")
    pd.testing.assert_frame_equal(alone.assign(values, client=client), alone.assign(values))


def test_workers_stream_a_tall_cohort_from_a_memory_map(client, tmp_path, tune):
    tune(size={"max_fitted_samples": 500})
    values, is_case, _ = planted(3000, 20)
    np.save(tmp_path / "m.npy", values)
    expected = gx.discover(values, is_case, k=3, null_draws=0, device="cpu").labels
    np.testing.assert_array_equal(
        gx.discover(tmp_path / "m.npy", is_case, k=3, null_draws=0, device="cpu", client=client).labels, expected
    )


@pytest.mark.parametrize("opened", [False, True])
def test_workers_in_another_folder_read_a_relative_store(client, tmp_path, monkeypatch, opened):
    values, is_case, _ = planted(200, 20)
    found = gx.discover(values, is_case, k=3, null_draws=0, trees=10, device="cpu")
    write_zarr(gx.read(values), tmp_path / "c.zarr", False)
    monkeypatch.chdir(tmp_path)
    store = zarr.open_array("c.zarr/X", mode="r") if opened else gx.read("c.zarr")
    pd.testing.assert_frame_equal(found.assign(store, client=client), found.assign(values))
    cohort = gx.read(store)
    (tmp_path / "c.zarr").rename(tmp_path / "moved.zarr")
    with pytest.raises(gx.InputError, match="is not there for this process"):
        found.assign(cohort, client=client)


def test_evaluate_joins_a_running_scheduler(client):
    values, classes = planted(100, 20)[0], np.arange(100) % 4
    spread = gx.evaluate(values, classes, case=[0, 1], device="cpu", scheduler=client.scheduler.address)
    np.testing.assert_array_equal(
        spread.iloc[:, 2:], gx.evaluate(values, classes, case=[0, 1], device="cpu").iloc[:, 2:]
    )


def die_once(device, marker, piece):
    if piece == 3 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return piece**2


def test_pieces_survive_a_killed_worker(client, tmp_path):
    assert list(DaskWorkers(Device(1), client, "cpu").map(die_once, Shared(tmp_path / "died"), range(12))) == [
        piece**2 for piece in range(12)
    ]
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2)


def test_a_bad_job_fails_alone_and_a_rerun_redoes_only_what_changed(cli, client, tmp_path):
    jobs = {"one": "a", "two": "a seed = 1", "three": "b", "lost": "c", "wrong": "b control = ['none']"}
    command = ["batch", jobs_file(tmp_path, **jobs), "-o", tmp_path / "out", "--scheduler", client.scheduler.address]

    def statuses(code):
        printed = cli(*command, code=code).stdout
        assert printed == (tmp_path / "out/summary.tsv").read_text()
        return list(pd.read_csv(tmp_path / "out/summary.tsv", sep="\t")["status"])

    assert statuses(1) == ["done", "done", "done", "failed", "failed"]
    assert "no such file" in (tmp_path / "out/summary.tsv").read_text()
    write_cohort(tmp_path / "b", seed=7)
    jobs_file(tmp_path, one="a", two="a seed = 2", three="b")
    assert statuses(0) == ["skipped", "done", "done"]
    (tmp_path / "out/one/subtypes.tsv").unlink()
    assert statuses(0) == ["done", "skipped", "skipped"]
    assert json.loads((tmp_path / "out/two/summary.json").read_text())["settings"]["seed"] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colour = 1", "unknown key 'colour'"),
        ("seed = 'x'", "seed cannot be"),
        ("recipe = 'mine'", "recipe must be"),
        ("[", "not valid TOML"),
    ],
)
def test_a_malformed_jobs_file_stops_the_batch(cli, tmp_path, line, message):
    assert (
        message in cli("batch", jobs_file(tmp_path, good="a", bad=f"a {line}"), "-o", tmp_path / "out", code=2).stderr
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("names", [["../up"], ["x", "X"], ["summary.tsv"]])
def test_a_jobs_name_must_be_a_folder_of_its_own(tmp_path, names):
    with pytest.raises(gx.InputError, match="the name"):
        gx.batch(jobs_file(tmp_path, **dict.fromkeys(names, "a")), tmp_path / "out")


def test_a_folder_that_no_batch_wrote_is_left_alone(tmp_path):
    gx.discover(*planted(60, 9)[:2], k=2, null_draws=0).save(tmp_path / "out/one")
    assert list(gx.batch(jobs_file(tmp_path, one="a"), tmp_path / "out")["status"]) == ["failed"]
    assert gx.load(tmp_path / "out/one").k == 2


def test_jobs_on_one_matrix_share_its_reading_and_binning(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "read", mock.Mock(wraps=running.read))
    monkeypatch.setattr(native, "bin_features", mock.Mock(wraps=native.bin_features))
    path = jobs_file(tmp_path, one="a", two="a seed = 1", three="a recipe = 'paper'")
    path.write_text(path.read_text().replace("null_draws = 2", "null_draws = 0"))
    assert list(gx.batch(path, tmp_path / "out")["status"]) == ["done"] * 3
    assert (running.read.call_count, native.bin_features.call_count) == (1, 1)


def test_refits_and_screening_do_not_displace_the_shared_bins(tmp_path, monkeypatch, tune):
    tune(size={"max_refitted_samples": 40, "screened_features": 10})
    monkeypatch.setattr(native, "bin_features", mock.Mock(wraps=native.bin_features))
    assert list(gx.batch(jobs_file(tmp_path, one="a", two="a seed = 1"), tmp_path / "out")["status"]) == ["done"] * 2
    shapes = [call.args[1].shape for call in native.bin_features.call_args_list if len(call.args[1]) > 40]
    assert len(shapes) == len(set(shapes)) == 2  # once for the screened features, and once for them all


def test_a_small_job_is_analysed_while_the_last_is_saved(tmp_path, monkeypatch):
    both_at_work, calls = threading.Barrier(2, timeout=60), Counter()

    def meeting(function, turn):
        def call(*arguments):
            calls[function] += 1
            if calls[function] == turn:
                both_at_work.wait()
            return function(*arguments)

        return call

    monkeypatch.setattr(overlapping, "analyse", meeting(running.analyse, 2))
    monkeypatch.setattr(overlapping, "save", meeting(running.save, 1))
    assert list(gx.batch(jobs_file(tmp_path, one="a", two="b"), tmp_path / "out")["status"]) == ["done"] * 2


def test_the_nulls_arrays_are_sent_once_for_all_its_looks(client, monkeypatch, tune):
    tune(sequential={"looks": (2, 4, 6)}, stability={"rounds": 1})
    sent, send = [], DaskWorkers._send
    monkeypatch.setattr(DaskWorkers, "_send", lambda self, value, *more: sent.append(value) or send(self, value, *more))
    monkeypatch.setattr(null_test, "is_settled", lambda *_: False)
    found = gx.discover(*planted(80, 24)[:2], k=3, trees=10, client=client)
    assert found.summary["null_draws"] == 6
    assert sum(getattr(value[-1], "population", None) is not None for value in sent if isinstance(value, tuple)) == 1


def test_jobs_wait_for_memory(client, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_cluster_memory", lambda client: 300 << 20)
    with distributed.get_task_stream(client) as stream:
        gx.batch(jobs_file(tmp_path, one="a", two="a seed = 1", three="a seed = 2"), tmp_path / "out", client=client)
    runs = [
        part
        for task in stream.data
        if "_run_on" in str(task["key"])
        for part in task["startstops"]
        if part["action"] == "compute"
    ]
    spans = sorted((part["start"], part["stop"]) for part in runs)
    assert len(spans) == 3
    assert all(spans[turn][1] < spans[turn + 1][0] + 0.05 for turn in range(2))


def test_gpus_are_counted_among_those_that_are_visible(monkeypatch):
    made = mock.Mock()
    monkeypatch.setitem(sys.modules, "dask_cuda", mock.Mock(LocalCUDACluster=made))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    gpu = mock.Mock(threads=8, **{"xp.cuda.runtime.getDeviceCount.return_value": 2})
    for asked, names in (("all", ["4", "6"]), ("1", ["6"]), ([1, 0], ["6", "4"])):
        start_cluster(Placement(gpus=asked), gpu)
        assert made.call_args.kwargs["CUDA_VISIBLE_DEVICES"] == names
    with pytest.raises(gx.InputError, match="there is no GPU 2: CUDA sees 2"):
        start_cluster(Placement(gpus="0,2"), gpu)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    path = jobs_file(folder, **{f"job{seed}": f"{'ab'[seed % 2]} seed = {seed}" for seed in range(4)})
    gx.batch(path, folder / "out")
    return path, results(folder / "out")


def test_a_worker_killed_in_mid_job_changes_nothing(client, undisturbed, tmp_path):
    killed = []

    def kill_a_writer():
        wait_until(lambda: list(tmp_path.glob(".job*.partial-*")))
        killed.append(int(next(tmp_path.glob(".job*.partial-*")).name.split("-")[-2]))
        os.kill(killed[0], signal.SIGKILL)

    (killer := threading.Thread(target=kill_a_writer)).start()
    table = gx.batch(undisturbed[0], tmp_path, client=client)
    killer.join()
    assert killed
    assert set(table["status"]) == {"done"}
    assert results(tmp_path) == undisturbed[1]


def test_a_batch_killed_and_rerun_changes_nothing(undisturbed, tmp_path):
    command = [
        sys.executable,
        "-m",
        "gpuxspace",
        "batch",
        undisturbed[0],
        "-o",
        tmp_path,
        "--workers",
        "1",
        "--device",
        "auto",
    ]
    first = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)
    wait_until(lambda: list(tmp_path.glob("job*")))
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    second = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert second.returncode == 0, second.stderr
    assert "skipped" in second.stdout
    assert "done" in second.stdout
    assert results(tmp_path) == undisturbed[1]
