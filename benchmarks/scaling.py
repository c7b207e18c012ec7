"""Time of the public functions at one size and at ten times that, and of whole commands."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from skimage import data
from timing import describe_machine, format_duration, measure_seconds, print_table

import ellipsefit as ef
from ellipsefit.data.synthetic import SyntheticScenes
from ellipsefit.data.synthetic.targets import render_target_views
from ellipsefit.io.images import write_image
from ellipsefit.io.video import open_video_writer
from ellipsefit.viz.report import open_report

Job = Callable[[], object]
PITCH = 70  # Pixels between the ellipses of a grid.
PRINT_PEAK_MEMORY = (
    "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('HWM:')[1].split()[0]))"
)


def render_grid(total: int) -> tuple[np.ndarray, ef.Ellipses]:
    """Render a square RGB image of about `total` ellipses, and return it with their approximate parameters."""
    side, tile = round(total**0.5), np.full((PITCH, PITCH, 3), 60, np.uint8)
    cv2.ellipse(tile, ((35, 35), (40, 24), 30), (190, 180, 170), -1, cv2.LINE_AA)
    y, x = np.indices((side, side)).reshape(2, -1) * PITCH + 35
    return np.tile(tile, (side, side, 1)), ef.Ellipses.from_params(
        np.column_stack([x, y, np.tile([20, 12, 0.52], (len(x), 1))])
    )


def make_labels(total: int, seed: int = 0) -> dict[str, ef.Ellipses]:
    rng, params = np.random.default_rng(seed), render_grid(100)[1].params
    return {
        f"{k}.png": ef.Ellipses.from_params(params + rng.normal(0, 0.1, params.shape), rng.random(100))
        for k in range(total // 100)
    }


def make_jobs(directory: Path, factor: int) -> Iterator[tuple[str, int, Job]]:
    image, ellipses = render_grid(100 * factor)
    yield "detect, ellipses in one image", len(ellipses), lambda: ef.detect(image)
    yield "refine, ellipses", len(ellipses), lambda: ef.refine(image, ellipses)
    yield "size_distribution, objects", 10_000 * factor, partial(ef.size_distribution, make_labels(10_000 * factor))
    frames = [np.roll(image[:210, :210], shift - 10, 1) for shift in range(20)]
    frames = (frames + frames[::-1]) * factor
    yield "track, frames of 9 objects", len(frames), lambda: list(ef.track(frames))
    views = render_target_views(4 * factor)
    yield "calibrate, views", len(views), lambda: ef.calibrate(views, (4, 3))
    camera = ef.Camera(np.array([[3000.0, 0, 1000], [0, 3000, 1000], [0, 0, 1]]), np.array([-0.1, 0, 0, 0, 0]))
    yield "Camera.undistort, ellipses", len(ellipses), lambda: camera.undistort(ellipses)
    yield "fit_mask, objects", len(ellipses), lambda: ef.fit_mask(image[..., 0] > 128)
    yield "draw, ellipses", len(ellipses), lambda: ef.draw(image, ellipses)
    yield "plot, ellipses", len(ellipses), lambda: ef.plot(None, ellipses, Figure().subplots())
    labels, detections = make_labels(10_000 * factor), make_labels(10_000 * factor, 1)
    yield "evaluate, ellipses", 10_000 * factor, lambda: ef.evaluate(detections, labels).summary()
    label_sets, file_indices = make_labels(1000 * factor), count()
    for name in label_sets:
        write_image(directory / "images" / name, image[:700, :700, 0])
    for format, suffix in {
        "csv": ".csv",
        "cvat": ".xml",
        "label-studio": ".json",
        "coco": ".json",
        "yolo": "",
        "imagej": "",
    }.items():
        ef.write_labels(path := directory / f"{format}{suffix}", label_sets, format)
        yield (
            f"write_labels, {format}",
            1000 * factor,
            lambda f=format: ef.write_labels(directory / str(next(file_indices)), label_sets, f),
        )
        yield f"read_labels, {format}", 1000 * factor, partial(ef.read_labels, path, directory / "images")
    photo, scenes = data.coffee(), SyntheticScenes(20 * factor)

    def write_report() -> None:
        with open_report(directory / "report.html", "") as page:
            for _ in range(50 * factor):
                page.add_image("coffee.png", photo, ellipses[:10])

    yield "report, images", 50 * factor, write_report
    yield "synthetic scenes", len(scenes), lambda: list(scenes)


def measure_function_rows(directory: Path) -> Iterator[list[object]]:
    for (name, size, small), (_, _, large) in zip(
        make_jobs(directory / "1", 1), make_jobs(directory / "10", 10), strict=True
    ):
        first, second = measure_seconds(small, large, budget=0.1)
        yield [name, f"{size:,}", format_duration(first), format_duration(second), f"{second / first:.1f}"]


def measure_command_rows(directory: Path) -> Iterator[list[object]]:
    compileall.compile_dir(Path(ef.__file__).parent, quiet=1)  # As an installation does.
    write_image(directory / "photo.jpg", cv2.resize(data.coffee(), (640, 480)))
    write_image(directory / "10-megapixel.bmp", render_grid(2000)[0])
    write_image(directory / "100-megapixel.bmp", render_grid(20_400)[0])
    write_image(
        directory / "4-megapixel.bmp", cv2.resize(render_grid(5041)[0], (2000, 2000), interpolation=cv2.INTER_AREA)
    )
    for index, view in enumerate(render_target_views(20)):
        write_image(directory / "views" / f"{index}.png", view)
    with open_video_writer(directory / "video.mp4", "") as write_frame:
        for index in range(1000):
            write_frame(np.roll(render_grid(9)[0], abs(index % 20 - 10), 1), index / 25)
    np.savetxt(directory / "points.csv", render_grid(1)[1].outline(100)[0])
    os.sync()  # Writing these files out would slow the first commands.
    commands = [
        "--help",
        "detect photo.jpg",
        "fit points.csv",
        "convert 1/csv.csv out.xml",
        "synth scenes",
        "evaluate scenes",
        "size 4-megapixel.bmp",
        "track video.mp4 --top 1",
        "calibrate views --grid 4x3",
        "export shipped m.onnx",
    ]
    for command in [*commands, "detect 4-megapixel.bmp", "detect 10-megapixel.bmp", "detect 100-megapixel.bmp"]:
        start = time.perf_counter()
        arguments = [
            sys.executable,
            "-c",
            f"{PRINT_PEAK_MEMORY}; from ellipsefit.cli import main; main()",
            *command.split(),
        ]
        lines = subprocess.run(arguments, cwd=directory, capture_output=True, text=True, check=True).stdout.splitlines()
        detections = f" ({len(lines) - 2:,} ellipses)" if command.startswith("detect") else ""
        yield [
            f"`{command}`{detections}",
            format_duration(time.perf_counter() - start),
            f"{int(lines[-1]) / 1e3:.0f} MB",
        ]


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            ["Function", "Size", "Time", "At ten times the size", "Ratio"], measure_function_rows(Path(directory))
        )
        print_table(["Command, as a whole process", "Time", "Peak memory"], measure_command_rows(Path(directory)))
