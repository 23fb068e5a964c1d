"""t-SNE in two dimensions, with scikit-learn's affinities and openTSNE's schedule."""

import math

import numpy as np

from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.team import Array, Team, float32, jobs, rank, spread, stretch, team_sum, uint64
from gpuxspace.embed.repulsion import repulsion_for
from gpuxspace.linalg.neighbours import Graph, Neighbours, symmetric_graph
from gpuxspace.linalg.space import Space

PERPLEXITY = 30.0

_PHASES = ((250, 12.0), (500, 1.0))  # steps, and the exaggeration of attraction
_MOMENTUM = float32(0.8)
_MAX_STEP = float32(5)
_START_SPREAD = 1e-4
_ROWS_PER_JOB = 64


def fitting_perplexity(perplexity: float, n: int) -> float:
    return min(perplexity, max(1.0, (n - 1) / 3))


def neighbours_needed(perplexity: float = PERPLEXITY) -> int:
    return math.ceil(3 * perplexity)


def tsne(space: Space, neighbours: Neighbours, start: Array, seed: int, perplexity: float = PERPLEXITY) -> Array:
    """`start` is the first two principal components; the seed only jitters it, which also parts equal points."""
    device, xp, n = space.device, space.device.xp, space.n
    perplexity = fitting_perplexity(perplexity, n)
    affinities = _affinities(space, neighbours.first(neighbours_needed(perplexity)), perplexity)
    jitter = device.put(0.01 * np.random.default_rng(seed).standard_normal((n, 2)))
    start = _START_SPREAD * (start / (float(start[:, 0].astype(np.float64).std()) or 1.0) + jitter)
    position = xp.ascontiguousarray(start.T, np.float32)
    moved, velocity, gains = xp.empty_like(position), xp.zeros_like(position), xp.ones_like(position)
    repel, teams = repulsion_for(device, n), device.teams(n, grain=256)
    for steps, exaggeration in _PHASES:
        rates = float32(n), float32(n / exaggeration)
        for _ in range(steps):
            push, totals = repel(position)
            device.launch(_step, teams, affinities, position, push, totals, *rates, velocity, gains, moved)
            position, moved = moved, position
    return xp.ascontiguousarray((position - position.mean(axis=1, keepdims=True)).T)


def _affinities(space: Space, neighbours: Neighbours, perplexity: float) -> Graph:
    xp, (n, width) = space.device.xp, neighbours.indices.shape
    conditional = xp.empty((n, width), np.float32)
    space.device.run(_calibrate, -(-n // _ROWS_PER_JOB), neighbours.squared, math.log(perplexity), conditional)
    edges = xp.repeat(xp.arange(n), width), neighbours.indices.reshape(-1), conditional.reshape(-1) / (2 * n)
    return symmetric_graph(space, *edges, add=True)


@kernel(gpu_threads=_ROWS_PER_JOB)
def _calibrate(team: Team, squared: Array, entropy: float, out: Array) -> None:
    for job in jobs(team, (len(out) + _ROWS_PER_JOB - 1) // _ROWS_PER_JOB):
        for point in spread(job * _ROWS_PER_JOB, min((job + 1) * _ROWS_PER_JOB, len(out))):
            _fit_gaussian(squared[point], entropy, out[point])


@routine
def _fit_gaussian(squared: Array, entropy: float, out: Array) -> None:
    """Bisect for the precision at which the weights of the neighbours, nearest first, have this entropy."""
    reach = np.float64(squared[len(squared) - 1]) - squared[0]
    low, high, precision, total = 0.0, np.inf, 4 / reach if reach > 0 else 1.0, 1.0
    for _ in range(64):
        total = energy = 0.0
        for slot in range(len(squared)):
            cost = precision * (np.float64(squared[slot]) - squared[0])
            out[slot] = weight = math.exp(-min(cost, 40.0))
            total, energy = total + weight, energy + (cost * weight if cost < 40 else 0.0)
        excess = math.log(total) + energy / total - entropy
        if abs(excess) < 1e-5:
            break
        low, high = (precision, high) if excess > 0 else (low, precision)
        precision = 2 * precision if high == np.inf else (low + high) / 2
    for slot in range(len(squared)):
        out[slot] /= total


@kernel(gpu_threads=32, reorder=True)
def _step(
    team: Team,
    affinities: Graph,
    position: Array,
    push: Array,
    totals: Array,
    pull_rate: float,
    push_rate: float,
    velocity: Array,
    gains: Array,
    moved: Array,
) -> None:
    xs, ys, total = position[0], position[1], 0.0
    for part in spread(0, len(totals)):
        total += totals[part]
    total = team_sum(total)
    first, end = stretch(len(xs), team.number, team.total)
    for point in range(first, end):
        pull_x = pull_y = float32(0)
        for edge in spread(affinities.starts[point], affinities.starts[point + 1]):
            other = np.uint32(affinities.targets[uint64(edge)])
            dx, dy = xs[point] - xs[other], ys[point] - ys[other]
            strength = affinities.weights[uint64(edge)] / (float32(1) + dx * dx + dy * dy)
            pull_x, pull_y = pull_x + strength * dx, pull_y + strength * dy
        downhill_x = push_rate * push[0, point] / total - pull_rate * team_sum(pull_x)
        downhill_y = push_rate * push[1, point] / total - pull_rate * team_sum(pull_y)
        if rank() == 0:
            vx = _accelerate(velocity[0], gains[0], point, downhill_x)
            vy = _accelerate(velocity[1], gains[1], point, downhill_y)
            brake = _MAX_STEP / max(_MAX_STEP, math.sqrt(vx * vx + vy * vy))
            velocity[0, point], velocity[1, point] = brake * vx, brake * vy
            moved[0, point], moved[1, point] = xs[point] + brake * vx, ys[point] + brake * vy


@routine
def _accelerate(velocity: Array, gains: Array, point: int, downhill: float) -> float:
    """A coordinate speeds up while its gradient keeps its sign."""
    gains[point] = gains[point] + 0.2 if downhill * velocity[point] > 0 else 0.8 * gains[point] + 0.01
    return _MOMENTUM * velocity[point] + gains[point] * downhill
