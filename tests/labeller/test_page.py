"""Editing labels in the browser."""

from urllib.parse import urlsplit

import numpy as np
import pytest
import tifffile
from helpers import assert_same_ellipses, render_ellipses, sample_arc, save_image
from labelling import (
    are_rims_drawn,
    capture_canvas,
    click_point,
    drag_pointer,
    get_view,
    press_keys,
    require_chromium,
    serve_project,
    swipe_fingers,
    to_screen,
    wait_until_idle,
)
from playwright.sync_api import expect

import ellipsefit as ef
from ellipsefit.viz.colors import PALETTE

FIRST, SECOND, THIRD = [40, 40, 22, 18, 0.5], [115, 35, 18, 12, 2.0], [110, 90, 16, 14, 1.0]
UNCLASSIFIED_COLOR = (60, 200, 255)


@pytest.fixture(autouse=True)
def image(tmp_path):
    return save_image(tmp_path / "a.png", render_ellipses([FIRST, SECOND, THIRD]))


@pytest.fixture
def read_saved(tmp_path):
    path = tmp_path / "labels.csv"
    return lambda: (ef.read_labels(path) if path.exists() else {}).get("a.png", ef.Ellipses.empty())


def write_unfinished_labels(directory, params, classes=None):
    ef.write_labels(directory / "labels.csv", {"a.png": ef.Ellipses.from_params(params, classes=classes)})
    (directory / "regions.csv").write_text("image,frame,left,top,right,bottom\na.png,,,,,\n")


def create_class(page, name):
    page.keyboard.press("k")
    page.keyboard.type(name)
    press_keys(page, "Enter")


def test_a_click_labels_an_object_and_cycles_its_rims_but_adds_nothing_on_background(
    page, open_page, stubs, read_saved
):
    inner = [40, 40, 10, 8, 0.5]
    stubs.detector.rims = ef.Ellipses.from_params([FIRST, inner], classes="hidden")
    open_page()
    click_point(page, 30, 100)
    assert not len(read_saved()) and "No object" in page.inner_text("#message")
    click_point(page, 42, 42)
    assert_same_ellipses(read_saved(), FIRST, 1e-3)
    click_point(page, 42, 42)
    assert_same_ellipses(read_saved(), inner, 1e-3)
    assert read_saved().classes.tolist() == [""]
    press_keys(page, "z")
    assert_same_ellipses(read_saved(), FIRST, 1e-3)
    press_keys(page, "y", "x")
    assert not len(read_saved())


def test_selecting_accepting_and_removing_act_once_on_the_selection(page, open_page, stubs, read_saved):
    stubs.detector.detections = ef.Ellipses.from_params([FIRST, SECOND, THIRD], [0.9, 0.8, 0.7])
    stubs.detector.rims = ef.Ellipses.from_params([80, 60, 75, 55, 0])
    open_page()
    click_point(page, *SECOND[:2])
    assert not len(read_saved()) and "Selected a suggestion" in page.inner_text("#message")
    for _ in range(3):
        press_keys(page, "x")
        assert page.inner_text("#counts") == "0 labels, not finished, 2 suggestions"

    page.click("#accept")
    wait_until_idle(page)
    assert_same_ellipses(read_saved(), FIRST, 1e-3)
    press_keys(page, "x")  # The suggestion must not return in place of its label.
    assert page.inner_text("#counts") == "0 labels, not finished, 1 suggestion"
    click_point(page, *THIRD[:2])
    click_point(page, *THIRD[:2])
    assert_same_ellipses(read_saved(), THIRD, 1e-3)
    press_keys(page, "z", "z", "z", "z")
    assert page.inner_text("#counts") == "0 labels, not finished, 3 suggestions"
    press_keys(page, "Shift+A")
    assert_same_ellipses(read_saved(), [FIRST, SECOND, THIRD], 1e-3)


def test_a_double_click_acts_as_one_click(page, open_page, stubs, read_saved):
    require_chromium(page, "click counts")
    stubs.detector.detections = ef.Ellipses.from_params(SECOND)
    stubs.detector.rims = ef.Ellipses.from_params([FIRST, [80, 60, 75, 55, 0]])
    open_page()
    click_point(page, *SECOND[:2], click_count=2)
    assert not len(read_saved()) and "Selected a suggestion" in page.inner_text("#message")
    click_point(page, *FIRST[:2], click_count=2)
    assert_same_ellipses(read_saved(), FIRST, 1e-3)


