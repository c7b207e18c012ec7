"""Count, track, calibrate and inspect on rendered images, and draw the manual's figure for each task."""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ellipsefit as ef
from ellipsefit.data.synthetic import SyntheticScenes
from ellipsefit.data.synthetic.targets import PlaneRenderer, render_target_views

SUPERSAMPLING = 4  # Samples along a pixel's side.
rng = np.random.default_rng(0)


def simulate_camera(intensity: np.ndarray) -> np.ndarray:
    """Downsample and blur a supersampled drawing, and add the noise of a linear camera."""
    image = cv2.resize(
        intensity.astype(np.float32), None, fx=1 / SUPERSAMPLING, fy=1 / SUPERSAMPLING, interpolation=cv2.INTER_AREA
    )
    return (cv2.GaussianBlur(image, (0, 0), 0.8) + rng.normal(0, 2, image.shape)).round().clip(0, 255).astype(np.uint8)


def count_droplets(image_axes: Axes, plot_axes: Axes) -> None:
    image = SyntheticScenes(7, 448, kinds={"droplets": 1})[6].image
    ellipses = ef.detect(image, objects=True)
    print(sizes := ef.size_distribution(ellipses))
    ef.plot(image, ellipses[~ellipses.at_border], image_axes)
    plot_axes.hist(sizes.diameters, 20, weights=sizes.weights)
    plot_axes.set(xlabel="diameter (px)", ylabel="count", title=f"D50 {sizes.d50:.1f} px")


def track_pupil(image_axes: Axes, plot_axes: Axes) -> None:
    y, x = np.indices((120 * SUPERSAMPLING, 160 * SUPERSAMPLING)) / SUPERSAMPLING
    frames = []
    for t in range(90):
        distance = np.hypot(x - 80 - 12 * np.sin(t / 20), y - 60)
        eye = np.select([distance < 17 + 4 * np.sin(t / 9), distance < 48], [25, 95], 180)
        frames.append(simulate_camera(np.where(y < 130 - 18 * abs(t - 55), 150, eye)))
    trace = ef.Ellipses.concatenate(list(ef.track(frames, at=(80, 60), objects=False)))
    print(f"{(~trace.valid).sum()} of {len(trace)} frames are flagged")
    ef.plot(frames[20], trace[20], image_axes)
    plot_axes.plot(trace.diameter, ".-")
    plot_axes.set(xlabel="frame", ylabel="diameter (px)", title="The blink is flagged, not filled in")


def calibrate_camera(image_axes: Axes, plot_axes: Axes) -> None:
    views = render_target_views(8, 330, (-0.25, 0.07, 0, 0, -0.008))
    print(camera := ef.calibrate(views, (4, 3)))
    nearest = max(camera.views, key=lambda view: view.ellipses.area.sum())
    ef.plot(views[int(nearest.name)], nearest.ellipses, image_axes)
    plot_axes.plot(*np.vstack([view.residuals for view in camera.views]).T, ".")
    plot_axes.locator_params(nbins=4)
    plot_axes.set(xlabel="residual in x (px)", ylabel="in y (px)", title=f"fx {camera.camera_matrix[0, 0]:.2f} for 330")


def inspect_washer(image_axes: Axes, plot_axes: Axes) -> None:
    y, x = (np.indices((300 * SUPERSAMPLING, 300 * SUPERSAMPLING)) + 0.5) / SUPERSAMPLING - 150.5
    is_washer = (np.hypot(x, y) < 130) & (np.hypot(x, y) > 60) & (np.hypot(x - 96, y - 96) > 10)
    image = simulate_camera(np.where(is_washer, 30, 220))
    rims = ef.detect(image, circles=True, gamma=1)
    rims = rims[np.argsort(-rims.a)]
    print(rims.diameter, 1.96 * rims.diameter_std, rims.roundness)
    ef.plot(image, rims, image_axes)
    profile = ef.rim_profile(image, rims[0], gamma=1)[0]
    plot_axes.plot(np.linspace(0, 360, len(profile), endpoint=False), profile)
    plot_axes.set(xlabel="angle (°)", ylabel="outside the circle (px)", title="The outer rim has a chip")


def measure_tilted_part(image_axes: Axes, plot_axes: Axes) -> None:
    renderer, rvec = PlaneRenderer(600), np.radians(40) * np.array([-0.8, 0.6, 0])
    tvec = [0, 0, 240] - cv2.Rodrigues(rvec)[0] @ [75, 50, 0]
    dots = np.array([[50 * x, 50 * y, 34] for y in range(3) for x in range(4)])
    circles = np.array([[10, 10, 24], [140, 10, 24], [75, 50, 50], [10, 90, 24], [140, 90, 24]])
    target, part = (renderer.render_circles(layout, rvec, tvec, rng) for layout in (dots, circles))
    plane, ellipses = ef.Plane.from_target(target, (4, 3), 50, unit="mm"), ef.detect(part, gamma=1)
    print(holes := plane.rectify(ellipses, circles=True))
    ef.plot(part, ellipses, image_axes)
    for patch, diameter in zip(holes.to_matplotlib(color="C0"), holes.diameter, strict=True):
        plot_axes.add_patch(patch)
        plot_axes.text(*patch.center, f"{diameter:.2f}", ha="center", va="center", fontsize=8)
    plot_axes.set(xlim=(-10, 160), ylim=(110, -10), aspect=1, xlabel="x (mm)", ylabel="y (mm)")
    plot_axes.set_title("Diameters of 24 and 50 mm")


FIGURES = {
    "count": count_droplets,
    "follow": track_pupil,
    "calibrate": calibrate_camera,
    "inspect": inspect_washer,
    "plane": measure_tilted_part,
}
output_directory = Path(sys.argv[1] if sys.argv[1:] else "out")
output_directory.mkdir(parents=True, exist_ok=True)
for name, draw_figure in FIGURES.items():
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_figure(left, right)
    left.set_axis_off()
    figure.savefig(output_directory / f"{name}.jpg", dpi=100)
