"""Find the dots or rings of a calibration target among the ellipses of an image, and assign their coordinates.

An ellipse is the image of a circle, so the frame in which it is the unit circle cancels the local perspective. In that
frame its neighbors lie on a square lattice. The lattice is grown breadth first, then aligned with the target's pattern.
Points in a plane are complex numbers ``x + iy``.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.divergence import compute_shape_kl_distance
from ellipsefit.geometry.measures import compute_mean_radius, to_unit_frame

DIRECTIONS = (1, 1j, -1, -1j)  # From a lattice site to its neighbors; also the rotations of a square lattice.
SCORE_THRESHOLD_RATIO = 0.5  # Of the model's threshold. Lattice membership rejects the extra false detections.
MIN_GRID_SIDE, MAX_GRID_SIDE = 2, 500  # Dots.
MIN_DOT_COUNT, MIN_CELL_COUNT = 6, 2  # Of a usable lattice. A cell is a square of four dots.
MAX_SHAPE_DISTANCE = 1.1  # KL distance between the shapes of neighboring dots.
MAX_RADIUS_RATIO = 2.1  # Between neighboring dots; implied by MAX_SHAPE_DISTANCE.
STEP_TOLERANCE = 0.22  # Distance of a dot from its predicted position, in lattice steps.
MIN_STEP = 1.9  # Dot radii.
NEIGHBOR_COUNT = 32  # Candidates per ellipse.
CHUNK_SIZE = 256  # Rows of the distance matrix in memory at once.
MIN_MARKER_RATIO = 1.15  # Radius of an origin marker over the median radius.


class Pattern(NamedTuple):
    """The layout of a target, in OpenCV's convention: an asymmetric one shifts every other row by half a column."""

    column_count: int
    row_count: int
    asymmetric: bool

    @property
    def points(self) -> np.ndarray:
        """(N,) dot centers in row-major order, in row spacings."""
        row, column = np.divmod(np.arange(self.row_count * self.column_count), self.column_count)
        return (2 * column + row % 2 if self.asymmetric else column) + 1j * row


class Grid(NamedTuple):
    """The N dots of a target that one image shows, in row-major order."""

    ellipses: Ellipses
    points: np.ndarray
    """(N,) their centers on the target, in row spacings."""


class Lattice(NamedTuple):
    """N ellipses that form a connected square lattice."""

    indices: np.ndarray
    """(N,) into the image's ellipses."""
    sites: np.ndarray
    """(N,) integer coordinates, with the handedness of the image."""


def list_patterns(grid: Sequence[int], asymmetric: bool | None) -> list[Pattern]:
    """Validate the arguments, and list the patterns that they can describe, in order of preference."""
    is_integer_pair = (
        isinstance(grid, Sequence | np.ndarray)
        and len(grid) == 2
        and all(isinstance(count, int | np.integer) for count in grid)
    )
    if not is_integer_pair or min(grid) < MIN_GRID_SIDE or max(grid) > MAX_GRID_SIDE or np.prod(grid) < MIN_DOT_COUNT:
        raise EllipseFitError(
            f"`grid=` must be the dots per row and the row count: two integers from {MIN_GRID_SIDE} to "
            f"{MAX_GRID_SIDE} whose product is at least {MIN_DOT_COUNT}; got {grid!r}"
        )
    column_count, row_count = map(int, grid)
    patterns = [
        Pattern(column_count, row_count, False),
        Pattern(column_count, row_count, True),
        Pattern(row_count, column_count, True),
        Pattern(column_count + 1, row_count, True),  # Rows of N and N - 1 dots, given as N - 1.
    ]
    return [pattern for pattern in patterns if asymmetric in (None, pattern.asymmetric)]


def check_spacing(spacing: float) -> None:
    """Raise unless the row spacing is positive and finite."""
    if not 0 < spacing < np.inf:
        raise EllipseFitError(f"`spacing=` must be positive and finite; got {spacing}")


def complex_to_xy(points: np.ndarray) -> np.ndarray:
    """Convert (...) complex points to (..., 2) coordinates."""
    return np.stack([points.real, points.imag], -1)


def select_whole_dots(ellipses: Ellipses) -> Ellipses:
    """Drop the ellipses that cross the image border, whose centers are extrapolated from an arc."""
    return ellipses[~ellipses.at_border]


