"""The command that is run first on a new GPU. Its CPU form shares all the code that reports a failure."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks import acceptance

ABSENT = "xgboost zarr anndata dask distributed psutil pyarrow matplotlib jinja2 typer rich shap statsmodels pytest"
ABSENT += " xopen pydantic"
HIDE = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {} else find(name, *rest)
"""


def accept(folder, startup, *options):
    (folder / "sitecustomize.py").write_text(startup)  # Each subprocess runs it too.
    command = [sys.executable, "-m", "benchmarks.acceptance", "-o", folder, "--device", "cpu", *options]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    return done, pd.read_csv(folder / "steps.tsv", sep="\t")["outcome"].tolist()


def test_our_side_needs_few_packages_and_a_missing_peer_is_named(tmp_path):
    done, outcomes = accept(tmp_path, HIDE.format(ABSENT.split()))
    assert (done.returncode, outcomes) == (0, ["passed"] * 3), done.stdout
    timings = pd.concat(pd.read_csv(path, sep="\t") for path in tmp_path.glob("*/speed.tsv"))
    timings = timings.set_index(["contender", "stage"])
    assert set(timings.loc["gpuxspace"].query("seconds > 0").index) == {"recipe", "treeshap", "default", "forest"}
    assert timings.loc[("pred_contribs", "treeshap"), "agreement"] == "skipped: xgboost is not installed"


def test_a_failure_on_our_side_is_fatal(tmp_path):
    broken = "import sys; sys.modules['gpuxspace.api.analyses'] = None"
    done, outcomes = accept(tmp_path, broken, "--only", "default")
    assert (done.returncode, outcomes) == (1, ["failed"])
    assert "gpuxspace did not finish: default" in done.stdout


def test_the_limits_fit_ten_minutes_and_the_headline_comes_in_two(tmp_path):
    steps = acceptance.steps("cuda", "paper", tmp_path)
    assert sum(step.seconds for step in steps) < 600
    assert (steps[0].name, steps[0].seconds) == ("recipe and treeshap", 120)
    stalled = acceptance.Step("stalled", 0, [sys.executable, "-c", "import time; time.sleep(60)"])
    assert acceptance.run(stalled, tmp_path / "log", 0.1) == "out of time"
