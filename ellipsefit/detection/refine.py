"""The refine step: a cascade of refiner passes that moves candidates onto their rims and scores them."""

from typing import NamedTuple

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.backend.indexing import (
    argsort_descending,
    concatenate_rows,
    find_nonzero,
    make_constant,
    make_row_indices,
    map_row_blocks,
    may_have_any,
    may_have_rows,
    take_rows,
)
from ellipsefit.config import BranchConfig, HalfWidth
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.votes import Candidates, assign_clusters
from ellipsefit.geometry.divergence import compute_kl_distance
from ellipsefit.geometry.sampling import make_normal_grid, sample_batch
from ellipsefit.geometry.strips import (
    RAY_ANGLES,
    RAY_COUNT,
    candidate_to_image_frame,
    compute_half_widths,
    sample_strips,
)

BLOCK_SIZE = 128  # Strips whose features fit a CPU's cache.
MAX_EQUIVALENT_WIDTH_RATIO = 1.25  # Up to this ratio of half-widths, a wide pass is as accurate as a narrow one.
# Pixels outside a candidate's rim: past stage 1's error and the blur of a sharp edge, but not of a soft one.
STEP_OFFSETS = (-3.5, -2.0, 2.0, 3.5)
MAX_STEP_VARIATION = 0.06  # Of a plain step's contrast: the mean absolute deviation of the intensity on either side.
STEP_RIM_SCORE = 0.9  # The refiner's typical score on a plain step.


class Rims(NamedTuple):
    """N ellipses in the working frame of a batch, with the outputs of their last refiner pass."""

    image_index: Array
    class_index: Array
    params: Array
    scores: Array
    """The combined score of both stages."""
    vote_scores: Array
    """Stage 1's score."""
    variances: Array
    """(N, 5) stage 1's, as in `Candidates`; 0 once the refiner has replaced its ellipse."""
    rim_scores: Array
    """The refiner's score."""
    visibility: Array
    """(N, RAY_COUNT) probability that the rim is visible on each ray."""
    strip_params: Array
    """(N, 5) the ellipses along whose normals the last pass sampled."""
    offsets: Array
    """(N, RAY_COUNT) outward distance from `strip_params` to the edge, in pixels."""

    @classmethod
    def from_candidates(cls, candidates: Candidates) -> Rims:
        """Wrap `candidates` that have had no refiner pass."""
        image_index, class_index, params, scores, variances = candidates
        zeros = scores[:, None] * make_constant([0.0] * RAY_COUNT, scores)
        return cls(image_index, class_index, params, scores, scores, variances, scores, zeros, params, zeros)

    def compute_groups(self, config: BranchConfig) -> Array:
        """Compute an integer (N,) that two rims share if they have the same image and class."""
        return self.image_index * len(config.classes) + self.class_index


def refine_candidates(networks: Networks, levels: list[Array], candidates: Candidates, config: BranchConfig) -> Rims:
    """Run a wide pass on `candidates`, and up to two narrow passes on those that may reach the threshold.

    Small, confident candidates on a plain step get no pass, since the edge model measures them without one.
    """
    rims, strips = Rims.from_candidates(candidates), config.strips
    if config.refinement == "none":
        return rims
    steps = []
    if config.refinement == "edge" and strips.max_step_semi_major:
        steps, rims = _split_plain_steps(levels[0], rims, config)
    rims = run_refiner_pass(networks, levels, rims, strips.wide, config)
    rims = take_rows(rims, argsort_descending(rims.scores))
    leader_indices = assign_clusters(rims.params, rims.compute_groups(config), strips.merge_tolerance)
    rims = take_rows(rims, find_nonzero(leader_indices == make_row_indices(leader_indices)))
    for pass_index in range(2 if config.third_pass else 1):
        needs_pass = compute_kl_distance(rims.params, rims.strip_params) > strips.convergence_tolerance
        if pass_index == 0:
            wide, narrow = (compute_half_widths(half_width, rims.params) for half_width in (strips.wide, strips.narrow))
            needs_pass = needs_pass | (wide > MAX_EQUIVALENT_WIDTH_RATIO * narrow)
        needs_pass = needs_pass & (rims.scores >= strips.cascade_ratio * config.threshold)
        if may_have_any(needs_pass):
            selected = take_rows(rims, find_nonzero(needs_pass))
            refined = run_refiner_pass(networks, levels, selected, strips.narrow, config)
            rims = concatenate_rows([refined, take_rows(rims, find_nonzero(~needs_pass))])
    return concatenate_rows([*steps, rims])


def _split_plain_steps(images: Array, rims: Rims, config: BranchConfig) -> tuple[list[Rims], Rims]:
    """Split off the small, confident `rims` that have one intensity all around the inside, and another outside."""
    xp = get_namespace(images)
    is_small = (rims.params[:, 2] < config.strips.max_step_semi_major) & (rims.params[:, 3] > STEP_OFFSETS[-1])
    is_eligible = is_small & (rims.scores >= config.threshold)
    if not may_have_any(is_eligible):
        return [], rims
    eligible, others = (take_rows(rims, find_nonzero(mask)) for mask in (is_eligible, ~is_eligible))
    offsets = eligible.params[:, :1] * 0 + make_constant(STEP_OFFSETS, images)
    grid = make_normal_grid(eligible.params, make_constant(RAY_ANGLES, images), offsets)
    samples = xp.astype(sample_batch(images, eligible.image_index, *grid), xp.float32)
    sides = (samples @ make_constant([1, 1, 1], images)).reshape(offsets.shape[0], RAY_COUNT, 2, 2)
    means = sides.mean((1, 3))
    variation = xp.max(abs(sides - means[:, None, :, None]).mean((1, 3)), axis=1)
    is_step = variation < MAX_STEP_VARIATION * abs(means[:, 0] - means[:, 1])
    steps = take_rows(eligible, find_nonzero(is_step))
    rim_scores = xp.full_like(steps.scores, STEP_RIM_SCORE)
    scores = _combine_scores(steps.vote_scores, rim_scores, config)
    steps = steps._replace(scores=scores, rim_scores=rim_scores, visibility=xp.ones_like(steps.visibility))
    return [steps], concatenate_rows([take_rows(eligible, find_nonzero(~is_step)), others])


def _combine_scores(vote_scores: Array, rim_scores: Array, config: BranchConfig) -> Array:
    return vote_scores ** (1 - config.refiner_weight) * rim_scores**config.refiner_weight


def run_refiner_pass(
    networks: Networks,
    levels: list[Array],
    rims: Rims,
    half_width: HalfWidth,
    config: BranchConfig,
    subray_count: int = 1,
) -> Rims:
    """Run the refiner once on `rims`, with strips of `half_width` from the pyramid `levels`. The order is kept."""

    def refine_block(block: Rims) -> Rims:
        half_widths = compute_half_widths(half_width, block.params)
        strips = sample_strips(levels, block.image_index, block.params, half_widths, subray_count)
        mean, covariance, rim_scores, visibility, offsets = networks.run_refiner(strips)
        return block._replace(
            params=candidate_to_image_frame(block.params, mean, covariance),
            scores=_combine_scores(block.vote_scores, rim_scores, config),
            variances=block.variances * 0,
            rim_scores=rim_scores,
            visibility=visibility,
            strip_params=block.params,
            offsets=offsets,
        )

    return map_row_blocks(refine_block, rims, BLOCK_SIZE) if may_have_rows(rims.params) else rims
