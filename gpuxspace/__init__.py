"""Find disease subtypes by clustering a diagnostic model's explanations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuxspace.api.analyses import discover, evaluate
    from gpuxspace.api.estimator import ExplanationSpace
    from gpuxspace.api.result import Discovery, load
    from gpuxspace.api.stages import explain, isomap, pca, tsne, ward
    from gpuxspace.api.validation import Validation
    from gpuxspace.batches.batch import batch
    from gpuxspace.cohort.model import Cohort
    from gpuxspace.cohort.simulation import simulate
    from gpuxspace.errors import InputError
    from gpuxspace.io.reading import read

__version__ = "0.2.0.dev0"
__all__ = [
    "Cohort",
    "Discovery",
    "ExplanationSpace",
    "InputError",
    "Validation",
    "batch",
    "discover",
    "evaluate",
    "explain",
    "isomap",
    "load",
    "pca",
    "read",
    "simulate",
    "tsne",
    "ward",
]

# Each name is imported on first use, so that `gpuxspace --help` does not wait for NumPy and Numba.
_HOMES = {
    "cohort.model": ("Cohort",),
    "io.reading": ("read",),
    "cohort.simulation": ("simulate",),
    "errors": ("InputError",),
    "api.analyses": ("discover", "evaluate"),
    "batches.batch": ("batch",),
    "api.result": ("Discovery", "load"),
    "api.validation": ("Validation",),
    "api.estimator": ("ExplanationSpace",),
    "api.stages": ("explain", "isomap", "pca", "tsne", "ward"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"gpuxspace.{module}"), name)
    raise AttributeError(f"module 'gpuxspace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
