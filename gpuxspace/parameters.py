"""The numbers that tune the recipes and the verdict, each with its reason. Every run saves them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SizeParameters:
    """Past these sizes a stage changes method, so that time and memory stay linear in the cohort."""

    # A recipe is fitted on a subsample, and applied to the rest. More samples barely move a few dozen axes.
    max_fitted_samples: int = 20_000
    max_fitted_values: int = 2**30  # 4 GiB of float32, held on the device
    min_fitted_samples: int = 2000  # however wide the matrix is, or rare subtypes would vanish

    screened_features: int = 4000  # of a wider matrix, the default recipe sees these; more add time and noise
    max_clustered_cases: int = 5000  # The neighbour search before k-means is quadratic.

    # The paper's linkage is quadratic, so it runs on micro-clusters past these.
    max_linked_cases: int = 50_000
    max_linked_values: int = 2**30
    micro_clusters: int = 8192  # few enough to link in about a second

    # The recipe is refitted dozens of times, so refits get a smaller subsample.
    max_refitted_samples: int = 2000
    max_refitted_values: int = 10**8
    min_refitted_samples: int = 1000
    refitted_samples_per_subtype: int = 6  # With half of them cases, each subtype still gets three.


@dataclass(frozen=True)
class ForestParameters:
    min_leaf: int = 3  # bootstrap draws; in the default recipe, no leaf then explains one noisy sample
    max_leaves: int = 250  # Leaves grow to keep within this. TreeSHAP's time grows with them, and more find no more.
    foil_leaf: int = 2  # times larger. A foil doubles the rows and is hard to learn, and small leaves find no more.
    min_held_out_trees: int = 3  # With fewer for a sample, the AUROC comes from a second forest.
    second_forest_trees: int = 100  # About 37 then score each sample.
    second_forest_leaves: int = 1000  # It is never explained, so its trees may be larger.


@dataclass(frozen=True)
class BoostingParameters:
    learning_rate: float = 0.1  # Small steps let several markers of a subtype share the credit.
    max_depth: int = 6  # xgboost's own default
    bins: int = 64  # Histograms are most of the cost.
    subsample: float = 0.8  # so that trees differ
    max_features: int = 2048  # xgboost builds a histogram of every feature at every node, so a forest screens them.
    screening_trees: int = 300  # enough to try each feature several times near a root


@dataclass(frozen=True)
class ViewParameters:
    components: int = 12  # in each view; further ones add mostly noise
    spare_components: int = 4  # beyond the largest k, since k clusters need k - 1 and noise takes some
    # Beside 1 for the damped and the bounded view. Alone, these two recover known classes less well than those.
    explanation_weight: float = 0.8
    disease_weight: float = 0.7
    foil_weight: float = 0.4  # of the explanations without controls, which then mostly repeat the features
    # Few controls teach little, so two views of the cases alone join in. Their weight falls to 0 at `enough_controls`.
    variable_weight: float = 1.5
    enough_controls: int = 30
    max_score: float = 5.0  # standard deviations; one wild value cannot then make an axis of its own
    widest_features: int = 32  # So many count equally, and no other counts more: a column in millions cannot decide.
    widest_share: float = 0.02  # the same, in a wide matrix
    joint_components: int = 26  # of cases and controls together, in which the bounded view is whitened
    paper_components: int = 26  # They only serve `assign`. With the eigensolver's 6 spare ones, they fill 32 lanes.
    micro_cluster_components: int = 58  # These are clustered, so more are kept: 64 lanes.


@dataclass(frozen=True)
class BackgroundParameters:
    """How the controls' principal axes are damped."""

    damped_axes: int = 20  # enough for the usual tissues, sites and batches
    damped_standardised_axes: int = 40  # Standardising spreads those factors over more axes.
    max_damped_axes: int = 56  # It bounds the cost where a cliff comes late.
    controls_per_axis: int = 4  # With fewer, an axis is mostly the controls' noise.
    cliff: float = 1.25  # times the next axis's variance; noise declines more gently
    strong_axis: float = 4.0  # times the last damped axis's variance; its pattern is refitted on every sample
    half_weight_t: float = 3.0  # the case-control t at which a feature has half weight; noise seldom reaches it


