"""Find sample ids in a list that may spell them otherwise."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

_BARCODE = re.compile(r"tcga-\w\w-\w{4}(-\d\d[a-z]?(-\w+)*)?")
_ZERO_DECIMALS = re.compile(r"^(\d+)\.0+$")
_FOLDER_AND_ENDING = re.compile(r"^.*[/\\]|\.[bs]am$")
_PATIENT_LENGTH, _SPECIMEN_LENGTH = len("tcga-xx-xxxx"), len("tcga-xx-xxxx-01")


def _whole(name: str) -> str:
    """A column of whole numbers with a gap is saved with decimals."""
    return _ZERO_DECIMALS.sub(r"\1", name) if "." in name else name


def _dashed(name: str) -> str:
    """R turns a dash or a space into a dot, and puts an X before a digit."""
    plain = name[1:] if name[:1] == "X" and name[1:2].isdigit() else _whole(name)
    return plain.replace(".", "-").replace(" ", "-").casefold()


def _file_stem(name: str) -> str:
    return _dashed(_FOLDER_AND_ENDING.sub("", name))


_SPELLINGS: Sequence[Callable[[str], str]] = (str, _whole, _dashed, _file_stem)


def stem(name: str) -> str:
    """What an id keeps under every spelling."""
    short = _file_stem(name)
    return short[:_PATIENT_LENGTH] if _BARCODE.fullmatch(short) else short


def specimen(name: str) -> str:
    """What TCGA's barcodes for two assays of one specimen share; empty for any other id."""
    barcode = _dashed(name)
    return barcode[:_SPECIMEN_LENGTH] if _BARCODE.fullmatch(barcode) else ""


def is_patient_of(key: str, name: str) -> bool:
    return len(key) == _PATIENT_LENGTH < len(name) and bool(_BARCODE.fullmatch(_dashed(key)))


def places_of(ids: Sequence[str], keys: Sequence[str]) -> list[list[int]]:
    """For each id, the keys that are it. A looser spelling counts only for what no stricter one has matched."""
    places: list[list[int]] = [[] for _ in ids]
    taken: set[int] = set()
    for spell in _SPELLINGS:
        spelled, by_spelling = list(map(spell, ids)), defaultdict(list)
        uses = Counter(spelled)
        for place, key in enumerate(keys):
            if key and place not in taken:
                by_spelling[spell(key)].append(place)
        for position, name in enumerate(spelled):
            if not places[position] and (spell is str or uses[name] == 1):
                places[position] = by_spelling.get(name, [])
        if all(places):
            return places
        taken.update(place for found in places for place in found)
    _match_barcodes(list(map(_dashed, ids)), list(map(_dashed, keys)), places)
    return places


def _match_barcodes(ids: list[str], keys: list[str], places: list[list[int]]) -> None:
    """One TCGA barcode may be the start of another. A patient's row goes to tumours, never to normal tissue."""
    by_patient = defaultdict(list)
    for row, key in enumerate(keys):
        if _BARCODE.fullmatch(key):
            by_patient[key[:_PATIENT_LENGTH]].append(row)
    for position, name in enumerate(ids):
        if places[position] or not _BARCODE.fullmatch(name):
            continue
        rows = [r for r in by_patient[name[:_PATIENT_LENGTH]] if name.startswith(keys[r]) or keys[r].startswith(name)]
        if name[_PATIENT_LENGTH:].startswith(("-1", "-2")):
            rows = [row for row in rows if len(keys[row]) > _PATIENT_LENGTH]
        shared = max((min(len(keys[row]), len(name)) for row in rows), default=0)
        places[position] = [row for row in rows if min(len(keys[row]), len(name)) == shared]
