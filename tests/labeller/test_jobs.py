"""Teach, Least sure and Run on all, in the browser."""

import signal

import pytest
from helpers import assert_same_ellipses, make_square_examples, parse_rows, render_ellipses, save_image
from labelling import click_point, drag_pointer, press_keys, start_labeller, wait_until_idle
from playwright.sync_api import expect

import ellipsefit as ef

FIRST, SECOND, THIRD = [40, 40, 22, 18, 0.5], [115, 35, 18, 12, 2.0], [110, 90, 16, 14, 1.0]
BACKGROUNDS = {"a.png": 10, "b.png": 20, "c.png": 30, "d.png": 40}
# Runs the command with a training function that reports progress once, and then waits to be cancelled.
ENDLESS_TRAINING = """
import sys, time, types, ellipsefit.cli, ellipsefit.errors
def train(examples, *, on_progress, cancelled, **_):
    on_progress(types.SimpleNamespace(share=0.5))
    while not cancelled():
        time.sleep(0.01)
    raise ellipsefit.errors.TrainingCancelled("cancelled")
sys.modules["ellipsefit.training.run"] = types.SimpleNamespace(train=train)
ellipsefit.cli.main()
"""


@pytest.fixture
def directory(tmp_path):
    """Four images, of which a.png is finished with one label."""
    for name, background in BACKGROUNDS.items():
        save_image(tmp_path / name, render_ellipses(FIRST, background=background))
    ef.write_labels(tmp_path / "labels.csv", {"a.png": ef.Ellipses.from_params(FIRST, classes=["cell"])})
    return tmp_path


def run_job(page, key, expected_message, timeout=20_000):
    press_keys(page, key)
    expect(page.locator("#message")).to_contain_text(expected_message, timeout=timeout)
    expect(page.locator("#teach")).to_be_enabled()
    wait_until_idle(page)


def download_rows(page, link):
    with page.expect_download() as download:
        page.click(link)
    return parse_rows(download.value.path().read_text("utf-8"))


def test_teach_needs_a_finished_label(page, open_page, stubs, directory):
    open_page()
    press_keys(page, "f")
    run_job(page, "t", "No finished labels")
    assert not stubs.training_calls and not (directory / "taught-model").exists()


def test_teach_can_be_cancelled_and_repeated(page, open_page, stubs, directory):
    stubs.taught.detections = ef.Ellipses.from_params([FIRST, SECOND], classes=["cell", "debris"])
    open_page()
    press_keys(page, "]")
    stubs.may_finish.clear()
    press_keys(page, "t", "t")
    assert "is running" in page.inner_text("#message")
    run_job(page, "Shift+T", "Cancelled.")
    assert not (directory / "taught-model").exists() and "shipped" in page.inner_text("#model")

    stubs.may_finish.set()
    run_job(page, "t", "Trained on 1 label.")
    assert "taught-model" in page.inner_text("#model") and "2 suggestions" in page.inner_text("#counts")
    press_keys(page, "Shift+A", "f")
    run_job(page, "t", "Trained on 3 labels.")
    assert [(len(call.examples), call.init) for call in stubs.training_calls[-2:]] == [(1, None), (2, None)]
    assert ef.Detector.load(directory / "taught-model").config.classes == ("cell", "debris")


def test_stopping_the_server_during_teach_loses_nothing(page, directory):
    saved_labels = (directory / "labels.csv").read_bytes()
    with start_labeller(directory, ("-c", ENDLESS_TRAINING)) as (process, url):
        assert url.startswith("http://127.0.0.1:")
        page.goto(url)
        wait_until_idle(page)
        press_keys(page, "t")
        expect(page.locator("#progress")).to_have_attribute("value", "0.5", timeout=20_000)
        process.send_signal(signal.SIGINT)
        process.wait(timeout=30)
        expect(page.locator("#alert")).to_contain_text("does not answer")
        expect(page.locator("#progress")).to_be_hidden()
    assert {path.name for path in directory.iterdir()} == {*BACKGROUNDS, "labels.csv", ".labelling"}
    assert (directory / "labels.csv").read_bytes() == saved_labels


