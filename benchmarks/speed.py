"""Time each stage beside its peers, each in a process of its own: python -m benchmarks.speed -o results/speed

A peer that is missing or fails gets a note. If gpuxspace does, the exit is 1.
"""

import argparse
import pickle
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.contenders import CONTENDERS, GPU_PEERS, Inputs, our_treeshap
from benchmarks.measuring import Timing, ceilings, time_apart, write_machine
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select
from gpuxspace.embed.repulsion import MAX_EXACT
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.options import DEFAULT_TREES
from gpuxspace.parameters import DEFAULTS
from gpuxspace.trees.contribs import to_booster
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.forest import Growth
from gpuxspace.trees.shap_plan import plan_trees

DEFAULT_SHAPES = ("tiny", "wide", "paper", "fashion", "narrow", "tall", "sparse", "missing")
WHOLE_RUNS = ("recipe", "default")
DEFAULT_STAGES = tuple(stage for stage in CONTENDERS if stage not in WHOLE_RUNS)

_EXPLAINED = {"treeshap": "forest", "treeshap-boosted": "xgboost", "explain": "xgboost"}


def rows_timed(stage: str, n: int, p: int, nodes: int) -> int:
    """How many cases both sides get, so that the peer needs seconds and not hours."""
    quadratic = {"ward": (4e10, 30_000), "tsne": (2e11, 10_000), "isomap": (1e11, 5_000), "silhouette": (8e11, 30_000)}
    if stage in quadratic:
        operations, most = quadratic[stage]
        return min(n, most, int((operations / p) ** 0.5))
    return min(n, max(256, int(6e8 / nodes))) if stage in _EXPLAINED else n


def fitted(model: str, given: Inputs) -> Ensemble:
    runner = Runner(NativeEngine(select(given.device)), model)
    rows = Rows.ready(runner.device.put(given.values))
    return runner.train(rows, given.subtype > 0, Growth(given.trees), DEFAULTS.boosting).ensemble


def inputs_for(stage: str, data: datasets.Data, device: str, trees: int, sampled: bool) -> Inputs:
    given = Inputs(data.values, data.subtype, data.new_values, device, trees)
    if stage in ("forest", *WHOLE_RUNS):
        return given
    cases, columns, ensemble = np.flatnonzero(data.subtype), np.arange(data.values.shape[1]), None
    if stage in _EXPLAINED:
        whole = fitted(_EXPLAINED[stage], given)
        ensemble = whole.restricted_to(columns := whole.used_features())
    if sampled:
        cases = cases[: rows_timed(stage, len(cases), len(columns), ensemble.starts[-1] if ensemble else 1)]
    values = data.values[cases] if ensemble is None else data.values[np.ix_(cases, columns)]
    if ensemble is None and np.isnan(values).any():
        values = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    return given._replace(values=values, subtype=data.subtype[cases], new_values=values[:0], ensemble=ensemble)


def prepare(stage: str, name: str, path: Path) -> tuple[Any, Any]:
    warnings.simplefilter("ignore")
    with path.open("rb") as file:
        given = pickle.load(file)
    given = given._replace(values=np.load(path.with_suffix(".npy")))
    if given.ensemble and CONTENDERS[stage][name] is not our_treeshap:
        given = given._replace(booster=to_booster(given.ensemble))
    width = slice(None) if given.ensemble else slice(128)
    few = given._replace(values=given.values[:100, width].copy(), subtype=given.subtype[:100], trees=5)
    few = few._replace(values=few.values[:2]) if given.ensemble else few
    return lambda: CONTENDERS[stage][name](few), lambda: CONTENDERS[stage][name](given)


def agreement(stage: str, given: Inputs, data: datasets.Data, result: Any, ours: Any) -> str:
    from sklearn.manifold import trustworthiness
    from sklearn.metrics import adjusted_mutual_info_score, roc_auc_score

    if stage == "forest":
        return f"AUROC {roc_auc_score(data.new_subtype > 0, result):.3f}"
    if stage in WHOLE_RUNS:
        return f"AMI {adjusted_mutual_info_score(given.subtype[given.subtype > 0], result):.3f}"
    if stage == "tsne":
        return f"trustworthiness {trustworthiness(given.values, result):.4f}"
    if result is ours:
        return ""
    if stage == "ward":
        return f"{np.isclose(result[:, 2], ours[:, 2], rtol=1e-8, atol=0).mean():.1%} of heights equal"
    if stage in ("pca", "isomap"):
        return f"differs by {np.abs(np.abs(result) - np.abs(ours)).max() / np.abs(ours).max():.0e} of the range"
    return f"differs by {np.max(np.abs(result - ours)):.0e}"


