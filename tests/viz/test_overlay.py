import numpy as np
import pytest
from helpers import render_ellipses
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import ellipsefit as ef

PARAMS = np.array([70.3, 50.6, 40, 22, 0.5])
ELLIPSE = ef.Ellipses.from_params(PARAMS, [0.87], classes="$cell_")


@pytest.mark.parametrize("shift", [0, 0.25, 0.5])
def test_lines_are_sub_pixel_and_anti_aliased(shift):
    image = np.zeros((120, 160, 3), np.uint8)
    intensity = ef.draw(image, ef.Ellipses.from_params(PARAMS + np.array([shift, -shift, 0, 0, 0])))[..., 0]
    fitted = ef.fit(np.argwhere(intensity)[:, ::-1], intensity[intensity > 0])
    assert_allclose(fitted.params[0, :4], PARAMS[:4] + np.array([shift, -shift, 0, 0]), atol=0.12)
    assert len(np.unique(intensity)) > 20 and not image.any()


@pytest.mark.parametrize("background", [(0, 0, 0), (255, 255, 255), (255, 176, 0)])
def test_legible_on_any_background(background):
    drawn = ef.draw(np.full((120, 160, 3), background, np.uint8), ELLIPSE, classes=False)
    assert (abs(drawn - np.array(background)).max(-1) > 100).sum() > ELLIPSE.perimeter[0] / 2


def test_lines_grow_with_the_image():
    widths = [
        (
            ef.draw(np.zeros((side, side), np.uint8), ef.Ellipses.from_params([200, 200, 100, 100, 0]))[200, :200, 0]
            > 128
        ).sum()
        for side in (400, 4000)
    ]
    assert widths[1] >= 3 * widths[0]


@pytest.mark.parametrize(
    "extra", [{"axes": True}, {"scores": True}, {"classes": True}, {"labels": ELLIPSE.resize(0.5)}]
)
def test_each_option_changes_the_overlay(extra):
    image = render_ellipses(PARAMS, dtype=np.uint16)
    assert (ef.draw(image, ELLIPSE, **{"classes": False} | extra) != ef.draw(image, ELLIPSE, classes=False)).any(
        -1
    ).sum() > 50


def test_plot():
    figure = Figure()
    ax = ef.plot(
        render_ellipses(PARAMS), ELLIPSE, figure.subplots(), scores=True, axes=True, labels=ELLIPSE.resize(0.5)
    )
    figure.draw_without_rendering()
    assert_allclose(ef.Ellipses.from_matplotlib(list(ax.patches)).params[1], PARAMS)
    assert [text.get_text() for text in ax.texts] == ["$cell_ 0.87"]
    assert ax.get_ylim() == (119.5, -0.5)


def test_lines_are_thin_by_default_and_rows_can_be_numbered():
    image, ellipses = np.full((900, 1200), 128, np.uint8), ef.Ellipses.from_params([600, 450, 200, 200, 0])
    thin, thick, numbered = (
        (abs(ef.draw(image, ellipses, **style) - 128.0) > 32).any(2)
        for style in ({}, {"line_width": 5}, {"numbers": True})
    )
    assert thin[450, 700:].sum() <= 3 < 5 <= thick[450, 700:].sum()
    assert numbered[225:247, 580:620].any() and not thin[225:247, 580:620].any()


def test_each_track_has_a_distinct_color():
    params = [[20 + 30 * index, 20, 10, 10, 0] for index in range(15)]
    tracks = ef.Ellipses.from_params(params).with_columns(track=np.arange(1, 16))
    colors = ef.draw(np.zeros((40, 460), np.uint8), tracks, line_width=3)[30, 20::30].astype(int)
    assert pdist(colors).min() > 30
