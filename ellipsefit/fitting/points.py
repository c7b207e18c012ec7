"""The public `fit`: input validation, ragged and weighted sets, and gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ellipsefit.backend.arrays import Array, stack_columns
from ellipsefit.backend.indexing import put_rows
from ellipsefit.ellipses import Ellipses, convert_to_array
from ellipsefit.errors import EllipseFitError
from ellipsefit.fitting.adjustment import count_unknowns
from ellipsefit.fitting.direct import X, solve_direct
from ellipsefit.fitting.robust import find_inliers
from ellipsefit.fitting.solve import ERROR_MESSAGES, FitError, Fits, fit_block
from ellipsefit.geometry.uncertainty import unknowns_to_parameter_covariance

# From this ratio of their standard deviations, x and y are taken to have different units, if the rescaled points then
# have under this residual per minor semi-axis.
MIN_UNIT_RATIO, MAX_RESCALED_RESIDUAL = 1e3, 0.1
BLOCK_POINT_COUNT = 100_000
type PointSets = np.ndarray | list[np.ndarray]
"""One array per set: its (P, 2) points or its (P,) weights."""


class PointSetError(EllipseFitError):
    """The set at `set_index` has no reliable ellipse, for the given `reason`."""

    def __init__(self, message: str, set_index: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.set_index, self.reason = set_index, reason


def fit(
    points: Any,
    weights: Any = None,
    *,
    method: str = "geometric",
    circle: bool = False,
    robust: bool = False,
    seed: int = 0,
    on_error: str = "raise",
) -> Ellipses:
    """Fit an ellipse with standard errors to each set of points. A set without a reliable ellipse is refused.

    Parameters
    ----------
    points : (P, 2) rows of (x, y), a (N, P, 2) batch, or a list of sets of any lengths. OpenCV's (P, 1, 2) is one set.
    weights : one per point, proportional to its inverse variance. A point of weight 0, or a masked one, is ignored.
    method : ``"geometric"`` minimizes the orthogonal distances. ``"direct"`` is the faster algebraic fit; for tensors
        that require a gradient, its ``params`` is a differentiable tensor.
    circle : fit circles.
    robust : reject outliers, and report the other points in ``inliers``.
    seed : of the robust fit's sampling.
    on_error : ``"raise"``, or ``"mask"`` to give a refused set NaN parameters and False in ``valid``.

    Returns
    -------
    One ellipse per set, with ``std``, ``residual`` and ``coverage``.

    Examples
    --------
    >>> ef.fit([(9, 0), (0, 5), (-9, 0), (0, -5), (5.4, 4), (-5.4, -4)]).params[0, 2:4].round(2)
    array([9., 5.])
    """
    if method not in ("geometric", "direct"):
        raise EllipseFitError(f"`method=` must be geometric or direct, not {method!r}")
    if on_error not in ("raise", "mask"):
        raise EllipseFitError(f"`on_error=` must be raise or mask, not {on_error!r}")
    if seed < 0:
        raise EllipseFitError(f"`seed=` must be 0 or more, not {seed}")
    sets, is_single = _parse_point_sets(points)
    weight_sets = None if weights is None else _parse_weight_sets([weights] if is_single else weights, sets)
    weight_sets, reasons = _apply_numpy_masks(points, is_single, weight_sets), {}
    with np.errstate(all="ignore"):
        if robust or weight_sets is not None:
            weight_sets, reasons = _select_points(sets, weight_sets, robust, circle, seed)
        fits = fit_point_sets(sets, weight_sets, method == "direct", circle)
        covariance = unknowns_to_parameter_covariance(fits.params, fits.covariance)
        if not circle:
            _refit_in_equal_units(sets, weight_sets, method == "direct", fits, covariance)
    if len(failed := fits.error.nonzero()[0]):
        if on_error == "raise":
            index = int(failed[0])
            reason = reasons.get(index) or _find_invalid_value(
                sets[index], None if weight_sets is None else weight_sets[index]
            )
            reason = reason or ERROR_MESSAGES[FitError(fits.error[index])]
            subject = "this set of points" if is_single else f"set {index}"
            raise PointSetError(f"cannot fit {subject}: {reason}", index, reason)
        for column in (fits.params, covariance, fits.residual, fits.coverage):
            column[failed] = np.nan
    inliers = tuple(values > 0 for values in weight_sets) if robust and weight_sets is not None else None
    ellipses = Ellipses(
        fits.params, inliers=inliers, covariance=covariance, residual=fits.residual, coverage=fits.coverage
    )
    tensors = points if isinstance(points, list | tuple) and not is_single else [points]
    if method == "direct" and any(getattr(tensor, "requires_grad", False) for tensor in (*tensors, weights)):
        return replace(ellipses, params=_fit_tensors(points, weights, is_single, weight_sets, ellipses.valid, circle))
    return ellipses


def _parse_point_sets(points: Any) -> tuple[PointSets, bool]:
    """Convert `points` to sets, as one array if they are one. Also return whether it is a single set."""
    if isinstance(points, list | tuple) and (not points or len(np.shape(points[0])) != 1 or not len(points[0])):
        parts = [_parse_point_sets(convert_to_array(part, f"set {index}")) for index, part in enumerate(points)]
        if all(is_single for _, is_single in parts):
            return [sets[0] for sets, _ in parts], False
    array = convert_to_array(points, "points")
    if array.shape == (0,) or array.shape[1:] == (1, 2):
        array = array.reshape(-1, 2)
    if array.ndim not in (2, 3) or array.shape[-1] != 2:
        raise EllipseFitError(f"`points=` must be rows of (x, y), of shape (P, 2) or (N, P, 2), not {array.shape}")
    return (array[None], True) if array.ndim == 2 else (array, False)


def _parse_weight_sets(weights: Any, sets: PointSets) -> PointSets:
    """Convert `weights` to one (P,) array for each of `sets`."""
    weight_sets: PointSets
    if isinstance(weights, list | tuple):
        weight_sets = [convert_to_array(values, "weights") for values in weights]
    else:
        weight_sets = np.atleast_1d(convert_to_array(weights, "weights"))
    shapes, expected = [values.shape for values in weight_sets], [(len(values),) for values in sets]
    if shapes != expected:
        raise EllipseFitError(
            f"`weights=` must have one weight for each point: shapes {expected!s:.60}, not {shapes!s:.60}"
        )
    return weight_sets


def _apply_numpy_masks(points: Any, is_single: bool, weight_sets: PointSets | None) -> PointSets | None:
    """Set the weight of each point that is masked in the original `points` to 0."""
    sets = [points] if is_single else points
    if not any(map(np.ma.is_masked, sets if isinstance(sets, list | tuple) else [sets])):
        return weight_sets
    masks = [np.asarray(~np.ma.getmaskarray(part).reshape(-1, 2).any(1)) for part in sets]
    return [mask * np.asarray(1.0 if weight_sets is None else weight_sets[index]) for index, mask in enumerate(masks)]


def _find_invalid_value(points: np.ndarray, weights: Any) -> str | None:
    """Describe the first invalid value among (P, 2) `points` and their (P,) `weights`, which may be None."""
    weights = np.ones(len(points)) if weights is None else weights
    if (is_invalid := ~((weights >= 0) & (weights < np.inf))).any():
        return f"the weight in row {is_invalid.argmax()} is negative, NaN or infinite"
    if (is_invalid := ~np.isfinite(points).all(1) & (weights > 0)).any():
        return f"row {is_invalid.argmax()} is NaN or infinite"
    return None


def _select_points(
    sets: PointSets, weight_sets: PointSets | None, robust: bool, circle: bool, seed: int
) -> tuple[list[np.ndarray], dict[int, str]]:
    """Copy the weights, with 0 for invalid sets and, if `robust`, for outliers. Also return why sets have none left."""
    selected = [np.ones(len(points)) for points in sets] if weight_sets is None else list(map(np.copy, weight_sets))
    reasons = {}
    for index, (points, weights) in enumerate(zip(sets, selected, strict=True)):
        if reason := _find_invalid_value(points, weights):
            reasons[index], weights[:] = reason, 0
        elif robust and weights.any():
            weights[weights > 0] *= find_inliers(points[weights > 0], circle, seed)
            if not weights.any():
                reasons[index] = ERROR_MESSAGES[FitError.NO_CONSENSUS]
    return selected, reasons


def _refit_in_equal_units(
    sets: PointSets, weight_sets: PointSets | None, direct: bool, fits: Fits, covariance: np.ndarray
) -> None:
    """Refit the sets whose x and y have very different ranges after rescaling them. Update the last two in place."""
    is_thin = fits.params[:, 3] * MIN_UNIT_RATIO < fits.params[:, 2]
    for index in (fits.error | is_thin).nonzero()[0]:
        if fits.error[index] == FitError.TOO_FEW:
            continue
        weights = np.ones(len(sets[index])) if weight_sets is None else weight_sets[index]
        scale = sets[index][weights > 0].std(0)
        if not 0 < MIN_UNIT_RATIO * scale.min() < scale.max():
            continue
        rescaled = fit_point_sets([sets[index] / scale], [weights], direct, circle=False)
        if not rescaled.error[0] and rescaled.residual[0] < MAX_RESCALED_RESIDUAL * rescaled.params[0, 3]:
            ellipse = Ellipses(
                rescaled.params,
                covariance=unknowns_to_parameter_covariance(rescaled.params, rescaled.covariance),
                residual=rescaled.residual,
            ).transform(np.diag([*scale, 1]))
            put_rows(fits, np.array([index]), rescaled._replace(params=ellipse.params, residual=ellipse.residual))
            covariance[index] = ellipse.covariance[0]


def iterate_padded_blocks(
    sets: Sequence[np.ndarray], weight_sets: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Group `sets` of similar length. Yield their indices (n,), points (n, P, 2), and weights (n, P), 0 on padding."""
    lengths = np.array([len(points) for points in sets], int)
    buckets = np.ceil(2 * np.log2(np.maximum(lengths, 1)))
    for bucket in np.unique(buckets[lengths > 0]):
        members = np.flatnonzero((buckets == bucket) & (lengths > 0))
        max_length = lengths[members].max()
        for indices in np.array_split(members, min(len(members) * max_length // BLOCK_POINT_COUNT + 1, len(members))):
            points, weights = np.empty((len(indices), max_length, 2)), np.zeros((len(indices), max_length))
            for row, index in enumerate(indices.tolist()):
                points[row] = sets[index][0]
                points[row, : lengths[index]], weights[row, : lengths[index]] = sets[index], weight_sets[index]
            yield indices, points, weights


def fit_point_sets(sets: PointSets, weight_sets: PointSets | None, direct: bool, circle: bool) -> Fits:
    """Fit each of `sets`, block by block. A set with a point that is not finite gets an error."""
    min_count = count_unknowns(circle)
    if weight_sets is None and isinstance(sets, np.ndarray) and len(sets) and sets.shape[1] >= min_count:
        return fit_block(sets, None, direct, circle)
    weight_sets = [np.ones(len(points)) for points in sets] if weight_sets is None else weight_sets
    masks = [(weights > 0) & (np.count_nonzero(weights) >= min_count) for weights in weight_sets]
    used = ([values[mask] for values, mask in zip(arrays, masks, strict=True)] for arrays in (sets, weight_sets))
    fits = Fits.from_error(len(sets), FitError.TOO_FEW)
    for indices, points, weights in iterate_padded_blocks(*used):
        put_rows(fits, indices, fit_block(points, weights, direct, circle))
    return fits


def _fit_tensors(
    points: Any, weights: Any, is_single: bool, weight_sets: PointSets | None, is_valid: np.ndarray, circle: bool
) -> Array:
    """Repeat the direct fit on the original tensors, into (N, 5) parameters. Invalid sets get NaN and no gradient."""
    import torch

    def select_sets(values: Any, index: Any) -> Array:
        return torch.as_tensor(values if is_single else values[index]).double()

    def fit_sets(indices: np.ndarray, index: Any) -> Array:
        batch = select_sets(points, index).reshape(len(indices), -1, 2)
        factors = torch.ones_like(batch[..., 0])
        if weight_sets is not None:
            is_used = torch.as_tensor(np.array([weight_sets[row] for row in indices]), device=batch.device) > 0
            batch = torch.where(is_used[..., None], batch, 0.0)
            factors = torch.where(is_used, factors if weights is None else select_sets(weights, index), 0.0)
        factors = (factors / factors.sum(1, keepdim=True))[:, None]
        centroids = factors @ batch
        x, y = (batch - centroids).unbind(-1)
        terms = torch.stack([x * x, x * y, y * y, x, y, torch.ones_like(x)], 1)
        x, y, *axes = solve_direct(((terms[:, :X] * factors) @ terms.mT).permute(1, 2, 0), circle).params
        return stack_columns(x + centroids[:, 0, 0], y + centroids[:, 0, 1], *axes)

    valid = np.flatnonzero(is_valid)
    if is_single or isinstance(points, list | tuple) or isinstance(weights, list | tuple) or not len(valid):
        parts = [fit_sets(indices, indices[0]) for indices in valid[:, None]]
    else:
        parts = [fit_sets(valid, valid)]
    params = torch.full((len(is_valid), 5), torch.nan, dtype=torch.float64, device=parts[0].device if parts else None)
    if len(valid):
        params[valid.tolist()] = torch.cat(parts)
    return params