def test_handles_reshape_a_label_and_a_drag_inside_it_pans(page, open_page, read_saved):
    open_page()
    press_keys(page, "d")
    drag_pointer(page, (110, 95), (140, 95))
    drag_pointer(page, (125, 110), (125, 104))  # The end of the minor axis.
    drag_pointer(page, (125, 92), (128, 92))  # The center.
    page.mouse.move(*to_screen(page, 134, 96))
    expect(page.locator("#stage")).to_have_css("cursor", "crosshair")
    page.mouse.move(*to_screen(page, 128.3, 92))
    expect(page.locator("#stage")).to_have_css("cursor", "move")
    assert_same_ellipses(read_saved(), [128, 92, 15, 12, 0], 0.4)

    press_keys(page, "c", ".")
    before, center_x = read_saved().params, get_view(page)[0]
    drag_pointer(page, (134, 96), (124, 96))
    assert get_view(page)[0] == pytest.approx(center_x + 10, abs=0.4)
    assert_same_ellipses(read_saved(), before)
    press_keys(page, "w")
    assert read_saved().a[0] > before[0, 2]


def test_undo_and_backspace_remove_the_last_point(page, open_page, read_saved, tmp_path):
    write_unfinished_labels(tmp_path, FIRST)
    open_page()
    press_keys(page, ".", "Alt+ArrowRight", "Alt+ArrowLeft", "p")
    for point in [*sample_arc(SECOND, 5), (20, 100), (30, 110)]:
        click_point(page, *point)
    press_keys(page, "Control+z", "Backspace", "Enter")
    assert_same_ellipses(read_saved(), [FIRST, SECOND], 0.3)


def test_the_panel_shows_the_class_that_is_saved(page, open_page, stubs, read_saved, tmp_path):
    write_unfinished_labels(tmp_path, FIRST, ["cell"])
    stubs.detector = stubs.taught
    stubs.detector.detections = ef.Ellipses.from_params([SECOND, THIRD], classes=["debris", "debris"])
    open_page()

    def get_displayed_class():
        assert page.get_attribute("#classes [aria-pressed=true]", "value") == page.input_value("#class")
        return page.input_value("#class")

    create_class(page, "<b>bubble")
    assert get_displayed_class() == "<b>bubble" and "<b>bubble" in page.inner_text("#classes")
    click_point(page, *FIRST[:2])
    assert get_displayed_class() == "cell"
    click_point(page, *SECOND[:2])
    assert get_displayed_class() == "debris"
    press_keys(page, "a")
    click_point(page, *THIRD[:2])
    press_keys(page, "1")
    assert get_displayed_class() == "cell" and len(read_saved()) == 2
    press_keys(page, "a")
    assert read_saved().classes.tolist() == ["cell", "debris", "cell"]


def test_class_colors_and_keys_survive_a_new_class_and_a_restart(page, open_page, tmp_path):
    write_unfinished_labels(tmp_path, [FIRST, SECOND, THIRD], ["", "m", "z"])
    server = open_page()
    create_class(page, "a")
    server.stop()
    open_page()
    assert [text.split() for text in page.locator("#classes button").all_inner_texts()] == [
        ["none"],
        ["m", "1"],
        ["z", "2"],
        ["a", "3"],
    ]
    for index, color in enumerate([UNCLASSIFIED_COLOR, *PALETTE[:2]]):
        assert are_rims_drawn(page, [FIRST, SECOND, THIRD], color) == [index == row for row in range(3)]


def test_reopening_an_image_restores_its_regions_in_every_tab(page, open_page, tmp_path):
    other_tab = page.context.new_page()
    other_tab.goto(open_page().url)
    wait_until_idle(other_tab)
    press_keys(other_tab, "r")
    drag_pointer(other_tab, (100, 5), (150, 55))
    page.bring_to_front()
    expect(page.locator("#counts")).to_have_text("0 labels, 1 finished region, 0 suggestions")
    press_keys(page, "f")
    assert page.inner_text("#counts") == "0 labels, finished, 0 suggestions"
    press_keys(page, "f")
    assert (tmp_path / "regions.csv").read_text().split()[1:] == ["a.png,,100.0,5.0,150.0,55.0"]


def test_hidden_labels_cannot_be_edited(page, open_page, read_saved, tmp_path):
    write_unfinished_labels(tmp_path, FIRST)
    open_page()
    press_keys(page, ".", "h", "x")
    click_point(page, *FIRST[:2], button="right")
    assert len(read_saved()) == 1 and "hidden" in page.inner_text("#message")
    press_keys(page, "h")
    click_point(page, *FIRST[:2], button="right")
    assert not len(read_saved())


