"""The JPEG previews and full-resolution tiles that a report embeds."""

import base64
from typing import Any

import cv2
import numpy as np

from ellipsefit.ellipses import Ellipses
from ellipsefit.imaging.resampling import resize_image

TILE_SIZE = 64  # Pixels.
MAX_TILE_COUNT = 600  # Per image.
TILE_MARGIN = 8  # Pixels on each side of a rim that the tiles must cover.
PREVIEW_QUALITY, TILE_QUALITY = 82, 95  # JPEG quality.


def encode_jpeg(image: np.ndarray, quality: int = PREVIEW_QUALITY) -> str:
    """Encode an (H, W, 3) uint8 RGB image as a base64 JPEG."""
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return base64.b64encode(encoded.tobytes()).decode()


def decode_jpeg(text: str) -> np.ndarray:
    """Invert `encode_jpeg`."""
    return np.asarray(cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_COLOR_RGB))


def limit_size(image: np.ndarray, max_side: int) -> np.ndarray:
    """Downsample `image` if its longer side exceeds `max_side` pixels."""
    return resize_image(image, min(max_side / max(image.shape[:2]), 1))


def extract_rim_tiles(image: np.ndarray, ellipses: Ellipses) -> list[dict[str, Any]]:
    """Encode the tiles of an RGB `image` that the rims cross, in row order of `ellipses`, up to `MAX_TILE_COUNT`."""
    origins: dict[tuple[int, int], None] = {}
    offsets = TILE_MARGIN * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    for ellipse in ellipses:
        points = ellipse.outline(int(min(ellipse.a[0], max(image.shape)) / 2) + 8)[0, :, None] + offsets
        points = points.reshape(-1, 2).clip(0, np.array(image.shape[1::-1]) - 1)
        origins |= dict.fromkeys(map(tuple, (points // TILE_SIZE * TILE_SIZE).astype(int).tolist()))
        if len(origins) >= MAX_TILE_COUNT:
            break
    return [
        {"left": x, "top": y, "data": encode_jpeg(image[y : y + TILE_SIZE, x : x + TILE_SIZE], TILE_QUALITY)}
        for x, y in origins
    ]
