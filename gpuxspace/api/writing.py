"""Write a report, its figures and its tables into a folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.report.catalogue import Drawings, draw
from gpuxspace.report.page import render
from gpuxspace.store.outputs import Output
from gpuxspace.store.tables import write_table


def write_report(
    folder: Path,
    output: Output,
    template: str,
    drawings: Drawings,
    summary: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
) -> None:
    drawable = (name for name in drawings if name in tables and len(tables[name]))
    pictures = {name: draw(drawings, name, tables[name], summary).picture() for name in drawable}
    (folder / "figures").mkdir()
    for name, picture in pictures.items():
        for kind, content in picture._asdict().items():
            (folder / "figures" / f"{name}.{kind}").write_bytes(content)
        write_table(tables[name], folder / "figures" / f"{name}.tsv")
    for name in (name for name in tables if f"{name}.tsv" in output.writes):
        write_table(tables[name], folder / f"{name}.tsv")
    (folder / "report.html").write_text(render(template, summary, tables, pictures), "utf-8")
