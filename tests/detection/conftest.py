import cv2
import numpy as np
import pytest

from ellipsefit.detection.networks import Networks
from ellipsefit.geometry.strips import RAY_COUNT
from ellipsefit.imaging.resampling import MARGIN_COLOR, stack_images


class StubNetworks(Networks):
    """Votes once for each bright component, with its peak gray level / 255 as the score. Refines nothing."""

    def __init__(self):
        self.rim_score, self.shift = 0.9, 0.0
        self.tile_shapes, self.strip_counts = [], []

    def upload_images(self, images):
        return stack_images([np.atleast_3d(image) for image in images])

    def run_proposer(self, images, threshold):
        self.tile_shapes.append(images.shape[1:3])
        rows = []
        for image_index, image in enumerate(images[..., 0]):
            is_bright = (image > np.median(image) + 40) & (image != MARGIN_COLOR[0])
            count, labels = cv2.connectedComponents(is_bright.astype(np.uint8))
            for label in range(1, count):
                points = np.argwhere(labels == label)[:, ::-1]
                if len(points) > 8 and (score := 0.99 * image[labels == label].max() / 255) > threshold:
                    rows.append([image_index, *points.mean(0), *4 * np.cov(points.T).ravel(), score])
        rows = np.array(rows, np.float32).reshape(-1, 8)
        image_index, mean, covariance = rows[:, 0].astype(int), rows[:, 1:3], rows[:, 3:7].reshape(-1, 2, 2)
        return image_index, mean, covariance, np.ones_like(rows[:, :5]), rows[:, 7], image_index * 0, rows[:, 1:4]

    def run_refiner(self, strips):
        self.strip_counts.append(count := len(strips.sizes))
        covariance = strips.sizes[:, :2, None] ** 2 * np.eye(2, dtype=np.float32)
        rays = np.ones((count, RAY_COUNT), np.float32)
        return rays[:, :2] * self.shift, covariance, rays[:, 0] * self.rim_score, rays, rays * 0


@pytest.fixture
def networks():
    return StubNetworks()
