"""A Gaussian copula: cases from one population, with the real cases' correlations and each feature's real values.

Each feature is turned into normal scores. A random rotation of the cases keeps the scores' covariance exactly and
destroys any clusters. Each feature's own values are then dealt out again in the order of the rotated scores.
A case keeps its missing values, and its distance from the centre, so that heavy tails are no evidence of subtypes.
Values that are missing for being low are dealt out instead, as the lowest.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.kernels import WARP, kernel
from gpuxspace.device.team import Array, Team, jobs, spread, stretch, uint64
from gpuxspace.linalg.eigen import ROUGH
from gpuxspace.linalg.pca import pca
from gpuxspace.linalg.space import Space
from gpuxspace.parameters import NullParameters

_FEATURES_FOR_LIMIT = 2000


class GaussianCopula(NamedTuple):
    """Feature-major: (features, patients). With groups, their means are drawn, and each sample keeps its offset."""

    scores: Array  # in no particular order of the patients
    ordered: Array  # each feature's values, ascending; missing ones are last, or first if below a limit
    missing: Array  # those that stay with their case
    radii: np.ndarray  # (patients,)
    groups: np.ndarray | None  # each case's patient
    offsets: Array | None  # (cases, features)

    @classmethod
    def of(cls, device: Device, cases: Array, groups: np.ndarray | None, tuning: NullParameters) -> "GaussianCopula":
        offsets = None
        if groups is not None:
            groups = np.unique(groups, return_inverse=True)[1]
            means = _group_means(device, cases, groups)
            cases, offsets = means, cases - means[device.put(groups)]
        xp, (n, width) = device.xp, cases.shape
        scores, ordered = _normal_scores(device, cases)
        missing = xp.ascontiguousarray(xp.isnan(cases).T)
        if missing.any() and device.serially(_are_below_a_limit, scores, missing, tuning):
            scores, ordered = _normal_scores(device, xp.where(missing.T, np.float32(-np.inf), cases))
            ordered[xp.isinf(ordered)], missing[...] = np.nan, False
        radii = device.serially(_radii, device, scores)
        scores /= device.put(radii, np.float32)
        _untie(device, scores, tuning)
        if n > tuning.rotated_together:  # Neighbouring rows are often alike, and a batch must be a random sample.
            shuffle = device.put(np.random.default_rng(0).permutation(n))
            for block in device.blocks(width, 4 * n):
                scores[block] = scores[block].take(shuffle, axis=1)
        return cls(scores, ordered, missing, radii, groups, offsets)

    def draw(
        self, device: Device, rng: np.random.Generator, out: Array, rows: np.ndarray, tuning: NullParameters
    ) -> None:
        """Write new cases to these rows of a matrix."""
        xp, (width, n) = device.xp, self.scores.shape
        positions = device.put(rows)
        batches = slices(n, math.ceil(n / math.ceil(n / tuning.rotated_together)))
        turns = (device.serially(_rotation, rng, batch.stop - batch.start) * self.radii[batch] for batch in batches)
        mixings = [device.put(turn, np.float32) for turn in turns]

        def deal(block: slice) -> None:
            scores = self.scores[block]
            rotated = xp.concatenate([scores[:, at] @ mixing for at, mixing in zip(batches, mixings, strict=True)], 1)
            rotated = xp.where(self.missing[block], np.float32(np.inf), rotated)
            order = xp.argsort(rotated, axis=1)
            dealt = xp.empty(rotated.shape[::-1], np.float32)
            device.run(_deal, len(order), self.ordered[block], order, dealt)
            if self.offsets is not None:
                dealt = dealt[device.put(self.groups)] + self.offsets[:, block]
            out[positions, block] = dealt

        device.map(deal, device.blocks(width, 32 * n))

    def moved(self, move: Callable[[Array], Array]) -> "GaussianCopula":
        arrays = {name: getattr(self, name) for name in ("scores", "ordered", "missing", "offsets")}
        return self._replace(**{name: move(array) for name, array in arrays.items() if array is not None})


def _normal_scores(device: Device, cases: Array) -> tuple[Array, Array]:
    """Feature-major: the scores, and each feature's values in order."""
    xp, (n, width) = device.xp, cases.shape
    quantiles = np.array([NormalDist().inv_cdf((rank + 0.5) / n) for rank in range(n)])
    sums = device.put(np.r_[0, np.cumsum(quantiles / (quantiles.std() or 1))])
    scores, ordered = xp.empty((width, n), np.float32), xp.empty((width, n), np.float32)

    def score(block: slice) -> None:
        values = xp.ascontiguousarray(cases[:, block].T)
        order = xp.argsort(values, axis=1)
        ordered[block] = xp.take_along_axis(values, order, axis=1)
        device.run(_score_runs, -(-len(order) // WARP), ordered[block], order, sums, scores[block])

    device.map(score, device.blocks(width, 32 * n))
    return scores, ordered


def _are_below_a_limit(scores: Array, missing: Array, tuning: NullParameters) -> bool:
    """Whether values are missing where similar cases have low ones. Half of the features say who is similar."""
    step = 2 * math.ceil(len(scores) / _FEATURES_FOR_LIMIT)
    similarity = scores[::step].T @ scores[::step]
    similarity[np.diag_indices(len(similarity))] = 0
    expected, is_missing = scores[step // 2 :: step] @ similarity, missing[step // 2 :: step]
    if not is_missing.any():
        return False
    return bool(expected[is_missing].mean() < -tuning.limit_shift * expected.std())


def _group_means(device: Device, cases: Array, groups: np.ndarray) -> Array:
    xp, members = device.xp, device.put(groups == np.arange(groups.max() + 1)[:, None], np.float32)

    def average(block: slice) -> Array:
        counts = members @ (~xp.isnan(cases[:, block])).astype(np.float32)
        return members @ xp.nan_to_num(cases[:, block]) / xp.where(counts > 0, counts, np.float32(np.nan))

    return xp.concatenate(device.map(average, device.blocks(cases.shape[1], 16 * len(cases))), axis=1)


def _rotation(rng: np.random.Generator, n: int) -> np.ndarray:
    """Uniform among the rotations that keep the mean."""
    inner = np.eye(n)
    if n > 1:
        q, r = np.linalg.qr(rng.standard_normal((n - 1, n - 1)))
        inner[1:, 1:] = q * np.sign(r.diagonal())
    mirror = np.full(n, 1 / math.sqrt(n))  # This reflection swaps the first axis with the constant vector.
    mirror[0] += 1
    mirror *= math.sqrt(2) / np.linalg.norm(mirror)
    inner -= np.outer(mirror, mirror @ inner)
    return inner - np.outer(inner @ mirror, mirror)


def _radii(device: Device, scores: Array) -> np.ndarray:
    """Each case's own scale: as much of the spread in distance from the centre as a rotation would not give anyway."""
    gram = to_host(scores.T @ scores).astype(np.float64)
    turn = _rotation(np.random.default_rng(0), len(gram))
    observed, rotated = (
        np.log(np.maximum(norms, 1e-3 * norms.mean() + 1e-30)) / 2
        for norms in (gram.diagonal(), (turn * (gram @ turn)).sum(axis=0))
    )
    radii = np.exp((observed - observed.mean()) * math.sqrt(max(0, 1 - rotated.var() / max(observed.var(), 1e-12))))
    return radii / np.sqrt(np.mean(radii**2))


def _untie(device: Device, scores: Array, tuning: NullParameters) -> None:
    """Restore the correlation that ties and missing values hide.

    Tied scores have a variance r² below 1, and their shared factors are r² times those of the values before rounding.
    Dealing the ties out again would weaken the factors a second time, and make the null too easy to beat.
    """
    xp, (width, n) = device.xp, scores.shape
    variance = xp.concatenate(device.map(lambda block: (scores[block] ** 2).mean(axis=1), device.blocks(width, 8 * n)))
    count = min(tuning.restored_factors, n // 4, width // 4)
    if count == 0:
        return
    usable_variance = xp.where(variance > tuning.min_score_variance, variance, 1)
    if float(usable_variance.mean()) > tuning.untied_variance:
        return
    components, axes = pca(Space(device, scores), count + 1, ROUGH)
    energy = (components**2).sum(axis=0)
    beyond_noise = xp.sqrt(xp.maximum(1 - energy[-1] / xp.maximum(energy, 1e-30), 0))

    def untie(block: slice) -> None:
        shared = (scores[block] @ axes * beyond_noise) @ axes.T
        own = scores[block] - shared
        known = xp.maximum(variance[block], tuning.min_score_variance)[:, None]
        strength = xp.maximum((shared**2).mean(axis=1, keepdims=True), 1e-12)
        wanted = xp.minimum(strength / known**2, tuning.max_shared_variance)
        noise = xp.maximum((own**2).mean(axis=1, keepdims=True), 1e-12)
        rest = xp.maximum(variance[block, None] - strength, 1e-12) / noise
        scores[block] = shared * xp.sqrt(wanted / strength) + own * xp.sqrt((1 - wanted) / (noise * rest))

    device.map(untie, device.blocks(width, 16 * n))


@kernel()
def _deal(team: Team, ordered: Array, order: Array, out: Array) -> None:
    for feature in jobs(team, len(ordered)):
        for place in spread(0, len(out)):
            out[uint64(order[feature, place]), feature] = ordered[feature, place]


@kernel(gpu_threads=WARP)
def _score_runs(team: Team, ordered: Array, order: Array, sums: Array, scores: Array) -> None:
    """Equal values share the mean of their quantiles. A missing value scores 0."""
    n = ordered.shape[1]
    first, end = stretch(len(ordered), team.number, team.total)
    for feature in spread(first, end):
        values, present, start = ordered[feature], n, 0
        while present > 0 and values[present - 1] != values[present - 1]:
            present -= 1
            scores[feature, order[feature, present]] = 0
        for stop in range(1, present + 1):
            if stop == present or values[stop] != values[start]:
                low, high = start * n // present, stop * n // present
                for rank in range(start, stop):
                    scores[feature, order[feature, rank]] = (sums[high] - sums[low]) / (high - low)
                start = stop
