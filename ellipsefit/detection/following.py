"""Following known rims through video frames without the proposer, in batches of windows around the rims."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ellipsefit.backend.arrays import Array, get_namespace, to_numpy, unstack_columns
from ellipsefit.backend.indexing import concatenate_rows, make_constant, replace_rows, take_rows
from ellipsefit.detection.detections import detections_to_ellipses, rims_to_detections
from ellipsefit.detection.engine import Engine
from ellipsefit.detection.filter import convert_to_circles
from ellipsefit.detection.measure import measure_rows
from ellipsefit.detection.networks import Networks
from ellipsefit.detection.options import Options
from ellipsefit.detection.preprocess import ImageBatch, build_levels, image_to_working_frame, working_to_image_frame
from ellipsefit.detection.refine import Rims, run_refiner_pass
from ellipsefit.detection.votes import Candidates
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.strips import compute_half_widths
from ellipsefit.imaging.inpainting import clip_to_masked_range, inpaint_nan_pixels
from ellipsefit.imaging.normalization import ToneCurve, estimate_tone_curve
from ellipsefit.io.frame import Frame

# A narrow pass suffices if the rim moves by less than this fraction of the strip's half-width, and has this score.
MAX_NARROW_DISPLACEMENT, MIN_NARROW_SCORE = 0.5, 0.7
MIN_WIDE_SCORE = 0.85  # Under this score, a narrow pass follows the wide one.
# The rays of a strip miss most pixels of a rim whose major semi-axis is larger, so each averages several normals.
SUBRAY_SEMI_MAJOR, SUBRAY_COUNT = 16.0, 3
# Per minor semi-axis. A measurement that moves or elongates a rim further includes an overlapping object's outline.
MAX_DISPLACEMENT = 0.08
WINDOW_RADIUS_FACTOR, WINDOW_MARGIN = 1.5, 24  # A window's half-width: this per major semi-axis, plus these pixels.
WINDOW_ALIGNMENT = 16  # Pixels. It keeps the grids of a window's pyramid fixed while the window moves.


class Measurement(NamedTuple):
    """The measured rims of one frame."""

    ellipses: Ellipses
    edge_corrections: np.ndarray
    """(N,) pixels by which the edge model moved the refiner's rim outwards; 0 where its fit was not used."""
    edge_weights: np.ndarray
    """(N,) the edge fit's inverse-variance weight against the refiner, from 0 to 1; 0 where it was not used."""


