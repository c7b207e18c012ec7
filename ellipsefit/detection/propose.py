"""The propose step: stage 1 on each level of a batch's pyramid, tile by tile."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, is_tracing
from ellipsefit.backend.indexing import (
    concatenate_rows,
    find_nonzero,
    make_constant,
    make_row_indices,
    may_have_any,
    take_rows,
)
from ellipsefit.config import ALIGNMENT, BranchConfig, Search
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.preprocess import image_to_working_frame
from ellipsefit.detection.refine import Rims, run_refiner_pass
from ellipsefit.detection.votes import Candidates, merge_votes, prune_candidates
from ellipsefit.geometry.conversions import gaussian_to_params, resize_params
from ellipsefit.geometry.measures import to_unit_frame
from ellipsefit.imaging.resampling import pad_to_multiple

UNBOUNDED = 10**9  # Pixels: beyond any image.
MAX_POINT_DISTANCE = 1.3  # In radii from a candidate's center: a farther point is outside it even after refinement.
MIN_SEED_RADIUS = 16.0  # Pixels. Around a smaller circle, the refiner often takes texture for a rim.
SEED_RADIUS_RATIO = 1.3  # Between successive seed circles, so that their wide strips overlap.
SEED_PASS_COUNT = 3
MIN_SEED_RIM_SCORE = 0.5
SEED_SCORE = 0.15  # Replaces a seed's stage 1 score.


class TileSpan(NamedTuple):
    """A tile's extent along one axis, in pixels."""

    start: int
    stop: int
    """The votes of the cells from `start` to `stop` are taken from this tile."""
    pixels: slice
    """The input of the network, with its margins."""


def propose_candidates(
    networks: Networks, levels: list[Array], config: BranchConfig, point: tuple[float, float] | None = None
) -> Candidates:
    """Propose the candidates of a batch's pyramid, in the pixels of its first level.

    With an (x, y) `point` in image pixels, only its surroundings are searched, for the candidates that may contain it.
    """
    point_params = None if point is None else image_to_working_frame(np.array([*point, 0, 0, 0]), config)
    xp, search, searched_levels = get_namespace(levels[0]), config.search, levels[: config.levels]
    # The range of levels is computed on arrays, since an exported graph does not know the image's size.
    longer_side = xp.maximum(*(make_constant(side, levels[0]) for side in levels[0].shape[1:3]))
    coarsest = xp.floor(xp.log2(longer_side / search.min_level_size)).clip(0, len(searched_levels) - 1)
    coarsest = xp.floor(coarsest / search.level_step) * search.level_step
    finest = coarsest.clip(None, config.first_level)
    level_votes = []
    for index, level in list(enumerate(searched_levels))[:: search.level_step]:
        is_searched = (finest <= index) & (coarsest >= index)
        if not may_have_any(is_searched):
            continue
        if point_params is None:
            tiles = [_split_tiles(side, search) for side in level.shape[1:3]]
        else:
            x, y = resize_params(point_params, 0.5**index)[:2]
            tiles = [[_make_point_tile(position, search)] for position in (y, x)]
        for votes in _iterate_tile_votes(networks, level, product(*tiles), config):
            semi_major = votes.params[:, 2]
            is_large_enough = (semi_major >= search.min_semi_major) | (finest == index)
            is_small_enough = (semi_major < search.max_semi_major) | (coarsest == index)
            votes = take_rows(votes, find_nonzero(is_searched & is_large_enough & is_small_enough))
            params, variances = resize_params(votes.params, 2**index), votes.variances * 4**index
            level_votes.append(votes._replace(params=params, variances=variances))
    candidates, vote_counts = merge_votes(concatenate_rows(level_votes), config)
    if config.rim_votes:
        candidates = prune_candidates(candidates, vote_counts, config)
    if point_params is None:
        return candidates
    if config.refinement != "none":
        candidates = concatenate_rows([candidates, _propose_seeds(networks, levels, point_params[:2], config)])
    u, v = to_unit_frame(candidates.params, *point_params[:2].tolist())
    return take_rows(candidates, find_nonzero((u * u + v * v)[:, 0] < MAX_POINT_DISTANCE**2))


def _propose_seeds(networks: Networks, levels: list[Array], point: np.ndarray, config: BranchConfig) -> Candidates:
    """Snap circles of all sizes around the (2,) `point` to nearby rims, which finds objects that have no votes."""
    image_count, height, width, _ = levels[0].shape
    radii = np.exp(np.arange(np.log(MIN_SEED_RADIUS), np.log(min(height, width) / 2), np.log(SEED_RADIUS_RATIO)))
    circles = np.column_stack([np.tile(point, (len(radii), 1)), radii, radii, 0 * radii])
    params = make_constant(np.tile(circles, (image_count, 1)), levels[0])
    image_index, scores = make_row_indices(params) // max(len(radii), 1), params[:, 0] * 0 + SEED_SCORE
    seeds = Candidates(image_index, image_index * 0, params, scores, params * 0)
    rims = Rims.from_candidates(seeds)
    for _ in range(SEED_PASS_COUNT):
        rims = run_refiner_pass(networks, levels, rims, config.strips.wide, config)
    return take_rows(seeds._replace(params=rims.params), find_nonzero(rims.rim_scores >= MIN_SEED_RIM_SCORE))


def _split_tiles(length: int, search: Search) -> list[TileSpan]:
    """Split a side of `length` pixels into tiles. An exported graph has one tile.

    The margin spans the receptive field, so tiling does not change the votes.
    """
    if is_tracing(length):
        return [TileSpan(0, UNBOUNDED, slice(None))]
    starts = list(range(0, max(length - 2 * search.tile_margin, 1), search.tile_size))
    return [
        TileSpan(start, stop, slice(max(start - search.tile_margin, 0), stop + search.tile_margin))
        for start, stop in zip(starts, [*starts[1:], UNBOUNDED], strict=True)
    ]


def _make_point_tile(position: float, search: Search) -> TileSpan:
    """Make the span along one side of a tile that holds every ellipse of its level around the pixel `position`."""
    radius = 2 * search.max_semi_major + ALIGNMENT
    start = max(int(position - radius) // ALIGNMENT * ALIGNMENT, 0)
    return TileSpan(0, UNBOUNDED, slice(start, int(position + radius)))


def _iterate_tile_votes(
    networks: Networks, images: Array, tiles: Iterable[Sequence[TileSpan]], config: BranchConfig
) -> Iterator[Candidates]:
    """Yield the votes of each of `tiles`, given as the spans of its rows and of its columns."""
    threshold = max(config.min_vote_ratio * config.threshold, config.voting.min_vote_score)
    for (top, bottom, rows), (left, right, columns) in tiles:
        tile = pad_to_multiple(images[:, rows, columns], ALIGNMENT)
        image_index, mean, covariance, variances, scores, class_index, anchors = networks.run_proposer(tile, threshold)
        origin = make_constant([columns.start or 0, rows.start or 0], mean)
        x, y = anchors[:, 0] + origin[0], anchors[:, 1] + origin[1]
        votes = Candidates(image_index, class_index, gaussian_to_params(mean + origin, covariance), scores, variances)
        yield take_rows(votes, find_nonzero((x >= left) & (x < right) & (y >= top) & (y < bottom)))
