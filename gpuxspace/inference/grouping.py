"""The subtypes at each k: the consensus of the resamples, how well they come back, and what else they could be."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.cluster.calibration import fit_sharpness
from gpuxspace.cluster.consensus import consensus, overlaps, translated, votes
from gpuxspace.cluster.prototypes import nearest_of
from gpuxspace.device.devices import Device
from gpuxspace.inference.clusters import ClusterProfiles, StandardisedSamples
from gpuxspace.inference.confounding import controls_split_alike
from gpuxspace.inference.evidence import Evidence
from gpuxspace.inference.gradient import Gradient, find_gradient
from gpuxspace.inference.refits import Subsample
from gpuxspace.inference.resampling import Resamples
from gpuxspace.inference.tightness import Layout
from gpuxspace.options import Settings
from gpuxspace.parameters import Parameters
from gpuxspace.recipes.fitted import FittedRecipe, Partition
from gpuxspace.recipes.partitioning import partition_like


class Grouping(NamedTuple):
    """What was not measured keeps its default."""

    k: int
    partition: Partition
    jaccard: np.ndarray | None = None  # (refits, subtypes): overlap with the refit's most similar cluster
    silhouette: float = np.nan
    weakest_split: float = np.nan
    unsupported_split: tuple[int, int] | None = None  # two subtypes that one population would part as sharply
    gradient: Gradient = Gradient(varies_in_severity=False, gives_the_clusters=False)
    shared_with_controls: bool = False
    sharpness: float = 1.0  # It calibrates the classifier's confidence.

    @property
    def stability(self) -> np.ndarray:
        """Each subtype's mean Jaccard index."""
        return np.full(self.k, np.nan) if self.jaccard is None else self.jaccard.mean(axis=0)

    @property
    def has_other_cause(self) -> bool:
        return self.shared_with_controls or self.gradient.gives_the_clusters

    def stable_subtypes(self, tuning: Parameters) -> int | None:
        """One or two cases are no subtype, however reliably they are split off."""
        is_sizeable = np.bincount(self.partition.labels) >= tuning.clustering.cases_per_subtype
        return None if self.jaccard is None else int((is_sizeable & (self.stability >= tuning.stability.stable)).sum())

    def fails_to_come_back(self, tuning: Parameters) -> bool:
        """Half of the subtypes must be stable, and two at least: one alone is just the rest of the cases."""
        stable = self.stable_subtypes(tuning)
        return stable is not None and stable < max(2, self.k / 2)


def groupings_of(host: Device, fit: FittedRecipe, resamples: Resamples | None, settings: Settings) -> list[Grouping]:
    """The paper's recipe keeps its one fit's clusters, as published; its resamples only judge them."""
    if resamples is None:
        return [Grouping(k, partition) for k, partition in fit.partitions.items()]
    coordinates, cases, tuning = fit.coordinates, resamples.cases, settings.parameters.clustering
    voter, lacks_an_assay = np.arange(len(coordinates)), fit.lacks_an_assay
    if len(cases) < len(coordinates):  # A case that no resample labelled takes the votes of the nearest that one did.
        voter = nearest_of(host, coordinates[cases], coordinates)
        voter[cases] = np.arange(len(cases))

    def at(k: int) -> Grouping:
        partition, labelings, were_refitted = fit.partitions[k], resamples.labelings[k], resamples.kept is not None
        if settings.recipe == "default":
            agreed = consensus(host, labelings, k, settings.seed, tuning)
            called = partition_like(host, fit, cases, agreed, k, tuning, refine=not were_refitted)
            partition = partition if called is None else called._replace(not_converged=partition.not_converged)
        labels = partition.labels
        confidence = votes(labels[cases], labelings, k)[voter, labels]
        # Refits agree on the likelier subtype even where only the absent assay could tell.
        confidence = np.where(lacks_an_assay, np.minimum(confidence, partition.confidence), confidence)
        judged = ~(lacks_an_assay & (partition.confidence < settings.parameters.fusion.decided))[cases]
        jaccard = overlaps(labels[cases][judged], labelings[:, judged], k).max(axis=2) if were_refitted else None
        # A mixture is never too modest. The nearest prototype's confidence is no probability, and may be.
        most = 1.0 if settings.recipe == "default" else np.inf
        agreement = _agreement_when_unseen(labels[cases], labelings, resamples.unseen, k)
        sharpness = min(
            most, settings.parameters.stability.steadier * fit_sharpness(partition.confidence[cases], agreement)
        )
        return Grouping(k, partition._replace(confidence=confidence), jaccard, sharpness=sharpness)

    return host.map(at, settings.ks)


