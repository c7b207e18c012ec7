"""The outcome of an edge fit, and the checks that decide it.

Each check takes the (N,) status so far, and changes only the rows that are still OK.
"""

from enum import IntEnum

from ellipsefit.backend.arrays import Array, get_namespace
from ellipsefit.edges.affine import compute_determinant, compute_semi_axes

MIN_SECTOR_COUNT = 8
MAX_LACK_OF_FIT, MAX_NOISE = 0.065, 0.22  # Per amplitude.
COARSE_SLACK = 1.6  # Factor on both in the coarse iterations.
MIN_AXIS = 1.7  # In units of blur_sigma.
CONVERGENCE_TOLERANCE = 0.25  # Of the last step, in units of blur_sigma and in its logarithm.
# Per mean radius: the root of the trace of `EdgeFit.covariance`. A less precise fit shows that the outline is not one
# elliptical edge; the networks, which see the whole object, are then nearer to what people label.
MAX_RELATIVE_ERROR = 0.02
MAX_COARSE_SCATTER = 0.05  # Per mean radius: an RMS residual of the sectors that already rules out that precision.
INITIAL_DISPLACEMENT, FINAL_DISPLACEMENT = 1.5, 1.1  # Per initial and per final blur_sigma. Their sum is the limit.


class FitStatus(IntEnum):
    """The outcome of one ellipse's fit."""

    OK = 0
    LOW_COVERAGE = 1
    """Fewer than `MIN_SECTOR_COUNT` sectors show an edge."""
    PROFILE_MISMATCH = 2
    """The profile is neither a step nor a ridge, or is too noisy."""
    UNRESOLVED = 3
    """The blur is so wide that opposite sides of the rim overlap."""
    NOT_CONVERGED = 4
    """The last step exceeds `CONVERGENCE_TOLERANCE`."""
    DISPLACED = 5
    """The fit left the edge that it started on."""
    IMPRECISE = 6
    """The edge is too noisy or too irregular for `MAX_RELATIVE_ERROR`."""


OK = FitStatus.OK.value  # Arrays hold plain integers.


def _require_condition(status: Array, condition: Array, failure: FitStatus) -> Array:
    """Change an OK `status` to `failure` where the (N,) `condition` is false."""
    return get_namespace(status).where((status == OK) & ~condition, failure.value, status)


def check_coverage(status: Array, weights: Array) -> Array:
    """Require enough sectors with nonzero (N, K) `weights`."""
    return _require_condition(status, (weights > 0).sum(1) >= MIN_SECTOR_COUNT, FitStatus.LOW_COVERAGE)


def check_profile(status: Array, lack_of_fit: Array, noise: Array, slack: float = 1.0) -> Array:
    """Require a small (N,) `lack_of_fit` and `noise`. `slack` multiplies both limits."""
    has_shape = (lack_of_fit < MAX_LACK_OF_FIT * slack) & (noise < MAX_NOISE * slack)
    return _require_condition(status, has_shape, FitStatus.PROFILE_MISMATCH)


def check_resolution(status: Array, affine: Array, blur_sigma: Array) -> Array:
    """Require a minor axis that is long enough for the (N,) `blur_sigma`."""
    return _require_condition(status, compute_semi_axes(affine)[1] > MIN_AXIS * blur_sigma, FitStatus.UNRESOLVED)


def check_convergence(status: Array, step_length: Array, previous_blur: Array, blur_sigma: Array) -> Array:
    """Require a short last step: of the rim, by (N,) `step_length` pixels, and of the blur."""
    xp = get_namespace(status)
    change = xp.maximum(step_length / blur_sigma, abs(xp.log(blur_sigma / previous_blur)))
    return _require_condition(status, change < CONVERGENCE_TOLERANCE, FitStatus.NOT_CONVERGED)


def check_displacement(status: Array, distance: Array, initial_blur: Array, blur_sigma: Array, limit: Array) -> Array:
    """Require a (N,) `distance` from the initial rim that the blur explains, and that is under `limit` pixels."""
    is_near = distance < INITIAL_DISPLACEMENT * initial_blur + FINAL_DISPLACEMENT * blur_sigma
    return _require_condition(status, is_near & (distance < limit), FitStatus.DISPLACED)


def check_precision(status: Array, affine: Array, variance: Array, max_relative_error: float) -> Array:
    """Require that the root of the (N,) `variance` is under `max_relative_error` times the mean radius."""
    is_precise = variance < max_relative_error**2 * compute_determinant(affine)
    return _require_condition(status, is_precise, FitStatus.IMPRECISE)
