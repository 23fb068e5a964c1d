"""The options that decide a result, checked once for the command line, batches and Python."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from gpuxspace.cohort.transforms import TRANSFORMS
from gpuxspace.engines.library import ENGINES
from gpuxspace.engines.native import MODELS
from gpuxspace.errors import InputError, require_choice
from gpuxspace.geometry.chain import LINKAGES

DEFAULT_TREES = {"default": 300, "paper": 100}
DEFAULT_KS = tuple(range(2, 9))
DEFAULT_NULL_DRAWS = 39


@dataclass(frozen=True)
class Settings:
    recipe: str
    ks: tuple[int, ...]
    k_is_fixed: bool
    null_draws: int
    trees: int
    linkage: str
    seed: int
    engine: str
    model: str
    transform: str

    @classmethod
    def checked(
        cls, *, recipe: str = "default", k: Any = None, null_draws: int | None = None, trees: int | None = None,
        linkage: str = "ward", seed: int = 0, engine: str = "native", model: str = "forest", transform: str = "auto",
    ) -> "Settings":  # fmt: skip
        require_choice("recipe", recipe, DEFAULT_TREES)
        require_choice("linkage", linkage, LINKAGES)
        require_choice("engine", engine, ENGINES)
        require_choice("model", model, MODELS)
        require_choice("transform", transform, TRANSFORMS)
        if linkage != "ward" and recipe != "paper":
            raise InputError("a linkage applies only to the paper's recipe; add --recipe paper")
        draws = whole_number("null_draws", DEFAULT_NULL_DRAWS if null_draws is None else null_draws, 0)
        trees = whole_number("trees", DEFAULT_TREES[recipe] if trees is None else trees, 1)
        return cls(recipe, *_parse_k(k), draws, trees, linkage, whole_number("seed", seed, 0), engine, model, transform)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**32:
        raise InputError(f"{name} must be a whole number from {least} to {2**32 - 1:,}, not {value!r}")
    return int(value)


def _parse_k(k: Any) -> tuple[tuple[int, ...], bool]:
    """The values of k to try, and whether one was asked for."""
    if k is None:
        return DEFAULT_KS, False
    if isinstance(k, str):
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,4})\s*)?", k)):
            raise InputError(f"k must be a number such as 3, or a range such as 2-8, not {k!r}")
        k = int(found[1]) if found[2] is None else range(int(found[1]), int(found[2]) + 1)
    elif isinstance(k, tuple) and len(k) == 2:
        k = range(whole_number("k", k[0], 1), whole_number("k", k[1], 1) + 1)
    ks = sorted({whole_number("k", each, 1) for each in (k if isinstance(k, Iterable) else [k])})
    if not ks:
        raise InputError("the range of k is empty; give the smaller number first")
    return (tuple(ks), True) if len(ks) == 1 else (tuple(each for each in ks if each > 1), False)