@dataclass(frozen=True)
class FusionParameters:
    """How several assays are weighed."""

    noise_lead: float = 1.2  # times the leading variance of shuffled features; noise stays below it
    full_lead: float = 1.6  # From here an assay counts fully, so that a strong batch effect wins it nothing.
    disease_level: float = 0.001  # the chance that a feature of pure noise seems to be moved by the disease
    gain: float = 20.0  # A wholly confirmed direction has so many times the variance of one that no other assay sees.
    chance_margin: float = 1.5  # times the confirmation that unrelated assays give, since that varies too
    least_shared_cases: int = 8  # Fewer confirm nothing.
    full_weight_cases: int = 30  # An assay of fewer cases counts less: its few donors would make clusters.
    nearest_donors: int = 3  # A case borrows an absent assay from one of so many.
    decided: float = 0.9  # A case that lacks an assay counts towards stability only if the others call it so surely.
    max_donors: int = 2000  # The search is quadratic.
    smoothing_steps: int = 2  # within each assay, before those in all; one assay's noise then hides no other's clusters


@dataclass(frozen=True)
class ClusteringParameters:
    neighbours: int = 12  # enough to average out noise; a subtype with fewer cases must be an island
    cases_per_neighbour: int = 12  # In a small cohort, so many would reach across subtypes.
    smoothing_steps: int = 4  # More would join subtypes that touch.
    k_means_starts: int = 10  # One start often splits a large subtype and joins two small ones.
    k_means_steps: int = 50
    k_means_tolerance: float = 1e-6  # the centres' squared movement; the points have unit length
    mixture_steps: int = 4  # It only refines borders. Left to run, it drifts from the clusters that k-means found.
    mixture_tolerance: float = 0.05  # the most that any case's probability may still move
    ridge: float = 0.3  # of the mean variance within clusters; few cases cannot fill a covariance matrix
    cases_per_subtype: int = 3  # One or two cases are outliers, however far they lie.
    island_gap: float = 4.0  # standard deviations of empty space; real cohorts have many small groups with less
    island_share: float = 0.2  # of the cases; k-means finds a larger group by itself
    outlier_distance: float = 4.0  # times the usual distance to the second nearest case


@dataclass(frozen=True)
class CopyParameters:
    """When two rows are one sample."""

    neighbours: int = 20  # The farthest of these gives the usual distance, so a sample may have many copies.
    distance: float = 1 / 3  # of that usual distance; two patients of one subtype are further apart
    chance: float = 0.001  # the most samples that may have a copy by chance; with few features, it lowers `distance`
    features: int = 1024  # Rows that agree in so many are copies.
    dimensions: int = 64  # of the random projection, which distorts a distance by a tenth
    compared_together: int = 2048  # samples; the search is quadratic
    label_share: float = 0.95  # A feature with this much of its variance between cases and controls copies the label.


@dataclass(frozen=True)
class NullParameters:
    rotated_together: int = 512  # cases; so many mix as well as all would, at a cost that is linear in the cases
    limit_shift: float = 0.15  # standard deviations by which missing values look low; at random, they give about 0
    restored_factors: int = 20  # the shared factors whose strength is restored after ties; later ones are noise
    max_shared_variance: float = 0.98  # Each feature keeps some noise of its own.
    min_score_variance: float = 0.05  # A feature that is nearly all ties says too little to be corrected fully.
    untied_variance: float = 0.99  # Above this mean variance of the normal scores, ties hide nothing.


