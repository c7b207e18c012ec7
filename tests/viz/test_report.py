"""The report, driven in a browser."""

import numpy as np
import pytest
from helpers import parse_rows, render_ellipses, save_image
from labelling import (
    WAIT_FOR_FRAMES,
    are_rims_drawn,
    capture_canvas,
    get_view,
    require_chromium,
    swipe_fingers,
    to_screen,
)
from playwright.sync_api import expect

import ellipsefit as ef
from ellipsefit.viz.report import Plot, Series, Statistic, Table, open_report

PARAMS = np.array([[50, 60, 40, 30, 0.5], [130, 30, 20, 8, 2.8], [128, 90, 12, 10, 1.0]])
PIXELS = render_ellipses(PARAMS)
AMBER, MAGENTA, BLUE, GREEN = (255, 176, 0), (255, 79, 216), (86, 180, 233), (0, 210, 150)
MARKUP = '<img src=x onerror=alert(1)></script><script>alert(2)</script>{title}"]'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def report_page(visit, path):
    with open_report(path, MARKUP) as report:
        report.add_image(MARKUP, PIXELS, ef.Ellipses.from_params(PARAMS, [0.9, 0.5, 0.7], classes=[MARKUP, "", ""]))
        report.add_image("other.png", render_ellipses([]), ef.Ellipses.empty())
    return visit(path)


def get_column(page, title):
    index = next(index for index, text in enumerate(page.locator("#table th").all_inner_texts()) if title in text)
    return page.locator(f"#table td:nth-child({index + 1})").all_inner_texts()


def get_bar_counts(page, chart_id):
    page.evaluate(WAIT_FOR_FRAMES)
    return page.locator(f"#{chart_id} .bar").evaluate_all("(bars) => bars.map((bar) => +bar.dataset.count)")


def download_csv(page):
    require_chromium(page, "download events for blob URLs")
    with page.expect_download() as download:
        page.click("#download")
    return download.value.path()


def is_fully_visible(page, selector):
    """Whether the element lies within the viewport, and no ancestor clips it."""
    return page.locator(selector).last.evaluate(
        """(element) => new Promise((resolve) =>
            new IntersectionObserver(([entry]) => resolve(entry.intersectionRatio > 0.99)).observe(element))"""
    )


def make_circles(diameters):
    return ef.Ellipses.from_params([[9, 9, diameter / 2, diameter / 2, 0] for diameter in diameters])


def test_names_stay_text_and_the_gallery_navigates(report_page):
    page = report_page
    assert page.inner_text("h1") == page.inner_text("#name") == get_column(page, "Class")[0] == MARKUP
    page.click(".card >> nth=1")
    assert page.inner_text("#name") == "other.png" and not get_column(page, "Row")
    page.keyboard.press("ArrowLeft")
    assert len(get_column(page, "Row")) == 3
    page.fill("#search", "OTHER")
    assert page.locator(".card:visible").count() == 1 and "1 image" in page.inner_text("#download")


def test_the_slider_filters_image_table_histogram_and_download(report_page):
    page = report_page
    assert are_rims_drawn(page, PARAMS, AMBER) == [True] * 3
    page.fill("#score", "0.6")
    assert are_rims_drawn(page, PARAMS, AMBER) == [True, False, True]
    assert get_column(page, "Score") == ["0.90", "0.70"] and sum(get_bar_counts(page, "diameters")) == 2
    csv_path = download_csv(page)
    rows = parse_rows(csv_path.read_text("utf-8-sig"))
    assert [(row["image"], float(row["major_px"])) for row in rows] == [(MARKUP, 80), (MARKUP, 24)]
    assert ef.read_labels(csv_path)[MARKUP].params == pytest.approx(PARAMS[::2])


