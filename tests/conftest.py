import os
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from gpuxspace import parameters
from gpuxspace.cli.app import app

# With several test workers, OpenMP threads that spin make scikit-learn and xgboost ten times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def cli():
    """Run a command in this process, and check its exit code."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run


@pytest.fixture
def tune(monkeypatch):
    """Change some default parameters for one test, as in `tune(size={"micro_clusters": 10})`."""

    def change(**groups):
        changed = {name: replace(getattr(parameters.DEFAULTS, name), **values) for name, values in groups.items()}
        monkeypatch.setattr(parameters, "DEFAULTS", replace(parameters.DEFAULTS, **changed))

    return change


@pytest.fixture(scope="module", autouse=True)
def quick_pictures(request):
    """Figures are still drawn, but only a module that looks at their files pays for writing them."""
    from gpuxspace.report.canvas import Canvas, Picture

    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "LOOKS_AT_PICTURES", False):
            patch.setattr(Canvas, "picture", lambda canvas: Picture(b"svg", b"png", b"pdf"))
        yield
