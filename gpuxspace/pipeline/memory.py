"""The memory that a run needs on its device, beyond the cohort as it is stored. Every figure is in bytes."""

from gpuxspace.cluster.mixture import VALUES_AT_ONCE
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.device.devices import Device
from gpuxspace.device.memory import require_host_memory, require_memory
from gpuxspace.embed import isomap
from gpuxspace.engines.runner import ENGINES
from gpuxspace.inference.refits import SMALL_BYTES, samples_refitted
from gpuxspace.linalg.space import GRAM_MAX_POINTS
from gpuxspace.options import Settings
from gpuxspace.pipeline.plotted import COMPARED_POINTS, PlottedCases
from gpuxspace.pipeline.profile import profiled_cases
from gpuxspace.recipes.default import min_leaf
from gpuxspace.recipes.preparation import samples_prepared, stays_sparse
from gpuxspace.recipes.view_fitting import components, view_weights
from gpuxspace.trees import forest, treeshap
from gpuxspace.trees.uncommon import room_for_entries

_OVERHEAD = 150 << 20
_COPIES_OF_A_BLOCK = 3  # the block, and what a sort or a product of it holds besides
_WORK_PER_VALUE = 64  # the most that any pass over a block needs
_PROFILE_WORK_PER_VALUE = 32
_RESULTS_PER_CASE = 600


def memory_needed(device: Device, samples: CaseControl, settings: Settings, *, evaluating: bool = False) -> int:
    """An estimate: what stays throughout, the largest stage with its scratch, and the blocks at work."""
    tuning, trees = settings.parameters, settings.n_trees
    n, p = samples.rows.shape
    paper = settings.recipe == "paper"
    fitted = n if evaluating else samples_prepared(samples, settings)
    widths = [span.stop - span.start for _, span in samples.rows.by_assay().values()]
    seen = p if paper else sum(min(width, tuning.size.screened_features) for width in widths)
    cases = len(samples.cases) * fitted // n
    trained = (n if paper else fitted) if samples.has_controls else 2 * fitted
    foil = 0 if samples.has_controls else 4 * trained * seen
    growth = forest.Growth(trees, min_leaf=1 if paper else min_leaf(fitted, tuning.forest))
    nodes = trees * (1 + (trained // 10 if paper else min(trained // 20, tuning.forest.max_leaves)))

    is_there = fitted == n and samples.rows.is_in_place(device)
    matrix = 0 if is_there or stays_sparse(samples, settings) else 4 * fitted * p
    streamed = 0 if fitted == n else 12 * p * samples.rows.blocks(device.values_streamed)[0].stop
    binned = p if samples.has_controls else seen  # The AUROC's forest sees every feature.
    bins = binned * (trained * ENGINES[settings.engine].training_bytes + 1024 + 4 * room_for_entries(trained))
    explanations = 4 * cases * min(seen, nodes // 3 + 1)
    explaining = explanations + treeshap.scratch_needed(device, cases, p, trees, nodes)
    gram = 4 * min(cases, max(GRAM_MAX_POINTS, p)) ** 2
    axes = components(settings) * (170 * min(seen, fitted + cases) + 40 * p)
    refitted = samples_refitted((n, seen), tuning.size)
    refits_at_once = device.tasks_at_once if 4 * refitted * seen <= SMALL_BYTES else 1
    copies = 4 if len(samples.controls) >= tuning.views.enough_controls else 7  # of the features, in the views
    described = min(max(widths), tuning.size.screened_features)
    profiled = min(cases, profiled_cases(described, tuning.profile)) * described
    stages = {
        "training": foil + bins + 50 * nodes + forest.scratch_needed(device, trained, growth) + streamed,
        "treeshap": explaining + streamed,
        "views": 2 * explanations + gram
        if paper
        else explanations + copies * 4 * fitted * seen + max(axes, 2000 * seen),
        "embeddings": 7 * cases * p + gram + 4 * min(cases, isomap.MAX_EXACT) ** 2 if evaluating else 0,
        "refits": explaining + refits_at_once * 30 * refitted * seen if settings.is_tested else 0,
        "profile": explanations + _PROFILE_WORK_PER_VALUE * profiled if device.name == "cpu" else 0,
        "figures": explanations + 4 * min(cases, COMPARED_POINTS) * p if not is_there else 0,
    }
    blocks = min(_COPIES_OF_A_BLOCK * device.block_bytes * device.blocks_at_once, _WORK_PER_VALUE * n * p + 2 * gram)
    mixtures = _mixture_bytes(device, samples, settings) if device.name == "cpu" else 0
    return _OVERHEAD + matrix + max(stages.values()) + blocks + _RESULTS_PER_CASE * len(samples.cases) + mixtures


def _mixture_bytes(device: Device, samples: CaseControl, settings: Settings) -> int:
    """On the host. Each k keeps a covariance for each cluster, and a fit holds two more sets while it runs."""
    if settings.recipe == "paper":
        return 0
    dimensions = len(view_weights(len(samples.controls), settings.parameters.views)) * components(settings)
    n_cases, largest_k = len(samples.cases), max(settings.ks)
    covariances = 8 * dimensions**2 * (sum(settings.ks) + 2 * largest_k)
    point_values = dimensions * min(n_cases, settings.parameters.size.max_clustered_cases)
    work = 40 * max(point_values, min(largest_k * point_values, VALUES_AT_ONCE))
    fits_at_once = 1 + device.host.blocks_at_once
    return fits_at_once * (covariances + work) + 8 * dimensions * n_cases


def require_room(device: Device, samples: CaseControl, settings: Settings, *, evaluating: bool = False) -> None:
    PlottedCases.release_all()
    n, p = samples.rows.shape
    needed = memory_needed(device, samples, settings, evaluating=evaluating)
    purpose = f"a run on {n:,} × {p:,} values" + ("" if evaluating else f" with k up to {max(settings.ks)}")
    require_memory(needed, device.free_memory(), purpose, "GPU memory" if device.name == "cuda" else "memory")
    if device.name == "cuda":
        require_host_memory(_mixture_bytes(device, samples, settings), purpose)
