import gzip
import json
import os
import signal
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import gpuxspace as gx
from gpuxspace.api import result
from gpuxspace.device.devices import gpu_fault
from gpuxspace.store import folders
from tests.cohorts import write_cohort

LABELS = ["--label", "status", "--case", "tumour"]
QUICK = [*LABELS, "-k", 3, "--null-draws", 0]
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=200
    )


def test_help_imports_nothing_heavy():
    done = python(
        "import sys, gpuxspace.cli.app as a\ntry: a.main()\n"
        "finally: print({'numpy', 'pandas', 'numba'} & set(sys.modules))",
        "--help",
    )
    assert "discover" in done.stdout
    assert done.stdout.endswith("set()\n")


def test_simulate_then_discover(cli, tmp_path):
    cli("simulate", "-o", tmp_path / "sim", "--n-samples", 200, "--n-features", 300, "--subtypes", 2)
    files = [
        tmp_path / "sim/matrix.tsv.gz",
        "--samples",
        tmp_path / "sim/samples.csv",
        "--label",
        "status",
        "--case",
        "case",
    ]
    done = cli("discover", *files, "-k", "2-4", "--null-draws", 19, "--trees", 100, "-o", tmp_path / "run")
    assert done.stdout.startswith("2 subtypes are supported")
    assert "Running on" in done.stderr
    calls, sheet = pd.read_csv(tmp_path / "run/subtypes.tsv", sep="\t"), pd.read_csv(tmp_path / "sim/samples.csv")
    assert list(calls.columns) == ["sample_id", "subtype", "confidence", "p_case"]
    assert (
        adjusted_mutual_info_score(sheet.set_index("sample_id").loc[calls["sample_id"], "subtype"], calls["subtype"])
        > 0.95
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["verdict"], summary["k"], summary["p_value"], summary["settings"]["k"]) == (
        "supported",
        2,
        0.05,
        [2, 3, 4],
    )
    assert {"read", "forest", "treeshap", "clustering", "report"} <= set(summary["seconds"])
    np.testing.assert_allclose(gx.read(files[0]).values, gx.simulate(200, 300, 2).values, atol=6e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--label", "stat", "--case", "x"], "no column 'stat'; the columns are 'sample_id', 'status', 'subtype'"),
        (["--label", "status", "--case", "cancer"], "the labels are 'normal', 'tumour'"),
        (["--label", "status"], "with --case"),
        ([*LABELS, "--case", "normal"], "one class only"),
        ([*LABELS, "--control", "Tumour"], "both case and control"),
        ([*LABELS, "-k", 500], "above the number of cases"),
        ([*LABELS, "-k", "many"], "k must be"),
        ([*LABELS, "--trees", 0], "trees must be"),
        ([*LABELS, "--linkage", "single"], "--recipe paper"),
        ([*LABELS, "--samples", "nowhere.csv"], "nowhere.csv: no such file"),
        ([*LABELS, "--survival", "status,subtype"], "must hold numbers"),
        ([*LABELS, "--gene-sets", __file__], "not a GMT file"),
        ([*LABELS, "--workers", 2, "--scheduler", "x"], "only one of"),
        pytest.param(
            [*LABELS, "--device", "cuda"],
            "no GPU works here",
            marks=pytest.mark.skipif(not gpu_fault(), reason="has a GPU"),
        ),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(cli, tmp_path, arguments, message):
    done = cli("discover", *write_cohort(tmp_path), *arguments, "-o", tmp_path / "new/run", code=2)
    assert done.stderr.splitlines()[-1].startswith("error: ")
    assert message in done.stderr.splitlines()[-1]
    assert not done.stdout
    assert not (tmp_path / "new").exists()


def test_check_says_what_was_understood(cli, tmp_path):
    printed = cli("check", *write_cohort(tmp_path), "--label", "subtype", "--case", "A", "--control", "healthy").stdout
    for fact in (
        "120 samples × 40 features",
        "samples are in columns",
        "transform: none",
        "(neither case nor control)",
        "MiB for a",
    ):
        assert fact in printed
    assert "40 features" in cli("check", tmp_path / "matrix.tsv", "--samples-in", "columns").stdout


def test_output_is_utf_8_in_any_locale(tmp_path):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "gpuxspace", "check", *write_cohort(tmp_path)]
    assert "120 samples × 40" in subprocess.run(command, env=environment, capture_output=True).stdout.decode()


