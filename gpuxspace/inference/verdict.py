"""The result in plain words."""

import math
from typing import Any, NamedTuple

from gpuxspace.inference.discrimination import Discrimination
from gpuxspace.inference.evidence import Evidence
from gpuxspace.inference.grouping import Grouping
from gpuxspace.parameters import Parameters

SUPPORTED = "supported"
NO_EVIDENCE = "no evidence of subtypes"
GRADIENT = "a severity gradient"
COVARIATE = "explained by a covariate"
NO_DISCRIMINATION = "the model cannot tell cases from controls"
UNTESTED = "untested"

_NAMED = 4  # confounded subtypes, in a headline


class Facts(NamedTuple):
    """What a verdict on one grouping rests on."""

    model: Discrimination
    evidence: Evidence
    grouping: Grouping
    covariates: list[dict[str, Any]]  # as `compare_covariate` gives them
    n_controls: int
    tuning: Parameters

    @property
    def p(self) -> str:
        is_bound = self.evidence.from_tail and self.evidence.p_value == self.tuning.sequential.least_p
        source = f", from a tail fitted to {self.evidence.draws} null cohorts" if self.evidence.from_tail else ""
        return f"p {'≤' if is_bound else '='} {self.evidence.p_value:.2g}{source}"

    @property
    def culprit(self) -> dict[str, Any]:
        """The covariate that explains the most."""
        return max(self.covariates, key=lambda entry: entry["explained"], default={"explained": 0})


class Verdict(NamedTuple):
    words: str
    reason: str
    confounded: tuple[str, ...] = ()  # a sentence for each subtype that a covariate marks

    @property
    def sentence(self) -> str:
        return " ".join([self.reason, *self.confounded])

    @property
    def keeps_clusters(self) -> bool:
        return self.words in (SUPPORTED, COVARIATE, UNTESTED)


def judge(facts: Facts) -> Verdict:
    verdict = _against_subtypes(facts)
    if verdict is None:
        return _for_subtypes(facts)._replace(confounded=_confounded_subtypes(facts))
    if not verdict.keeps_clusters and 0 < facts.n_controls < facts.tuning.verdict.few_controls:
        few = f"{facts.n_controls} controls are few, so subtypes could be missed."
        return verdict._replace(reason=f"{verdict.reason} {few}")
    return verdict


def as_asked_for(facts: Facts) -> Verdict:
    """For clusters that are delivered whatever the verdict."""
    verdict, k = judge(facts), facts.grouping.k
    if verdict.keeps_clusters or k == 1:
        return verdict
    is_said = facts.grouping.jaccard is None or _stability(facts) in verdict.reason
    stable = "" if is_said else f"; {_stability(facts)}"
    given = f"The {k} clusters are given because they were asked for{stable}."
    return Verdict(verdict.words, f"{verdict.reason} {given}", _confounded_subtypes(facts))


def _against_subtypes(facts: Facts) -> Verdict | None:
    evidence, gradient, k, tuning = facts.evidence, facts.grouping.gradient, facts.grouping.k, facts.tuning.verdict
    if facts.model.p_value > tuning.auroc_level:
        return Verdict(NO_DISCRIMINATION, _without_skill(facts))
    if k == 1:
        return Verdict(UNTESTED, "One group was asked for, so subtypes were not looked for.")
    if facts.culprit["explained"] >= tuning.covariate_share and (evidence.rejects_null or not evidence.draws):
        stable = "" if facts.grouping.jaccard is None else f" {_stability(facts).capitalize()}."
        return Verdict(COVARIATE, f"The {k} clusters are explained by a covariate: {_share(facts.culprit)}.{stable}")
    if not evidence.draws:
        return None
    if gradient.gives_the_clusters or (gradient.varies_in_severity and not evidence.rejects_null):
        sentence = "The cases form a severity gradient, not subtypes: they differ in degree along one line."
        if evidence.rejects_null:
            uneven = f"They lie unevenly along it ({facts.p}), but no gap parts the clusters."
            return Verdict(GRADIENT, f"{sentence} {uneven}")
        return Verdict(GRADIENT, f"{sentence} {_null_stands(facts)}")
    if not evidence.rejects_null:
        return Verdict(NO_EVIDENCE, _null_stands(facts))
    if facts.grouping.shared_with_controls:
        groups = f"the cases form groups ({facts.p}), but the controls form the same ones"
        return Verdict(NO_EVIDENCE, f"There is no evidence of subtypes: {groups}. {_cause_of_groups(facts)}")
    not_one = f"There is no evidence of subtypes. The cases do not look like one population ({facts.p}), but"
    cause = f" {_cause_of_groups(facts)}" if _has_known_cause(facts) else ""
    if facts.grouping.fails_to_come_back(facts.tuning):
        return Verdict(NO_EVIDENCE, f"{not_one} the clusters do not come back in refits: {_stability(facts)}.{cause}")
    if k == 2 and facts.grouping.unsupported_split is not None:
        return Verdict(
            NO_EVIDENCE, f"{not_one} their split into 2 is no sharper than one population would give.{cause}"
        )
    return None


