"""How often subtypes are invented, and their number right: python -m benchmarks.calibration -o results/calibration"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np
import pandas as pd

import gpuxspace as gx
from benchmarks import datasets

KINDS = (
    *("heavy tails", "heavy-tailed samples", "raw counts", "ordinal scores", "few cases", "two outliers"),
    *("missing values", "detection limit", "replicates", "tissues", "real images"),
)
_MIXED = ("tissues", "real images")  # Their cases do form groups, and only controls show that these are no subtypes.
_FEATURES, _MARKERS = 500, 25


def cohort(kind: str, k: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Values, cases and groups. Five factors run through everyone, and each subtype shifts its own markers."""
    rng, small = np.random.default_rng([seed, k, KINDS.index(kind)]), kind in ("few cases", "replicates")
    n = max(2, k) * (36 if small else 120)
    noise = rng.standard_t(3, (n, _FEATURES)) / 1.3 if kind == "heavy tails" else rng.standard_normal((n, _FEATURES))
    values = noise + 0.25 * rng.standard_normal((n, 5)) @ rng.standard_normal((5, _FEATURES))
    if kind == "real images":
        pixels = datasets.fashion_mnist()[0]
        values = datasets.standardised(pixels[rng.choice(len(pixels), n, replace=False)].astype(float))
        values = values[:, rng.choice(values.shape[1], _FEATURES, replace=False)]
    if kind == "heavy-tailed samples":
        values /= np.sqrt(rng.chisquare(3, (n, 1)) / 3)
    is_case, subtype = np.arange(n) % 2 == 0, np.arange(n) // 2 % k
    shifts = np.repeat(np.eye(k, _FEATURES // _MARKERS), _MARKERS, axis=1) * rng.choice([-1, 1], _FEATURES)
    values[is_case] += (2 if small else 1.5 if k > 1 else 1) * shifts[subtype[is_case]]
    groups = np.arange(n).repeat(4) if kind == "replicates" else None
    match kind:
        case "raw counts":
            values = rng.poisson(np.exp(0.7 * values + rng.normal(3, 2, _FEATURES) + rng.normal(0, 0.4, (n, 1))))
        case "ordinal scores":
            values = np.digitize(values, [-0.5, 0.5, 1.5])
        case "two outliers":
            values[[0, 2]] += 6 * rng.standard_normal((2, _FEATURES))
        case "missing values":
            values[rng.random(values.shape) < 0.3] = np.nan
        case "detection limit":
            values[values < -0.7] = np.nan
        case "replicates":
            values, is_case = values[groups] + 0.4 * rng.standard_normal((4 * n, _FEATURES)), is_case[groups]
        case "tissues":
            profiles = 1.2 * rng.standard_normal((4, _FEATURES)) * (rng.random((4, _FEATURES)) < 0.2)
            values += profiles[rng.integers(4, size=n)]
    return values, is_case, groups


def as_assays(values: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Three, of unequal width. A third of the samples lack the second, and a tenth the third."""
    rng = np.random.default_rng(seed)
    parts = np.split(values[:, rng.permutation(_FEATURES)].astype(np.float32), [300, 440], axis=1)
    for part, lacking in zip(parts, (0, 1 / 3, 0.1), strict=True):
        part[rng.random(len(part)) < lacking] = np.nan
    return dict(zip("abc", parts, strict=True))


def trial(kind: str, k: int, seed: int, no_controls: bool, assays: bool) -> dict[str, object]:
    values, is_case, groups = cohort(kind, k, seed)
    values = as_assays(values, seed) if assays else values
    found = gx.discover(values, is_case, no_controls=no_controls, group=groups, device="cpu", threads=1)
    told = {name: found.summary[name] for name in ("k", "p_value", "p_value_from", "null_draws", "verdict")}
    return {"kind": kind, "true_k": k, "seed": seed, **told}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--nulls", type=int, default=20, help="cohorts of each kind without subtypes")
    parser.add_argument("--repeats", type=int, default=1, help="cohorts of each kind with 2, 3 and 5 subtypes")
    parser.add_argument("--no-controls", action="store_true", help="give only the cases")
    parser.add_argument("--assays", action="store_true", help="deal the features out to three assays")
    options = parser.parse_args()
    seeds = {1: options.nulls, 2: options.repeats, 3: options.repeats, 5: options.repeats}
    kinds = [kind for kind in options.kinds if not (options.no_controls and kind in _MIXED)]
    trials = [
        (kind, k, seed, options.no_controls, options.assays)
        for kind in kinds
        for k, count in seeds.items()
        for seed in range(count)
    ]
    with multiprocessing.get_context("spawn").Pool() as pool:
        table = pd.DataFrame(pool.starmap(trial, trials, chunksize=1))
    options.output.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output / "calibration.tsv", sep="\t", index=False)
    null, right = table["true_k"] == 1, table["k"] == table["true_k"]
    counts = {"invented": null & ~right, "nulls": null, "right k": ~null & right, "with subtypes": ~null}
    print(pd.DataFrame(counts).groupby(table["kind"], sort=False).sum().to_string())
    for level in (0.001, 0.01, 0.025, 0.05, 0.1):
        print(f"p ≤ {level} in {(table['p_value'][null] <= level).sum()} of {null.sum()} cohorts without subtypes")
    print(table.groupby(null.rename("without subtypes"))["null_draws"].mean().to_string())


if __name__ == "__main__":
    main()