def test_a_converted_store_opens_lazily_and_gives_the_same_result(cli, tmp_path):
    files, store = write_cohort(tmp_path), tmp_path / "c.zarr"
    cli("convert", *files, "-o", store)
    assert hasattr(gx.read(store).values, "chunks")
    np.testing.assert_array_equal(anndata.read_zarr(store).X, gx.read(files[0], files[2]).values)
    lazy, direct = (
        gx.discover(data, samples=sheet, label="status", case="tumour", k=3, null_draws=0)
        for data, sheet in ((store, None), (files[0], files[2]))
    )
    pd.testing.assert_frame_equal(lazy.subtypes(), direct.subtypes())
    cli("convert", *files, "-o", tmp_path, "--overwrite", code=2)
    next(path for path in (store / "X").rglob("0*") if path.is_file()).unlink()
    assert "damaged" in cli("check", store, code=2).stderr


def test_nothing_is_overwritten_unasked_and_the_users_files_stay(cli, tmp_path):
    command = ["discover", *write_cohort(tmp_path), *QUICK, "-o", tmp_path / "run"]
    cli(*command)
    (tmp_path / "run/notes.txt").write_text("mine")
    assert "--overwrite" in cli(*command, "-k", 2, code=2).stderr
    assert gx.load(tmp_path / "run").k == 3
    cli(*command, "-k", 2, "--overwrite")
    assert gx.load(tmp_path / "run").k == 2
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert not list(tmp_path.rglob(".*partial*"))


@pytest.mark.parametrize(("fault", "code"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt(), 130)])
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_run(cli, tmp_path, monkeypatch, fault, code):
    command = ["discover", *write_cohort(tmp_path), *QUICK, "-o", tmp_path / "run", "--overwrite"]
    cli(*command)

    def fail(*arguments):
        raise fault

    monkeypatch.setattr(result, "write_json", fail)
    cli(*command, "-k", 2, code=code)
    assert gx.load(tmp_path / "run").k == 3
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["matrix.tsv", "run", "samples.csv"]


@linux
def test_a_kill_leaves_no_folder_and_the_next_run_clears_up(tmp_path):
    code = "import os, sys, gpuxspace.store.folders as f\n"
    code += "with f.new_folder(sys.argv[1], False, f.Output(('a',))) as d: (d / 'a').touch(); os.kill(os.getpid(), 9)"
    assert python(code, tmp_path / "run").returncode == -signal.SIGKILL
    assert [entry.name[:12] for entry in tmp_path.iterdir()] == [".run.partial"]
    with folders.new_folder(tmp_path / "run", False, folders.Output(("a",))):
        pass
    assert [entry.name for entry in tmp_path.iterdir()] == ["run"]


CAPPED = """
import resource, sys
from gpuxspace.cli.app import main
import gpuxspace.api.inspection, gpuxspace.api.analyses, psutil
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (3 << 30),) * 2)
main()
"""


@linux
@pytest.mark.parametrize(
    ("piece", "message"),
    [
        (b"1,", "a line of more than"),
        (b"g" + b",0" * 50 + b"\n", "expands more than"),
        (b"\n", "no table"),
        (b"\0", "a line of more than"),
    ],
    ids=["endless line", "endless rows", "blank lines", "zeros"],
)
def test_a_gzip_bomb_is_refused_under_a_memory_cap(tmp_path, piece, message):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(piece * ((16 << 20) // len(piece))) * 600)
    done = python(CAPPED, "check", tmp_path / "bomb.gz", "--samples-in", "rows")
    assert done.returncode == 2
    assert message in done.stderr


def test_a_job_that_cannot_fit_is_refused_with_the_figures(monkeypatch):
    monkeypatch.setattr("gpuxspace.device.devices.host_memory", lambda: 100 << 20)
    with pytest.raises(gx.InputError, match=r"needs about \d+ MiB of memory, but only 100 MiB is free"):
        gx.discover(np.eye(20), np.arange(20) % 2, device="cpu")


def test_a_terminal_shows_a_bar_while_a_file_is_read(tmp_path):
    code = "import sys, gpuxspace.cli.app as a\nsys.stderr.isatty = lambda: True\na.main()"
    done = python(f"import os; os.environ['TERM'] = 'xterm'\n{code}", "check", *write_cohort(tmp_path))
    assert "Reading matrix.tsv" in done.stderr
    assert "100%" in done.stderr


FORK = """
import multiprocessing, numpy, gpuxspace
def total(_): return gpuxspace.ward(numpy.random.default_rng(0).random((3000, 5)), device="cpu", threads=2).sum()
expected = total(0)
with multiprocessing.get_context("fork").Pool(1) as pool: print(pool.map(total, [0]) == [expected])
"""


@linux
def test_runs_after_a_fork():
    assert python(FORK).stdout == "True\n"
