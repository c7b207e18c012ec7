import cv2
import numpy as np
import pytest
import torch
from helpers import assert_same_ellipses, render_mask, sample_arc, sample_params
from numpy.testing import assert_allclose, assert_array_equal
from skimage.measure import EllipseModel, regionprops, regionprops_table

import ellipsefit as ef

PARAMS = [120, 80, 50, 20, np.pi / 6]
ELLIPSE = ef.Ellipses.from_params(PARAMS)


def test_indexing_keeps_the_columns_together():
    ellipses = ef.Ellipses.from_params(sample_params(3), [0.9, 0.2, 0.6], classes=["a", "b", "c"])
    assert ellipses[ellipses.scores > 0.5].classes.tolist() == ["a", "c"]
    assert ellipses[-1].params.shape == (1, 5)
    assert [row.scores[0] for row in ellipses] == [0.9, 0.2, 0.6]
    assert len(ellipses[[]]) == 0


@pytest.mark.parametrize("count", [0, 1, 4])
def test_round_trips(count):
    ellipses = ef.Ellipses.from_params(sample_params(count))
    assert_same_ellipses(ef.Ellipses.from_gaussians(*ellipses.to_gaussians()), ellipses.params)
    assert_same_ellipses(ef.Ellipses.from_conics(ellipses.to_conics()), ellipses.params)
    for name in ("opencv", "skimage", "regionprops", "matplotlib"):
        assert_same_ellipses(getattr(ef.Ellipses, f"from_{name}")(getattr(ellipses, f"to_{name}")()), ellipses.params)
    assert ellipses.iou(ellipses).shape == (count, count)
    assert len(ellipses.transform(np.eye(3)).resize(2).suppress(0.99)) == len(ellipses.area) == count


@pytest.mark.parametrize("params", [[0, 0, 0, 1, 0], [0, 0, -1, 1, 0], [np.nan, 0, 1, 1, 0], [1, 2, 3], "text"])
def test_invalid_parameters_are_rejected(params):
    with pytest.raises(ef.EllipseFitError):
        ef.Ellipses.from_params(params)


def test_a_hyperbola_is_rejected():
    with pytest.raises(ef.EllipseFitError, match="row 0"):
        ef.Ellipses.from_conics(np.diag([1.0, -1, -1]))


def test_against_opencv():
    box = cv2.fitEllipse(sample_arc(PARAMS).astype(np.float32))
    assert_same_ellipses(ef.Ellipses.from_opencv(box), PARAMS, 1e-3)
    assert_allclose(np.hstack(ELLIPSE.to_opencv()[0]), np.hstack(box), atol=1e-3)


def test_against_scikit_image(monkeypatch):
    # scikit-image 0.26 needs real eigenvectors, and NumPy's are always complex.
    eig = np.linalg.eig
    monkeypatch.setattr(np.linalg, "eig", lambda matrix: [part.real for part in eig(matrix)])
    assert_same_ellipses(ef.Ellipses.from_skimage(EllipseModel.from_estimate(sample_arc(PARAMS))), PARAMS)
    assert ELLIPSE.to_skimage()[0].residuals(sample_arc(PARAMS, 12)).max() < 1e-5
    mask = render_mask(PARAMS, (200, 300)).astype(int)
    assert_same_ellipses(ef.Ellipses.from_regionprops(regionprops(mask)), PARAMS, 0.1)
    table = regionprops_table(mask, properties=("centroid", "axis_major_length", "axis_minor_length", "orientation"))
    for name, values in table.items():
        assert_allclose(ELLIPSE.to_regionprops()[name], values, rtol=5e-3)


def test_against_matplotlib():
    (patch,) = ELLIPSE.to_matplotlib()
    assert_allclose(patch.get_patch_transform().transform(sample_arc([0, 0, 1, 1, 0])), sample_arc(PARAMS), atol=1e-9)


def test_prints_as_a_table():
    ellipses = ef.Ellipses.from_params([PARAMS] * 25, std=0.01, classes="<b>")
    assert repr(ellipses).splitlines()[0] == "25 ellipses, the first 20 shown, each value ± one standard error"
    assert "120.000 ± 0.010" in repr(ellipses)
    assert "<td>&lt;b&gt;</td>" in ellipses._repr_html_()
    assert repr(ef.Ellipses.empty()) == "0 ellipses"


