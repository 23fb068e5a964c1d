"""The memory that a run needs on its device, beyond the cohort as it is stored."""

from gpuxspace.device.devices import Device
from gpuxspace.device.memory import require_memory
from gpuxspace.geometry import isomap
from gpuxspace.geometry.space import GRAM_MAX_POINTS
from gpuxspace.subtypes import refits
from gpuxspace.subtypes.blend import min_leaf, rows_seen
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
    streamed = 0 if seen == n else 12 * p * sample.rows.blocks(device.values_streamed)[0].stop
    stages = [
        bins + 50 * nodes + forest.scratch_needed(device, trained, growth) + streamed,
        explaining + streamed,
        2 * explanations + gram if paper else explanations + 4 * seen * p + 2000 * p,
        7 * cases * p + gram + 4 * min(cases, isomap.MAX_EXACT) ** 2 if evaluating else 0,
        explaining + 22 * refits.rows_refitted((n, p)) * p if settings.null_draws else 0,
        explanations + 4 * min(cases, MAX_POINTS) * p if held else 0,
    ]
    blocks = min(_COPIES_OF_A_BLOCK * device.block_bytes * device.blocks_at_once, _WORK_PER_VALUE * n * p + 2 * gram)
    return _OVERHEAD + held + max(stages) + blocks + 600 * n_cases


def require_room(device: Device, sample: Sample, settings: Settings, *, evaluating: bool = False) -> None:
    Pictured.release_all()
    needed, (n, p) = memory_needed(device, sample, settings, evaluating=evaluating), sample.rows.shape
    kind = "GPU memory" if device.name == "cuda" else "memory"
    require_memory(needed, device.free_memory(), f"a run on {n:,} × {p:,} values", kind)
