"""The report on tracks."""

import numpy as np
import pytest
from labelling import WAIT_FOR_FRAMES

import ellipsefit as ef
from ellipsefit.io.frame import Frame
from ellipsefit.viz import timeline
from ellipsefit.viz.report import open_report


def write_report(path, radii):
    """Write the report on (frame count, track count) `radii`, in which NaN is a flagged row."""
    recorder, frame = timeline.Timeline(), Frame(np.zeros((8, 8), np.uint8))
    for index, row in enumerate(radii):
        params = row[:, None] * [1, 1, 1, 1, 0]
        status = np.where(np.isnan(row), "hidden", "seen")
        ellipses = ef.Ellipses(params, data={"track": np.arange(len(row)) + 1, "status": status})
        recorder.add_frame(frame._replace(time=index / 30), ellipses, None)
    with open_report(path, "Tracks") as report:
        recorder.write_to_report(report, None)
    return report


def test_downsampling_keeps_spikes_and_bounds_the_size(tmp_path, monkeypatch):
    for name, value in {"MAX_BIN_COUNT": 32, "MAX_PLOTTED_BIN_COUNT": 10, "MAX_REGULAR_SNAPSHOTS": 4}.items():
        monkeypatch.setattr(timeline, name, value)
    radii = np.full((500, 1), 3.0)
    radii[333], radii[70], radii[499] = 9, 1, np.nan
    report = write_report(tmp_path / "report.html", radii)
    (series,) = report.plots[0].series
    assert len(series.y) <= 20 and (series.y.min(), series.y.max()) == (2, 18) and (np.diff(series.x) >= 0).all()
    assert series.shaded == [(448 / 30, 499 / 30)] and report.statistics[-1].value == 5


def test_a_click_on_each_blink_opens_a_frame_of_it_and_the_plots_zoom(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_REGULAR_SNAPSHOTS", 32)
    radii, starts = 20 + np.sin(np.arange(1200) / 9)[:, None], range(37, 1200, 151)
    for start in starts:
        radii[start : start + 2] = np.nan
    write_report(tmp_path / "report.html", radii)
    page = visit(tmp_path / "report.html")
    page.evaluate(WAIT_FOR_FRAMES)
    assert page.locator("#download").is_hidden()
    for start, band in zip(starts, page.locator("#plot-0 .shading").all(), strict=True):
        box = band.bounding_box()
        page.mouse.click(box["x"] + box["width"] + 1, box["y"] + 9)
        assert page.inner_text("#name") == f"frame {start}"
    trace, panel = page.locator("#plot-0 .lines").bounding_box(), page.locator("aside").bounding_box()
    assert trace["width"] > 0.75 * panel["width"] and trace["height"] > 0.2 * panel["height"]

    def get_span():
        low, high = map(float, page.get_attribute("#plot-2 [data-range]", "data-range").split())
        return high - low

    initial_span = get_span()
    page.keyboard.press("+")
    assert get_span() == pytest.approx(initial_span / 1.6)
    for key in ("0", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    assert get_span() == pytest.approx(initial_span) and page.inner_text("#name") == "frame 1088"


def test_seven_tracks_have_distinct_colors_a_legend_and_shading(visit, tmp_path):
    radii = np.tile(np.arange(3.0, 10), (20, 1))
    radii[5:8, 6] = np.nan
    write_report(tmp_path / "report.html", radii)
    page = visit(tmp_path / "report.html")
    page.evaluate(WAIT_FOR_FRAMES)
    get_colors = "(elements) => elements.map((element) => element.style.color)"
    colors = page.locator("#plot-0 .lines").evaluate_all(get_colors)
    assert len(set(colors)) == 7 and page.locator("#plot-0 .shading").evaluate_all(get_colors) == colors[6:]
    assert page.locator("#series-legend button").all_inner_texts() == [f"track {index}" for index in range(1, 8)]
