"""How often subtypes replicate, and how quickly: python -m benchmarks.validation -o results/validation"""

import argparse
import itertools
import multiprocessing
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gpuxspace as gx

SECOND_COHORTS = ("the same mix", "another mix", "one is lacking", "one is left")

_FEATURES, _MARKERS, _EACH = 800, 40, 90


def cohorts(k: int, seed: int, has_controls: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Two halves of one population, with each row's subtype, or -1. With controls, there are four tissues too."""
    rng = np.random.default_rng([seed, k])
    truth = np.tile(np.arange(-k * has_controls, k).clip(-1).repeat(_EACH), 2)
    values = rng.standard_normal((len(truth), _FEATURES))
    values += 0.25 * rng.standard_normal((len(truth), 5)) @ rng.standard_normal((5, _FEATURES))
    if has_controls:
        tissues = 1.2 * rng.standard_normal((4, _FEATURES)) * (rng.random((4, _FEATURES)) < 0.2)
        values += tissues[rng.integers(4, size=len(truth))]
    effect = rng.uniform(1.2, 1.8) if has_controls else rng.uniform(2, 2.6)  # Weaker ones are not found without them.
    values += effect * rng.choice([-1, 1], _FEATURES) * (np.arange(_FEATURES) // _MARKERS == truth[:, None])
    return pd.DataFrame(values).add_prefix("g").rename("s{}".format), truth


def on_another_platform(frame: pd.DataFrame, share: float, rng: np.random.Generator) -> pd.DataFrame:
    noisy = frame + 0.3 * frame.std().to_numpy() * rng.standard_normal(frame.shape)
    moved = noisy * rng.uniform(0.3, 1.5, _FEATURES) + rng.normal(7, 2, _FEATURES)
    return moved.sample(frac=share, axis=1, random_state=rng)


def trial(has_controls: bool, k: int, seed: int) -> pd.DataFrame:
    (frame, truth), rng = cohorts(k, seed, has_controls), np.random.default_rng(seed)
    half, share = len(truth) // 2, (0.75, 0.25)[seed % 2]
    home, away, truth = frame[:half], frame[half:], truth[:half]
    found = gx.discover(home, truth >= 0, no_controls=not has_controls, k=k, null_draws=0, threads=1, device="cpu")
    planted = pd.crosstab(found.labels, truth[truth >= 0]).to_numpy().argmax(axis=1)
    kept = truth > -2, (truth <= 0) | (rng.random(half) < 0.25), truth != 0, truth <= 0
    rows = []
    for second, own in zip(SECOND_COHORTS, kept, strict=True):
        checked = found.validate(on_another_platform(away[own], share, rng), truth[own] >= 0, threads=1, device="cpu")
        is_there = np.isin(planted, truth[own])
        about = {"controls": has_controls, "second": second, "is_there": is_there, "alone": is_there.sum() == 1}
        rows.append(checked.subtypes.assign(**about, shared=share))
    return pd.concat(rows)


def timings() -> dict[str, float]:
    """Of 1,000 patients × 12,000 features."""
    cohort, labels, seconds = gx.simulate(1000, 12_000), {"label": "status", "case": "case"}, {}
    found = gx.discover(cohort, **labels, k=3, null_draws=0)
    for name, run in {"discover": gx.discover, "validate": found.validate}.items():
        start = time.perf_counter()
        run(cohort, **labels)
        seconds[name] = round(time.perf_counter() - start, 2)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=8, help="for each of 2, 3 and 4 subtypes")
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool() as pool:
        table = pd.concat(pool.starmap(trial, itertools.product((True, False), (2, 3, 4), range(options.seeds)), 1))
    options.output.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output / "validation.tsv", sep="\t", index=False)
    print(table.groupby(["is_there", "alone", "controls"])["replicates"].agg(["sum", "size"]).to_string())
    print(timings())


if __name__ == "__main__":
    main()
