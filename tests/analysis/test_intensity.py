import numpy as np
import pytest
import tifffile
from helpers import render_mask, sample_params
from numpy.testing import assert_allclose
from size_scenes import make_ellipses
from skimage.measure import regionprops_table

import ellipsefit as ef
from ellipsefit.analysis.intensity import measure_intensity

ELLIPSES = make_ellipses([(20, 20, 9.5), (42, 20, 9.5)], (70, 40))
PLANE = (10 + 50 * ELLIPSES.to_label_image()).astype(np.uint16)


def test_means_and_sums_match_regionprops():
    image = np.random.default_rng(0).uniform(size=(60, 70, 3)).astype(np.float32)
    for params in abs(sample_params(10)):
        columns = measure_intensity(image, params)
        labels = render_mask(params, (60, 70)).astype(int)
        expected = regionprops_table(labels, image, properties=("intensity_mean", "area"))
        for index, color in enumerate(("red", "green", "blue")):
            means = expected[f"intensity_mean-{index}"]
            assert_allclose(columns[f"intensity_mean_{color}"], means, rtol=1e-5)
            assert_allclose(columns[f"intensity_integrated_{color}"], means * expected["area"], rtol=1e-5)


def test_the_background_lies_inside_the_parent_and_outside_the_neighbors():
    neighbors = [(60 + 21 * np.cos(angle), 60 + 21 * np.sin(angle), 10) for angle in np.arange(6) * np.pi / 3]
    ellipses = make_ellipses([(60, 60, 50), (60, 103, 6), (60, 60, 10), *neighbors])
    image = np.array([5, 40, *[200] * 8], np.uint8)[ellipses.to_label_image((120, 120))]
    columns = measure_intensity(image, ellipses)
    assert columns["intensity_background"].tolist() == [5, *[40] * 8]
    assert 40 < columns["intensity_mean"][0] < 200 and (columns["intensity_mean"][1:] == 200).all()


def test_the_background_is_local():
    columns = measure_intensity(PLANE + 2.0 * np.arange(70), make_ellipses([(20, 20, 9.5)]))
    assert columns["intensity_mean"] - columns["intensity_background"] == pytest.approx([50], abs=4)


@pytest.mark.parametrize("channel_count", [2, 4, 5])
@pytest.mark.parametrize("axis", [0, 2])
def test_every_channel_of_an_array_is_measured(channel_count, axis):
    columns = measure_intensity(np.stack([PLANE * k for k in range(channel_count)], axis), ELLIPSES)
    assert [columns[f"intensity_mean_{k}"][1] for k in range(channel_count)] == [110 * k for k in range(channel_count)]


def test_the_channels_of_a_file_keep_their_names(tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": ["BF", "GFP"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([PLANE, 3 * PLANE]), metadata=metadata)
    ellipses = ELLIPSES.with_columns(**measure_intensity(tmp_path / "a.ome.tif", ELLIPSES))
    assert ellipses["intensity_mean_BF"].tolist() == [60, 110]
    assert ellipses["intensity_background_GFP"].tolist() == [30, 30]


def test_missing_pixels_and_rows_give_nan():
    image = PLANE.astype(float)
    image[:, :20] = np.nan
    params = np.vstack([make_ellipses([(20, 20, 9.5), (5, 5, 3), (500, 20, 3)]).params, np.full(5, np.nan)])
    assert_allclose(measure_intensity(image, ef.Ellipses(params))["intensity_mean"], [60, np.nan, np.nan, np.nan])
    assert measure_intensity(PLANE, ef.Ellipses.empty())["intensity_mean"].shape == (0,)


@pytest.mark.parametrize("image", [PLANE.T, {"a": PLANE, "b": PLANE[1:]}, {}])
def test_images_of_another_size_are_rejected(image):
    with pytest.raises(ef.EllipseFitError, match="width, height"):
        measure_intensity(image, ELLIPSES)
