"""Every option, declared once. Python's keywords, the command line and the jobs file are all made from these fields.

Nothing heavy is imported here, so that `--help` is quick.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from gpuxspace import parameters as tuning
from gpuxspace.choices import DeviceName, EngineName, Linkage, ModelName, RecipeName, SamplesIn, Transform, Transforms
from gpuxspace.errors import InputError, listing, require_choice, whole_number

DEFAULT_TREES = {"default": 300, "paper": 100}
FOIL_TREES = 100  # the default recipe's without controls, where the explanations mostly repeat the features

VALIDATION_OPTIONS = ("no_controls", "transform", "covariate", "group", "survival", "compare", "seed")

Group = TypeVar("Group")


class Help(NamedTuple):
    """How an option appears outside Python."""

    metavar: str
    text: str
    typed: Any = str  # on the command line; None if only Python can give it
    written: Any = None  # in a jobs file, where that is not as it is typed
    flags: tuple[str, ...] = ()


def _choice(choices: Any, text: str) -> Help:
    return Help("|".join(get_args(choices)), text)


_Label = str | bool | int | float
_Labels = _Label | list[_Label]
_Columns = str | list[str]


@dataclass(frozen=True)
class Reading:
    """How the files become a cohort."""

    samples: Annotated[Any, Help("SHEET", "The sample sheet, joined to the matrix by id.", Path, str)] = None
    samples_in: Annotated[SamplesIn | None, _choice(SamplesIn, "Where the samples are, if the ids do not tell.")] = None
    layer: Annotated[str | None, Help("NAME", "The AnnData layer to read in place of X.")] = None


@dataclass(frozen=True)
class Naming:
    feature_names: Annotated[
        Any, Help("TABLE", "Two columns, such as Ensembl id and symbol. Features match by either.", Path, str)
    ] = None


@dataclass(frozen=True)
class Calling:
    align: Annotated[
        bool, Help("", "Bring a cohort from another platform onto the training scale.", bool, flags=("--align",))
    ] = False


@dataclass(frozen=True)
class Labels:
    """Who is a case. From Python, a value for each sample can stand in for a column's name, here and in `Design`."""

    label: Annotated[Any, Help("COLUMN", "The column that holds the diagnosis.")] = None
    case: Annotated[Any, Help("VALUE", "A label that means a case. Give it for each.", list[str], _Labels)] = None
    control: Annotated[
        Any, Help("VALUE", "A label that means a control; by default, any other.", list[str], _Labels)
    ] = None


@dataclass(frozen=True)
class Design(Labels):
    """What else is known about the samples and the features."""

    no_controls: Annotated[
        bool, Help("", "Every sample is a case; or, with --case, only those are kept.", bool, flags=("--no-controls",))
    ] = False
    covariate: Annotated[Any, Help("COLUMN", "Compare this with the subtypes.", list[str], _Columns)] = None
    adjust: Annotated[Any, Help("COLUMN", "Regress this out. The controls lead the fit.", list[str], _Columns)] = None
    group: Annotated[Any, Help("COLUMN", "Keep one patient's samples together.")] = None
    survival: Annotated[Any, Help("TIME,EVENT", "Compare the subtypes' survival.", str, _Columns)] = None
    compare: Annotated[Any, Help("COLUMN", "Published classes to compare with. They never enter the verdict.")] = None
    gene_sets: Annotated[str | Path | None, Help("FILE.gmt", "Sum explanations by gene set.", Path, str)] = None


@dataclass(frozen=True)
class Method:
    """How the model is trained and explained."""

    transform: Annotated[
        Transforms,
        _choice(Transform, "auto turns raw counts into log-CPM. By assay: rna=log2,protein=none.")._replace(
            written=str | dict[str, str]
        ),
    ] = "auto"
    engine: Annotated[EngineName, _choice(EngineName, "library is cuML or scikit-learn, with xgboost's TreeSHAP.")] = (
        "native"
    )
    model: Annotated[ModelName, _choice(ModelName, "The diagnostic model.")] = "forest"
    trees: Annotated[int | None, Help("N", "300; 100 without controls, or in the paper's recipe.", int)] = None
    linkage: Annotated[Linkage, _choice(Linkage, "For the paper's recipe.")] = "ward"
    seed: Annotated[int, Help("N", "One seed gives one result, however the work is spread.", int)] = 0


class KChoice(NamedTuple):
    tried: tuple[int, ...]  # ascending
    is_fixed: bool  # One number was asked for, and is delivered whatever the verdict.


@dataclass(frozen=True)
class Settings(Method):
    """All that decides a result, besides the data. It is checked as it is made."""

    k: Annotated[
        Any,
        Help("3|2-8", "A number of subtypes, or a range to test.", str, str | int | list[int], ("-k", "--k")),
    ] = "2-8"
    recipe: Annotated[RecipeName, _choice(RecipeName, "paper clusters the explanations alone.")] = "default"
    null_draws: Annotated[
        int | None, Help("N", "Null cohorts to test against; by default, as many as it takes. 0 skips refits too.", int)
    ] = None
    parameters: tuning.Parameters = field(default_factory=lambda: tuning.DEFAULTS)

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.name in OPTIONS and OPTIONS[each.name].choices:
                require_choice(each.name, getattr(self, each.name), OPTIONS[each.name].annotation)
        _parse_transform(self.transform)
        if self.linkage != "ward" and self.recipe != "paper":
            raise InputError("a linkage applies only to the paper's recipe; add --recipe paper")
        checked = {
            "null_draws": None if self.null_draws is None else whole_number("null_draws", self.null_draws, 0),
            "trees": whole_number("trees", self.n_trees, 1),
            "seed": whole_number("seed", self.seed, 0),
            "k": _parse_k(self.k),
        }
        vars(self).update(checked)

    @property
    def ks(self) -> tuple[int, ...]:
        return self.k.tried

    @property
    def is_tested(self) -> bool:
        """Whether there are null cohorts and refits."""
        return self.null_draws != 0 and self.ks != (1,)

    @property
    def n_trees(self) -> int:
        return DEFAULT_TREES[self.recipe] if self.trees is None else self.trees


