"""Layouts of circles for the size tests, as lists of (x, y, radius)."""

import numpy as np

import ellipsefit as ef


def make_ellipses(circles, image_size=None):
    x, y, radius = np.reshape(circles, (-1, 3)).T
    ellipses = ef.Ellipses.from_params(np.column_stack([x, y, radius, radius, 0 * x]))
    return ellipses.with_image_size(*image_size) if image_size else ellipses


def make_row(diameters):
    """Place circles of `diameters` side by side."""
    x = np.cumsum(diameters + 1) - diameters / 2
    return make_ellipses(np.column_stack([x, 0 * x, diameters / 2]))


def fill_container(x, y, radius, count, content_radius):
    """Return a container followed by `count` contents on a sunflower spiral, whose radii vary by 10%."""
    indices = np.arange(count)
    offsets = 0.75 * radius * np.sqrt((indices + 0.5) / max(count, 1)) * np.exp(2.4j * indices)
    radii = content_radius * (1 + 0.1 * np.sin(indices))
    return [(x, y, radius), *zip(x + offsets.real, y + offsets.imag, radii, strict=True)]


def fill_grid(counts, column_count, radius, content_radius):
    """Return a container on a square grid for each of `counts`, with that many contents."""
    pitch = 2 * radius + 12
    return [
        circle
        for index, count in enumerate(counts)
        for circle in fill_container(
            pitch * (index % column_count + 0.5), pitch * (index // column_count + 0.5), radius, count, content_radius
        )
    ]
