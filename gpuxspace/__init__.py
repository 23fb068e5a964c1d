"""Find disease subtypes by clustering a diagnostic model's explanations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuxspace.cohort.model import Cohort
    from gpuxspace.cohort.simulation import simulate
    from gpuxspace.errors import InputError
    from gpuxspace.io.reading import read
    from gpuxspace.runs.analyses import discover, evaluate
    from gpuxspace.runs.batch import batch
    from gpuxspace.runs.result import Discovery, load
    from gpuxspace.stages.estimator import ExplanationSpace
    from gpuxspace.stages.functions import explain, isomap, pca, tsne, ward

__version__ = "0.2.0.dev0"
__all__ = [
    "Cohort", "Discovery", "ExplanationSpace", "InputError", "batch", "discover", "evaluate", "explain", "isomap",
    "load", "pca", "read", "simulate", "tsne", "ward",
]  # fmt: skip

# Each name is imported on first use, so that `gpuxspace --help` does not wait for NumPy and Numba.
_HOMES = {
    "cohort.model": ("Cohort",),
    "io.reading": ("read",),
    "cohort.simulation": ("simulate",),
    "errors": ("InputError",),
    "runs.analyses": ("discover", "evaluate"),
    "runs.batch": ("batch",),
    "runs.result": ("Discovery", "load"),
    "stages.estimator": ("ExplanationSpace",),
    "stages.functions": ("explain", "isomap", "pca", "tsne", "ward"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"gpuxspace.{module}"), name)
    raise AttributeError(f"module 'gpuxspace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
