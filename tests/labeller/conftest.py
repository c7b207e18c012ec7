"""A labeller whose detector and training are stubs, so that its logic is tested without a network."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
from helpers import is_inside
from labelling import serve_project, wait_until_idle

import ellipsefit as ef
from ellipsefit.batch.executor import DetectionResult
from ellipsefit.errors import TrainingCancelled
from ellipsefit.labeller import project as project_module


class StubDetector:
    """Returns `detections_by_background[value]` if the first pixel has that value, and otherwise `detections`."""

    def __init__(self, model, detections):
        self.model, self.detections, self.detections_by_background = model, detections, {}
        self.rims = ef.Ellipses.empty()  # The candidates for `at=`.
        self.executor = SimpleNamespace(engine=self, map_frames=self.map_frames)

    def detect(self, pixels, min_score=None, at=None, **_):
        if at is not None:
            return self.rims[[index for index, params in enumerate(self.rims.params) if is_inside(params, *at)]]
        return self.detections_by_background.get(pixels.flat[0], self.detections)

    def map_frames(self, items, get_frame, options):
        for item in items:
            frame = get_frame(item)
            yield item, DetectionResult(self.detect(frame.pixels) if frame else ef.Ellipses.empty(), {})


@pytest.fixture(scope="session")
def shipped_model():
    return ef.Detector.load().model


@pytest.fixture
def stubs(monkeypatch, shipped_model):
    """The `detector` that the labeller loads, and the `taught` one that training returns once `may_finish` is set."""
    taught_model = replace(shipped_model, config=shipped_model.config.with_changes(classes=("cell", "debris")))
    stubs = SimpleNamespace(
        detector=StubDetector(shipped_model, ef.Ellipses.empty()),
        taught=StubDetector(taught_model, ef.Ellipses.empty()),
        may_finish=Event(),
        training_calls=[],
    )
    stubs.may_finish.set()

    def train(examples, *, init, cancelled, **_):
        stubs.training_calls.append(SimpleNamespace(examples=examples, init=init))
        while not stubs.may_finish.wait(0.01):
            if cancelled():
                raise TrainingCancelled("cancelled")
        return stubs.taught

    def load_detector(path):
        return stubs.taught if path and Path(path).name == "taught-model" else stubs.detector

    monkeypatch.setattr(project_module, "Detector", SimpleNamespace(load=load_detector))
    monkeypatch.setitem(sys.modules, "ellipsefit.training.run", SimpleNamespace(train=train))
    return stubs


@pytest.fixture
def open_page(page, stubs, tmp_path):
    """A function that serves `tmp_path` with the stubs, opens the page, and returns the server."""
    with ExitStack() as stack:

        def start_server():
            project = stack.enter_context(project_module.open_project(tmp_path, None, None, None))
            connection = stack.enter_context(ExitStack())
            url = connection.enter_context(serve_project(project))
            page.goto(url)
            wait_until_idle(page)
            return SimpleNamespace(project=project, url=url, disconnect=connection.close, stop=stack.close)

        yield start_server