@dataclass(frozen=True)
class StabilityParameters:
    folds: int = 5  # A refit leaves out one, and so keeps 80%, as consensus clustering usually does.
    rounds: int = 4  # With half as many refits, two seeds' consensuses agree much less.
    tree_share: float = 0.5  # of the default recipe's trees, in a refit; the consensus averages over 20 forests
    stable: float = 0.75  # the Jaccard index from which a cluster is usually called stable (Hennig 2008)
    steadier: float = 1.4  # in log-odds: the consensus keeps a held-out case's subtype more often than one refit does
    # Without refits, only the clustering is repeated.
    reclustered_cases: int = 1000  # at most, each time
    view_concentration: float = 3.0  # of the views' random weights, which stand in for the luck of the forest
    k_means_starts: int = 3  # The consensus outvotes a poor start.


@dataclass(frozen=True)
class GradientParameters:
    """When the cases differ in severity, and not in kind."""

    coherence: float = 2.0  # Severity must vary this many times as coherently in cases as in controls.
    winsorised_share: float = 0.05  # at each end, so that a couple of outliers are not a gradient
    winsorised_variance: float = 0.83  # what that leaves of a standard normal's variance
    on_the_line: float = 0.75  # of the variance between clusters; with less, they differ in kind too
    gap_windows: int = 6  # A window reaches this fraction of the way between two clusters, so that three do not meet.
    gap_min_cases: int = 8  # at each cluster's centre; a dip among fewer is chance
    gap_depth: float = 3.0  # A gap has this many times fewer cases than either centre.


@dataclass(frozen=True)
class SharedGroupParameters:
    """When the controls fall into the cases' clusters too, as they would by tissue or site."""

    same_place: float = 0.3  # standard deviations between cases and controls; more, and the axes bear on the disease
    place_margin: float = 3.0  # times the squared shift that chance gives
    matched_cases: float = 0.6  # the share whose clusters must each draw some controls
    parted_variance: float = 0.05  # A strong factor is always a little unbalanced between clusters.
    parted_margin: float = 4.0  # times what chance gives
    same_direction: float = 0.75  # a cosine; below it, the controls' groups differ in other features
    same_size: float = 0.9  # of the clusters' differences; below it, the disease adds to them


@dataclass(frozen=True)
class VerdictParameters:
    level: float = 0.025  # half the usual 5%, because the null is itself estimated from the cases
    loosest_level: float = 0.05  # If the p-value cannot reach this, there is no test.
    borderline: float = 0.1  # A p-value up to this is too small to be called no evidence without a word.
    split_margin: float = 1.645  # null standard deviations: one-sided 5%, once one population has been rejected
    k_margin: float = 0.05  # A finer grouping that scores within this share of the best is as good, and says more.
    plain: float = 0.95  # a Jaccard index; subtypes that all come back so well are never joined
    few_controls: int = 20  # With fewer, the model and the damping are rough, and the test has little power.
    auroc_level: float = 0.01  # strict, since explanations of a model without skill mean nothing
    covariate_share: float = 0.5  # A covariate that explains most of the grouping is the grouping.
    notable_share: float = 0.1  # From this share, a covariate is named as a cause of groups that the controls share.


@dataclass(frozen=True)
class ConfoundingParameters:
    """When one subtype is a batch, a site, or a range of some measurement."""

    inside: float = 0.8  # the share of its cases that have those values
    excess: float = 0.5  # over the share of the other cases that do
    level: float = 0.001  # strict, since every subtype is compared with every covariate


@dataclass(frozen=True)
class SequentialParameters:
    """How many null cohorts are drawn, unless the user says."""

    looks: tuple[int, ...] = (10, 20, 39, 79, 159)  # The evidence is weighed after so many.
    enough_ties: int = 4  # Once so many cluster as tightly as the cases, p is near 0.03 or more (Besag and Clifford).
    least_p: float = 0.001  # A fitted tail is not trusted further out.


