"""`report.html`: one file that needs no network and runs no script."""

import base64
import itertools
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gpuxspace.pipeline.evaluation import SPACES
from gpuxspace.report.figures import REDUCTION_NAMES, Picture, colour

CITATION = (
    "Schulz M-A, Chapman-Rounds M, Verma M, Bzdok D, Georgatzis K. "
    "Inferring disease subtypes from clusters in explanation space. "
    "Scientific Reports 10 (2020). doi:10.1038/s41598-020-68858-7"
)

_WIDTH, _HEIGHT, _PADDING = 400, 320, 10


def render(
    template: str, summary: dict[str, Any], tables: dict[str, pd.DataFrame], pictures: dict[str, Picture]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuxspace.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, count="{:,}".format, colour=lambda index: colour(int(index)))
    images = {name: base64.b64encode(picture.svg).decode() for name, picture in pictures.items()}
    context = {"images": images, "panels": _panels(tables["spaces"]), "citation": CITATION}
    return environment.get_template(template).render(run=summary, tables=tables, **context)


def _number(value: float | None, style: str = ".2f") -> str:
    if value is None or value != value:
        return "–"
    return ("−" if value < 0 else "") + format(abs(value), style)


def _panels(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The scatter plots, as circles that the browser can name on hover."""
    panels = []
    for reduction, space in itertools.product(("pca", "tsne"), SPACES):
        plane = table[[f"{space}_{reduction}_1", f"{space}_{reduction}_2"]].to_numpy(np.float64)
        extent = np.ptp(plane, axis=0)
        unit = (plane - plane.min(axis=0) + (extent == 0) / 2) / np.where(extent > 0, extent, 1)
        x, y = (_PADDING + np.abs(unit - [0, 1]) * (np.array([_WIDTH, _HEIGHT]) - 2 * _PADDING)).round(1).T.tolist()
        points = list(zip(x, y, table["subtype"], table["sample_id"].astype(str).str[:80], strict=True))
        title = f"{space.capitalize()} space, {REDUCTION_NAMES[reduction]}"
        radius = round(float(np.clip(60 / len(table) ** 0.5, 1.6, 4)), 1)
        panels.append({"title": title, "points": points, "radius": radius, "box": f"0 0 {_WIDTH} {_HEIGHT}"})
    return panels
