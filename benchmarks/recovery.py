"""How well each part of the default recipe recovers known classes: python -m benchmarks.recovery -o results/recovery

Classes of labelled data sets are hidden among the cases at random, and sought with their true number. The parts
are taken from one fit, which has neither a consensus nor islands. ConsensusClusterPlus needs R.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets as bundled
from sklearn.metrics import adjusted_mutual_info_score

import gpuxspace as gx
from benchmarks import datasets, peers
from gpuxspace.cluster.hierarchy import cut
from gpuxspace.cluster.kmeans import k_means
from gpuxspace.cluster.mixture import fit_mixture
from gpuxspace.cluster.smoothing import smoothed
from gpuxspace.cohort.moments import imputed
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select
from gpuxspace.parameters import DEFAULTS
from gpuxspace.recipes.views import columns_of

CPU = select("cpu")
_MIN_CLASS, _SPLITS = 15, 6
_RESAMPLES = 100  # of ConsensusClusterPlus


class Task(NamedTuple):
    family: str
    source: str
    values: np.ndarray
    classes: np.ndarray  # -1 for a control


def splits(source: str, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Iterator[Task]:
    """Two to four classes are the cases, in samples of 300 to 1,600."""
    codes = pd.factorize(labels)[0]
    large = np.flatnonzero(np.bincount(codes[codes >= 0]) >= _MIN_CLASS)
    for _ in range(min(_SPLITS, len(large))):
        cases = rng.choice(large, min(rng.integers(2, 5), len(large) - 1), replace=False)
        rows = np.sort(rng.permutation(np.flatnonzero(codes >= 0))[: rng.choice([300, 800, 1600])])
        yield Task("real", source, values[rows], np.where(np.isin(codes[rows], cases), codes[rows], -1))


def tasks(folders: list[Path], seed: int) -> Iterator[Task]:
    rng = np.random.default_rng(seed)
    for turn in range(4):
        values, classes = datasets.hypercube(seed + turn)
        yield Task("simulated", "hypercube", values, np.where(classes < 3, classes, -1))
        cohort = gx.simulate(500, 2000, 2 + turn, seed=seed + turn)
        classes = pd.factorize(cohort.samples["subtype"].replace("control", None))[0]
        yield Task("simulated", "tissues", cohort.values, classes)
        shared = np.outer(classes >= 0, rng.random(2000) < 0.05)
        yield Task("simulated", "shared signal", cohort.values + 3 * shared.astype(np.float32), classes)
    for load in (bundled.load_digits, bundled.load_wine, bundled.load_iris):
        yield from splits(load.__name__.removeprefix("load_"), *load(return_X_y=True), rng)
    yield from splits("fashion", *datasets.fashion_mnist(), rng)
    for folder in folders:
        cohort = gx.read(folder / "matrix.tsv.gz", folder / "samples.csv")
        values = Rows.of_array(cohort.values).with_transform("auto").values(CPU)
        yield from splits(folder.name, values, cohort.column("subtype").to_numpy(object), rng)


def clusterings(task: Task) -> dict[str, np.ndarray]:
    is_case, k = task.classes >= 0, len(set(task.classes)) - 1
    options = {"k": k, "transform": "none", "device": "cpu"}
    found = gx.discover(task.values, is_case, null_draws=0, **options)
    cases = imputed(CPU, task.values[is_case].astype(np.float32))
    points = found._results.coordinates.astype(np.float64)
    views = columns_of(found._results.model.assays[0].encoder.views)
    tuning = DEFAULTS.clustering

    def clustered(points: np.ndarray, *, smooth: bool = True, mixture: bool = True) -> np.ndarray:
        labels, _ = k_means(CPU, smoothed(CPU, points, tuning) if smooth else points, k, 0, tuning)
        return fit_mixture(points, labels, k, tuning).classify(CPU, points)[0] if mixture else labels

    return {
        "default": gx.discover(task.values, is_case, **options).labels,
        "no null draws": found.labels,
        "one fit": clustered(points),
        **{f"without the {name}": clustered(np.delete(points, columns, axis=1)) for name, columns in views.items()},
        "without smoothing": clustered(points, smooth=False),
        "without the mixture": clustered(points, mixture=False),
        "paper's recipe": gx.discover(task.values, is_case, recipe="paper", null_draws=0, **options).labels,
        "Ward": cut(gx.ward(cases, device="cpu"), k),
        "k-means": peers.k_means(cases, k),
        "ConsensusClusterPlus": peers.consensus_cluster_plus(cases, k, _RESAMPLES),
    }


def task_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument(
        "--cohorts", nargs="*", type=Path, default=[], help="folders with matrix.tsv.gz, and samples.csv with a subtype"
    )
    parser.add_argument("--seed", type=int, default=100)
    return parser.parse_args()


def compare(clusterings: Callable[[Task], dict[str, np.ndarray]], description: str | None) -> None:
    options, rows = task_options(description), []
    for task in tasks(options.cohorts, options.seed):
        truth = task.classes[task.classes >= 0]
        scores = {name: adjusted_mutual_info_score(truth, labels) for name, labels in clusterings(task).items()}
        rows.append({"family": task.family, "source": task.source, "cases": len(truth), **scores})
    table = pd.DataFrame(rows)
    options.output.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output / "recovery.tsv", sep="\t", index=False, float_format="%.3f")
    real = table[table["family"] == "real"]
    groups = {"simulated": table[table["family"] == "simulated"], "real": real}
    if "Ward" in real:
        groups["real and plain"] = real[real["Ward"] > 0.5]
    means = {f"{name} ({len(group)})": group.iloc[:, 3:].mean() for name, group in groups.items()}
    print(pd.DataFrame(means).round(3).to_string())


if __name__ == "__main__":
    compare(clusterings, __doc__)
