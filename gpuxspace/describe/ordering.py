"""Categories in the order that a reader expects: 2 before 10, and stage IV after stage IIIb."""

import re

_TOKEN = re.compile(
    r"(?P<number>(?:^-)?\d+(?:\.\d+)?)|(?<![a-z])(?P<roman>iv|ix|vi{0,3}|i{1,3})(?=[abc]?(?![a-z]))|[a-z]+|\w"
)
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6, "vii": 7, "viii": 8, "ix": 9}
_GRADES = {
    **dict.fromkeys(("none", "never", "absent"), 0),
    **dict.fromkeys(("low", "mild", "former", "early"), 1),
    **dict.fromkeys(("medium", "moderate", "intermediate"), 2),
    **dict.fromkeys(("high", "severe", "current", "late"), 3),
}


def natural_key(name: str) -> list[tuple[float, str]]:
    key = []
    for token in _TOKEN.finditer(name.casefold()):
        rank = float(token["number"]) if token["number"] else _ROMAN.get(token["roman"], _GRADES.get(token[0]))
        key.append((float("inf"), token[0]) if rank is None else (rank, ""))
    return key
