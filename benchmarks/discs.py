"""Rendered images of discs, for the sizing and tracking benchmarks."""

import cv2
import numpy as np


def render_discs(circles: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """Render (N, 3) rows of x, y and radius as bright discs in a square image. Later discs occlude earlier ones."""
    image = np.full((side, side), 50.0, np.float32)
    for index, (x, y, radius) in enumerate(circles):
        rows, columns = (
            slice(*np.clip([int(center - radius - 2), int(center + radius + 3)], 0, side)) for center in (y, x)
        )
        pixel_y, pixel_x = np.ogrid[rows, columns]
        alpha = (radius + 0.5 - np.hypot(pixel_x - x, pixel_y - y)).clip(0, 1)
        image[rows, columns] += alpha * (150 + 7 * (index % 10) - image[rows, columns])
    return (cv2.GaussianBlur(image, (0, 0), 0.8) + rng.normal(0, 3, image.shape)).round().clip(0, 255).astype(np.uint8)


def scatter_circles(radii: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """Sample (N, 3) disjoint circles with these `radii`, whose centers are uniform over a square image."""
    circles = np.zeros((0, 3))
    for radius in np.sort(radii)[::-1]:
        while (np.hypot(*(circles[:, :2] - (center := rng.uniform(0, side, 2))).T) < circles[:, 2] + radius + 2).any():
            pass
        circles = np.vstack([circles, [*center, radius]])
    return circles
