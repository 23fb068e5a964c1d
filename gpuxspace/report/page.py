"""`report.html`: one file that needs no network and runs no script."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gpuxspace.report.canvas import Picture, colour, of_how_many, p_text
from gpuxspace.report.palettes import Palette, palette_of

_WIDTH, _HEIGHT, _PADDING = 600, 440, 10


def render(
    template: str, summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], pictures: Mapping[str, Picture]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuxspace.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = {"number": _number, "count": "{:,}".format, "p": p_text, "of": of_how_many, "time": _time}
    environment.filters.update(filters, colour=lambda index: colour(int(index)))
    images = {name: base64.b64encode(picture.svg).decode() for name, picture in pictures.items()}
    scatter = _scatter(tables["scatter"], tables["colourings"], summary) if "scatter" in tables else None
    return environment.get_template(template).render(run=summary, tables=tables, images=images, scatter=scatter)


def _number(value: float | None, style: str = ".2f") -> str:
    if value is None or value != value:
        return "–"
    text = format(abs(value), style)
    return "−" + text if value < 0 and text.strip("0.%") else text


def _time(value: float | None) -> str:
    """Three digits, and never an exponent."""
    if value is None or value != value:
        return "not reached"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _scatter(table: pd.DataFrame, colourings: pd.DataFrame, summary: Mapping[str, Any]) -> dict[str, Any]:
    """Circles that the browser names on hover. Each has a class for every way to colour it, and CSS picks one."""
    plane = table[["tsne_1", "tsne_2"]].to_numpy(np.float64)
    extent = np.ptp(plane, axis=0)
    unit = (plane - plane.min(axis=0) + (extent == 0) / 2) / np.where(extent > 0, extent, 1)
    x, y = (_PADDING + np.abs(unit - [0, 1]) * (np.array([_WIDTH, _HEIGHT]) - 2 * _PADDING)).round(1).T.tolist()
    choices, classes = [], []
    for at, (name, column) in enumerate(colourings.items()):
        is_k = pd.api.types.is_integer_dtype(column)
        is_first = is_k and name == f"k = {summary['k']}"
        palette = _of_subtypes(column, "Subtype" if is_first else "Cluster") if is_k else palette_of(column)
        entries = list(zip(palette.names, palette.colours, strict=True))
        choices.append({"name": name, "entries": entries, "is_first": is_first})
        classes.append([f"c{at}-{code}" for code in palette.codes.tolist()])
    kinds = map(" ".join, zip(*classes, strict=True))
    points = list(zip(x, y, kinds, table["subtype"], table["sample_id"].astype(str).str[:80], strict=True))
    radius = round(float(np.clip(90 / len(table) ** 0.5, 2.2, 5.5)), 1)
    return {"points": points, "radius": radius, "box": f"0 0 {_WIDTH} {_HEIGHT}", "choices": choices}


def _of_subtypes(labels: pd.Series, word: str) -> Palette:
    subtypes = range(labels.max() + 1)
    if len(subtypes) == 1:
        return Palette(labels.to_numpy(), ["All cases"], [colour(0)])
    return Palette(labels.to_numpy(), [f"{word} {each}" for each in subtypes], list(map(colour, subtypes)))