def _without_skill(facts: Facts) -> str:
    score = f"its held-out AUROC, {facts.model.auroc:.2f}, is not clearly above chance"
    sentence = f"The model cannot tell cases from controls: {score}, so its explanations show no subtypes."
    if not facts.evidence.rejects_null:
        return sentence
    groups = f"The cases do form groups ({facts.p}), but nothing ties those to the disease."
    return f"{sentence} {groups} {_cause_of_groups(facts)}"


def _null_stands(facts: Facts) -> str:
    evidence, tuning = facts.evidence, facts.tuning.verdict
    assert evidence.p_value is not None
    ties = f"{evidence.as_tight} of {evidence.draws} cohorts from one population clustered as tightly"
    if evidence.p_value <= tuning.borderline:
        return f"The evidence of subtypes is borderline: only {ties} ({facts.p}), but {tuning.level} is needed."
    return f"There is no evidence of subtypes: {ties} ({facts.p})."


def _has_known_cause(facts: Facts) -> bool:
    return facts.culprit["explained"] >= facts.tuning.verdict.notable_share


def _cause_of_groups(facts: Facts) -> str:
    if _has_known_cause(facts):
        return f"One cause is known: {_share(facts.culprit)}."
    if not facts.covariates:
        return "Tissue, site or batch can do that; name the suspects with --covariate."
    names = ", ".join(map(_name, facts.covariates))
    return f"They do not follow {names}, so the cause is something else, such as an unnamed tissue or batch."


def _name(covariate: dict[str, Any]) -> str:
    return covariate["name"] + (" (already adjusted for)" if covariate["adjusted"] else "")


def _share(covariate: dict[str, Any]) -> str:
    return f"{_name(covariate)} accounts for {covariate['explained']:.0%} of the grouping"


def _for_subtypes(facts: Facts) -> Verdict:
    evidence, grouping, k = facts.evidence, facts.grouping, facts.grouping.k
    if not evidence.draws:
        untested = "neither their support nor their stability is tested: no null cohorts were drawn"
        return Verdict(UNTESTED, f"The cases were cut into {k} clusters, but {untested}.")
    needed = math.ceil(1 / facts.tuning.verdict.loosest_level) - 1
    if evidence.draws < needed and not evidence.from_tail:
        beaten = f"The {k} clusters beat all {evidence.draws} null cohorts, but a test needs at least {needed}"
        return Verdict(UNTESTED, f"{beaten}; {_stability(facts)}.")
    if grouping.stable_subtypes(facts.tuning) == k and grouping.unsupported_split is None:
        tighter = f"they are tighter than one population would give ({facts.p})"
        return Verdict(SUPPORTED, f"{k} subtypes are supported: {tighter}, and {_stability(facts)}.")
    sentence = f"The cases are not one population ({facts.p}), but of the {k} clusters, {_stability(facts, of=False)}."
    if grouping.unsupported_split is not None:
        one, other = grouping.unsupported_split
        sentence += f" The split between {one} and {other} is no sharper than one population would give."
    return Verdict(SUPPORTED, sentence)


def _stability(facts: Facts, *, of: bool = True) -> str:
    stable = facts.grouping.stable_subtypes(facts.tuning)
    if stable is None:
        return "too few cases leave their stability unknown"
    return f"{stable}{f' of {facts.grouping.k}' * of} {'is' if stable == 1 else 'are'} stable"


def _confounded_subtypes(facts: Facts) -> tuple[str, ...]:
    """For each subtype, the covariate that marks it best."""
    marks = [(mark, entry) for entry in facts.covariates for mark in entry["marks"]]
    marks.sort(key=lambda each: each[0]["elsewhere"] - each[0]["inside"] / each[0]["cases"])
    sentences: dict[int, str] = {}
    for mark, entry in marks:
        members = f"{mark['inside']} of its {mark['cases']} cases have {mark['values']}"
        contrast = f"{members}, against {mark['elsewhere']:.0%} of the others"
        sentences.setdefault(mark["subtype"], f"Subtype {mark['subtype']} may reflect {_name(entry)}: {contrast}.")
    more = len(sentences) - _NAMED
    named = tuple(sentences.values())[:_NAMED]
    return (*named, f"The report names {more} more.") if more > 0 else named
