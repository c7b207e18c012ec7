"""A detection engine without networks, for tests of everything around the pipeline."""

from dataclasses import replace

import numpy as np
import pytest

import ellipsefit as ef
from ellipsefit import detector
from ellipsefit.batch.workers import WorkerPool
from ellipsefit.detection.filter import filter_ellipses

MIN_CONTRAST = 40  # Gray levels.


class StubEngine:
    """Fits the regions that differ from the median intensity, and applies the real filters."""

    def __init__(self, model, device="cpu"):
        self.model, self.device, self.on_cpu = model, device, device == "cpu"
        self.batch_sizes = []

    def detect_frames(self, frames, options, threads=None):
        self.batch_sizes.append(len(frames))
        return [filter_ellipses(self.fit_regions(frame), options) for frame in frames]

    @staticmethod
    def fit_regions(frame):
        intensities = np.atleast_3d(frame.pixels).mean(2)
        contrast = abs(intensities - np.median(intensities))
        mask = contrast > max(contrast.max() / 2, MIN_CONTRAST)
        params = ef.fit_mask(mask).params if mask.any() else np.empty((0, 5))
        ellipses = ef.Ellipses.from_params(params, np.full(len(params), 0.9), std=0.01, polarity="bright")
        return replace(ellipses, image_size=np.array(frame.size, float))


@pytest.fixture
def stub_engine(monkeypatch):
    """Make each new `Detector` use a `StubEngine`, in this process only."""
    monkeypatch.setattr(detector, "Engine", StubEngine)
    monkeypatch.setattr(WorkerPool, "start", lambda _: None)
