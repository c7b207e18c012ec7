"""Clustering the votes of stage 1's cells into candidates."""

from typing import NamedTuple

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing, stack_columns
from ellipsefit.backend.indexing import (
    argsort_descending,
    find_nonzero,
    find_pairs_within,
    make_row_indices,
    map_row_blocks,
    min_by_group,
    sum_by_group,
    take_rows,
)
from ellipsefit.config import BranchConfig
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import params_to_shape, shape_to_axes
from ellipsefit.geometry.divergence import compute_kl_distance
from ellipsefit.geometry.measures import compute_mean_radius
from ellipsefit.geometry.overlap import compute_nms_mask

BLOCK_SIZE = 25_000  # Votes whose pairs are held in memory at once.
MAX_DIRECT_CLUSTER_COUNT = 3000  # More ellipses than this are clustered in stages,
CLUSTER_SPLIT = 5  # starting with one in this many.
SHIFT_PER_DISTANCE = 0.75  # A KL distance of d allows a shift of at most d / sqrt(2) major semi-axes.


class Candidates(NamedTuple):
    """N possible ellipses in a batch of images."""

    image_index: Array
    class_index: Array
    params: Array
    scores: Array
    variances: Array
    """(N, 5) of the errors in ``cx``, ``cy``, ``a``, ``b`` and ``(a - b) * theta``."""


def merge_votes(votes: Candidates, config: BranchConfig) -> tuple[Candidates, Array]:
    """Replace each cluster of `votes` by its best vote, with the cluster's weighted mean Gaussian as the ellipse.

    Returns the candidates by descending score, and their vote counts (N,).
    """
    xp, voting = get_namespace(votes.params), config.voting
    tolerance, padding = (
        (voting.rim_tolerance, voting.rim_padding) if config.rim_votes else (voting.center_tolerance, 0)
    )
    votes = take_rows(votes, argsort_descending(votes.scores))
    leader_indices = assign_clusters(_pad_axes(votes.params, padding), votes.image_index, tolerance)
    leaders = find_nonzero(leader_indices == make_row_indices(leader_indices))
    weights = votes.scores**voting.weight_power

    def sum_by_cluster(values: Array) -> Array:
        return sum_by_group(leader_indices, values, leader_indices.shape[0])[leaders]

    total_weights = sum_by_cluster(weights)
    moments = (votes.params[:, 0], votes.params[:, 1], *params_to_shape(votes.params))
    cx, cy, *shape = (sum_by_cluster(moment * weights) / total_weights for moment in moments)
    candidates = take_rows(votes, leaders)._replace(params=stack_columns(cx, cy, *shape_to_axes(Sym2(*shape))))
    return candidates, sum_by_cluster(xp.ones_like(weights))


def prune_candidates(candidates: Candidates, vote_counts: Array, config: BranchConfig) -> Candidates:
    """Remove the rim candidates that are not worth refining, given by descending score with (N,) `vote_counts`.

    A true rim crosses many cells, so a large candidate with one weak vote is removed. So is a candidate that lies close
    to one with a much higher score, since refining would move it onto that one's rim.
    """
    xp, voting = get_namespace(candidates.params), config.voting
    is_weak = candidates.scores < voting.single_vote_ratio * config.threshold
    is_outlier = is_weak & (vote_counts == 1) & (candidates.params[:, 2] > voting.single_vote_size)
    candidates = take_rows(candidates, find_nonzero(~is_outlier))
    if not voting.duplicate_tolerance:
        return candidates
    padded, scores = _pad_axes(candidates.params, voting.rim_padding), candidates.scores
    i, j = _find_similar_pairs(padded, candidates.image_index, voting.duplicate_tolerance, make_row_indices(scores))
    is_dominated = xp.astype(scores[j] < voting.duplicate_score_ratio * scores[i], scores.dtype)
    return take_rows(candidates, find_nonzero(sum_by_group(j, is_dominated, scores.shape[0]) == 0))


def assign_clusters(params: Array, groups: Array, tolerance: float) -> Array:
    """Cluster (N, 5) ellipses, given by descending score, greedily within each of the (N,) `groups`.

    Returns the index (N,) of each one's leader: the best leader within the KL distance `tolerance`, or else itself.
    """
    indices = make_row_indices(params)
    if is_tracing(params) or len(params) <= MAX_DIRECT_CLUSTER_COUNT:
        i, j = _find_similar_pairs(params, groups, tolerance, indices)
        from_leader = find_nonzero(compute_nms_mask(indices, i, j)[i])
        return min_by_group(j[from_leader], i[from_leader], indices)
    # The pairs within a cluster grow with the square of its size. So the best rows are clustered first, their leaders
    # claim most of the other rows, and only the remainder is clustered again. The result is the same.
    count = len(params) // CLUSTER_SPLIT
    leaders = find_nonzero(assign_clusters(params[:count], groups[:count], tolerance) == indices[:count])
    i, j = _find_similar_pairs(params, groups, tolerance, leaders)
    leader_indices = min_by_group(j, i, indices)
    remainder = find_nonzero((leader_indices == indices) & (indices >= count))
    leader_indices[remainder] = remainder[assign_clusters(params[remainder], groups[remainder], tolerance)]
    return leader_indices


def _find_similar_pairs(params: Array, groups: Array, tolerance: float, indices: Array) -> tuple[Array, Array]:
    """Find the pairs i < j, with i among `indices`, that share a group and are within the KL distance `tolerance`."""
    log_radii = get_namespace(params).log(compute_mean_radius(params))

    def find_block_pairs(block: tuple[Array]) -> tuple[Array, Array]:
        block_params = params[block[0]]
        search_radii = block_params[:, 2] * (tolerance * SHIFT_PER_DISTANCE)
        i, j = find_pairs_within(block_params[:, :2], search_radii, params[:, :2])
        i = block[0][i]
        # A KL distance of d allows a size ratio of at most exp(d / 2).
        is_similar_size = abs(log_radii[i] - log_radii[j]) < tolerance / 2
        i, j = take_rows((i, j), find_nonzero((i < j) & (groups[i] == groups[j]) & is_similar_size))
        return take_rows((i, j), find_nonzero(compute_kl_distance(params[i], params[j]) < tolerance))

    return map_row_blocks(find_block_pairs, (indices,), BLOCK_SIZE)


def _pad_axes(params: Array, padding: float) -> Array:
    """Add `padding` pixels in quadrature to both semi-axes of (N, 5) ellipses, as a Gaussian blur would."""
    semi_axes = (params[:, 2:4] ** 2 + padding**2) ** 0.5
    return get_namespace(params).concat([params[:, :2], semi_axes, params[:, 4:]], axis=1)
