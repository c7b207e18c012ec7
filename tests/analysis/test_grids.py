import numpy as np
import pytest
from projection import make_camera, make_projection, project_circles

import ellipsefit as ef
from ellipsefit.analysis import grids
from ellipsefit.analysis.grids import Pattern, find_lattices, find_unambiguous_grid, list_patterns, match_grid

PROJECT = make_projection(make_camera())


def make_circles(centers, radii):
    return ef.Ellipses.from_params(np.column_stack(np.broadcast_arrays(centers.real, centers.imag, radii, radii, 0)))


@pytest.mark.parametrize(
    "pattern", [Pattern(4, 3, False), Pattern(5, 5, False), Pattern(4, 11, True), Pattern(3, 4, True)]
)
@pytest.mark.parametrize("seed", range(4))
def test_rings_are_ordered_among_distractors_under_strong_perspective(pattern, seed):
    rng, points = np.random.default_rng(seed), pattern.points - pattern.points.mean()
    extent = abs(points).max()
    distractors = extent * rng.uniform(1.3, 1.6, 12) * np.exp(2j * np.pi * rng.uniform(size=12))
    rotated = np.concatenate([points, distractors]) * np.exp(2j * np.pi * rng.uniform())
    homography = [[50, 0, 0], [0, 25, 0], [0, 0.45 / extent, 1]]
    outer, inner = (make_circles(rotated, radius).transform(homography) for radius in (0.35, 0.15))
    rims = ef.Ellipses.concatenate([outer.with_columns(dot=np.arange(len(outer))), inner.with_columns(dot=-1)])
    rims = rims[rng.permutation(len(rims))]
    grid = match_grid(rims, find_lattices(rims), pattern)
    indices = grid.ellipses["dot"]
    assert sorted(indices) == list(range(len(points))) and (grid.points == pattern.points).all()
    rotation = points[indices][0] / points[0]  # A symmetric target may be read from any of its corners.
    assert points[indices] == pytest.approx(rotation * points)


@pytest.mark.parametrize("shift", [-3 - 2j, 3.5, 3 + 2.5j])
def test_a_grid_cut_by_the_border_keeps_its_coordinates(shift):
    points = Pattern(6, 5, False).points
    dots = project_circles(points - points.mean() + shift, 0.25, [0.2, 0.1, 0], [0, 0, 8], PROJECT)
    grid = find_unambiguous_grid(dots.with_columns(point=points), list_patterns((6, 5), False))
    assert len(grid.points) == (~dots.at_border).sum() < len(points)
    assert (grid.points == grid.ellipses["point"]).all()


@pytest.mark.parametrize("radius_ratio", [1.3, 2.0])
@pytest.mark.parametrize("roll", [0, 1.7, 3.0, -1.4])
def test_an_enlarged_corner_dot_is_the_origin(radius_ratio, roll):
    points = Pattern(4, 4, False).points
    radii = 0.2 * np.where(points == 0, radius_ratio, 1)
    dots = project_circles(points - points.mean(), radii, [0.4, 0, roll], [0, 0, 8], PROJECT)
    grid = find_unambiguous_grid(dots.with_columns(point=points), list_patterns((4, 4), None))
    assert len(grid.points) >= 15 and (grid.points == grid.ellipses["point"]).all()


def test_a_fragment_that_fits_both_layouts_is_ambiguous():
    dots = make_circles(100 + 100j + 40 * Pattern(3, 2, False).points, 10).with_image_size(640, 480)
    with pytest.raises(ef.EllipseFitError, match="both a symmetric and an asymmetric"):
        find_unambiguous_grid(dots, list_patterns((4, 11), None))


def test_a_missing_dot_does_not_repeat_the_search(monkeypatch):
    seeds, grow_lattice = [], grids._NeighborGraph.grow_lattice
    monkeypatch.setattr(
        grids._NeighborGraph, "grow_lattice", lambda graph, seed: seeds.append(seed) or grow_lattice(graph, seed)
    )
    dots = make_circles(np.delete(40 * Pattern(30, 30, False).points, [0, 455]), 10)
    assert [len(lattice.sites) for lattice in find_lattices(dots)] == [898] and len(seeds) == 1


@pytest.mark.parametrize("grid", [(2, 2), (1, 9), (4.0, 3), (4, 3, 2), "4x3", 12, (10**6, 10**6)])
def test_invalid_grid_is_refused(grid):
    with pytest.raises(ef.EllipseFitError, match="`grid=` must be"):
        list_patterns(grid, None)
