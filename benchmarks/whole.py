"""Whole jobs as users run them, start-up included: python -m benchmarks.whole -o results/whole"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import gpuxspace as gx
from benchmarks import datasets
from benchmarks.measuring import apart, run_python, write_machine
from benchmarks.scaling import write_cohort
from gpuxspace.store.exports import write_zarr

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
ON_A_STORE = """
import sys, gpuxspace
gpuxspace.discover(sys.argv[1], label="status", case="case", k=3, null_draws=0, device=sys.argv[2])
"""
TOOL = ("-m", "gpuxspace")
LABELS = ("--label", "status", "--case", "case")
QUICK = (*LABELS, "-k", 3, "--null-draws", 0)

Results = Iterator[tuple[str, dict[str, float]]]


def tiny(folder: Path, options: argparse.Namespace) -> Results:
    files, where = (folder / "matrix.tsv.gz", folder / "samples.csv"), ("--device", options.device, "--overwrite")
    run_python(*TOOL, "simulate", "-o", folder, "--n-samples", 100, "--n-features", 30)
    command = (*TOOL, "discover", files[0], "--samples", files[1], *QUICK, "--recipe", "paper", "-o", folder / "run")
    yield "--help", run_python(*TOOL, "--help", repeats=5)
    yield "tiny, first run", run_python(*command, *where, NUMBA_CACHE_DIR=str(folder / "empty"))
    yield "tiny, a script on scikit-learn + shap", run_python("-c", SCRIPT, *files, repeats=5)
    yield "tiny, a script on gpuxspace", run_python("-c", OURS, *files, repeats=5)
    yield "tiny, the command with its report", run_python(*command, *where, repeats=5)
    yield "demo", run_python(*TOOL, "demo", "-o", folder / "demo", *where, repeats=3)


def write_shape(shape: str, store: Path) -> None:
    data = datasets.make(shape)
    cohort = gx.read(data.values)
    cohort.samples["status"] = np.where(data.subtype > 0, "case", "control")
    write_zarr(cohort, store, True)


def shapes(folder: Path, options: argparse.Namespace) -> Results:
    """The default recipe on each of the stage table's shapes but the paper's."""
    store, out = folder / "cohort.zarr", ("-o", folder / "run", "--device", options.device, "--overwrite")
    for shape in ("wide", "fashion", "narrow", "tall", "sparse", "missing"):
        apart(write_shape, shape, store)
        yield f"{shape}, a script", run_python("-c", ON_A_STORE, store, options.device)
        yield f"{shape}, the command with its report", run_python(*TOOL, "discover", store, *QUICK, *out)


def large(folder: Path, options: argparse.Namespace) -> Results:
    store, run, where = folder / "cohort.zarr", folder / "run", ("--device", options.device, "--overwrite")
    apart(write_cohort, *options.shape, store)
    discover = (*TOOL, "discover", store, "-o", run, *where)
    yield "large, paper's recipe, k given", run_python(*discover, *QUICK, "--recipe", "paper")
    yield "large, xgboost, k given", run_python(*discover, *QUICK, "--recipe", "paper", "--model", "xgboost")
    yield "large, default recipe, k given", run_python(*discover, *QUICK)
    yield "  of which the report", {"seconds": gx.load(run).summary["seconds"]["report"], "peak_gib": np.nan}
    print(f"The page has {(run / 'report.html').stat().st_size / 1e6:.1f} MB")
    cohort, calls = gx.read(store), ("-o", folder / "calls.tsv", *where)
    pd.DataFrame({"patient": cohort.values[0]}, cohort.feature_names).to_csv(folder / "one.tsv", sep="\t")
    yield "large, assign one patient", run_python(*TOOL, "assign", run, folder / "one.tsv", *calls, repeats=3)
    yield "large, assign everyone", run_python(*TOOL, "assign", run, store, *calls)
    classes = ("--label", "subtype", *(part for number in "123" for part in ("--case", f"subtype{number}")))
    yield "large, evaluate", run_python(*TOOL, "evaluate", store, *classes, "-o", folder / "table", *where)
    yield "large, every default", run_python(*discover, *LABELS)


def main() -> None:
    parts = {part.__name__: part for part in (tiny, shapes, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--shape", nargs=2, type=int, default=(8_500, 60_498), help="of the large cohort")
    parser.add_argument("--device", default="cpu")
    options, rows = parser.parse_args(), {}
    write_machine(options.output, options.device)
    for part in options.only:
        with tempfile.TemporaryDirectory() as folder:
            for name, result in parts[part](Path(folder), options):
                rows[name] = result
                print(f"{name:50}{result['seconds']:8.2f} s{result['peak_gib']:7.2f} GiB", flush=True)
        pd.DataFrame(rows).T.to_csv(options.output / "whole.tsv", sep="\t", index_label="job", float_format="%.3g")


if __name__ == "__main__":
    main()
