"""What ran, where, and with which versions."""

import platform
import sys
from dataclasses import asdict
from typing import Any

import gpuxspace
from gpuxspace.engines.native import Engine
from gpuxspace.subtypes.settings import Settings

SUMMARY_VERSION = 1

_LIBRARIES = (
    "numpy", "numba", "scipy", "pandas", "sklearn", "xgboost", "cupy", "numba_cuda", "cuml", "distributed",
    "statsmodels",
)  # fmt: skip


def provenance(engine: Engine, settings: Settings) -> dict[str, Any]:
    loaded = {name: getattr(sys.modules[name], "__version__", "") for name in _LIBRARIES if name in sys.modules}
    chosen = asdict(settings)
    ks, fixed = chosen.pop("ks"), chosen.pop("k_is_fixed")
    return {
        "format_version": SUMMARY_VERSION,
        "settings": {"k": ks[0] if fixed else ks, **chosen, "threads": engine.device.threads},
        "device": engine.device.name,
        "hardware": str(engine.device),
        "workers": str(engine.workers),
        "versions": {"gpuxspace": gpuxspace.__version__, "python": platform.python_version(), **loaded},
        "seconds": {stage: round(seconds, 4) for stage, seconds in engine.clock.seconds.items()},
        "ran_by": engine.clock.ran_by,
        "approximations": engine.clock.approximations,
    }
