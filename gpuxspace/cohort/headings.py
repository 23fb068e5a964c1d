"""What a column's heading says about it. Only whole words count: `platelets` has nothing to do with plates."""

import re

_SUFFIX = "(id|no|nr|num|number|code|name|barcode|accession)"
_SAMPLE = re.compile(rf"(sample|specimen|aliquot)_?{_SUFFIX}?|geo_accession")
_PERSON = re.compile(
    rf"(subject|subj|patient|participant|individual|donor|animal|mouse)_?{_SUFFIX}?|(case|record|study)_?id"
    r"|id|eid|rid|iid|ptid|usubjid|mrn|barcode"
)
_ANY_ID = re.compile(r".+_id")
_CODES = re.compile(rf"(.*_)?(site|batch|plate|cohort|cent(er|re)|scanner|study|lane)s?_?{_SUFFIX}?_?\d*")
# What R, pandas, Arrow and people put above row numbers.
_NAMELESS = re.compile(r"\d*|unnamed_\d+|x(_\d)?|index(_level_\d)?|level_\d|row_?(names?|number|no)?|no|nr")

NO_ID, SOME_ID, PERSON_ID, SAMPLE_ID = range(4)


def _words(heading: str) -> str:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading)
    return re.sub(r"[\W_]+", "_", parted).strip("_").lower()


def id_rank(heading: str) -> int:
    """How surely it heads sample ids, from NO_ID to SAMPLE_ID."""
    words = _words(heading)
    ranks = ((SAMPLE_ID, _SAMPLE), (PERSON_ID, _PERSON), (SOME_ID, _ANY_ID))
    return next((rank for rank, pattern in ranks if pattern.fullmatch(words)), NO_ID)


def names_codes(heading: str) -> bool:
    """Whether whole numbers under it are categories."""
    return id_rank(heading) > NO_ID or bool(_CODES.fullmatch(_words(heading)))


def is_nameless(heading: str) -> bool:
    is_name = heading.isdigit() or heading in ("x", "NO")  # a sample's, a coordinate's, or nitric oxide's
    return not is_name and bool(_NAMELESS.fullmatch(_words(heading)))


def are_siblings(one: str, other: str) -> bool:
    """Whether they differ only in their digits, as `G00` and `G01` do."""
    shape = re.sub(r"\d+", "0", one)
    return "0" in shape and shape == re.sub(r"\d+", "0", other)
