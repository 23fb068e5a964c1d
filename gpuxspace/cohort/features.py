"""Find a model's features among a new matrix's."""

import re
from collections import defaultdict

import numpy as np

ABSENT = -1

_REPEAT = re.compile(r"#\d+$")


def base_name(feature: str) -> str:
    """Without an Ensembl version, so that two annotations agree."""
    return re.sub(r"^(ENS[A-Z]*\d+)\.\d+", r"\1", feature)


def match_features(wanted: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Each wanted feature's position among the given, or ABSENT. An exact name wins; a looser one must be unique."""
    exact = {name: position for position, name in enumerate(given)}
    found = np.array([exact.get(name, ABSENT) for name in wanted])
    if (found == ABSENT).any():
        loose = defaultdict(list)
        for position in np.setdiff1d(np.arange(len(given)), found):
            loose[loosely(given[position])].append(position)
        for position in np.flatnonzero(found == ABSENT):
            if len(candidates := loose.pop(loosely(wanted[position]), [])) == 1:
                found[position] = candidates[0]
    found[_unsure_repeats(wanted, given, found)] = ABSENT
    return found


def match_by_any_name(wanted: list[np.ndarray], given: list[np.ndarray]) -> np.ndarray:
    """Each list has the features' own names, and then others, which may be empty or shared.

    Of several probes for one gene, the first is taken.
    """
    found = match_features(wanted[0], given[0])
    if len(wanted) + len(given) > 2 and (found == ABSENT).any():
        first = {loosely(name): at for names in given[::-1] for at, name in reversed(list(enumerate(names))) if name}
        for names in wanted:
            for position in np.flatnonzero((found == ABSENT) & ~_unsure_repeats(wanted[0], given[0], found)):
                found[position] = first.get(loosely(names[position]), ABSENT)
    return found


def loosely(name: str) -> str:
    return base_name(name).replace("-", ".").casefold()  # R turns a dash into a dot.


def _unsure_repeats(wanted: np.ndarray, given: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Only their order tells `TP53` from `TP53#2`, so they match only if the whole order and their number agree."""
    repeats = [{name for name in names if "#" in name and _REPEAT.search(name)} for names in (wanted, given)]
    same_order = (np.diff(found[found != ABSENT]) > 0).all()
    unsure = {_REPEAT.sub("", name) for name in (repeats[0] ^ repeats[1] if same_order else repeats[0] | repeats[1])}
    unsure &= set(wanted)  # A name such as `probe#1` is no repeat.
    return np.array([bool(unsure) and _REPEAT.sub("", name) in unsure for name in wanted], bool)
