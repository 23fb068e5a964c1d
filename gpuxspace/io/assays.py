"""Join assays by their samples' ids."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from gpuxspace.cohort.assays import Assays
from gpuxspace.cohort.ids import places_of, specimen
from gpuxspace.cohort.model import Cohort
from gpuxspace.device.devices import slices, to_host
from gpuxspace.device.memory import require_host_memory
from gpuxspace.errors import InputError, listing

_NEW = -1
_BLOCK_VALUES = 1 << 22


def joined(cohorts: Mapping[str, Cohort]) -> Cohort:
    """Samples come in the order in which they first appear, and under their first id."""
    _require_names(cohorts)
    ids, places = _everyone(cohorts)
    widths = [len(cohort.feature_names) for cohort in cohorts.values()]
    require_host_memory(4 * len(ids) * sum(widths), "joining the assays")
    values = np.full((len(ids), sum(widths)), np.nan, np.float32)
    assays = Assays(tuple(cohorts), np.repeat(np.arange(len(widths)), widths), np.zeros((len(ids), len(widths)), bool))
    for cohort, rows, span, measured in zip(
        cohorts.values(), places, assays.spans.values(), assays.measured.T, strict=True
    ):
        for block in slices(len(rows), max(1, _BLOCK_VALUES // len(cohort.feature_names))):
            with np.errstate(over="ignore"):  # What overflows is reported as infinite, with its place.
                values[rows[block], span] = own = to_host(cohort.values[block])
            measured[rows[block]] = ~np.isnan(own).all(axis=1)

    notes = [f"{name}: {note}" for name, cohort in cohorts.items() for note in cohort.notes]
    notes.append(f"{assays.measured.all(axis=1).sum():,} of {len(ids):,} samples have every assay")
    sheets = (cohort.samples.set_axis(rows) for cohort, rows in zip(cohorts.values(), places, strict=True))
    sheet = _merged(list(sheets)).reindex(range(len(ids))).set_axis(ids)
    return Cohort(
        values,
        ids,
        np.concatenate([cohort.feature_names for cohort in cohorts.values()]),
        sheet,
        tuple(notes),
        files=tuple(dict.fromkeys(path for cohort in cohorts.values() for path in cohort.files)),
        ids_are=next(iter(cohorts.values())).ids_are,
        text_columns=tuple(dict.fromkeys(name for cohort in cohorts.values() for name in cohort.text_columns)),
        assays=assays,
        symbols=_symbols(list(cohorts.values())),
    )


def ready_for_discovery(cohort: Cohort) -> Cohort:
    """Without samples that have no value at all, and with every assay linked to the others."""
    assays = cohort.assays
    assert assays is not None
    if apart := assays.apart_from_the_first():
        first, other = assays.names[0], apart[0]
        ours, theirs = (listing(cohort.assay(name).sample_ids, 3) for name in (first, other))
        raise InputError(f"the assays {first!r} ({ours}) and {other!r} ({theirs}) have no sample in common")
    if (kept := assays.measured.sum(axis=1) > 0).all():
        return cohort
    notes = (*cohort.notes, f"samples without a value in any assay are left out: {listing(cohort.sample_ids[~kept])}")
    samples = {"sample_ids": cohort.sample_ids[kept], "samples": cohort.samples[kept]}
    return replace(cohort, values=cohort.values[kept], notes=notes, assays=assays.of_samples(kept), **samples)


def _symbols(cohorts: list[Cohort]) -> np.ndarray | None:
    if all(cohort.symbols is None for cohort in cohorts):
        return None
    return np.concatenate(
        [np.full_like(each.feature_names, "") if each.symbols is None else each.symbols for each in cohorts]
    )


def _require_names(cohorts: Mapping[str, Cohort]) -> None:
    """Rows without ids can only go in order."""
    bare = [name for name, cohort in cohorts.items() if cohort.ids_are == "positions"]
    if bare and (len(bare) < len(cohorts) or len({len(cohort.sample_ids) for cohort in cohorts.values()}) > 1):
        raise InputError(
            f"the assay {listing(bare)} has no sample ids; give every assay ids, or give arrays with the same rows"
        )


def _everyone(cohorts: Mapping[str, Cohort]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The ids, and each assay's rows among them. An id wins, then a TCGA specimen, and then a row of the sheet."""
    ids: list[str] = []
    sheet_rows: list[int] = []
    places = []
    for name, cohort in cohorts.items():
        own_ids = cohort.sample_ids.tolist()
        own_rows = [_NEW] * len(own_ids) if cohort.sheet_rows is None else cohort.sheet_rows.tolist()
        place = np.array([found[0] if len(found) == 1 else _NEW for found in places_of(own_ids, ids)], np.int64)
        _refuse_shared_places(name, cohort.sample_ids, place, ids)
        _match_the_rest(place, list(map(specimen, own_ids)), list(map(specimen, ids)), "")
        _match_the_rest(place, own_rows, sheet_rows, _NEW)
        new = np.flatnonzero(place == _NEW)
        place[new] = len(ids) + np.arange(len(new))
        ids += [own_ids[row] for row in new]
        sheet_rows += [own_rows[row] for row in new]
        places.append(place)
    return np.array(ids, object), places


def _refuse_shared_places(name: str, own_ids: np.ndarray, place: np.ndarray, ids: list[str]) -> None:
    shared = np.flatnonzero(np.bincount(place[place != _NEW]) > 1)
    if len(shared):
        rivals = listing(own_ids[place == shared[0]])
        raise InputError(f"in assay {name!r}, the samples {rivals} all match {ids[shared[0]]!r}; keep one of them")


def _match_the_rest(place: np.ndarray, ours: list, theirs: list, nothing: object) -> None:
    """Match samples that are still apart by a key that each alone has on its side."""
    own, other = (pd.Series(keys, dtype=object).drop_duplicates(keep=False) for keys in (ours, theirs))
    free = other[(other != nothing) & ~other.index.isin(place)]
    found = own[place[own.index] == _NEW].map(dict(zip(free, free.index, strict=True))).dropna()
    place[found.index] = found.to_numpy(np.int64)


def _merged(sheets: list[pd.DataFrame]) -> pd.DataFrame:
    """Each sample has its first assay's entry, or the next one's where that is empty."""
    headings = list(dict.fromkeys(heading for sheet in sheets for heading in sheet))
    as_objects = (sheet.astype(object) for sheet in sheets)
    return reduce(pd.DataFrame.combine_first, as_objects).reindex(columns=headings).infer_objects()
