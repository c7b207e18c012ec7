import numpy as np
import pytest
from helpers import render_coverage, render_ellipses
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates
from scipy.spatial.distance import pdist
from skimage.measure import regionprops
from skimage.segmentation import clear_border
from torch.utils.data import DataLoader

import ellipsefit as ef
from ellipsefit.data.augment import make_half_size_mosaic, warp_sample
from ellipsefit.data.sample import Sample
from ellipsefit.data.synthetic import SyntheticScenes, cultures, liquids, metrology
from ellipsefit.data.synthetic.canvas import Canvas
from ellipsefit.data.synthetic.compositing import Appearance, Lighting, composite_solids
from ellipsefit.data.synthetic.placement import (
    OUTLINE_ANGLES,
    ShapeDistribution,
    compute_instance_map,
    pack_circles,
    scatter_ellipses,
)
from ellipsefit.data.synthetic.renderer import SceneRenderer, make_solid_material
from ellipsefit.data.synthetic.scenes import KINDS, load_bundled_photos, load_photos
from ellipsefit.training.recipes import TRAINING_STREAM, VALIDATION_STREAM

PHOTOS = load_bundled_photos()


def make_renderer(seed=0, size=160):
    return SceneRenderer(size, np.random.default_rng(seed), PHOTOS)


def measure_regions(label_image):
    return ef.Ellipses.from_regionprops(regionprops(label_image.astype(int)))


def sample_circle(image, center, radius):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    coordinates = [center[1] + radius * np.sin(angles), center[0] + radius * np.cos(angles)]
    return map_coordinates(image.mean(2), coordinates, order=1, cval=np.nan)


def count_nested_objects(scene):
    """Count the pairs of objects in which one lies wholly inside the other."""
    params = scene.params[scene.objectness > 0.5]
    distances = np.linalg.norm(params[:, None, :2] - params[:, :2], axis=2)
    return int((distances + params[:, None, 2] < 0.99 * params[:, 3]).sum())


def composite_white_solids(params, **appearance_fields):
    sprite = np.full((16, 16, 3), 0.5, np.float32)
    appearance = Appearance([sprite], np.ones_like(sprite), None, 0.0, **appearance_fields)
    image, outlines = np.zeros((96, 96, 3), np.float32), np.ones((len(params), len(OUTLINE_ANGLES)), np.float32)
    lighting = Lighting(azimuth=1, shadow_length=0.5, shadow_opacity=0, shadow_softness=0.3)
    return composite_solids(make_renderer(size=96), image, np.array(params, float), outlines, [appearance], lighting)


def test_rasterized_ellipses_have_unbiased_area_and_centroid():
    for x, y, theta in np.random.default_rng(0).uniform([15, 15, 0], [16, 16, np.pi], (30, 3)):
        canvas = Canvas(32)
        canvas.paint_mask(canvas.rasterize_ellipse(np.array([x, y, 8, 5, theta])), make_solid_material(255))
        coverage = canvas.image[..., 0] / 255
        assert coverage.sum() == pytest.approx(np.pi * 8 * 5, rel=0.005)
        assert np.hypot(*((np.indices(coverage.shape) * coverage).sum((1, 2)) / coverage.sum() - [y, x])) < 0.02


def test_scenes_are_deterministic_and_load_in_torch():
    scenes = SyntheticScenes(3, 96, seed=4)
    loaded = list(DataLoader(scenes, batch_size=None))
    assert len(loaded) == 3 and loaded[2].image.shape == (96, 96, 3)
    assert_array_equal(loaded[2].image, SyntheticScenes(9, 96, seed=4)[2].image)
    assert not np.array_equal(scenes[2].image, SyntheticScenes(3, 96, seed=5)[2].image)


def test_default_stream_differs_from_training_and_validation():
    streams = (0, TRAINING_STREAM, VALIDATION_STREAM)
    images = [SyntheticScenes(1, 64, stream=stream)[0].image.tobytes() for stream in streams]
    assert len(set(images)) == 3 and images[0] == SyntheticScenes(1, 64)[0].image.tobytes()


def test_errors_name_the_invalid_value(tmp_path):
    with pytest.raises(ef.EllipseFitError, match="'teapots' in `kinds`"):
        SyntheticScenes(kinds={"teapots": 1})
    with pytest.raises(ef.EllipseFitError, match=f"{tmp_path.name} contains no images"):
        load_photos(tmp_path)


@pytest.mark.parametrize("size", [64, 224])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_valid(kind, size):
    scenes = list(SyntheticScenes(30 if kind == "rims" else 5, size, kinds={kind: 1}))
    for scene in scenes:
        assert scene.image.shape == (size, size, 3) and scene.image.dtype == np.uint8
        assert len({len(column) for column in scene.get_label_columns().values()}) == 1
        _, _, a, b, theta = scene.params.T
        assert ((a >= b) & (b > 0) & (theta >= 0) & (theta < np.pi)).all()
        for scores in (scene.salience, scene.objectness):
            assert ((scores >= 0) & (scores <= 1)).all()
    assert any(scene.objectness.any() for scene in scenes) == (kind != "surfaces")


def test_warp_moves_image_and_labels_together():
    params = np.array([[70.3, 50.6, 30, 16, 0.5]])
    image = np.dstack([render_ellipses(params, background=128, foreground=250)] * 3)
    sample = Sample(image, params, np.zeros(1), np.ones(1), np.ones((1, 32), bool))
    warped = warp_sample(sample, np.array([[-1.1, 0.3, 140], [0.2, 0.9, 5]]), (160, 128))
    coverage = (warped.image[..., 0] - 128.0) / (250 - 128)
    expected = render_coverage(warped.params, coverage.shape)
    assert coverage.sum() == pytest.approx(expected.sum(), rel=0.005)
    actual_centroid, expected_centroid = ((np.indices(w.shape) * w).sum((1, 2)) / w.sum() for w in (coverage, expected))
    assert_allclose(actual_centroid, expected_centroid, atol=0.05)
    assert measure_regions(coverage > 0.5).iou(warped.params).item() > 0.99