def _agreement_when_unseen(labels: np.ndarray, labelings: np.ndarray, unseen: np.ndarray | None, k: int) -> np.ndarray:
    """For each case, the share of the refits that left it out which still give it its subtype."""
    agrees = translated(labels, labelings, k) == labels
    weights = np.ones(agrees.shape) if unseen is None else unseen + 1e-9
    return np.average(agrees, axis=0, weights=weights)


def with_silhouettes(
    host: Device,
    groupings: Sequence[Grouping],
    layout: Layout,
    cases: np.ndarray,
    evidence: Evidence,
    tuning: Parameters,
) -> list[Grouping]:
    """The layout is of these cases."""
    tightness = layout.tightness(host, [each.partition.labels[cases] for each in groupings], tuning.clustering)
    needed = evidence.table["split_needed"] if evidence.draws else np.full(len(groupings), -np.inf)
    return [
        each._replace(
            silhouette=silhouette,
            weakest_split=split,
            unsupported_split=None if split > least else tuple(pair.tolist()),
        )
        for each, silhouette, split, pair, least in zip(groupings, *tightness[:3], needed, strict=True)
    ]


def with_other_causes(
    device: Device,
    groupings: Sequence[Grouping],
    subsample: Subsample,
    layout: Layout,
    leading: Mapping[int, str],
    tuning: Parameters,
) -> list[Grouping]:
    """Two ways in which clusters can be real and still not be subtypes. Each k is judged in its `leading` assay."""
    checked = {each.k: each for each in groupings}
    for assay in subsample.samples.by_assay():
        own = [each for each in groupings if leading[each.k] == assay.name]
        if not (own and assay.samples.has_controls and len(assay.samples.cases)):
            continue
        samples = StandardisedSamples.of(device, assay.samples.loaded(device), tuning)
        cases = assay.cases_among(subsample.samples)
        linear = None if layout.linear is None else layout.linear[cases]
        for grouping in own:
            _, labels = np.unique(grouping.partition.labels[subsample.cases[cases]], return_inverse=True)
            profiles = ClusterProfiles.of(samples, labels)
            checked[grouping.k] = grouping._replace(
                gradient=find_gradient(profiles, linear, tuning.gradient),
                shared_with_controls=controls_split_alike(profiles, tuning.shared_groups),
            )
    return list(checked.values())


def best_grouping(groupings: Sequence[Grouping], tuning: Parameters) -> Grouping:
    """The best of those whose splits are all supported and that come back; without any, the coarsest."""
    if any(each.jaccard is None for each in groupings):
        return max(groupings, key=lambda each: np.nan_to_num(each.silhouette))
    least = tuning.clustering.cases_per_subtype
    sizeable = (each for each in groupings if np.bincount(each.partition.labels).min() >= least)
    supported = [each for each in sizeable if each.unsupported_split is None]
    supported = [each for each in supported if not each.fails_to_come_back(tuning)] or supported
    best = _tightest_that_comes_back(supported or groupings[:1], tuning)
    if best.has_other_cause:  # It gives way only to a grouping that is beyond doubt, as each k is a further chance.
        others = [each for each in supported if not each.has_other_cause and each.stable_subtypes(tuning) == each.k]
        return _tightest_that_comes_back(others or [best], tuning)
    return best


def _tightest_that_comes_back(groupings: Sequence[Grouping], tuning: Parameters) -> Grouping:
    """Or a finer one that is nearly as good, or plain: one far subtype alone has the best silhouette."""
    # Squared, because a Jaccard index varies over a narrower range than a silhouette does.
    scores = np.array([max(each.silhouette, 0) * each.stability.mean() ** 2 for each in groupings])
    is_as_good = scores >= (1 - tuning.verdict.k_margin) * scores.max()
    is_plain = np.array([each.stability.min() >= tuning.verdict.plain for each in groupings])
    return groupings[np.flatnonzero(is_as_good | is_plain)[-1]]