class RimFollower:
    """Runs the refiner and the edge model of `engine` on given ellipses, with the detection `options`."""

    def __init__(self, engine: Engine, options: Options) -> None:
        self.engine, self.options = engine, options
        self.branch, self.config = engine.model.config.select_branch(options.objects)
        self.has_refiner = self.config.refinement != "none"

    @cached_property
    def _networks(self) -> Networks:
        return self.engine.get_networks(self.branch, threads=1)  # A few strips do not repay a thread pool.

    def estimate_curve(self, frame: Frame) -> ToneCurve:
        """Estimate the normalization of the whole `frame`, which its windows and later frames may reuse."""
        pixels = inpaint_nan_pixels(frame.pixels)
        pixels = pixels if self.options.mask is None else clip_to_masked_range(pixels, self.options.mask)
        return estimate_tone_curve(np.atleast_3d(pixels)[None], pixels.dtype == np.uint8, self.config.normalization)

    def locate_rims(
        self, frames: Sequence[Frame], curve: ToneCurve, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move (B, N, 5) `predicted` ellipses onto their rims in B `frames` of one shape and dtype.

        Returns the parameters (B, N, 5), the refiner's scores (B, N), and the coverage (B, N). The last two are 0
        outside ``options.mask``.
        """
        batch, initial, origins = self._prepare_windows(frames, [curve] * len(frames), list(predicted))
        xp, config = get_namespace(initial.params), self.config
        run_pass = partial(run_refiner_pass, self._networks, batch.levels, config=config)
        rims = run_pass(initial, config.strips.narrow)
        displacement = xp.max(abs(rims.params - initial.params)[:, :4], axis=1)
        is_near = displacement < MAX_NARROW_DISPLACEMENT * compute_half_widths(config.strips.narrow, initial.params)
        if (needs_wide_pass := ~(is_near & (rims.rim_scores > MIN_NARROW_SCORE))).any():
            repeated = run_pass(take_rows(initial, needs_wide_pass), config.strips.wide)
            if (is_uncertain := repeated.rim_scores < MIN_WIDE_SCORE).any():
                confirmed = run_pass(take_rows(repeated, is_uncertain), config.strips.narrow)
                repeated = replace_rows(repeated, is_uncertain, confirmed)
            rims = replace_rows(rims, needs_wide_pass, repeated)
        params = working_to_image_frame(to_numpy(rims.params).astype(float), config).reshape(predicted.shape)
        params[..., :2] += origins[:, None]
        scores, coverage = (
            to_numpy(values).astype(float).reshape(predicted.shape[:2])
            for values in (rims.rim_scores, rims.visibility.mean(1))
        )
        if (mask := self.options.mask) is not None:
            centers = params[..., :2].round().clip(0, np.array(frames[0].size) - 1).astype(int)
            scores, coverage = (values * mask[centers[..., 1], centers[..., 0]] for values in (scores, coverage))
        return params, scores, coverage

    def measure_rims(
        self, frames: Sequence[Frame], curves: Sequence[ToneCurve], params: Sequence[np.ndarray]
    ) -> list[Measurement]:
        """Measure located rims as the pipeline does. Each of `frames` has a curve, and (N, 5) `params` with N > 0."""
        config = self.config
        batch, located, origins = self._prepare_windows(frames, curves, params)
        subray_count = SUBRAY_COUNT if (located.params[:, 2] > SUBRAY_SEMI_MAJOR).any() else 1
        rims = run_refiner_pass(self._networks, batch.levels, located, config.strips.narrow, config, subray_count)
        is_displaced = _is_displaced(rims.params, located.params)[:, None]
        rims = rims._replace(params=get_namespace(is_displaced).where(is_displaced, located.params, rims.params))
        refined = rims_to_detections(rims._replace(scores=rims.rim_scores), config)
        detections = measure_rows(batch, refined, config) if config.refinement == "edge" else refined
        if (is_displaced := _is_displaced(detections.params, refined.params)).any():
            detections = replace_rows(detections, is_displaced, take_rows(refined, is_displaced))
        results = detections_to_ellipses(batch, detections, config)
        for ellipses, origin in zip(results, origins, strict=True):
            ellipses.params[:, :2] += origin
        corrections = to_numpy((detections.params - refined.params)[:, 2:4].mean(1))
        # The centers' variances compare the noise alone: those of the axes include the bias of the tone curve.
        refiner_variance, variance = (
            to_numpy(rows.covariance[:, 0, 0] + rows.covariance[:, 1, 1]) for rows in (refined, detections)
        )
        weights = (corrections != 0) * refiner_variance / (refiner_variance + variance)
        starts = np.cumsum(list(map(len, params)))[:-1]
        results = map(convert_to_circles, results) if self.options.circles else results
        return list(map(Measurement, results, np.split(corrections, starts), np.split(weights, starts), strict=True))

    def _prepare_windows(
        self, frames: Sequence[Frame], curves: Sequence[ToneCurve], params: Sequence[np.ndarray]
    ) -> tuple[ImageBatch, Rims, np.ndarray]:
        """Crop `frames` around their (N, 5) `params`. Return the batch, its rims, and the windows' origins (B, 2)."""
        origins, (width, height) = _compute_windows(params, np.array(frames[0].size))
        windows = [
            np.ascontiguousarray(frame.pixels[top : top + height, left : left + width])
            for frame, (left, top) in zip(frames, origins.tolist(), strict=True)
        ]
        pixels = inpainted = self._networks.upload_images(windows)
        if windows[0].dtype.kind == "f":
            inpainted = self._networks.upload_images(list(map(inpaint_nan_pixels, windows)))
        curve = ToneCurve(*(make_constant(field, pixels) for field in concatenate_rows(curves)))
        levels, gammas = build_levels(inpainted, self.config, curve), [frame.gamma for frame in frames]
        batch = ImageBatch(pixels, inpainted, levels, windows[0].dtype, self.options.gamma, gammas)

        image_index, local = np.repeat(np.arange(len(frames)), list(map(len, params))), np.concatenate(params)
        local[:, :2] -= origins[image_index]
        xp, local = get_namespace(pixels), image_to_working_frame(make_constant(local, pixels), self.config)
        image_index = xp.asarray(image_index, device=pixels.device)
        candidates = Candidates(image_index, image_index * 0, local, xp.ones_like(local[:, 0]), local * 0)
        return batch, Rims.from_candidates(candidates), origins


def _is_displaced(params: Array, reference: Array) -> Array:
    """Check which of (N, 5) `params` have moved or elongated from `reference` by over `MAX_DISPLACEMENT`."""
    dx, dy, da, db, _ = unstack_columns(params - reference)
    return (dx * dx + dy * dy + (da - db) ** 2) ** 0.5 > MAX_DISPLACEMENT * reference[:, 3]


def _compute_windows(params: Sequence[np.ndarray], image_size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute a window inside the image around each of B sets of (N, 5) ellipses.

    Returns the origins (B, 2) and the common width and height (2,), in pixels.
    """
    ellipses, starts = np.concatenate(params), np.cumsum([0, *map(len, params)])[:-1]
    half_widths = WINDOW_RADIUS_FACTOR * ellipses[:, 2:3] + WINDOW_MARGIN
    low = np.minimum.reduceat(ellipses[:, :2] - half_widths, starts) // WINDOW_ALIGNMENT * WINDOW_ALIGNMENT
    high = np.maximum.reduceat(ellipses[:, :2] + half_widths, starts)
    size = np.minimum(np.ceil((high - low).max(0) / WINDOW_ALIGNMENT) * WINDOW_ALIGNMENT, image_size)
    return low.clip(0, image_size - size).astype(int), size.astype(int)
