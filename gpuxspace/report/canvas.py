"""What all figures share: one column's width, colours that survive colour blindness, and three file formats."""

import io
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

COLUMN = 3.5  # inches: 89 mm, a journal's single column
SMALL, NORMAL = 6, 7  # points
LINE = 0.105  # inches for a line of small text
GREY, PALE, INK = "#8a8f98", "#d3d6db", "#333333"

# Okabe and Ito's colours, then Paul Tol's; both sets stay distinct under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#000000")
# For covariates, so that none is taken for a subtype: Paul Tol's light and muted colours.
OTHER_COLOURS = ("#44BB99", "#EE8866", "#99DDFF", "#AA4499", "#EEDD88", "#117733", "#FFAABB", "#555555")
SHAPES = "os^Dv<>pPX"

_DPI = 300
_LONGEST_NAME = 30
_STYLE: Any = {
    "font.size": NORMAL,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": NORMAL,
    "axes.titley": 1.0,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.edgecolor": INK,
    "axes.linewidth": 0.6,
    "text.parse_math": False,  # A dollar sign in a name is only a dollar sign.
    "axes.unicode_minus": False,  # Helvetica's encoding lacks it.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuxspace",
    "savefig.dpi": _DPI,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}
_NO_DATE: dict[str, Any] = {
    "svg": {"metadata": {"Date": None, "Creator": None, "Format": None, "Type": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 1}},
}

# Helvetica calls its usual weight "medium", which is no cause for a warning.
logging.getLogger("matplotlib.font_manager").addFilter(lambda record: "for Helvetica" not in record.getMessage())


class Picture(NamedTuple):
    svg: bytes
    png: bytes
    pdf: bytes


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The SVG keeps the text, and a browser has the font.
        yield


class Canvas(Figure):
    """Places are in inches from the top left. Automatic layout would double the time that a report takes."""

    def __init__(self, height: float, width: float = COLUMN) -> None:
        super().__init__((width, height), dpi=150)

    def axes_at(self, left: float, top: float, width: float, height: float, *, bare: bool = False) -> Any:
        across, down = self.get_size_inches()
        axes = self.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
        if bare:
            axes.set_axis_off()
        else:
            axes.tick_params(labelsize=SMALL, length=2, width=0.6, pad=1.5)
        return axes

    def write(self, left: float, top: float, words: str, **style: Any) -> None:
        across, down = self.get_size_inches()
        self.text(left / across, 1 - top / down, words, fontsize=SMALL, va="center", **style)

    def line(self, left: float, right: float, top: float, **style: Any) -> None:
        across, down = self.get_size_inches()
        self.add_artist(Line2D([left / across, right / across], [1 - top / down] * 2, **style))

    def key(self, left: float, top: float, entries: list[tuple[str, str, str]]) -> None:
        """Each entry is a name, a colour and a shape."""
        across, down = self.get_size_inches()
        for (name, paint, shape), (x, line) in zip(
            entries, flowed([each[0] for each in entries], left, across), strict=True
        ):
            y = top + line * LINE
            self.add_artist(
                Line2D([(x + 0.04) / across], [1 - y / down], marker=shape, color=paint, ms=4, mew=0, ls="")
            )
            self.write(x + 0.1, y, name)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        # Helvetica is in every PDF reader. Embedding a font, which other scripts need, takes longer than the drawing.
        words = "".join(text.get_text() for text in self.findobj(Text))
        is_latin = words.encode("cp1252", "replace").decode("cp1252") == words
        with styled(), matplotlib.rc_context({"pdf.use14corefonts": is_latin}):
            super().savefig(*arguments, **options)

    def as_file(self, kind: str) -> bytes:
        self.savefig(file := io.BytesIO(), format=kind, **_NO_DATE[kind])
        return file.getvalue()

    def picture(self) -> Picture:
        return Picture(*map(self.as_file, Picture._fields))

    def _repr_svg_(self) -> str:
        return self.as_file("svg").decode()


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def shape(index: int) -> str:
    return SHAPES[(index + index // len(SHAPES)) % len(SHAPES)]


def text_width(words: Iterable[str]) -> float:
    """Of the longest, in inches of small text. Capitals and digits are wider than the rest."""
    return max(
        (sum(0.058 if each.isupper() or each.isdigit() else 0.048 for each in word) for word in words), default=0
    )


def flowed(names: list[str], left: float, right: float = COLUMN) -> list[tuple[float, int]]:
    """Where the entries of a key go: each one's left edge and line."""
    places, x, line = [], left, 0
    for name in names:
        width = 0.18 + text_width([name])
        if x + width > right and x > left:
            x, line = left, line + 1
        places.append((x, line))
        x += width
    return places


def key_height(names: list[str], left: float, right: float = COLUMN) -> float:
    return LINE * (1 + flowed(names, left, right)[-1][1]) if names else 0


def short_names(names: Iterable[object], limit: int = _LONGEST_NAME) -> list[str]:
    """A long name loses what it shares with another, and never the place where they first differ."""
    whole = ["".join(each if each.isprintable() else " " for each in str(name)) for name in names]

    def shortened(name: str) -> str:
        shared = max((_shared_start(name, other) for other in set(whole) - {name}), default=0)
        head = limit // 3
        if shared < limit // 2:
            return f"{name[: limit - head - 1]}…{name[-head:]}"
        kept = f"{name[:head]}…{name[max(head, min(shared - 3, len(name) - limit + head + 1)) :]}"
        return kept if len(kept) <= limit else f"{kept[: limit - 1]}…"

    short = {name: name if len(name) <= limit else shortened(name) for name in whole}
    if len(set(short.values())) < len(short):  # Some differ in several places, so more must stay.
        return short_names(whole, limit + 6)
    return [short[name] for name in whole]


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def of_how_many(shown: int, total: int, what: str = "cases") -> str:
    return f"{shown:,} {what}" if shown >= total else f"a random {shown:,} of the {total:,} {what}"


def p_text(p_value: float) -> str:
    return "p < 1e-15" if p_value < 1e-15 else f"p = {p_value:.2g}"
