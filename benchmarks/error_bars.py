"""Coverage of the 95% confidence intervals on rendered ellipses, as cameras record them."""

import argparse
from dataclasses import dataclass, replace

import cv2
import numpy as np
from timing import print_table

import ellipsefit as ef
from ellipsefit.geometry.measures import compute_rim_distance
from ellipsefit.geometry.uncertainty import Z_95

SUPERSAMPLING = 3  # Samples along each side of a pixel,
MAX_SUPERSAMPLED_SIDE = 400  # in images with a shorter side than this, in pixels.
OCCLUDER_INTENSITY = 0.45
SHARPENING_SIGMA = 1.5  # Pixels.


@dataclass(frozen=True)
class ImagingModel:
    """How an ellipse is illuminated and recorded. Intensities are fractions of the sensor's range."""

    background: float = 0.24
    foreground: float = 0.71
    semi_major: float = 35
    """The mean, in pixels."""
    blur_sigma: float = 1.0
    min_illumination: float = 1.0
    """At the left border, relative to the right one."""
    srgb: bool = False
    sharpening: float = 0.0
    """The gain of an unsharp mask."""
    noise: float = 2.0
    """In 8-bit levels."""
    jpeg_quality: int | None = None
    visible_degrees: float = 360

    @property
    def gamma(self) -> float | str:
        """The true tone curve."""
        return "srgb" if self.srgb else 1

    def render_image(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Render a uint8 image of one random ellipse, and return it with the (5,) parameters."""
        side, a = int(2.6 * self.semi_major + 8 * self.blur_sigma + 40), self.semi_major * rng.uniform(0.8, 1.2)
        params = np.array([*(side / 2 + rng.uniform(-4, 4, 2)), a, a * rng.uniform(0.6, 0.9), rng.uniform(0, np.pi)])
        factor = SUPERSAMPLING if side < MAX_SUPERSAMPLED_SIDE else 1
        positions = (np.arange(side * factor, dtype=np.float32) + 0.5) / factor - 0.5
        x, y = positions[None], positions[:, None]
        alpha = (0.5 - factor * compute_rim_distance(params.astype(np.float32), x, y)).clip(0, 1)
        intensity = self.background + (self.foreground - self.background) * alpha
        if self.visible_degrees < 360:
            angle = rng.uniform(0, 2 * np.pi)
            projection = np.cos(angle) * (x - params[0]) + np.sin(angle) * (y - params[1])
            extent = np.hypot(params[2] * np.cos(angle - params[4]), params[3] * np.sin(angle - params[4]))
            is_occluded = projection < extent * np.cos(np.radians(self.visible_degrees / 2))
            intensity = np.where(is_occluded, np.float32(OCCLUDER_INTENSITY), intensity)
        intensity = cv2.resize(intensity, (side, side), interpolation=cv2.INTER_AREA)
        intensity = cv2.GaussianBlur(intensity, (0, 0), self.blur_sigma) * np.linspace(self.min_illumination, 1, side)
        return self._encode_intensity(intensity, rng), params

    def _encode_intensity(self, intensity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.srgb:
            intensity = np.where(
                intensity < 0.0031308, 12.92 * intensity, 1.055 * intensity.clip(0) ** (1 / 2.4) - 0.055
            )
        levels = (255 * intensity + rng.normal(0, self.noise, intensity.shape)).clip(0, 255)
        if self.sharpening:
            levels += self.sharpening * (levels - cv2.GaussianBlur(levels, (0, 0), SHARPENING_SIGMA))
        image = levels.round().clip(0, 255).astype(np.uint8)
        if self.jpeg_quality is None:
            return image
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
        return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)


LINEAR, PHOTO = ImagingModel(), ImagingModel(0.8, 0.04, srgb=True)
PROCESSED = {"sharpening": 1.0, "jpeg_quality": 75, "noise": 4}
IMAGING_MODELS = {
    "linear": LINEAR,
    "linear, noise 10": replace(LINEAR, noise=10),
    "linear, radius 6": replace(LINEAR, semi_major=6),
    "sRGB, dark on bright": PHOTO,
    "sRGB, bright on dark": ImagingModel(0.05, 0.65, blur_sigma=1.8, srgb=True),
    "clipped whites": ImagingModel(0.08, 1.9, blur_sigma=1.5),
    "clipped blacks": ImagingModel(0.78, -0.35, blur_sigma=1.5),
    "uneven light": ImagingModel(0.24, 0.9, blur_sigma=1.5, min_illumination=0.35),
    "blur 5": replace(LINEAR, semi_major=30, blur_sigma=5),
    "blur 8": replace(LINEAR, semi_major=100, blur_sigma=8),
    "blur 15": replace(LINEAR, semi_major=300, blur_sigma=15),
    "linear, sharpened, JPEG": replace(LINEAR, **PROCESSED),
    "sRGB, sharpened, JPEG": replace(PHOTO, **PROCESSED),
    "clipped, sharpened, JPEG": ImagingModel(0.08, 1.9, blur_sigma=1.5, **PROCESSED),
    "sRGB, clipped, uneven": ImagingModel(0.05, 2.0, 35, 1.5, 0.35, True),
    "sRGB, clipped, uneven, sharpened, JPEG": ImagingModel(0.05, 2.0, 35, 2, 0.35, True, **PROCESSED),
    "sRGB, uneven, blur 8, sharpened, JPEG": ImagingModel(0.7, 0.05, 100, 8, 0.35, True, **PROCESSED),
    "a third of the rim occluded": replace(LINEAR, visible_degrees=230),
}
HEADER = ["Image", "Detected"] + [
    f"{parameter} {statistic}" for parameter in ("Center", "Axis") for statistic in ("coverage", "RMSE", "std")
]


def measure_coverage(samples: list[tuple[np.ndarray, np.ndarray]], gamma: float | str | None) -> list[str]:
    """Detect each sample's ellipse, and format the columns of `HEADER` after the first."""
    errors, stds = [], []
    for image, params in samples:
        ellipses = ef.detect(image, gamma=gamma)
        for match in ellipses[ellipses.iou(params)[:, 0] > 0.5][:1]:
            errors.append(match.params[0, :4] - params[:4])
            stds.append(match.std[0, :4])
    error, std = np.reshape(errors, (-1, 2, 2)), np.reshape(stds, (-1, 2, 2))
    coverage, rmse = (abs(error) <= Z_95 * std).mean((0, 2)), np.sqrt((error**2).mean((0, 2)))
    columns = zip(coverage, rmse, np.median(std, (0, 2)), strict=True)
    cells = [cell for values in columns for cell in (f"{values[0]:.0%}", f"{values[1]:.3f}", f"{values[2]:.3f}")]
    return [f"{len(error) / len(samples):.0%}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--only", default="", help="run only the rows whose names contain this text")
    arguments = parser.parse_args()
    default_rows, gamma_rows = [], []
    for name, model in IMAGING_MODELS.items():
        if arguments.only in name:
            rng = np.random.default_rng(0)
            samples = [model.render_image(rng) for _ in range(arguments.trials)]
            default_rows.append([name, *measure_coverage(samples, None)])
            gamma_rows.append([name, *measure_coverage(samples, model.gamma)])
    print("With the true gamma=. RMSE and the median std are in pixels.")
    print_table(HEADER, gamma_rows)
    print("\nWith no option.")
    print_table(HEADER, default_rows)


if __name__ == "__main__":
    main()