def test_least_sure_moves_on_once_an_image_is_finished(page, open_page, stubs, directory):
    threshold = stubs.detector.model.config.select_branch(objects=True)[1].threshold
    for name, offset in {"a.png": 0, "c.png": 0.01, "b.png": 0.05, "d.png": 0.3}.items():
        stubs.detector.detections_by_background[BACKGROUNDS[name]] = ef.Ellipses.from_params(FIRST, threshold + offset)
    open_page()
    for expected_name in ("c.png", "b.png", "d.png"):
        press_keys(page, "u")
        assert page.inner_text("#name") == expected_name
        press_keys(page, "f")
    press_keys(page, "u")
    assert "No unfinished image" in page.inner_text("#message")


def test_run_on_all_gives_what_the_page_shows_until_that_changes(page, open_page, stubs, directory):
    stubs.detector.detections = ef.Ellipses.from_params([FIRST, SECOND], [0.9, 0.8], std=0.1)
    stubs.taught.detections = ef.Ellipses.from_params(THIRD, classes=["debris"])
    url = open_page().url
    press_keys(page, "]")
    click_point(page, *SECOND[:2], button="right")
    run_job(page, "g", "Images: 4, labels: 1, detections: 5.")
    rows = [
        (row["image"], float(row["cx"]), row["class"], row["source"]) for row in download_rows(page, "#results-link")
    ]
    assert rows[:3] == [("a.png", 40, "cell", "label"), ("b.png", 40, "", "model"), ("c.png", 40, "", "model")]
    assert [row["class"] for row in download_rows(page, "#labels-link")] == ["cell"]

    run_job(page, "t", "Trained")
    expect(page.locator("#results-link")).to_be_hidden()
    assert page.evaluate("(url) => fetch(url).then(({ status }) => status)", f"{url}results.csv") == 400
    run_job(page, "g", "detections: 3.")
    assert [float(row["cx"]) for row in download_rows(page, "#results-link")] == [40, 110, 110, 110]
    press_keys(page, "a")
    expect(page.locator("#stale-results")).to_be_visible()
    assert page.locator("#report-link").is_hidden()


@pytest.mark.quality
def test_the_shipped_model_labels_by_click_and_snap(page, tmp_path):
    outer, inner = [50, 60, 40, 34, 0.5], [50, 60, 18, 14, 0.5]
    pixels = render_ellipses([outer, SECOND], background=20, foreground=120, noise=1)
    save_image(tmp_path / "a.png", pixels + render_ellipses(inner, background=0, foreground=100))
    with start_labeller(tmp_path, ("-c", ENDLESS_TRAINING)) as (_, url):
        page.goto(url)
        wait_until_idle(page)
        press_keys(page, "Shift+X")
        click_point(page, 135, 100)
        click_point(page, 50, 60)
        first = ef.read_labels(tmp_path / "labels.csv")["a.png"]
        press_keys(page, "n")
        second = ef.read_labels(tmp_path / "labels.csv")["a.png"]
        assert_same_ellipses(ef.Ellipses.concatenate([first, second]), [outer, inner], 0.5)
        press_keys(page, "x", "d")
        drag_pointer(page, (100, 35), (130, 35))
        press_keys(page, "s")
        assert_same_ellipses(ef.read_labels(tmp_path / "labels.csv")["a.png"], SECOND, 0.3)


@pytest.mark.quality
def test_teach_learns_objects_that_no_general_detector_chooses(page, tmp_path):
    examples = make_square_examples(10)
    for index, (image, _) in enumerate(examples):
        save_image(tmp_path / f"{index}.png", image)
    ef.write_labels(tmp_path / "labels.csv", {f"{index}.png": examples[index][1] for index in range(4)})
    with start_labeller(tmp_path) as (_, url):
        page.goto(url)
        wait_until_idle(page)
        run_job(page, "t", "Trained on 4 labels", timeout=300_000)
        run_job(page, "g", "Images: 10", timeout=60_000)
        with page.expect_download() as download:
            page.click("#results-link")
        download.value.save_as(tmp_path / "download" / "results.csv")
    results = ef.read_labels(tmp_path / "download" / "results.csv")
    held_out = {f"{index}.png": examples[index][1] for index in range(4, 10)}
    assert ef.evaluate({name: results[name] for name in held_out}, held_out, iou=0.5).recall > 0.8