@dataclass(frozen=True)
class ProfileParameters:
    """What a model keeps of its cases, to know a stranger. In a large cohort, 95% of real cases stay called."""

    strange_cases: float = 0.02  # the share of held-out cases that may be taken for strangers
    control_like_cases: float = 0.015  # and that may be taken for controls;
    doubtful_cases: int = 10  # under even odds, at least so many, as fewer fix no quantile,
    most_doubtful: float = 0.1  # but no larger share
    held_out_trees: int = 20  # With fewer for each sample of a class, its scores are a second forest's.
    cross_fitted_cases: int = 200  # A model without out-of-bag scores is refitted until so many are held out.
    useful_reach: float = 0.5  # of the usual case's strangeness, on the other side of noise's
    factors: int = 256  # Another organ has the first few too.
    cases_per_factor: int = 4  # With fewer, the factors would disclose single cases.
    side: int = 512  # The cases or the features are at most so many, as their eigenvectors take cubic time.
    most_cases: int = 2500
    folds: int = 5
    held_out_cases: int = 400  # Folds are left out until there are so many.


@dataclass(frozen=True)
class AlignmentParameters:
    least_cases: int = 20  # without controls; the mean of fewer is off by a quarter of a standard deviation
    least_values: int = 3  # for a feature's offset
    least_share: float = 0.1  # of the model's features must be shared,
    least_features: int = 3  # and at least so many;
    enough_features: int = 200  # but so many are always enough.
    markers: int = 100  # of each subtype, from which the mix is estimated
    half_weight_t: float = 2.0  # Weaker markers are partly the training cohort's luck.
    most_cases: int = 2000
    steps: int = 15
    prior: float = 0.1  # the weight of the training mix, as a share of the new cases
    majority: float = 0.8  # of one subtype, in each further start
    most_starts: int = 12
    clearly_better: float = 0.5  # nats a case, by which another start must beat that from the training mix
    control_like_cases: float = 0.1  # the most of its own cases that a cohort's controls may cost
    stray: float = 4.0  # standard deviations by which a sample must be stranger than its cohort
    least_likeness: float = 0.1  # of the training cases' strangeness; a cohort with less has other features, or noise


@dataclass(frozen=True)
class ReplicationParameters:
    """When a subtype has replicated."""

    least_cases: int = 5
    markers: int = 50  # of each subtype
    most_cases: int = 10_000  # for the in-group proportion, whose search is quadratic
    null_centroids: int = 1000  # sets of them
    compared_groups: int = 199  # of their groups, those nearest in size
    level: float = 0.05  # for the in-group proportion; the other two tests make up for testing each subtype
    marker_agreement: float = 0.5  # a cosine
    marker_size: float = 0.4  # of the training effects, which selection has inflated and another platform blurs
    alone: float = 0.85  # of the cases; beside controls, a subtype with so many is tested by its markers alone
    marker_size_alone: float = 0.6  # Cases halfway between two subtypes would have 0.5.
    jaccard: float = 0.5  # Below it, a cluster has dissolved (Hennig 2008).


@dataclass(frozen=True)
class Parameters:
    size: SizeParameters = SizeParameters()
    forest: ForestParameters = ForestParameters()
    boosting: BoostingParameters = BoostingParameters()
    views: ViewParameters = ViewParameters()
    background: BackgroundParameters = BackgroundParameters()
    fusion: FusionParameters = FusionParameters()
    clustering: ClusteringParameters = ClusteringParameters()
    copies: CopyParameters = CopyParameters()
    null: NullParameters = NullParameters()
    sequential: SequentialParameters = SequentialParameters()
    stability: StabilityParameters = StabilityParameters()
    gradient: GradientParameters = GradientParameters()
    shared_groups: SharedGroupParameters = SharedGroupParameters()
    confounding: ConfoundingParameters = ConfoundingParameters()
    verdict: VerdictParameters = VerdictParameters()
    profile: ProfileParameters = ProfileParameters()
    alignment: AlignmentParameters = AlignmentParameters()
    replication: ReplicationParameters = ReplicationParameters()


DEFAULTS = Parameters()
