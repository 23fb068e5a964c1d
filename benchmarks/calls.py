"""Whom a model calls, and how well: python -m benchmarks.calls -o results/calls

In each of the recovery tasks, a quarter of the samples are held out. Their calls are compared with their subtypes in a
run on everyone.
"""

import logging
import multiprocessing

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import gpuxspace as gx
from benchmarks.recovery import Task, task_options, tasks

_CONFIDENCES = (0, 0.7, 0.8, 0.85, 0.95, 0.99, 1)
_TRAINING_CASES = (0, 100, 300, np.inf)
_MANY_FEATURES = 100


def calls_of(found: gx.Discovery, values: np.ndarray) -> pd.DataFrame:
    try:
        return found.assign(values, threads=1, device="cpu")
    except gx.InputError:  # The whole matrix is out of range.
        return pd.DataFrame({"subtype": ["unassigned"] * len(values)})


def trial(task: Task) -> pd.DataFrame:
    logging.disable(logging.WARNING)
    is_case, rng = task.classes >= 0, np.random.default_rng(0)
    options = {"k": len(set(task.classes)) - 1, "transform": "none", "threads": 1, "device": "cpu"}
    consensus = np.full(len(is_case), -1)
    consensus[is_case] = gx.discover(task.values, is_case, **options).labels
    held = rng.permutation(len(is_case)) % 4 == 0
    found = gx.discover(task.values[~held], is_case[~held], **options)
    overlap = pd.crosstab(found.labels, consensus[is_case & ~held])
    ours, theirs = linear_sum_assignment(overlap, maximize=True)

    cases = task.values[held & is_case]
    calls = calls_of(found, cases)
    names = dict(zip(overlap.index[ours], overlap.columns[theirs], strict=True))
    kinds = {
        "cases": calls.assign(agrees=calls["subtype"].map(names) == consensus[held & is_case]),
        "controls": calls_of(found, task.values[held & ~is_case]),
        "shuffled names": calls_of(found, rng.permutation(cases, axis=1)),
        "noise": calls_of(found, rng.permuted(cases, axis=0)),
    }
    about = {"source": task.source, "features": cases.shape[1], "training_cases": len(found.labels)}
    return pd.concat(each.assign(kind=kind, **about) for kind, each in kinds.items())


def main() -> None:
    options = task_options(__doc__)
    with multiprocessing.get_context("spawn").Pool() as pool:
        real = (task for task in tasks(options.cohorts, options.seed) if task.family == "real")
        table = pd.concat(pool.imap(trial, real), ignore_index=True)
    options.output.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output / "calls.tsv", sep="\t", index=False)
    table["called"] = table["subtype"] != "unassigned"
    for by in (pd.cut(table["training_cases"], _TRAINING_CASES), table["features"] >= _MANY_FEATURES):
        print(table.groupby([by, "kind"], observed=True)["called"].mean().unstack().round(3).to_string())
    called = table[table["called"] & (table["kind"] == "cases")]
    bands = pd.cut(called["confidence"], _CONFIDENCES)
    print(called.groupby(bands, observed=True)["agrees"].agg(["mean", "size"]).to_string())


if __name__ == "__main__":
    main()
