"""Whole jobs as users run them, start-up included: python -m benchmarks.whole -o results/whole"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gpuxspace as gx
from benchmarks.measuring import peak_memory, write_machine
from benchmarks.scaling import apart, write_cohort

SCRIPT = """
import sys, pandas, shap
from sklearn.cluster import AgglomerativeClustering
from sklearn.ensemble import RandomForestClassifier
values = pandas.read_csv(sys.argv[1], sep="\\t", index_col=0)
is_case = (pandas.read_csv(sys.argv[2], index_col=0).loc[values.index, "status"] == "case").to_numpy()
forest = RandomForestClassifier(class_weight="balanced", n_jobs=-1).fit(values, is_case)
print(AgglomerativeClustering(3).fit_predict(shap.TreeExplainer(forest).shap_values(values[is_case])[..., 1]))
"""
OURS = """
import sys, gpuxspace
cohort = gpuxspace.read(sys.argv[1], sys.argv[2])
print(gpuxspace.discover(cohort, label="status", case="case", k=3, recipe="paper", null_draws=0).labels)
"""


def run(*arguments: object, repeats: int = 1, **environment: str) -> dict[str, float]:
    command, seconds, mine = [sys.executable, *map(str, arguments)], [], 0
    for _ in range(repeats):
        with peak_memory() as idle:
            pass
        start, mine = time.perf_counter(), idle["host"]
        with peak_memory() as peak:
            subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        seconds.append(time.perf_counter() - start)
    return {"seconds": float(np.median(seconds)), "peak_gib": (peak["host"] - mine) / 2**30}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--shape", nargs=2, type=int, default=(8_500, 60_498), help="of the large cohort")
    parser.add_argument("--device", default="cpu")
    options, rows = parser.parse_args(), {}
    write_machine(options.output, options.device)
    tool, where = ("-m", "gpuxspace"), ("--device", options.device, "--overwrite")
    labels, quick = ("--label", "status", "--case", "case"), ("-k", 3, "--null-draws", 0)

    def record(name: str, result: dict[str, float]) -> None:
        rows[name] = result
        print(f"{name:50}{result['seconds']:8.2f} s{result['peak_gib']:7.2f} GiB", flush=True)
        pd.DataFrame(rows).T.to_csv(options.output / "whole.tsv", sep="\t", index_label="job", float_format="%.3g")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out, store, files = (
            ("-o", folder / "run", *where),
            folder / "large.zarr",
            (folder / "matrix.tsv.gz", folder / "samples.csv"),
        )
        run(*tool, "simulate", "-o", folder, "--n-samples", 100, "--n-features", 30)
        tiny = (*tool, "discover", files[0], "--samples", files[1], *labels, *quick, "--recipe", "paper", *out)
        record("--help", run(*tool, "--help", repeats=5))
        record("tiny, first run", run(*tiny, NUMBA_CACHE_DIR=str(folder / "empty")))
        record("tiny, a script on scikit-learn + shap", run("-c", SCRIPT, *files, repeats=5))
        record("tiny, a script on gpuxspace", run("-c", OURS, *files, repeats=5))
        record("tiny, the command with its report", run(*tiny, repeats=5))
        record("demo", run(*tool, "demo", "-o", folder / "demo", *where, repeats=3))

        apart(write_cohort, *options.shape, store)
        record(
            "large, paper's recipe, k given", run(*tool, "discover", store, *labels, *quick, "--recipe", "paper", *out)
        )
        record(
            "large, xgboost, k given",
            run(*tool, "discover", store, *labels, *quick, "--recipe", "paper", "--model", "xgboost", *out),
        )
        record("large, default recipe, k given", run(*tool, "discover", store, *labels, *quick, *out))
        record(
            "  of which the report",
            {"seconds": json.loads((folder / "run/summary.json").read_text())["seconds"]["report"], "peak_gib": np.nan},
        )
        cohort = gx.read(store)
        pd.DataFrame({"patient": cohort.values[0]}, cohort.feature_names).to_csv(folder / "one.tsv", sep="\t")
        record(
            "large, assign one patient",
            run(*tool, "assign", folder / "run", folder / "one.tsv", "-o", folder / "calls.tsv", *where, repeats=3),
        )
        classes = [part for subtype in range(1, 4) for part in ("--case", f"subtype{subtype}")]
        record(
            "large, evaluate",
            run(*tool, "evaluate", store, "--label", "subtype", *classes, "-o", folder / "table", *where),
        )
        record("large, every default: 39 null draws, 20 refits", run(*tool, "discover", store, *labels, *out))


if __name__ == "__main__":
    main()