def test_controls_and_content_agree_after_navigating_back(report_page, tmp_path):
    page = report_page
    require_chromium(page, "history navigation")
    page.fill("#score", "0.6")
    page.fill("#search", "img")
    (tmp_path / "other.html").write_text("<!doctype html><meta charset=utf-8><title>other</title>")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    expect(page.locator("#table tbody tr").first).to_be_visible()
    page.evaluate(WAIT_FOR_FRAMES)
    assert len(get_column(page, "Row")) == {"0.5": 3, "0.6": 2}[page.input_value("#score")]
    assert page.locator(".card:visible").count() == {"": 2, "img": 1}[page.input_value("#search")]


def test_the_keyboard_sorts_selects_pans_and_reads_charts(report_page):
    page = report_page
    page.focus("th:has-text('Major') button")
    page.keyboard.press("Enter")
    assert get_column(page, "Major") == ["24.00", "40.00", "80.00"]
    page.keyboard.press("Enter")
    assert get_column(page, "Major") == ["80.00", "40.00", "24.00"]
    for key in ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert get_view(page)[:2] == [130, 30] and "40.00" in page.inner_text("tr.selected")
    page.keyboard.press("Shift+ArrowLeft")
    assert get_view(page)[0] < 130
    page.keyboard.press("0")
    assert are_rims_drawn(page, PARAMS, MAGENTA) == [False, True, False]

    page.focus("#table th >> nth=-1 >> button")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#diameters output").endswith(": 1") and page.inner_text("#name") == MARKUP


def test_the_pointer_selects_zooms_and_pans(report_page):
    page = report_page
    page.mouse.click(*to_screen(page, 50, 60))
    assert "80.00" in page.inner_text("tr.selected")
    initial_view = page.get_attribute("#stage", "data-view")
    page.mouse.wheel(0, -400)
    expect(page.locator("#stage")).not_to_have_attribute("data-view", initial_view)
    x, _, zoom = get_view(page)
    page.mouse.down()
    page.mouse.move(200, 300)
    page.mouse.up()
    assert zoom > 2 * float(initial_view.split()[2]) and get_view(page)[0] > x and get_view(page)[2] == zoom


def test_zooming_neither_jumps_to_the_selection_nor_ends_up_inside_it(report_page):
    page = report_page
    page.mouse.click(*to_screen(page, 128, 90))
    center = get_view(page)[:2]
    page.keyboard.press("+")
    assert get_view(page)[:2] == center
    page.click("#table tbody tr")
    for _ in range(5):
        page.keyboard.press("+")
    assert (abs(capture_canvas(page) - MAGENTA).max(2) < 50).sum() > 200


@pytest.mark.usefixtures("touch_context")
def test_on_a_phone_a_tapped_row_is_shown_and_pinching_zooms(report_page):
    page = report_page
    assert page.evaluate("[document.documentElement, rows].every((element) => element.scrollWidth <= 390)")
    expect(page.locator("#stage")).to_have_css("touch-action", "pan-y")
    page.evaluate("rows.scrollIntoView()")
    assert not is_fully_visible(page, "#stage")
    page.tap("#table tbody tr >> nth=1")
    assert is_fully_visible(page, "#stage") and get_view(page)[:2] == [128, 90]
    zoom = get_view(page)[2]
    swipe_fingers(page, [(118, 90), (108, 90)], [(138, 90), (148, 90)])
    assert get_view(page)[2] == pytest.approx(2 * zoom, rel=0.05)


def test_each_image_has_its_unit_and_digits_match_the_intervals(visit, path):
    radii, errors = np.array([3.4691, 7225, 3.4695]), np.array([0.0015, 2, 0.0005])
    ellipses = ef.Ellipses.from_params([[9, 9, 2 * r, r, 0] for r in radii], std=np.outer(2 * errors, [1] * 5))
    with open_report(path, "", "mm") as report:
        report.add_image("scaled", PIXELS, ellipses, pixel_size=0.5)
        report.add_image("unscaled", PIXELS, make_circles([30]))
    page = visit(path)
    assert get_column(page, "Major axis (mm) ± 95%") == ["6.938 ± 0.006", "14450 ± 8", "6.9390 ± 0.0020"]
    expect(page.locator("#scale-bar")).to_have_text("10 mm")
    assert page.locator("#scale-bar").bounding_box()["width"] == pytest.approx(20 * get_view(page)[2], abs=1)
    page.keyboard.press("ArrowRight")
    assert get_column(page, "Diameter (px)") == ["30.00"] and "no pixel size" in page.inner_text("#pixel-size")
    assert [sum(get_bar_counts(page, chart_id)) for chart_id in ("diameters", "diameters-1")] == [3, 1]
    last_row = parse_rows(download_csv(page).read_text("utf-8-sig"))[-1]
    assert (last_row["diameter_mm"], last_row["diameter_px"]) == ("", "30")


