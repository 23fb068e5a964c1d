"""The command line's form of the declared options. Their values are checked where Python's keywords are."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuxspace.options import Option, options_in

Command = Callable[..., None]

Matrix = Annotated[
    Path, typer.Argument(metavar="MATRIX", help="The matrix: a table, workbook, GCT, GEO, RDS, h5ad, Zarr, 10x or GDC.")
]
Matrices = Annotated[
    list[Path], typer.Argument(metavar="MATRIX...", help="The matrix; or several assays, each as PATH or NAME=PATH.")
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that discover wrote, or its model.npz alone.")]
Folder = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]


def with_options(*parts: Any, required: str = "") -> Callable[[Command], Command]:
    """For a command that ends in `**options`. Each part is a group of options, or the name of one."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = list(signature.parameters.values())[:-1]
        added = [_parameter(option, option.name == required) for option in options_in(*parts) if option.help.typed]
        vars(command)["__signature__"] = signature.replace(parameters=own + added)
        return command

    return decorate


def _parameter(option: Option, is_required: bool) -> inspect.Parameter:
    described = option.help
    shown = typer.Option(*described.flags, help=described.text, metavar=described.metavar, rich_help_panel=option.panel)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if is_required else option.default,
        annotation=Annotated[described.typed | None, shown],
    )
