"""Features against samples, and cases against each other."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array

from gpuxspace.report.canvas import COLUMN, GREY, LINE, Canvas, colour, key_height, of_how_many, short_names, text_width
from gpuxspace.report.palettes import palette_of

_ROW, _STRIP, _GAP = 0.095, 0.11, 0.02  # inches
_MAX_TRACKS, _DEVIATIONS = 6, 2.5
_LEAST_BLOCK = 0.035  # of the width, so that a rare subtype can be seen


def marker_heatmap(table: pd.DataFrame, n_tracks: int, n_cases: int, n_controls: int) -> Canvas:
    """The table has ids, groups, so many covariates, and then the markers."""
    tracks = table.iloc[:, 2 : 2 + min(n_tracks, _MAX_TRACKS)]
    values, palettes = table.iloc[:, 2 + n_tracks :], [palette_of(column) for _, column in tracks.items()]
    track_names = short_names(tracks.columns)
    left = _names_width([*short_names(values.columns), *track_names])
    top = 0.04 + _STRIP + _GAP + len(palettes) * _ROW + _GAP * bool(palettes)
    bottom = top + _ROW * values.shape[1]
    canvas = Canvas(bottom + 0.42 + sum(key_height(each.names, left) + 0.03 for each in palettes))
    columns = _blocks(canvas, table["subtype"], left, COLUMN - 0.05)
    if palettes:
        paints = [np.vstack([to_rgba_array(each.colours)[each.codes], np.ones(4)])[columns] for each in palettes]
        _image(canvas, np.stack(paints), left, 0.04 + _STRIP + _GAP, COLUMN - 0.05, track_names)
    _image(canvas, _painted(values, columns, _DEVIATIONS), left, top, COLUMN - 0.05, short_names(values.columns))
    is_control = table["subtype"] == "control"
    shown = [of_how_many(int(is_control.sum()), n_controls, "controls")] * bool(is_control.any())
    _footer(
        canvas, bottom, [*shown, of_how_many(int((~is_control).sum()), n_cases)], _DEVIATIONS, "Standard deviations"
    )
    line = bottom + 0.45
    for name, palette in zip(track_names, palettes, strict=True):
        canvas.write(left - 0.04, line, name, ha="right")
        canvas.key(left, line, [(words, paint, "s") for words, paint in zip(*palette[1:], strict=True)])
        line += key_height(palette.names, left) + 0.03
    return canvas


def heatmap(table: pd.DataFrame, n_cases: int) -> Canvas:
    """Of explanations."""
    values, top = table.iloc[:, 2:], 0.04 + _STRIP + _GAP
    # A feature may speak for two subtypes, and only the table must number it.
    whole = [base if (base := name.rpartition("#")[0]) in values else name for name in values]
    names, bottom = short_names(whole), top + _ROW * values.shape[1]
    canvas, left = Canvas(bottom + 0.42), _names_width(names)
    columns = _blocks(canvas, table["subtype"], left, COLUMN - 0.05)
    limit = float(f"{np.quantile(np.abs(values), 0.97):.1g}") or 1.0
    _image(canvas, _painted(values, columns, limit), left, top, COLUMN - 0.05, names)
    _footer(canvas, bottom, [of_how_many(len(table), n_cases)], limit, "SHAP value")
    return canvas


def two_cohorts(table: pd.DataFrame, n_cases: int) -> Canvas:
    """The training cohort's means beside the second cohort's samples."""
    training, second = (table[table["cohort"] == name] for name in ("training", "second"))
    names, top = short_names(table.columns[3:]), 0.17 + _STRIP + _GAP
    bottom, left = top + _ROW * len(names), _names_width(names)
    canvas = Canvas(bottom + 0.42)
    middle = left + min(0.4 * (COLUMN - left), max(0.6, 0.14 * len(training)))
    for own, start, end, title in (
        (training, left, middle, "Training"),
        (second, middle + 0.08, COLUMN - 0.05, "Second cohort"),
    ):
        if len(own):
            columns = _blocks(canvas, own["subtype"], start, end, 0.17)
            _image(canvas, _painted(own.iloc[:, 3:], columns, _DEVIATIONS), start, top, end, names * (own is training))
        canvas.write((start + end) / 2, 0.08, title, ha="center")
    shown = of_how_many(int((second["subtype"] != "control").sum()), n_cases, "called cases").replace("a random ", "")
    _footer(canvas, bottom, ["Training: each group's mean", f"Second: {shown}"], _DEVIATIONS, "Standard deviations")
    return canvas


def consensus(table: pd.DataFrame, n_cases: int) -> Canvas:
    top, side = 0.04 + _STRIP + _GAP, COLUMN - 0.3
    canvas = Canvas(top + side + 0.42)
    columns = _blocks(canvas, table["subtype"], 0.15, 0.15 + side)
    matrix = np.pad(table.iloc[:, 2:].to_numpy(), (0, 1), constant_values=np.nan)[np.ix_(columns, columns)]
    shades = colormaps["Blues"].with_extremes(bad="white")
    canvas.axes_at(0.15, top, side, side, bare=True).imshow(shades(matrix), aspect="auto", interpolation="none")
    canvas.write(0.15, top + side + 0.1, of_how_many(len(table), n_cases))
    _scale(canvas, top + side, shades, ("0", "1"), "Resamples together")
    return canvas


def _names_width(names: list[str]) -> float:
    return min(0.1 + text_width(names), COLUMN - 1.3)


def _blocks(canvas: Canvas, groups: pd.Series, left: float, right: float, top: float = 0.04) -> np.ndarray:
    """Draw the strip of groups. Returns the sample in each column of the picture, or -1 in a gap."""
    members = pd.Series(np.arange(len(groups))).groupby(groups.astype(str).to_numpy(), sort=False).indices
    stretch = -(-400 // len(groups))
    least, gap = int(_LEAST_BLOCK * stretch * len(groups)) * (len(members) < 20), max(1, stretch * len(groups) // 150)
    parts = [own.repeat(max(stretch, -(-least // len(own)))) for own in members.values()]
    columns = np.concatenate([np.r_[own, [-1] * gap] for own in parts])[:-gap]
    axes, start = canvas.axes_at(left, top, right - left, _STRIP, bare=True), 0
    axes.set(xlim=(0, len(columns)), ylim=(0, 1))
    for name, own in zip(members, parts, strict=True):
        axes.axvspan(start, start + len(own), color=GREY if name == "control" else colour(int(name)), linewidth=0)
        room, words = (right - left) * len(own) / len(columns), name
        if name == "control" or (len(members.keys() - {"control"}) == 1 and name == "0"):
            words = {"control": "Controls", "0": "Cases"}[name] if room > 0.45 else "C" * (name == "control") or name
        if room > text_width([words]):
            canvas.write(
                left + (right - left) * (start + len(own) / 2) / len(columns), top + 0.55 * _STRIP, words, **_ON_STRIP
            )
        start += len(own) + gap
    return columns


_ON_STRIP: dict[str, Any] = {"ha": "center", "color": "white", "weight": "bold"}


def _painted(values: pd.DataFrame, columns: np.ndarray, limit: float) -> np.ndarray:
    """A missing value is grey, and a gap is white."""
    paint = colormaps["RdBu_r"].with_extremes(bad="#bbbbbb")(
        0.5 + 0.5 * values.to_numpy(np.float64).T[:, columns] / limit
    )
    paint[:, columns < 0] = 1
    return paint


def _image(canvas: Canvas, paint: np.ndarray, left: float, top: float, right: float, names: list[str]) -> None:
    axes = canvas.axes_at(left, top, right - left, _ROW * len(paint), bare=True)
    axes.imshow(paint, aspect="auto", interpolation="none")
    for row, name in enumerate(names):
        canvas.write(left - 0.04, top + _ROW * (row + 0.55), name, ha="right")


def _footer(canvas: Canvas, top: float, lines: list[str], limit: float, title: str) -> None:
    for row, words in enumerate(lines):
        canvas.write(0.05, top + 0.12 + row * LINE, words[0].upper() + words[1:])
    _scale(canvas, top, colormaps["RdBu_r"], (f"{-limit:g}", f"{limit:g}"), title)


def _scale(canvas: Canvas, top: float, shades: Any, ends: tuple[str, str], title: str) -> None:
    left, width = COLUMN - 1.2, 0.8
    canvas.axes_at(left, top + 0.08, width, 0.07, bare=True).imshow(
        shades(np.linspace(0, 1, 64))[None], aspect="auto", interpolation="none"
    )
    canvas.write(left - 0.03, top + 0.12, ends[0], ha="right")
    canvas.write(left + width + 0.03, top + 0.12, ends[1])
    canvas.write(left + width / 2, top + 0.12 + LINE, title, ha="center")
