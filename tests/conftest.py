import pytest
from typer.testing import CliRunner

from gpuxspace.cli.app import app


@pytest.fixture
def cli():
    """Run a command in this process, and check its exit code."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run