def _compute_steps(params: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compute the vectors (..., K) from (..., 5) ellipses to (..., K, 5) others, in the unit frames of the former.

    Perspective scales a step by the depth ratio of its ends, and an area by the inverse cube of the depth.
    """
    u, v = to_unit_frame(params, others[..., 0], others[..., 1])
    return (u + 1j * v) * (compute_mean_radius(params)[..., None] / compute_mean_radius(others)) ** (2 / 3)


class _NeighborGraph:
    """The K nearest ellipses of similar shape for each of (N, 5) ellipses. All attributes have the shape (N, K)."""

    def __init__(self, params: np.ndarray) -> None:
        centers, log_radii = params[:, 0] + 1j * params[:, 1], np.log(compute_mean_radius(params))
        count, chunks = min(NEIGHBOR_COUNT, len(params)), []
        for start in range(0, len(params), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            distances = abs(centers[rows, None] - centers)
            distances[abs(log_radii[rows, None] - log_radii) > np.log(MAX_RADIUS_RATIO)] = np.inf
            chunks.append(distances.argpartition(count - 1)[:, :count].copy())
        self.indices = np.concatenate(chunks)
        neighbors = params[self.indices]
        self.shape_distances = compute_shape_kl_distance(params[:, None], neighbors)
        steps = _compute_steps(params, neighbors)
        self.steps = np.where((self.shape_distances < MAX_SHAPE_DISTANCE) & (abs(steps) > MIN_STEP), steps, np.nan)
        self.reverse_steps = _compute_steps(neighbors, params[:, None, None])[..., 0]

    def grow_lattice(self, seed: int) -> dict[complex, int]:
        """Map sites to ellipse indices, in the lattice whose first step leads from `seed` to its nearest neighbor."""
        first_step = self.steps[seed, np.nan_to_num(abs(self.steps[seed]), nan=np.inf).argmin()]
        lattice, members, queue = {0j: seed}, {seed}, deque([(0j, first_step)])
        while queue:
            site, step = queue.popleft()
            index = lattice[site]
            for direction in DIRECTIONS:
                if site + direction in lattice:
                    continue
                errors = abs(self.steps[index] - step * direction) / abs(step)
                best = np.where(errors < STEP_TOLERANCE, errors + self.shape_distances[index], np.inf).argmin()
                if errors[best] < STEP_TOLERANCE and (neighbor := int(self.indices[index, best])) not in members:
                    lattice[site + direction] = neighbor
                    members.add(neighbor)
                    queue.append((site + direction, -self.reverse_steps[index, best] / direction))
        return lattice


def _is_usable(sites: np.ndarray) -> bool:
    """Test whether (N,) lattice sites have enough dots and cells to overdetermine a homography."""
    occupied = set(sites.tolist())
    cell_count = sum({site + 1, site + 1j, site + 1 + 1j} <= occupied for site in occupied)
    return len(sites) >= MIN_DOT_COUNT and cell_count >= MIN_CELL_COUNT


def find_lattices(ellipses: Ellipses) -> list[Lattice]:
    """Find the square lattices among `ellipses`, sorted by descending total area, so outer rims come first."""
    if len(ellipses) < MIN_DOT_COUNT:
        return []
    graph, lattices, is_member = _NeighborGraph(ellipses.params), [], np.zeros(len(ellipses), bool)
    for seed in np.argsort(-ellipses.scores).tolist():
        if not is_member[seed]:
            members = graph.grow_lattice(seed)
            lattice = Lattice(np.array(list(members.values())), np.array(list(members)))
            is_member[lattice.indices] |= len(members) >= MIN_DOT_COUNT
            if _is_usable(lattice.sites):
                lattices.append(lattice)
    areas = ellipses.area
    return sorted(lattices, key=lambda lattice: -areas[lattice.indices].sum())


class _Alignment(NamedTuple):
    """A rigid motion of a lattice of N dots onto a pattern."""

    points: np.ndarray
    """(N,) coordinates of the dots in the pattern."""
    is_inside: np.ndarray
    """(N,) whether each is a dot of the pattern."""
    is_mirrored: bool


def _iter_alignments(sites: np.ndarray, pattern: Pattern) -> Iterator[_Alignment]:
    """Yield, for each orientation of (N,) lattice `sites`, the extreme translations that maximize the overlap."""

    def list_offsets(coordinates: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        low, high = sorted((coordinates.min(), coordinates.max() - size + 1))
        offsets = np.arange(low - 1, high + 2)
        return offsets, (coordinates >= offsets[:, None]) & (coordinates < offsets[:, None] + size)

    # The nearest neighbors in an asymmetric pattern are diagonal, and its dots are those with an even x + y.
    sites = sites * (1 + 1j) if pattern.asymmetric else sites
    for is_mirrored in (False, True) if pattern.asymmetric else (False,):
        for rotation in DIRECTIONS:
            points = rotation * (sites.conj() if is_mirrored else sites)
            x_offsets, inside_x = list_offsets(points.real, pattern.column_count * (1 + pattern.asymmetric))
            y_offsets, inside_y = list_offsets(points.imag, pattern.row_count)
            overlaps = inside_x.astype(float) @ inside_y.T
            if pattern.asymmetric:
                overlaps[(x_offsets[:, None] + y_offsets) % 2 == 1] = 0
            i, j = np.nonzero(overlaps == overlaps.max())
            for k in sorted({(i + j).argmin(), (i + j).argmax(), (i - j).argmin(), (i - j).argmax()}):
                offset = x_offsets[i[k]] + 1j * y_offsets[j[k]]
                yield _Alignment(points - offset, inside_x[i[k]] & inside_y[j[k]], is_mirrored)


def _list_best_alignments(lattice: Lattice, pattern: Pattern) -> list[_Alignment]:
    """List the alignments with the largest overlap; none if the lattice exceeds the pattern by a row or more."""
    alignments = list(_iter_alignments(lattice.sites, pattern))
    overlap = max(alignment.is_inside.sum() for alignment in alignments)
    if len(lattice.sites) - overlap >= min(pattern.column_count, pattern.row_count):
        return []
    best = (alignment for alignment in alignments if alignment.is_inside.sum() == overlap)
    return [alignment for alignment in best if _is_usable(lattice.sites[alignment.is_inside])]


def _select_lattice(lattices: list[Lattice], pattern: Pattern) -> tuple[int, Lattice | None, list[_Alignment]]:
    """Select the first of `lattices` that has the most dots inside `pattern`; return that count and its alignments."""
    best = 0, None, []
    for lattice in lattices:
        alignments = _list_best_alignments(lattice, pattern) if len(lattice.sites) > best[0] else []
        if alignments and (count := int(alignments[0].is_inside.sum())) > best[0]:
            best = count, lattice, alignments
    return best


def count_matching_dots(lattices: list[Lattice], pattern: Pattern) -> int:
    """Count the dots that `match_grid` assigns to `pattern`."""
    return _select_lattice(lattices, pattern)[0]


def _rank_alignment(alignment: _Alignment, ellipses: Ellipses, indices: np.ndarray, pattern: Pattern) -> tuple:
    """Compute a sort key for alignments of equal overlap.

    In order of priority: few undetected dots inside the image, a view from the front, an enlarged dot at the origin,
    and an origin near the top left of the image.
    """
    centers = ellipses.params[:, :2]
    to_image = cv2.findHomography(complex_to_xy(alignment.points), centers[indices])[0]
    predicted = cv2.perspectiveTransform(complex_to_xy(pattern.points)[None], to_image)[0]
    is_visible = ((predicted >= 0) & (predicted < ellipses.image_size[0])).all(1)
    undetected_count = np.count_nonzero(is_visible & ~np.isin(pattern.points, alignment.points))

    on_target = np.column_stack([centers, np.ones(len(centers))]) @ np.linalg.inv(to_image).T
    radii = compute_mean_radius(ellipses.params) / abs(on_target[:, 2]) ** 1.5  # Up to a common factor.
    is_at_origin = np.hypot(on_target[:, 0], on_target[:, 1]) < STEP_TOLERANCE * abs(on_target[:, 2])
    has_marker = (radii[is_at_origin] > MIN_MARKER_RATIO * np.median(radii[indices])).any()
    return undetected_count, alignment.is_mirrored, not has_marker, predicted[0].sum()


def match_grid(ellipses: Ellipses, lattices: list[Lattice], pattern: Pattern) -> Grid:
    """Assign target coordinates to the lattice that best matches `pattern`, or raise with the cause."""
    if not lattices:
        raise EllipseFitError(f"no square lattice of {MIN_DOT_COUNT} or more dots among {len(ellipses)} ellipses")
    _, lattice, alignments = _select_lattice(lattices, pattern)
    if lattice is None:
        raise EllipseFitError(
            f"the lattice of {max(len(lattice.sites) for lattice in lattices)} dots does not fit into "
            f"{'an asymmetric' if pattern.asymmetric else 'a'} {pattern.column_count}x{pattern.row_count} grid"
        )
    best = min(alignments, key=lambda alignment: _rank_alignment(alignment, ellipses, lattice.indices, pattern))
    points, indices = best.points[best.is_inside], lattice.indices[best.is_inside]
    order = np.lexsort((points.real, points.imag))
    return Grid(ellipses[indices[order]], points[order])


def find_unambiguous_grid(ellipses: Ellipses, patterns: list[Pattern]) -> Grid:
    """Find a target in a single image. Raise if its dots do not determine the row spacing."""
    ellipses = select_whole_dots(ellipses)
    lattices = find_lattices(ellipses)
    counts = {pattern: count_matching_dots(lattices, pattern) for pattern in patterns}
    best = [pattern for pattern in patterns if counts[pattern] == max(counts.values())]
    grid = match_grid(ellipses, lattices, best[0])
    if len({pattern.asymmetric for pattern in best}) > 1:
        raise EllipseFitError(
            f"the {len(grid.points)} visible dots fit both a symmetric and an asymmetric grid, whose scales differ; "
            "show more of the target, or pass `asymmetric=`"
        )
    return grid