def test_mosaic_rescales_labels_and_drops_unresolved_ones():
    params = np.array([[40.3, 50.6, 30, 16, 0.5], [100, 100, 2.4, 2.4, 0]])
    image = np.dstack([render_ellipses(params[0], (128, 128))] * 3)
    scene = Sample(image, params, np.zeros(2, int), np.ones(2), np.ones((2, 32), bool), np.ones(2))
    mosaic = make_half_size_mosaic([scene, scene, scene, scene._replace(all_rims=False)])
    assert len(mosaic.params) == 4 and not mosaic.all_rims
    quadrants = np.kron([[1, 2], [3, 4]], np.ones((64, 64)))
    assert np.diag(measure_regions(quadrants * (mosaic.image[..., 0] > 120)).iou(mosaic.params)).min() > 0.98


def test_deformed_objects_are_labeled_by_their_second_moments():
    renderer, distribution = make_renderer(), ShapeDistribution(12, 0.2, 0.3, 0.04, 0.9, 0.85, 0.5)
    index, distance, params = compute_instance_map(renderer, scatter_ellipses(renderer, distribution), distribution, 1)
    measured = measure_regions(clear_border((index + 1) * (distance < 0)))
    assert len(measured) > 10
    assert np.diag(measured.iou(params[measured.ids - 1])).min() > 0.9


@pytest.mark.parametrize("place_circles", [scatter_ellipses, pack_circles])
@pytest.mark.parametrize("seed", range(3))
def test_circles_at_unit_spacing_do_not_overlap(place_circles, seed):
    params = place_circles(make_renderer(seed), ShapeDistribution(10, 0.2, 0, 0, 1, 1, 0.5))
    first, second = np.triu_indices(len(params), 1)
    assert len(params) > 25
    assert (pdist(params[:, :2]) >= params[first, 2] + params[second, 2] - 1e-6).all()


def test_composited_solid_matches_its_label():
    params = [[45.3, 50.6, 30, 16, 0.5]]
    scene = composite_white_solids(params)
    assert_allclose(scene.image[..., 0] / scene.image.max(), render_coverage(params, (96, 96)), atol=0.1)
    assert_array_equal(scene.params, params)


def test_occlusion_lowers_objectness_and_hides_rim_points():
    scene = composite_white_solids([[52, 48, 8, 8, 0], [22, 48, 15, 15, 0], [48, 48, 20, 20, 0]])
    assert scene.objectness.tolist() == [0, 1, 1]
    assert not scene.visibility[0].any() and scene.visibility[2].all()
    assert not scene.visibility[1, 0] and scene.visibility[1, 16]  # Only the side toward +x is occluded.


def test_hole_is_a_rim_but_not_an_object():
    scene = composite_white_solids([[48, 48, 30, 30, 0]], inner_rims=[0.5], hole_radius=0.5)
    assert scene.params[:, 2].tolist() == [30, 15] and scene.objectness.tolist() == [1, 0]
    assert (scene.salience > 0.5).all()
    assert (scene.image[..., 0] / scene.image.max()).sum() == pytest.approx(np.pi * (30**2 - 15**2), rel=0.005)


@pytest.mark.parametrize(("kind", "has_nesting"), [("capsules", True), ("dishes", True), ("tokens", False)])
def test_contents_are_objects_and_markings_are_not(kind, has_nesting):
    counts = [count_nested_objects(scene) for scene in SyntheticScenes(10, 224, kinds={kind: 1})]
    assert np.count_nonzero(counts) >= 6 if has_nesting else not any(counts)


def test_bubble_outline_is_the_outer_edge_of_its_wall():
    ratios = []
    for seed in range(30):
        scene = liquids.render_bubbles(make_renderer(seed))
        for x, y, a, b, _ in scene.params[scene.objectness > 0.99]:
            if b > 12 and a - b < 1.5:
                inside, outside = (sample_circle(scene.image, (x, y), radius) for radius in (b - 1.5, a + 2))
                ratios.append(np.nanmedian(inside / outside))
    assert len(ratios) > 10 and np.quantile(ratios, 0.9) < 0.8


def test_faint_colonies_are_a_few_gray_levels_deep():
    scenes = [cultures.render_faint_colonies(make_renderer(seed)) for seed in range(20)]
    depths = [255 * np.median(scene.contrast) for scene in scenes]
    assert min(depths) < 5 and np.median(depths) < 15


@pytest.mark.parametrize("seed", range(5))
def test_printed_grid_has_the_area_of_its_labels(seed):
    renderer = make_renderer(seed)
    metrology.paint_printed_grid(renderer)
    levels, labels = renderer.canvas.image.mean(2), renderer.canvas.labels
    expected = sum(render_coverage(label.params, levels.shape, 4) * (2 * label.is_outline - 1) for label in labels)
    is_ink = abs(levels - np.median(levels[expected > 0.99])) < abs(levels - np.median(levels[expected < 0.01]))
    assert is_ink.sum() == pytest.approx(expected.sum(), rel=0.05)
    assert is_ink[expected > 0.95].all() and not is_ink[expected < 0.05].any()


def test_concentric_rings_are_one_object_with_many_rims():
    scenes = list(SyntheticScenes(20, 224, kinds={"concentric": 1}))
    assert max((scene.salience > 0.5).sum() for scene in scenes) > 20
    assert all(np.count_nonzero(scene.objectness) <= 1 for scene in scenes)
