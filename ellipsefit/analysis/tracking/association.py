"""Data association: which detection of a new frame continues which track.

1. `match_with_global_motion` matches detections to the tracks' predictions, after compensating any translation that
   most tracks share, such as the shift of a microscope stage.
2. `match_maneuvers` matches what remains by distance from each track's last position, within a gate that follows its
   recent speed. It covers bounces, random walks, and the first step of a fast object.

Each result is an (N,) array of the tracks' detection indices, with `UNMATCHED` for a track that has none.
"""

from typing import NamedTuple

import numpy as np

from ellipsefit.analysis.tracking.tracks import Observations, Tracks
from ellipsefit.backend.indexing import find_pairs_within
from ellipsefit.geometry.divergence import compute_shape_kl_distance
from ellipsefit.geometry.measures import compute_mean_radius

UNMATCHED = -1
# The gating radius about a prediction, in radii: its minimum, its growth per unobserved frame, and its maximum.
MIN_GATE, GATE_GROWTH, MAX_GATE = 1.5, 0.1, 4.0
# The same for the logarithm of the size ratio. A pupil's iris and its glint must lie beyond the maximum.
MIN_SIZE_GATE, SIZE_GATE_GROWTH, MAX_SIZE_GATE = 0.25, 0.02, 0.5
STRICT_SIZE_GATE = 0.15  # For a match far from its prediction, where the size is the main evidence.
MANEUVER_STEP_FACTOR = 2.0  # The longest next step, per `Tracks.step_length`.
FIRST_STEP_GATE = 16.0  # Radii, for a track whose speed is not known yet.

# The cost of a pair is its distance as a fraction of the gating radius, plus these terms.
SHAPE_COST = 2.0  # Per unit of KL distance. Size and shape outlast a gap, and a predicted position does not.
GAP_COST = 0.1  # Breaks ties in favor of a track that was visible in the previous frame.
TENTATIVE_COST = 0.3  # A returning object regains its id from a tentative track only if it fits about as well.
UNMATCHED_COST = 1.0  # Pair costs saturate here, so that no chain of poor matches displaces a good one.
GLOBAL_MOTION_COST = 0.5  # The total cost that a global translation must save.

SUPPORT_DISTANCE = 0.5  # Radii, within which a detection supports a prediction.
TIE_RATIO = 0.9  # Of the best support. Among such translations, as on a lattice, the shortest is taken.
SEED_COUNT, SEED_NEIGHBOR_COUNT, VOTER_COUNT = 8, 48, 48  # Tracks, detections per seed, and tracks.


class Pairs(NamedTuple):
    """K pairs of a track and a detection that pass the gates."""

    track_index: np.ndarray
    detection_index: np.ndarray
    costs: np.ndarray


