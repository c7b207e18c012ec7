"""Ray-traced images of a calibration target, or of any plane with circles, through a known camera."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

SUPERSAMPLING = 3  # Rays along each side of a pixel.
DOT_INTENSITY, BACKGROUND_INTENSITY, NOISE_STD = 40, 210, 1.5  # Gray levels.
BLUR_SIGMA = 0.7  # Pixels.
IMAGE_SIZE = (640, 480)  # Width and height in pixels.
MAX_ROTATION = np.array([0.75, 0.75, 0.5])  # Radians about x, y and z.
MIN_VIEW_COSINE = 0.5  # Between the target's normal and the line of sight.
BORDER_MARGIN = 4  # Pixels between a dot and the image border.


class PlaneRenderer:
    """Renders linear uint8 images of `IMAGE_SIZE` through a camera whose principal point is the image center.

    `focal_length` is in pixels, and `distortion` is ``k1, k2, p1, p2, k3``.
    """

    def __init__(self, focal_length: float, distortion: Sequence[float] = (0, 0, 0, 0, 0)) -> None:
        width, height = IMAGE_SIZE
        self.distortion = np.array(distortion, float)
        self.camera_matrix = np.array(
            [[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]]
        )
        pixels = np.indices((height, width), float)[::-1].reshape(2, -1).T.reshape(-1, 1, 2)
        criteria = cv2.TERM_CRITERIA_COUNT, 30 if self.distortion.any() else 1, 0.0
        undistorted = cv2.undistortImagePoints(pixels, self.camera_matrix, self.distortion, None, criteria)
        self.rays = (undistorted[:, 0] - self.camera_matrix[:2, 2]) / focal_length
        # The distortion is smooth enough for the sub-pixel rays to be interpolated.
        rays = self.rays.reshape(height, width, 2).astype(np.float32)
        self._subpixel_rays = cv2.resize(rays, None, fx=SUPERSAMPLING, fy=SUPERSAMPLING)

    def render_image(
        self,
        is_dark: Callable[[np.ndarray, np.ndarray], np.ndarray],
        rvec: np.ndarray,
        tvec: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Render the plane z = 0 in the pose `rvec`, `tvec`. `is_dark` maps arrays of its x and y to a mask."""
        to_rays = np.column_stack([cv2.Rodrigues(rvec)[0][:, :2], tvec])
        points = cv2.perspectiveTransform(self._subpixel_rays, np.linalg.inv(to_rays))
        mask = is_dark(points[..., 0], points[..., 1]).astype(np.float32)
        alpha = cv2.GaussianBlur(cv2.resize(mask, IMAGE_SIZE, interpolation=cv2.INTER_AREA), (0, 0), BLUR_SIGMA)
        image = BACKGROUND_INTENSITY + (DOT_INTENSITY - BACKGROUND_INTENSITY) * alpha
        return (image + rng.normal(0, NOISE_STD, image.shape)).round().clip(0, 255).astype(np.uint8)

    def render_circles(
        self, circles: np.ndarray, rvec: np.ndarray, tvec: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Render (N, 3) dark circles, as x, y and diameter, on the plane z = 0 in the pose `rvec`, `tvec`."""

        def is_dark(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            mask = np.zeros(x.shape, bool)
            for cx, cy, diameter in circles.tolist():
                mask |= (x - cx) ** 2 + (y - cy) ** 2 < diameter**2 / 4
            return mask

        return self.render_image(is_dark, rvec, tvec, rng)


def render_target_views(
    count: int = 12,
    focal_length: float = 500.0,
    distortion: Sequence[float] = (0, 0, 0, 0, 0),
    points: np.ndarray | None = None,
    radius: float = 0.35,
    inner_radius: float = 0.0,
    seed: int = 0,
) -> list[np.ndarray]:
    """Render `count` views of a whole target of dark dots or rings, in random poses, with a `PlaneRenderer`.

    `points` (N,) are the dot centers ``x + iy``, non-negative integers; by default a 4x3 grid. `radius` and
    `inner_radius` are in the same unit.
    """
    points = (np.arange(4) + 1j * np.arange(3)[:, None]).ravel() if points is None else points
    rng, renderer = np.random.default_rng(seed), PlaneRenderer(focal_length, distortion)
    center = complex(np.ptp(points.real), np.ptp(points.imag)) / 2
    outlines = (points[:, None] - center + 1.15 * radius * np.exp(1j * np.arange(13) / 2)).ravel()
    outlines = np.stack([outlines.real, outlines.imag, np.zeros(len(outlines))], 1)
    has_dot = np.zeros((int(points.imag.max()) + 3, int(points.real.max()) + 3), bool)  # Padded by one site.
    has_dot[points.imag.astype(int) + 1, points.real.astype(int) + 1] = True

    def is_dark(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, y = x + center.real, y + center.imag
        column, row = x.round().clip(-1, has_dot.shape[1] - 2), y.round().clip(-1, len(has_dot) - 2)
        distance = np.hypot(x - column, y - row)
        return has_dot[row.astype(int) + 1, column.astype(int) + 1] & (distance < radius) & (distance >= inner_radius)

    views: list[np.ndarray] = []
    max_ray = abs(renderer.rays).max(0)
    while len(views) < count:
        rvec = rng.uniform(-1, 1, 3) * MAX_ROTATION
        depth = 2 * (abs(center) + radius) * focal_length / IMAGE_SIZE[0] * rng.uniform(1.1, 2.2)
        tvec = depth * np.array([*renderer.rays[rng.integers(len(renderer.rays))], 1])
        rotation = cv2.Rodrigues(rvec)[0]
        camera_points = outlines @ rotation.T + tvec
        pixels = cv2.projectPoints(outlines, rvec, tvec, renderer.camera_matrix, renderer.distortion)[0][:, 0]
        if (
            ((pixels > BORDER_MARGIN) & (pixels < np.array(IMAGE_SIZE) - 1 - BORDER_MARGIN)).all()
            and (abs(camera_points[:, :2]) < max_ray * camera_points[:, 2:]).all()
            and rotation[:, 2] @ tvec >= MIN_VIEW_COSINE * np.linalg.norm(tvec)
        ):
            views.append(renderer.render_image(is_dark, rvec, tvec, rng))
    return views
