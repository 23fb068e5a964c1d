"""`read`: any supported file or object as a Cohort."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.choices import SamplesIn
from gpuxspace.cohort.arrays import is_anndata
from gpuxspace.cohort.assays import UNNAMED, of_assay
from gpuxspace.cohort.features import ABSENT, match_by_any_name
from gpuxspace.cohort.model import Cohort, as_names, find_name
from gpuxspace.device.devices import select
from gpuxspace.errors import InputError, listing, require_choice
from gpuxspace.io.assays import joined, ready_for_discovery
from gpuxspace.io.assembly import assemble
from gpuxspace.io.formats import Options, sheet_readers, table_readers
from gpuxspace.io.orientation import Hints
from gpuxspace.io.paths import existing, source_file
from gpuxspace.io.sheets import tidy
from gpuxspace.io.sources import Source, is_path, paths_of, sources_of
from gpuxspace.io.stores import read_mudata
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
        matrix: A path, a data frame, an AnnData, a Cohort, or a dense or sparse array. For several assays of the
            same samples: a dict of those, a MuData, or an .h5mu.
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
    if isinstance(matrix, Cohort) and samples is None and samples_in != "columns" and layer is None:
        return matrix
    options = Options(layer, select("cpu", threads).threads, spool=False)
    sources, about = _opened(matrix, layer)

    def hints(source: Source) -> Hints:
        is_plain_object = samples is None and not is_path(source.matrix)
        return Hints(_axis(samples_in) or ("rows" if is_plain_object else None), label)

    if len(sources) == 1 and about is None:
        return _read(sources[0].matrix, samples, hints(sources[0]), options)
    cohorts = {each.name: _read_assay(each, sources, samples, hints(each), options) for each in sources}
    cohort = ready_for_discovery(joined(cohorts)) if len(cohorts) > 1 else cohorts[sources[0].name]
    return _with_whole(cohort, matrix, about)


def read_new_samples(
    matrix: Any,
    samples: Any,
    features: Mapping[str, list[np.ndarray]],
    samples_in: SamplesIn | None,
    layer: str | None,
    threads: int | None,
) -> Cohort:
    """Read samples for a model. Each assay's features, by their own names and by others, settle the orientation."""
    options = Options(layer, select("cpu", threads).threads, spool=True)
    sources, about = _opened(matrix, layer)
    sources = [source._replace(matrix=_as_rows(source.matrix)) for source in sources]

    def hints(name: str) -> Hints:
        every = features.get(name) or [names for own in features.values() for names in own]
        wanted = np.concatenate(every)
        return Hints(_axis(samples_in), features=wanted[wanted != ""], columns=every[0])

    if UNNAMED in features:
        if len(sources) > 1:
            raise InputError(f"the model takes one matrix, not the assays {listing(each.name for each in sources)}")
        cohort = _read(sources[0].matrix, samples, hints(UNNAMED), options)
        return cohort if about is None else _with_whole(cohort, matrix, about)
    cohorts: dict[str, Cohort] = {}
    for source in sources:
        if source.is_named and source.name not in features:
            raise InputError(f"the model has no assay {source.name!r}; it has {listing(features)}")
        cohort = _read_assay(source, sources, samples, hints(source.name), options)
        name = source.name if source.name in features else _assay_like(cohort, features)
        if cohorts.setdefault(name, cohort) is not cohort:
            raise InputError(f"the assay {name!r} is named twice; give each matrix its name, as in {name}=PATH")
    return _with_whole(joined(cohorts), matrix, about)


def _as_rows(matrix: Any) -> Any:
    if isinstance(matrix, pd.Series):
        return matrix.to_frame().T
    return matrix[None] if getattr(matrix, "ndim", 2) == 1 else matrix


def _assay_like(cohort: Cohort, features: Mapping[str, list[np.ndarray]]) -> str:
    """The only assay of the model whose features a matrix without a name has."""
    shares = {name: np.mean(match_by_any_name(own, [cohort.feature_names]) != ABSENT) for name, own in features.items()}
    fitting = [name for name, share in shares.items() if 2 * share > max(shares.values())]
    if len(fitting) != 1:
        raise InputError(
            f"say which of the assays {listing(features)} the matrix is, as in {next(iter(features))}=PATH"
        )
    return fitting[0]


def _opened(matrix: Any, layer: str | None) -> tuple[list[Source], pd.DataFrame | None]:
    """The assays, and what a MuData says of all their samples."""
    sources = sources_of(matrix)
    if len(sources) == 1 and is_path(path := sources[0].matrix) and str(path).lower().endswith(".h5mu"):
        tables, about = read_mudata(existing(path), layer)
        return sources_of(tables), about
    return sources, matrix.obs if is_anndata(matrix) and hasattr(matrix, "mod") else None


def _read_assay(source: Source, sources: list[Source], samples: Any, hints: Hints, options: Options) -> Cohort:
    """The layer is for the assays that have it."""

    def may_have_layer(matrix: Any) -> bool:
        if is_path(matrix):
            return source_file(matrix).suffix.lower() in (".h5ad", ".h5", ".hdf5", ".zarr")
        return is_anndata(matrix) and options.layer in matrix.layers

    if not may_have_layer(source.matrix) and any(may_have_layer(each.matrix) for each in sources):
        options = options._replace(layer=None)
    try:
        return _read(source.matrix, samples, hints, options)
    except InputError as error:
        raise InputError(f"{of_assay(source.name)}{error}") from error


def _with_whole(cohort: Cohort, matrix: Any, about: pd.DataFrame | None) -> Cohort:
    """With what belongs to no one assay."""
    files = tuple(dict.fromkeys((*(path.absolute() for path in paths_of(matrix)), *cohort.files)))
    if about is None:
        return replace(cohort, files=files)
    about = tidy(about).set_axis(as_names(about.index))
    about = about[~about.index.duplicated()].reindex(cohort.sample_ids)
    samples = cohort.samples.join(about.drop(columns=cohort.samples.columns, errors="ignore"))
    return replace(cohort, samples=samples, files=files)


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
    files = tuple(source_file(each).absolute() for each in (matrix, samples) if is_path(each))
    reading = _among_worksheets(matrix, samples, hints, options, len(files) == 2 and files[0] == files[1])
    roles = zip(("matrix", "sheet"), reading.worksheets, strict=True)
    notes = (*(f"the {role} is the worksheet {name!r}" for role, name in roles if name), *reading.cohort.notes)
    if isinstance(matrix, Cohort):
        notes, files = matrix.notes + notes, matrix.files + files
        if reading.cohort.values.shape[1] == len(matrix.feature_names):
            return replace(reading.cohort, notes=notes, files=files, symbols=matrix.symbols)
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