def test_similar_sizes_get_distinct_ticks(visit, path):
    with open_report(path, "") as report:
        report.add_image("a", PIXELS, make_circles([1000.02, 1000.04, 1000.08]))
    labels = visit(path).locator("#diameters text", has_text="1000")
    expect(labels.first).to_be_visible()
    assert len(set(labels.all_text_contents())) == labels.count() >= 3


@pytest.mark.parametrize(("speck_count", "plotted_count", "min_bar_count"), [(1, 150, 15), (50, 200, 3)])
def test_a_stray_speck_leaves_the_histogram_readable(visit, path, speck_count, plotted_count, min_bar_count):
    with open_report(path, "") as report:
        report.add_image("a", PIXELS, make_circles([*np.random.default_rng(0).normal(110, 8, 150), *[9] * speck_count]))
    page = visit(path)
    counts = get_bar_counts(page, "diameters")
    assert sum(counts) == plotted_count and np.count_nonzero(counts) >= min_bar_count
    assert page.inner_text("#diameters output") == ("1 off the axis: 9" if speck_count == 1 else "")


def test_a_large_image_keeps_full_resolution_at_its_rims(visit, path):
    stripes = np.tile(np.array([60, 200], np.uint8), (300, 2000))
    with open_report(path, "") as report:
        report.add_image("wide", stripes, ef.Ellipses.from_params([2000, 150, 12, 12, 0]))
    page = visit(path)
    page.click("#table tbody tr")
    expect(page.locator("#reduced")).to_contain_text("full-resolution tiles")
    pixels = capture_canvas(page)
    levels = [pixels[round(y), round(x), 0] for x, y in (to_screen(page, column, 150) for column in (2000, 2001))]
    assert levels == pytest.approx([60, 200], abs=8)


def test_groups_are_compared_and_excluded_objects_are_drawn_and_counted(visit, path):
    ellipses, names = ef.Ellipses.from_params(PARAMS), [MARKUP, "treated"]
    with open_report(path, "Sizes") as report:
        excluded = {"at border": ellipses[1], "container": ellipses[2].with_columns(count=4)}
        report.add_image("a.png", PIXELS, ellipses[0].with_columns(count=2), excluded=excluded)
        report.add_image("b.png", PIXELS, ellipses[0], excluded={"at border": ellipses[1:]})
        series = [Series(np.arange(10.0) + 10 * (index + 1), np.ones(10), name) for index, name in enumerate(names)]
        report.plots = [Plot("Sizes", "histogram", "px", "", series), Plot("Curves", "lines", "px", "%", series[::-1])]
        report.tables = [Table("Images", ["Image", "D50"], [["a.png", np.float64(12.34567)], ["b.png", np.nan]])]
        report.notes = [MARKUP]
    page = visit(path)
    assert page.locator("#legend > *").all_inner_texts() == ["measured: 1", "at border: 1", "container: 1"]
    for index, color in enumerate([AMBER, BLUE, GREEN]):
        assert are_rims_drawn(page, PARAMS, color) == [index == row for row in range(3)]
    assert page.inner_text("dt:has-text('at border') + dd") == "3" and get_column(page, "Contents") == ["2"]
    assert page.inner_text("#notes") == MARKUP and page.locator("#series-legend button").all_inner_texts() == names
    colors = page.locator("#charts path").evaluate_all("(paths) => paths.map((path) => path.style.color)")
    assert colors[0] == colors[3] != colors[1] == colors[2]
    page.click("#series-legend button")
    opacities = page.locator("#plot-0 path").evaluate_all("(paths) => paths.map((p) => +getComputedStyle(p).opacity)")
    assert opacities[0] == 1 > opacities[1]
    assert page.locator("#tables td").all_inner_texts() == ["a.png", "12.35", "b.png", ""]
    page.click("#tables button:has-text('b.png')")
    assert page.inner_text("#name") == "b.png"