@pytest.mark.parametrize(
    "arguments",
    [
        {"params": np.array([[0, 0, 1, 2, 0.0]])},
        {"params": np.array([[0, 0, 2, 1, 4.0]])},
        {"params": np.array([[np.nan, 0, 2, 1, 0]])},
        {"params": np.ones((2, 4))},
        {"params": ELLIPSE.params, "scores": [1, 2]},
        {"params": ELLIPSE.params, "covariance": np.eye(4)},
        {"params": ELLIPSE.params, "data": {"well": [1, 2]}},
        {"params": ELLIPSE.params, "data": {"cx": [1]}},
    ],
)
def test_constructor_validates_its_arguments(arguments):
    with pytest.raises(ef.EllipseFitError):
        ef.Ellipses(**arguments)


def test_named_columns():
    ellipses = ef.Ellipses.from_params([PARAMS, [120, 80, 9, 4, 0], [120, 80, 2, 2, 0]], std=[1, 2, 3, 4, 0.5])
    table = ellipses.columns()
    assert [table[name][0] for name in ("cx", "cy", "a", "b", "b_std")] == [120, 80, 50, 20, 4]
    assert ellipses.diameter[1] == table["diameter"][1] == 12 and ellipses.cx[0] == 120
    assert {values.shape for values in table.values()} == {(3,)}
    assert ellipses.parent.tolist() == [-1, 0, 1] and ellipses[[2, 0]].parent.tolist() == [1, -1]


@pytest.mark.parametrize("name", ["x.csv", "x.json"])
def test_custom_columns_survive_indexing_and_a_file_round_trip(tmp_path, name):
    ellipses = ef.Ellipses.from_params(sample_params(3)).with_columns(
        Well=["007", "=B2", "C3"], dose=[1.5, 2, 3], day=4
    )
    ellipses = ef.Ellipses.concatenate([ellipses[1:], ellipses[0]]).resize(2).transform(np.eye(3))
    ef.write_labels(tmp_path / name, {"a.png": ellipses, "none.png": ef.Ellipses.empty()})
    custom_columns = ef.read_labels(tmp_path / name)["a.png"].data
    assert {key: values.tolist() for key, values in custom_columns.items()} == {
        "Well": ["=B2", "C3", "007"],
        "dose": [2, 3, 1.5],
        "day": [4] * 3,
    }


HOMOGRAPHY = np.array([[1.1, 0.3, 20], [-0.2, 0.8, 5], [1e-3, -2e-3, 1]])


def test_homography_matches_opencv():
    assert_same_ellipses(
        ELLIPSE.transform(HOMOGRAPHY), ef.fit(cv2.perspectiveTransform(sample_arc(PARAMS)[None], HOMOGRAPHY)[0]).params
    )
    assert_same_ellipses(ELLIPSE.transform(HOMOGRAPHY).transform(np.linalg.inv(HOMOGRAPHY)), PARAMS)
    projected = ef.Ellipses.from_params([PARAMS, [0, 500, 40, 30, 0]], std=0.1).transform(HOMOGRAPHY)
    assert projected.valid.tolist() == [True, False]


@pytest.mark.parametrize("matrix", [HOMOGRAPHY, HOMOGRAPHY[:2], [[0, 1, 0], [1, 0, 0.0]]])
@pytest.mark.parametrize(
    ("params", "degrees", "method"),
    [(PARAMS, 200, "geometric"), (PARAMS, 250, "direct"), ([9, 9, 30, 30, 0], 360, "geometric")],
)
def test_transformed_covariance_matches_monte_carlo(matrix, params, degrees, method):
    points = sample_arc(params, 80, degrees) + np.random.default_rng(0).normal(0, 0.05, (2000, 80, 2))
    ellipses = ef.fit(points, method=method).transform(matrix)
    determined = slice(5 if np.median(ellipses.std[:, 4]) < 0.1 else 2)
    observed, predicted = np.cov(ellipses.params[:, determined].T), ellipses.covariance.mean(0)[determined, determined]
    scale = np.sqrt(np.outer(np.diag(observed), np.diag(observed)))
    assert_allclose(predicted / scale, observed / scale, atol=0.2)


