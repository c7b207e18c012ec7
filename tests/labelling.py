"""Driving the labeller and the reports as a user does: the server, and pointer, touch and keyboard input."""

import base64
import io
import socket
import subprocess
import sys
from contextlib import contextmanager
from threading import Thread

import numpy as np
import pytest
import uvicorn
from PIL import Image

from ellipsefit.labeller.server import LOOPBACK, create_app

WAIT_FOR_FRAMES = "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
IS_IDLE = "() => document.body.ariaBusy === 'false' && !document.querySelector('[aria-busy=true]')"


@contextmanager
def start_labeller(directory, program=("-m", "ellipsefit")):
    """Run `ellipsefit label` in a subprocess, and yield the process and the page's URL. It is killed on exit."""
    command = [sys.executable, *program, "label", str(directory), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def serve_project(project, port=0):
    """Serve `project` from a thread of this process, and yield the page's URL."""
    with socket.create_server((LOOPBACK, port)) as listener:
        server = uvicorn.Server(
            uvicorn.Config(create_app(project, "token"), lifespan="off", ws="none", log_config=None)
        )
        thread = Thread(target=server.run, args=[[listener]])
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/token/"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def require_chromium(page, feature):
    """Skip the rest of the test in Firefox, where Playwright lacks `feature`."""
    if page.context.browser.browser_type.name != "chromium":
        pytest.skip(f"Playwright supports {feature} only in Chromium")


def get_view(page):
    """Return the image point at the center of the canvas, and the zoom."""
    return list(map(float, page.get_attribute("#stage", "data-view").split()))


def to_screen(page, x, y):
    box, (center_x, center_y, zoom) = page.locator("#stage").bounding_box(), get_view(page)
    return box["x"] + box["width"] / 2 + (x - center_x) * zoom, box["y"] + box["height"] / 2 + (y - center_y) * zoom


def capture_canvas(page):
    """Return the RGB pixels of the canvas, padded so that they can be indexed with the result of `to_screen`."""
    page.evaluate(WAIT_FOR_FRAMES)
    encoded, box = page.evaluate("stage.toDataURL().split(',')[1]"), page.locator("#stage").bounding_box()
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), int)
    return np.pad(pixels, [(round(box["y"]), 0), (round(box["x"]), 0), (0, 0)])


def are_rims_drawn(page, params, color):
    """Return for each ellipse whether the page shows about `color` near the end of its major axis."""
    pixels = capture_canvas(page)
    ends = [np.round(to_screen(page, x + a * np.cos(t), y + a * np.sin(t))).astype(int) for x, y, a, _, t in params]
    return [bool(abs(pixels[y - 6 : y + 7, x - 6 : x + 7] - color).max(2).min() < 50) for x, y in ends]


def wait_until_idle(page):
    """Wait until the labeller has run all queued actions and loaded its suggestions."""
    page.wait_for_function(IS_IDLE, polling=10, timeout=60_000)


def click_point(page, x, y, **options):
    page.mouse.click(*to_screen(page, x, y), **options)
    wait_until_idle(page)


def drag_pointer(page, start, end):
    start, end = to_screen(page, *start), to_screen(page, *end)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    wait_until_idle(page)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def swipe_fingers(page, *strokes):
    """Move one finger along each (start, end) stroke, in image coordinates, at the same time."""
    session = page.context.new_cdp_session(page)
    paths = [np.linspace(to_screen(page, *start), to_screen(page, *end), 5).tolist() for start, end in strokes]
    for step, points in enumerate(zip(*paths, strict=True)):
        touches = [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(points)]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": touches}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate(WAIT_FOR_FRAMES)