def test_a_full_analysis_fits_a_laptop_screen(visit, path):
    ellipses = ef.Ellipses.from_params(PARAMS * 30, std=0.003, roundness=0.5, classes="droplet").with_columns(count=1)
    points = [Series(*np.random.default_rng(0).normal(0, 0.01, (2, 50)))]
    with open_report(path, "Calibration", "µm") as report:
        report.add_image("view.png", PIXELS, ellipses, pixel_size=1.5, position=0)
        report.statistics = [Statistic(f"Parameter {index} (px) ± 95%", 1234.5, 0.02) for index in range(11)]
        report.plots = [Plot("Residuals", "points", "x (px)", "y (px)", points, equal_aspect=True)] * 3
        report.tables = [Table("Views", ["View", "RMS"], [["view.png", 0.1]] * 24)]
    page = visit(path)
    page.evaluate(WAIT_FOR_FRAMES)
    for selector in ("#table th", "#table td", "#plot-2 .chart-area", "#tables tbody tr:first-child"):
        assert is_fully_visible(page, selector), selector


def test_an_evaluation_agrees_with_the_command_at_any_threshold(cli, visit, path, tmp_path):
    for name in ("good.png", "poor.png", "without_results.png"):
        save_image(tmp_path / "set" / "images" / name, PIXELS)
    labels = {"good.png": PARAMS, "poor.png": [*PARAMS[:2], [20, 105, 9, 6, 0]]}
    ef.write_labels(tmp_path / "set" / "labels.csv", labels | {"without_results.png": PARAMS[0]})
    scores = {"good.png": [0.5, 0.45, 0.4], "poor.png": [0.9, 0.8, 0.3]}
    ef.write_labels(tmp_path / "results.csv", {name: ef.Ellipses.from_params(PARAMS, scores[name]) for name in scores})
    command = "evaluate", tmp_path / "set", "--results", tmp_path / "results.csv"
    result = cli(*command, "--report", path)
    page = visit(path)
    (note,) = page.locator("#notes li").all_inner_texts()
    assert result.code == 0 and note in result.out + result.err and "Median center" in page.inner_text("#statistics")
    assert page.inner_text("#name") == "poor.png"
    assert sorted(get_column(page, "Result")) == ["false", "hit", "hit", "miss"]
    expect(page.locator("#curve output")).to_contain_text("F 0.833")
    for threshold in ("0.3", "0.45", "0.46", "0.8"):
        page.fill("#score", threshold)
        displayed = page.inner_text("dt:has-text('F at') + dd")
        assert f"F {displayed}" in cli(*command, "--min-score", threshold).out
    assert page.inner_text(".card >> nth=0").startswith("good.png")
    ring = page.locator("#curve .best").bounding_box()
    page.mouse.click(ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
    assert 0.3 < float(page.input_value("#score")) <= 0.4


def test_500_images_and_rows_that_keep_their_indices(visit, path):
    with open_report(path, "") as report:
        for index in range(499):
            report.add_image(f"{index}.png", PIXELS[:8, :8], ef.Ellipses.empty())
        report.add_image("last.png", PIXELS, ef.Ellipses(np.insert(PARAMS, 1, np.nan, 0)))
        report.failures = ["damaged.png: not an image"]
    page = visit(path)
    page.click(".card >> nth=499")
    assert page.inner_text("#name") == "last.png" and sorted(get_column(page, "Row")) == ["0", "2", "3"]
    assert "damaged.png" in page.text_content("#failures")