@dataclass(frozen=True)
class Hardware:
    """What one process runs on."""

    device: Annotated[DeviceName, _choice(DeviceName, "auto takes a working GPU.")] = "auto"
    threads: Annotated[int | None, Help("N", "CPU threads, for each worker; all cores by default.", int)] = None


@dataclass(frozen=True)
class Placement(Hardware):
    """Where the work runs. None of this changes a result."""

    workers: Annotated[int | None, Help("N", "Start a local Dask cluster.", int)] = None
    gpus: Annotated[Any, Help("all|0,1", "Start a Dask worker on each GPU.")] = None
    scheduler: Annotated[str | None, Help("ADDRESS", "Join a running Dask cluster.")] = None
    client: Annotated[Any, Help("CLIENT", "Use this Dask client.", None)] = None


def _parse_k(k: Any) -> KChoice:
    """Text such as "2-8" is a range. A list or a tuple holds the values themselves."""
    if isinstance(k, KChoice):
        return k
    if isinstance(k, str):
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,4})\s*)?", k)):
            raise InputError(f"k must be a number such as 3, or a range such as 2-8, not {k!r}")
        k = range(int(found[1]), int(found[2] or found[1]) + 1)
    listed = k if isinstance(k, Iterable) else [k]
    ks = sorted({whole_number("k", each, 1) for each in listed})
    if not ks:
        raise InputError("the range of k is empty; give the smaller number first")
    if len(ks) == 1:
        return KChoice(tuple(ks), is_fixed=True)
    return KChoice(tuple(each for each in ks if each > 1), is_fixed=False)


def _parse_transform(transform: Transforms) -> dict[str | None, Any]:
    """By assay, or under None for all."""
    given: dict[str | None, Any] = {None: transform}
    if isinstance(transform, Mapping):
        given = {str(name): own for name, own in transform.items()}
    elif isinstance(transform, str) and "=" in transform:
        given = {name.strip(): own.strip() for name, _, own in (each.partition("=") for each in transform.split(","))}
    for own in given.values():
        require_choice("transform", own, Transform)
    return given


def transform_of_each(transform: Transforms, assays: Sequence[str]) -> list[Transform]:
    given = _parse_transform(transform)
    if unknown := [name for name in given if name is not None and name not in assays]:
        known = (
            f"the assays are {listing(assays)}" if any(assays) else "there is one matrix, so give the transform alone"
        )
        raise InputError(f"the transform names the assay {listing(unknown)}, but {known}")
    return [given.get(name, given.get(None, "auto")) for name in assays]


class Option(NamedTuple):
    name: str
    annotation: Any
    default: Any
    help: Help
    panel: str  # of `--help`

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(each for each in get_args(self.annotation) if isinstance(each, str))


_PANELS: dict[Any, str] = {
    Reading: "Cohort",
    Naming: "Cohort",
    Calling: "Cohort",
    Labels: "Cohort",
    Design: "Subtypes",
    Method: "Method",
    Settings: "Subtypes",
    Hardware: "Hardware",
    Placement: "Hardware",
}


def _declared() -> Iterable[Option]:
    for group, panel in _PANELS.items():
        for name, declaration in group.__annotations__.items():
            if hasattr(declaration, "__metadata__"):
                annotation, described = get_args(declaration)
                yield Option(name, annotation, getattr(group, name), described, panel)


OPTIONS = {option.name: option for option in _declared()}


def options_in(*parts: Any) -> list[Option]:
    """Each part is a group of options, or the name of one."""
    names: list[str] = []
    for part in parts:
        names += [part] if isinstance(part, str) else [each.name for each in fields(part)]
    return [OPTIONS[name] for name in names if name in OPTIONS]


def design_of(given: Mapping[str, Any], name: str, labels: Any) -> Design:
    """The labels may come as an argument of their own, under this name."""
    if labels is None:
        return chosen(Design, given)
    if given.get("label") is not None:
        raise InputError(f"give the labels once: as {name}, or as label")
    return chosen(Design, {**given, "label": labels})


def settings_of(given: Mapping[str, Any]) -> Settings:
    settings = chosen(Settings, given)
    has_foil = given.get("no_controls") and settings.recipe == "default"
    return replace(settings, trees=FOIL_TREES) if has_foil and given.get("trees") is None else settings


def chosen(group: type[Group], given: Mapping[str, Any]) -> Group:
    """A group, from those of the given options that belong to it. None stands for the default."""
    names = (option.name for option in options_in(group))
    return group(**{name: given[name] for name in names if given.get(name) is not None})
