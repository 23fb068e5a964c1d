"""What controls are worth: python -m benchmarks.controls -o results/controls

The tasks of `benchmarks.recovery` are run with fewer and fewer controls, without null draws.
"""

from dataclasses import replace
from unittest import mock

import numpy as np

import gpuxspace as gx
from benchmarks.recovery import Task, compare
from gpuxspace.parameters import DEFAULTS

_WITHOUT_EXPLANATIONS = replace(DEFAULTS, views=replace(DEFAULTS.views, foil_weight=0.0))


def clusterings(task: Task) -> dict[str, np.ndarray]:
    is_case = task.classes >= 0
    controls = np.random.default_rng(0).permutation(np.flatnonzero(~is_case))

    def with_controls(count: int) -> np.ndarray:
        rows = np.union1d(np.flatnonzero(is_case), controls[:count])
        options = {"k": len(set(task.classes)) - 1, "null_draws": 0, "transform": "none", "device": "cpu"}
        return gx.discover(task.values[rows], is_case[rows], no_controls=count == 0, **options).labels

    found = {f"{count} controls": with_controls(count) for count in (20, 10, 5, 0)}
    with mock.patch("gpuxspace.parameters.DEFAULTS", _WITHOUT_EXPLANATIONS):
        return found | {"0, and no explanations": with_controls(0)}


if __name__ == "__main__":
    compare(clusterings, __doc__)
