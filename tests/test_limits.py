"""Memory, cores and the cache of kernels."""

import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import pytest

import gpuxspace as gx
from gpuxspace.caching import cached_property
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device import memory, threads
from gpuxspace.device.devices import Device, select
from gpuxspace.options import Settings
from gpuxspace.parallel import workers
from gpuxspace.pipeline import memory as budget
from tests.cohorts import planted


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1000, 100), {"k": 60}),
        ((1000, 100), {"k": "20-30"}),
        ((200, 20_000), {"k": 3}),
        ((200, 20_000), {"k": 3, "recipe": "paper"}),
        ((2000, 2000), {"k": 3, "transform": "log2"}),
        ((2000, 2000), {"k": 3, "recipe": "paper"}),
        ((30_000, 40), {"k": 3}),
        ((400, 4000), {"k": 2, "null_draws": 1}),
    ],
    ids=str,
)
def test_the_estimate_covers_the_measured_peak(shape, options, tune, monkeypatch):
    tune(stability={"rounds": 1})
    monkeypatch.setattr(budget, "_OVERHEAD", 0)
    values, is_case, _ = planted(*shape)
    values, options = values + 20, {"null_draws": 0, "trees": 10} | options
    gx.discover(values, is_case, device="cpu", **options)  # Compiling is overhead.
    tracemalloc.start()
    try:
        gx.discover(values, is_case, device="cpu", threads=1, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    settings = Settings(**options)
    samples = CaseControl(Rows.of_array(values).with_transform(settings.transform), is_case)
    assert peak < budget.memory_needed(Device(1), samples, settings) < 4 * peak


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize(
    ("line", "mount", "limit", "used"),
    [
        ("4:cpu,cpuacct:/other\n7:memory:/slurm/job_1/step_0", "memory", "memory.limit_in_bytes", "total_rss"),
        ("0::/slurm/job_1/step_0", "", "memory.max", "anon"),
    ],
)
def test_a_jobs_memory_limit_is_found_above_its_own_cgroup(tmp_path, monkeypatch, line, mount, limit, used):
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    (step := tmp_path / "sys/fs/cgroup" / mount / "slurm/job_1/step_0").mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(line + "\n")
    (step / limit).write_text("9223372036854771712" if mount else "max")
    (step.parent / limit).write_text("5000")
    (step.parent / "memory.stat").write_text(f"cache 3000\n{used} 1000\n")
    assert memory.host_memory() == 4000


def test_a_cpu_quota_bounds_the_threads(monkeypatch):
    monkeypatch.setattr(threads, "_cores", threads._cores.__wrapped__)
    monkeypatch.setattr(joblib.externals.loky.backend.context, "_cpu_count_cgroup", lambda count: 1)
    assert select("cpu").threads == 1


@pytest.mark.parametrize(("slots", "each"), [(1, 4), (2, 2), (4, 1), (8, 1)])
def test_a_workers_tasks_share_its_cores(monkeypatch, slots, each):
    worker = SimpleNamespace(state=SimpleNamespace(total_resources={"cores": 4}, nthreads=slots))
    monkeypatch.setattr("distributed.get_worker", lambda: worker)
    assert workers.worker_device("cpu").threads == each


def test_a_damaged_cache_is_compiled_again(tmp_path):
    def probe():
        code = "from gpuxspace.device import devices, probe; probe.exercise(devices.Device(1))"
        done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
        assert done.returncode == 0

    probe()
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(b"")
        probe()
        assert file.stat().st_size


def test_one_objects_cached_property_does_not_wait_for_anothers():
    class Meeting:
        both_inside = threading.Barrier(2, timeout=10)

        @cached_property
        def place(self):
            return self.both_inside.wait()

    meetings = [Meeting(), Meeting()]
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda each: each.place, meetings)) == sorted(each.place for each in meetings) == [0, 1]
