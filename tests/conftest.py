from dataclasses import replace

import pytest
from typer.testing import CliRunner

from gpuxspace import parameters
from gpuxspace.cli.app import app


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
