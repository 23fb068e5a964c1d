"""`read`: any supported file or object as a Cohort."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.choices import SamplesIn
from gpuxspace.cohort.model import Cohort, find_name
from gpuxspace.device.devices import select
from gpuxspace.errors import InputError, listing, require_choice
from gpuxspace.io.assembly import assemble
from gpuxspace.io.formats import Options, sheet_readers, table_readers
from gpuxspace.io.orientation import Hints
from gpuxspace.io.paths import source_file
from gpuxspace.io.table import Axis

_COVER_VALUES = 10  # A worksheet with fewer is a cover page, if another holds a cohort.


def read(
    matrix: Any,
    samples: Any = None,
    *,
    samples_in: SamplesIn | None = None,
    layer: str | None = None,
    label: str | None = None,
    threads: int | None = None,
) -> Cohort:
    """Read a matrix and join a sample sheet to it by id. The values are not transformed.

    Args:
        matrix: A path, a data frame, an AnnData, a Cohort, or a dense or sparse array.
        samples: The sample sheet: a path or a data frame. `book.xlsx#name` is one worksheet, here and in `matrix`.
        samples_in: "rows" or "columns", where neither the sheet nor the format settles it.
        layer: The AnnData layer to read in place of `X`.
        label: The name of the label's column, which can settle the orientation or the worksheet.
        threads: How many threads parse text; all cores by default.

    Returns:
        The values as samples × features, with their names and the sheet's row for each sample.

    Example:
        >>> matrix = pd.DataFrame({"TP53": [1.5, 2.0], "EGFR": [0.1, 0.4]}, index=["a", "b"])
        >>> sheet = pd.DataFrame({"sample_id": ["b", "a"], "status": ["tumour", "normal"]})
        >>> gx.read(matrix, sheet).samples["status"].tolist()
        ['normal', 'tumour']
    """
    if samples_in is None and samples is None and not isinstance(matrix, str | Path):
        samples_in = "rows"
    options = Options(layer, select("cpu", threads).threads, spool=False)
    return _read(matrix, samples, Hints(_axis(samples_in), label), options)


def read_new_samples(
    matrix: Any,
    samples: Any,
    features: np.ndarray,
    samples_in: SamplesIn | None,
    layer: str | None,
    threads: int | None,
) -> Cohort:
    """Read samples for a model. Its `features` settle the orientation, and name the columns of a bare array."""
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    elif getattr(matrix, "ndim", 2) == 1:
        matrix = matrix[None]
    hints = Hints(_axis(samples_in), features=features)
    return _read(matrix, samples, hints, Options(layer, select("cpu", threads).threads, spool=True))


def _axis(samples_in: SamplesIn | None) -> Axis | None:
    if samples_in is not None:
        require_choice("samples_in", samples_in, SamplesIn)
    return samples_in


class _Reading(NamedTuple):
    worksheets: tuple[str, str]  # of the matrix and of the sheet
    cohort: Cohort
    fits: bool  # It has the label, and is no cover page.


def _read(matrix: Any, samples: Any, hints: Hints, options: Options) -> Cohort:
    if isinstance(matrix, Cohort) and samples is None and hints.samples_in != "columns" and options.layer is None:
        return matrix
    files = tuple(source_file(each).absolute() for each in (matrix, samples) if isinstance(each, str | Path))
    reading = _among_worksheets(matrix, samples, hints, options, len(files) == 2 and files[0] == files[1])
    roles = zip(("matrix", "sheet"), reading.worksheets, strict=True)
    notes = (*(f"the {role} is the worksheet {name!r}" for role, name in roles if name), *reading.cohort.notes)
    if isinstance(matrix, Cohort):
        notes, files = matrix.notes + notes, matrix.files + files
    return replace(reading.cohort, notes=notes, files=files)


def _among_worksheets(matrix: Any, samples: Any, hints: Hints, options: Options, one_file: bool) -> _Reading:
    """The first worksheet if it fits; otherwise the only one that does."""
    tables, sheets = table_readers(matrix, options), sheet_readers(samples)
    pairs = list(itertools.product(tables, sheets))
    pairs = [pair for pair in pairs if not one_file or pair[0] != pair[1]] or pairs
    readings, errors = [], []
    for pair in pairs:
        try:
            table, sheet = tables[pair[0]](sheets[pair[1]]())
            cohort = assemble(table, sheet, hints)
        except InputError as error:
            errors.append(error)
            continue
        headings = [*cohort.samples, *cohort.feature_names] if sheet is None or not pair[1] else sheet.frame.columns
        labelled = len(pairs) == 1 or hints.label is None or find_name(hints.label, headings) is not None
        readings.append(_Reading(pair, cohort, labelled and math.prod(cohort.values.shape) >= _COVER_VALUES))
        if readings[-1].fits and pair == pairs[0] and not one_file:
            break
    best = [reading for reading in readings if reading.fits] or readings
    if len(best) == 1:
        return best[0]
    remedy = "name one, as in book.xlsx#NAME"
    if best:
        options_found = listing(" with ".join(filter(None, reading.worksheets)) for reading in best)
        raise InputError(f"several worksheets fit: {options_found}; {remedy}")
    if len(pairs) == 1:
        raise errors[0]
    names = listing(dict.fromkeys(filter(None, (*tables, *sheets))))
    raise InputError(f"{errors[0]}. No other worksheet fits either ({names}); to see why, {remedy}") from errors[0]