def test_stretch_raises_the_contrast_of_a_16_bit_image_and_shows_its_range(page, open_page, image):
    pixels = np.tile(np.linspace(1000, 2000, 160).astype(np.uint16), (120, 1))
    pixels[:4, :50], pixels[-1, -1] = 3000, 60_000
    save_image(image, pixels)
    open_page()

    def measure_contrast():
        screenshot = capture_canvas(page)
        left, right = (screenshot[round(y), round(x), 0] for x, y in (to_screen(page, x, 60) for x in (40, 120)))
        return right - left

    initial = next(filter(None, (measure_contrast() for _ in range(50))))  # Tiles load asynchronously.
    press_keys(page, "i")
    assert page.get_attribute("#stretch", "aria-pressed") == "true"
    assert [int(page.inner_text(f"#{end}-value")) for end in ("black", "white")] == pytest.approx([1020, 2000], abs=15)
    assert any(measure_contrast() > 1.8 * initial > 0 for _ in range(50))
    press_keys(page, "i")
    assert page.inner_text("#white-value") == "3000"


def test_a_bad_row_is_named_until_it_is_corrected(page, open_page, tmp_path):
    write_unfinished_labels(tmp_path, FIRST)
    open_page()
    valid_text = (tmp_path / "labels.csv").read_text()
    (tmp_path / "labels.csv").write_text("image,cx,cy,a,b,theta\na.png,1,2,3,3,0\na.png,1,2,three,3,0\n")
    page.reload()
    expect(page.locator("#alert")).to_contain_text("labels.csv")
    assert "row 3" in page.inner_text("#alert")
    (tmp_path / "labels.csv").write_text(valid_text)
    expect(page.locator("#alert")).to_be_hidden()
    expect(page.locator("#counts")).to_contain_text("1 label,")


def test_connection_errors_disappear_when_the_server_answers_again(page, open_page):
    server = open_page()
    server.disconnect()
    press_keys(page, "f")
    expect(page.locator("#alert")).to_contain_text("does not answer")
    assert page.inner_text("#saved") == "Not saved" and "not finished" in page.inner_text("#counts")
    with serve_project(server.project, urlsplit(server.url).port):
        expect(page.locator("#alert")).to_be_hidden()
        assert page.inner_text("#saved") == page.inner_text("#message") == ""


def test_the_page_explains_itself(page, open_page, image):
    image.unlink()
    tifffile.imwrite(image.with_name("stack.tif"), [render_ellipses([], background=level) for level in range(5)])
    open_page()
    assert page.locator(":is(button, a):not([title])").count() == 0
    assert "suggestion" in page.inner_text("#legend") and "zoom" in page.inner_text(".hint")
    assert page.inner_text("#frame-count") == "of 0–4"
    press_keys(page, *">>>>>")
    assert page.input_value("#frame-number") == "4" and "no frame 5" in page.inner_text("#message")


def test_a_photo_with_the_suffix_label_is_an_image(page, open_page, tmp_path):
    save_image(tmp_path / "a_label.png", render_ellipses(SECOND, noise=5))
    open_page()
    assert page.locator("nav button").all_inner_texts() == ["a.png", "a_label.png"]


@pytest.mark.usefixtures("touch_context")
def test_touch_selects_draws_pinches_and_pans(page, open_page, stubs, read_saved):
    stubs.detector.detections = ef.Ellipses.from_params(FIRST)
    open_page()
    page.touchscreen.tap(*to_screen(page, *FIRST[:2]))
    expect(page.locator("#message")).to_contain_text("Selected a suggestion")
    page.tap("#accept")
    page.tap("#draw")
    wait_until_idle(page)
    page.locator("#stage").scroll_into_view_if_needed()
    swipe_fingers(page, [(110, 70), (110, 110)])  # Vertical, so the browser must not take it for scrolling.
    wait_until_idle(page)
    assert_same_ellipses(read_saved(), [FIRST, [110, 90, 20, 20, 0]], 0.5)

    zoom = get_view(page)[2]
    swipe_fingers(page, [(30, 100), (20, 100)], [(50, 100), (60, 100)])
    wait_until_idle(page)
    assert get_view(page)[2] == pytest.approx(2 * zoom, rel=0.05) and len(read_saved()) == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
