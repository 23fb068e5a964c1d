"""Do the controls fall into the same groups as the cases, as they would by tissue or site?"""

import numpy as np

from gpuxspace.cohort.moments import Moments
from gpuxspace.inference.clusters import ClusterProfiles, between_squares, scaled_offsets
from gpuxspace.parameters import SharedGroupParameters


def controls_split_alike(profiles: ClusterProfiles, tuning: SharedGroupParameters) -> bool:
    """Put each control with the nearest cluster. Do those groups of controls differ as the clusters do?"""
    is_case = profiles.samples.is_case
    sizes = profiles.clusters.count[:, 0]
    k = len(sizes)
    offsets = scaled_offsets(profiles.clusters, sizes)
    placed = profiles.samples.project(offsets.T)
    if _parts_cases_from_controls(placed, is_case, tuning):
        return False

    closeness = placed[~is_case] / np.sqrt(sizes)
    half_squares = (offsets**2).sum(axis=1) / sizes / 2
    nearest = (closeness - closeness.mean(axis=0) - half_squares).argmax(axis=1)
    matched = np.unique(nearest)
    if len(matched) < 2 or sizes[matched].sum() < tuning.matched_cases * sizes.sum():
        return False

    classes = np.full(len(is_case), k)  # The cases are set aside in a class of their own.
    classes[~is_case] = nearest
    case_groups = profiles.clusters.of(matched)
    control_groups = profiles.samples.moments(classes).of(matched)
    case_offsets = scaled_offsets(case_groups, sizes[matched])
    control_offsets = scaled_offsets(control_groups, sizes[matched])

    case_variance = profiles.samples.project(control_offsets.T)[is_case].var(axis=0).sum()
    parted = ((case_offsets @ control_offsets.T) ** 2).sum() / max(case_variance, 1e-30)
    if parted < tuning.parted_variance * sizes.sum() + tuning.parted_margin * (k - 1):
        return False
    return _offsets_agree(case_groups, control_groups, case_offsets, control_offsets, tuning)


def _parts_cases_from_controls(placed: np.ndarray, is_case: np.ndarray, tuning: SharedGroupParameters) -> bool:
    """If what parts the clusters does this too, it bears on the disease."""
    shift = placed[is_case].mean(axis=0) - placed[~is_case].mean(axis=0)
    chance = 1 / is_case.sum() + 1 / (~is_case).sum()
    allowed = tuning.same_place**2 + tuning.place_margin * chance
    return bool(shift @ shift > allowed * placed[is_case].var(axis=0).sum())


def _offsets_agree(
    cases: Moments,
    controls: Moments,
    case_offsets: np.ndarray,
    control_offsets: np.ndarray,
    tuning: SharedGroupParameters,
) -> bool:
    """Whether the controls' offsets point the way that the cases' do, and are as long, once noise is taken off."""
    sizes, control_sizes = cases.count[:, 0], controls.count[:, 0]
    variance = controls.squares.sum() / max(control_sizes.sum() - len(control_offsets), 1)
    noise = variance * (sizes * (1 - sizes / sizes.sum()) / control_sizes).sum()
    of_cases = between_squares(cases, case_offsets, np.ones(case_offsets.shape[1]))
    of_controls = (control_offsets**2).sum() - noise
    if of_cases <= 0 or of_controls <= 0:
        return False
    common = (case_offsets * control_offsets).sum()
    same_direction = common > tuning.same_direction * np.sqrt(of_cases * of_controls)
    return bool(same_direction and common > tuning.same_size * of_cases)
