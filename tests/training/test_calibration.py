import numpy as np
import pytest

import ellipsefit as ef
from ellipsefit.training.calibration import compute_conformal_label_error, compute_conformal_scale


def test_conformal_intervals_cover_new_errors():
    rng = np.random.default_rng(0)
    std = rng.uniform(0.5, 2, (2, 4000, 5))
    errors = 3 * std * rng.standard_t(3, std.shape)
    covered = abs(errors[1]) <= 1.96 * std[1] * compute_conformal_scale(errors[0], std[0])
    assert covered.mean(0) == pytest.approx([0.95] * 5, abs=0.015)


def test_the_label_error_is_added_to_that_of_sharp_and_blurred_rims():
    rng = np.random.default_rng(0)
    radius, std = rng.uniform(10, 100, (4000, 1)), np.exp(rng.uniform(-5, 1, (4000, 1))) * [1, 1, 1, 1, 0.01]
    detections = ef.Ellipses.from_params(radius * [0, 0, 2, 0.5, 0], std=std)
    label_noise = 0.1 * np.sqrt(radius) / np.column_stack([np.ones((4000, 4)), detections.a - detections.b])
    errors = rng.normal(0, std) + rng.normal(0, label_noise)
    assert compute_conformal_label_error(errors, detections) == pytest.approx([0.1] * 5, rel=0.1)


def test_intervals_from_four_errors_still_cover():
    rng = np.random.default_rng(0)
    scales = np.array([compute_conformal_scale(rng.normal(size=(4, 5)), np.ones((4, 5))) for _ in range(1000)])
    assert (abs(rng.normal(size=scales.shape)) <= 1.96 * scales).mean() == pytest.approx(0.95, abs=0.015)
