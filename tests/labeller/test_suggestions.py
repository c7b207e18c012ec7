import numpy as np
from helpers import assert_same_ellipses, render_ellipses

import ellipsefit as ef
from ellipsefit.io.frame import Frame
from ellipsefit.labeller.suggestions import detect_objects


def test_suggestions_use_the_tone_curve_that_the_file_declares():
    expected = [80, 60, 30, 22, 0.4]
    linear = render_ellipses(expected, background=0.02, foreground=0.8, blur=1.5, dtype=float)
    pixels = (255 * linear ** (1 / 2.2)).round().astype(np.uint8)
    assert_same_ellipses(detect_objects(ef.Detector.load(), Frame(pixels, gamma=2.2)), expected, 0.1)