def compute_size_change(params: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compute the absolute logarithm (...) of the ratio between the mean radii of (..., 5) ellipses."""
    return abs(np.log(compute_mean_radius(params) / compute_mean_radius(others)))


def compute_size_gates(gaps: np.ndarray) -> np.ndarray:
    """Compute the maximum `compute_size_change` (N,) of tracks that were unobserved for (N,) `gaps` frames."""
    return np.minimum(MIN_SIZE_GATE + SIZE_GATE_GROWTH * gaps, MAX_SIZE_GATE)


def _find_gated_pairs(
    params: np.ndarray, classes: np.ndarray, gates: np.ndarray, size_gates: np.ndarray, detections: Observations
) -> Pairs:
    """Pair (N, 5) ellipses with the `detections` of their class within (N,) `gates` pixels and (N,) `size_gates`."""
    i, j = find_pairs_within(params[:, :2], gates, detections.params[:, :2])
    distances = np.hypot(*(params[i, :2] - detections.params[j, :2]).T) / gates[i]
    is_gated = (distances < 1) & (compute_size_change(params[i], detections.params[j]) < size_gates[i])
    is_gated &= classes[i] == detections.classes[j]
    i, j = i[is_gated], j[is_gated]
    return Pairs(i, j, distances[is_gated] + SHAPE_COST * compute_shape_kl_distance(params[i], detections.params[j]))


def find_prediction_pairs(tracks: Tracks, predicted: np.ndarray, detections: Observations, frame_index: int) -> Pairs:
    """Pair `tracks` with the `detections` that lie within the gates of their (N, 5) `predicted` ellipses."""
    gaps = np.maximum(frame_index - tracks.last_frame - 1, 0)
    gates = np.minimum(MIN_GATE + GATE_GROWTH * gaps, MAX_GATE) * compute_mean_radius(predicted)
    gates += np.hypot(*tracks.velocity.T)
    pairs = _find_gated_pairs(predicted, tracks.classes, gates, compute_size_gates(gaps), detections)
    track_costs = GAP_COST * (gaps > 0) + TENTATIVE_COST * tracks.is_tentative
    return pairs._replace(costs=pairs.costs + track_costs[pairs.track_index])


def solve_assignment(pairs: Pairs, priorities: np.ndarray, detection_count: int) -> tuple[np.ndarray, float]:
    """Find the one-to-one matches (N,) of minimum total cost, and that cost.

    Tracks are assigned in ascending order of their (N,) `priorities`, each level among the remaining detections.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    track_count = len(priorities)
    matches, indices = np.full(track_count, UNMATCHED), np.arange(track_count)
    saturated_costs = np.minimum(pairs.costs, UNMATCHED_COST * (1 - 0.01 / (1 + pairs.costs)))
    for priority in np.unique(priorities[pairs.track_index]):
        is_open = (priorities[pairs.track_index] == priority) & ~np.isin(pairs.detection_index, matches)
        # Each track has a column of its own for no match. The solver ignores edges of weight 0, hence the offset.
        weights = 1 + np.append(saturated_costs[is_open], np.full(track_count, UNMATCHED_COST))
        rows = np.append(pairs.track_index[is_open], indices)
        columns = np.append(pairs.detection_index[is_open], detection_count + indices)
        graph = csr_array((weights, (rows, columns)), shape=(track_count, detection_count + track_count))
        rows, columns = min_weight_full_bipartite_matching(graph)
        matches[rows[columns < detection_count]] = columns[columns < detection_count]
    pair_cost = saturated_costs[matches[pairs.track_index] == pairs.detection_index].sum()
    return matches, pair_cost + UNMATCHED_COST * np.count_nonzero(matches == UNMATCHED)


def _find_supporting_pairs(params: np.ndarray, detected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the indices of the pairs of (N, 5) `params` and (M, 5) `detected` that agree in position and size."""
    i, j = find_pairs_within(params[:, :2], SUPPORT_DISTANCE * compute_mean_radius(params), detected[:, :2])
    is_similar = compute_size_change(params[i], detected[j]) < STRICT_SIZE_GATE
    return i[is_similar], j[is_similar]


def _is_supported(params: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Check which of (N, 5) `params` agree with one of the (M, 5) `detected` ellipses."""
    return np.bincount(_find_supporting_pairs(params, detected)[0], minlength=len(params)) > 0


def _translate_params(params: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move (..., 5) ellipses by broadcastable (..., 2) `shifts`."""
    return params + shifts @ np.eye(2, 5)


def estimate_translation(predicted: np.ndarray, detected: np.ndarray) -> np.ndarray | None:
    """Estimate the translation (2,) that moves the most (N, 5) `predicted` onto (M, 5) `detected` ellipses.

    As in RANSAC, each offset from a few seed predictions to their nearest detections is a hypothesis. The result is
    None unless a majority of the predictions supports one.
    """
    if min(len(predicted), len(detected)) < 2:
        return None
    seeds, voters = (predicted[:: -(-len(predicted) // count)] for count in (SEED_COUNT, VOTER_COUNT))
    offsets = detected[:, :2] - seeds[:, None, :2]
    is_dissimilar = compute_size_change(seeds[:, None], detected) >= STRICT_SIZE_GATE
    nearest = np.lexsort((np.linalg.norm(offsets, axis=2), is_dissimilar))[:, :SEED_NEIGHBOR_COUNT]
    hypotheses = np.take_along_axis(offsets, nearest[..., None], 1).reshape(-1, 2)
    moved = _translate_params(voters, hypotheses[:, None])
    support = _is_supported(moved.reshape(-1, 5), detected).reshape(len(hypotheses), -1).sum(1)
    if 2 * support.max() <= len(voters):
        return None
    best = np.where(support >= TIE_RATIO * support.max(), np.hypot(*hypotheses.T), np.inf).argmin()
    i, j = _find_supporting_pairs(moved[best], detected)
    return np.median(detected[j, :2] - voters[i, :2], 0)


def match_with_global_motion(
    tracks: Tracks, detections: Observations, priorities: np.ndarray, frame_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Match `detections` to the predictions of `tracks`. Return the matches, and each track's (N, 2) global shift.

    A translation is tried if most predictions lack a detection, and applies if it lowers the total cost. Tracks that
    only fit without it, such as dust on the optics, do not move with it.
    """

    def match_predictions(params: np.ndarray) -> tuple[np.ndarray, float]:
        pairs = find_prediction_pairs(tracks, params, detections, frame_index)
        return solve_assignment(pairs, priorities, len(detections.params))

    predicted = tracks.predict_params(frame_index)
    matches, cost = match_predictions(predicted)
    is_active, is_supported = tracks.last_frame == frame_index - 1, _is_supported(predicted, detections.params)
    unexplained = predicted[is_active & ~is_supported]
    is_majority = 2 * len(unexplained) > is_active.sum()
    if is_majority and (translation := estimate_translation(unexplained, detections.params)) is not None:
        is_moved = ~is_supported | _is_supported(_translate_params(predicted, translation), detections.params)
        shifts = translation * is_moved[:, None]
        shifted_matches, shifted_cost = match_predictions(_translate_params(predicted, shifts))
        if shifted_cost + GLOBAL_MOTION_COST < cost:
            return shifted_matches, shifts
    return matches, np.zeros((len(matches), 2))


def match_maneuvers(tracks: Tracks, detections: Observations, priorities: np.ndarray) -> np.ndarray:
    """Match `tracks` that vanished in this frame to `detections` that appeared in it."""
    radii = compute_mean_radius(tracks.params)
    gates = np.maximum(MANEUVER_STEP_FACTOR * tracks.step_length + MIN_GATE * radii, MAX_GATE * radii)
    gates = np.where(tracks.hit_count < 2, np.maximum(FIRST_STEP_GATE * radii, gates), gates)
    pairs = _find_gated_pairs(tracks.params, tracks.classes, gates, np.full(len(radii), STRICT_SIZE_GATE), detections)
    return solve_assignment(pairs, priorities, len(detections.params))[0]
