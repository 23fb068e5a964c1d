"""The memory that a run needs, beyond the cohort as it is stored."""

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, on_gpu
from gpuxspace.device.memory import require_memory
from gpuxspace.geometry import isomap
from gpuxspace.geometry.space import GRAM_MAX_POINTS
from gpuxspace.subtypes import refits
from gpuxspace.subtypes.blend import rows_seen
from gpuxspace.subtypes.paper import is_exact
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings

_OVERHEAD = 200 << 20


def memory_needed(device: Device, sample: Sample, settings: Settings, *, evaluating: bool = False) -> int:
    """An estimate in bytes: what stays throughout, plus the largest stage."""
    (n, p), n_cases = sample.rows.shape, len(sample.cases)
    paper = settings.recipe == "paper"
    seen = n if evaluating or (paper and is_exact((n, p), n_cases)) else rows_seen((n, p))
    cases, trained = n_cases * seen // n, n if paper else seen
    held = 0 if seen == n and _is_in_place(device, sample.rows) else 4 * seen * p
    nodes = settings.trees * (trained // 10 if paper else min(trained // 20, 1000))
    explanations = 4 * cases * min(p, nodes // 3 + 1)
    gram = 4 * min(cases, max(GRAM_MAX_POINTS, p)) ** 2
    stages = [
        trained * p * (1 if settings.engine == "native" else 2) + 1024 * p + 50 * nodes,
        2 * explanations + gram if paper else explanations + 4 * max(cases, seen - cases) * p + 2000 * p,
        7 * cases * p + gram + 4 * min(cases, isomap.MAX_EXACT) ** 2 if evaluating else 0,
        explanations + 18 * refits.rows_refitted((n, p)) * p if settings.null_draws else 0,
    ]
    return _OVERHEAD + held + max(stages) + 600 * n_cases


def _is_in_place(device: Device, rows: Rows) -> bool:
    return rows.is_whole_source and rows.design is None and on_gpu(rows.source) == (device.name == "cuda")


def require_room(device: Device, sample: Sample, settings: Settings, *, evaluating: bool = False) -> None:
    needed, (n, p) = memory_needed(device, sample, settings, evaluating=evaluating), sample.rows.shape
    kind = "GPU memory" if device.name == "cuda" else "memory"
    require_memory(needed, device.free_memory(), f"a run on {n:,} × {p:,} values", kind)