def test_an_invalid_row_does_not_affect_the_others(tmp_path):
    ellipses = ef.fit([sample_arc(PARAMS), np.zeros((9, 2))], on_error="mask")
    assert ef.evaluate({"a": ellipses}, {"a": ELLIPSE}).f == ef.evaluate({"a": ELLIPSE}, {"a": ellipses}).f == 1
    assert_allclose(ellipses.iou(ellipses), [[1, 0], [0, 0]], atol=1e-3)
    assert len(ellipses.suppress()) == 1 and ellipses.parent.tolist() == [-1, -1]
    assert ellipses.transform(HOMOGRAPHY).valid.tolist() == [True, False]


def test_a_differentiable_fit_can_be_drawn_and_saved(tmp_path):
    ellipses = ef.fit(torch.tensor(sample_arc(PARAMS), requires_grad=True), method="direct")
    assert ef.draw(np.zeros((200, 200)), ellipses).any() and ellipses.diameter.requires_grad
    ef.write_labels(tmp_path / "x.csv", {"a.png": ellipses})
    assert_same_ellipses(ef.read_labels(tmp_path / "x.csv")["a.png"], PARAMS, 1e-5)
    assert_same_ellipses(ef.Ellipses.from_opencv(ellipses.to_opencv()), PARAMS)


def test_suppression_respects_classes():
    ellipses = ef.Ellipses.from_params([PARAMS] * 3, [0.9, 0.8, 0.7], classes=["a", "a", "b"])
    assert ellipses.suppress().scores.tolist() == [0.9, 0.7]


def test_depth_and_child_count_follow_the_parent_tree():
    circles = [(45, 50, 3), (50, 50, 40), (200, 50, 10), (40, 50, 12), (75, 50, 8)]
    ellipses = ef.Ellipses.from_params([[x, y, radius, radius, 0] for x, y, radius in circles])
    assert ellipses.parent.tolist() == [3, -1, -1, 1, 1]
    assert ellipses.depth.tolist() == ellipses["depth"].tolist() == [2, 0, 0, 1, 1]
    assert ellipses.child_count.tolist() == ellipses["child_count"].tolist() == [0, 2, 0, 1, 0]
    assert ellipses.with_columns(depth=7.5)["depth"].tolist() == [7.5] * 5
    assert ef.Ellipses.empty().depth.shape == ef.Ellipses.empty().child_count.shape == (0,)


def test_label_image_matches_pixel_center_masks():
    for params in sample_params(30, max_offset=70):
        labels = ef.Ellipses.from_params(params).to_label_image((50, 60))
        assert_array_equal(labels, render_mask(params, (50, 60)))


def test_label_image_draws_contents_over_their_container():
    ellipses = ef.Ellipses.from_params([[120, 80, 9, 4, 0], PARAMS]).with_image_size(300, 200)
    labels = ellipses.to_label_image()
    assert labels.shape == (200, 300) and labels.dtype == np.int32
    inner, outer = regionprops(labels)
    assert_allclose([inner.area, inner.area + outer.area], ellipses.area, rtol=0.06)
    assert not ef.Ellipses(np.full((1, 5), np.nan)).to_label_image((4, 4, 3)).any()


@pytest.mark.parametrize("shape", [None, (0, 5), (5,), 5, (5.5, 5)])
def test_label_image_needs_a_valid_shape(shape):
    with pytest.raises(ef.EllipseFitError, match="`shape=`"):
        ELLIPSE.to_label_image(shape)


def test_pixel_size_follows_resizing_and_is_dropped_by_other_maps():
    ellipses = ELLIPSE.with_pixel_size(0.5, "µm")
    resized, transformed = ellipses.resize(4), ellipses.transform(HOMOGRAPHY)
    assert_allclose(resized.diameter * resized.pixel_size, ellipses.diameter * 0.5)
    assert resized.unit.tolist() == ["µm"] and transformed.unit.tolist() == [""]
    assert np.isnan(transformed.pixel_size).all()
