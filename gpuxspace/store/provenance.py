"""What ran, where, and with which versions."""

import platform
import sys
from typing import Any

import gpuxspace
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings, options_in

SUMMARY_VERSION = 1

_LIBRARIES = (
    "numpy",
    "numba",
    "scipy",
    "pandas",
    "sklearn",
    "xgboost",
    "cupy",
    "numba_cuda",
    "cuml",
    "distributed",
    "statsmodels",
)


def provenance(runner: Runner, settings: Settings) -> dict[str, Any]:
    loaded = {name: getattr(sys.modules[name], "__version__", "") for name in _LIBRARIES if name in sys.modules}
    chosen = {option.name: getattr(settings, option.name) for option in options_in(Settings)}
    chosen["k"] = settings.ks[0] if settings.k.is_fixed else settings.ks
    return {
        "format_version": SUMMARY_VERSION,
        "settings": chosen | {"threads": runner.device.threads},
        "parameters": {stage: vars(values) for stage, values in vars(settings.parameters).items()},
        "device": runner.device.name,
        "hardware": str(runner.device),
        "workers": str(runner.workers),
        "versions": {"gpuxspace": gpuxspace.__version__, "python": platform.python_version(), **loaded},
        "seconds": {stage: round(seconds, 4) for stage, seconds in runner.clock.seconds.items()},
        "ran_by": runner.clock.ran_by,
        "approximations": runner.clock.approximations,
    }
