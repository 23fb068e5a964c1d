"""The memory that a run needs on its device, beyond the cohort as it is stored."""

from gpuxspace.device.devices import Device
from gpuxspace.device.memory import require_host_memory, require_memory
from gpuxspace.geometry import isomap
from gpuxspace.geometry.mixture import VALUES_AT_ONCE
from gpuxspace.geometry.space import GRAM_MAX_POINTS
from gpuxspace.subtypes import refits
from gpuxspace.subtypes.blend import MAX_CLUSTERED, components, min_leaf, rows_seen
from gpuxspace.subtypes.paper import is_exact
from gpuxspace.subtypes.pictures import MAX_POINTS, Pictured
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.trees import forest, treeshap

_OVERHEAD = 150 << 20
_COPIES_OF_A_BLOCK = 3  # the block, and what a sort or a product of it holds besides
_WORK_PER_VALUE = 64  # bytes; the most that any pass over a block needs


def memory_needed(device: Device, sample: Sample, settings: Settings, *, evaluating: bool = False) -> int:
    """An estimate in bytes: what stays throughout, the largest stage with its scratch, and the blocks at work."""
    (n, p), n_cases = sample.rows.shape, len(sample.cases)
    paper = settings.recipe == "paper"
    seen = n if evaluating or (paper and is_exact((n, p), n_cases)) else rows_seen((n, p))
    cases, trained = n_cases * seen // n, n if paper else seen
    held = 0 if seen == n and sample.rows.is_in_place(device) else 4 * seen * p
    growth = forest.Growth(settings.trees, min_leaf=1 if paper else min_leaf(seen))
    nodes = settings.trees * (1 + (trained // 10 if paper else min(trained // 20, 1000)))
    explanations = 4 * cases * min(p, nodes // 3 + 1)
    gram = 4 * min(cases, max(GRAM_MAX_POINTS, p)) ** 2
    bins = trained * p * (1 if settings.engine == "native" else 2) + 1024 * p
    explaining = explanations + treeshap.scratch_needed(device, cases, p, settings.trees, nodes)
    axes = 0 if paper else 170 * components(settings.ks) * min(p, 2 * cases) + 20 * components(settings.ks) * p
    streamed = 0 if seen == n else 12 * p * sample.rows.blocks(device.values_streamed)[0].stop
    stages = [
        bins + 50 * nodes + forest.scratch_needed(device, trained, growth) + streamed,
        explaining + streamed,
        2 * explanations + gram if paper else explanations + 4 * seen * p + max(axes, 2000 * p),
        7 * cases * p + gram + 4 * min(cases, isomap.MAX_EXACT) ** 2 if evaluating else 0,
        explaining + 22 * refits.rows_refitted((n, p)) * p if settings.null_draws else 0,
        explanations + 4 * min(cases, MAX_POINTS) * p if held else 0,
    ]
    blocks = min(_COPIES_OF_A_BLOCK * device.block_bytes * device.blocks_at_once, _WORK_PER_VALUE * n * p + 2 * gram)
    on_host = _mixture_bytes(device, sample, settings) if device.name == "cpu" else 0
    return _OVERHEAD + held + max(stages) + blocks + 600 * n_cases + on_host


def _mixture_bytes(device: Device, sample: Sample, settings: Settings) -> int:
    """On the host. Each k keeps a covariance for each cluster, and a fit holds two more sets while it runs."""
    dimensions, n_cases = 0 if settings.recipe == "paper" else 3 * components(settings.ks), len(sample.cases)
    covariances = 8 * dimensions**2 * (sum(settings.ks) + 2 * max(settings.ks))
    fits = 1 + (device.blocks_at_once if settings.null_draws else 0)
    copies = dimensions * min(n_cases, MAX_CLUSTERED)  # values in a copy of the points
    return (
        fits * (covariances + 40 * max(copies, min(max(settings.ks) * copies, VALUES_AT_ONCE)))
        + 8 * dimensions * n_cases
    )


def require_room(device: Device, sample: Sample, settings: Settings, *, evaluating: bool = False) -> None:
    Pictured.release_all()
    needed, (n, p) = memory_needed(device, sample, settings, evaluating=evaluating), sample.rows.shape
    purpose = f"a run on {n:,} × {p:,} values" + ("" if evaluating else f" with k up to {max(settings.ks)}")
    require_memory(needed, device.free_memory(), purpose, "GPU memory" if device.name == "cuda" else "memory")
    if device.name == "cuda":
        require_host_memory(_mixture_bytes(device, sample, settings), purpose)