def floor_seconds(stage: str, given: Inputs, bandwidth: float, rate: float) -> float:
    """The longer of reading the input once and doing the arithmetic of this algorithm at a matrix product's rate."""
    n, p = given.values.shape
    repelling = 750 * 12 if n <= MAX_EXACT[given.device] else 0  # for each pair
    operations = {"pca": 4 * n * p, "tsne": n * n * (p + repelling), "forest": 0}.get(stage, n * n * p)
    moved = 4 * n * p
    if stage == "forest":  # The codes are written once, and each split then fetches cache lines of each candidate.
        nodes = fitted("forest", given).nodes
        moved += n * p + int(p**0.5) * (0.6 * nodes.cover[nodes.left >= 0]).sum(dtype=float)
    if given.ensemble:
        layout = plan_trees(select("cpu"), given.ensemble).plan.trees
        operations, moved = 6 * n * ((layout[:, 1] - layout[:, 0]) @ layout[:, 2]), 2 * moved
    return max(moved / bandwidth, operations / rate)


def race(stage: str, given: Inputs, peer_seconds: float | None) -> Iterator[tuple[str, Timing]]:
    """Ours first. After the first peer, one is stopped as soon as it cannot be the fastest."""
    with tempfile.TemporaryDirectory() as folder:
        path, limit = Path(folder, "inputs.pickle"), peer_seconds or np.inf
        np.save(path.with_suffix(".npy"), given.values)
        path.write_bytes(pickle.dumps(given._replace(values=None)))
        ours, *peers = CONTENDERS[stage]
        yield ours, time_apart(prepare, (stage, ours, path), None)
        for name in (name for name in peers if given.device == "cpu" or name in GPU_PEERS):
            yield name, (timing := time_apart(prepare, (stage, name, path), None if limit == np.inf else limit))
            if not timing.note and stage not in WHOLE_RUNS:
                limit = min(limit, 1.1 * timing.seconds + 0.3)


def compare(
    stage: str, given: Inputs, data: datasets.Data, floor: float, peer_seconds: float | None
) -> Iterator[dict[str, Any]]:
    ours = None
    for name, timing in race(stage, given, peer_seconds):
        ours = ours or timing
        yield {
            "stage": stage,
            "size": " × ".join(f"{count:,}" for count in given.values.shape),
            "trees": DEFAULT_TREES["default"] if stage == "default" else given.trees,
            "contender": name,
            "seconds": timing.seconds,
            "times_ours": timing.seconds / ours.seconds,
            "times_floor": timing.seconds / floor,
            "warm_up_seconds": timing.warm_up,
            "peak_gib": timing.peak_bytes / 2**30,
            "agreement": timing.note or agreement(stage, given, data, timing.result, ours.result),
        }
        if ours.note:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--shapes", nargs="+", default=DEFAULT_SHAPES, choices=datasets.SHAPES)
    parser.add_argument("--stages", nargs="+", default=DEFAULT_STAGES, choices=CONTENDERS)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--all-rows", action="store_true", help="never time on a sample of the cases")
    parser.add_argument("--no-floors", action="store_true", help="do not measure what the machine can do at best")
    parser.add_argument("--peer-seconds", type=float, help="stop a peer after so long")
    options = parser.parse_args()
    bandwidth, rate = (None, None) if options.no_floors else ceilings(select(options.device))
    write_machine(options.output, options.device, bytes_a_second=bandwidth, operations_a_second=rate)
    rows = []
    for shape in options.shapes:
        data = datasets.make(shape)
        for stage in options.stages:
            trees = 10 if shape == "tall" and _EXPLAINED.get(stage) != "xgboost" else 100
            given = inputs_for(stage, data, options.device, trees, not options.all_rows)
            floor = floor_seconds(stage, given, bandwidth, rate) if rate and stage not in WHOLE_RUNS else np.nan
            for row in compare(stage, given, data, floor, options.peer_seconds):
                rows.append({"shape": shape, **row})
                line = "{shape:8}{stage:17}{size:16}{contender:21}{seconds:9.4f} s{times_ours:7.1f}×  {agreement}"
                print(line.format_map(rows[-1]), flush=True)
                pd.DataFrame(rows).to_csv(options.output / "speed.tsv", sep="\t", index=False, float_format="%.4g")
    if failed := [row["stage"] for row in rows if row["contender"] == "gpuxspace" and np.isnan(row["seconds"])]:
        sys.exit(f"gpuxspace did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
