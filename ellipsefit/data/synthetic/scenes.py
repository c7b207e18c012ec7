"""Seeded scenes with exact labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np

from ellipsefit.data.sample import Sample
from ellipsefit.data.synthetic import cultures, liquids, metrology, solids, specimens
from ellipsefit.data.synthetic.camera import simulate_camera
from ellipsefit.data.synthetic.craters import render_craters
from ellipsefit.data.synthetic.eyes import render_eye
from ellipsefit.data.synthetic.ideal_scene import IdealScene
from ellipsefit.data.synthetic.layouts import LAYOUTS, LayoutWeights
from ellipsefit.data.synthetic.renderer import SceneRenderer
from ellipsefit.data.synthetic.rims import render_rim_scene
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.resampling import halve_images, resize_image
from ellipsefit.io.decoding import IMAGE_SUFFIXES
from ellipsefit.io.files import PathLike, create_directory_atomically, find_files
from ellipsefit.io.images import read_image, to_display_rgb, write_image
from ellipsefit.labels import write_labels

# Public-domain and CC0 photos that come with scikit-image.
BUNDLED_PHOTOS = ("brick.png", "grass.png", "gravel.png", "camera.png", "rocket.jpg", "text.png")
MAX_PHOTO_SIDE = 768  # Pixels, for the shorter side.
OBJECT_KINDS: dict[str, Callable[[SceneRenderer], IdealScene]] = {
    "fluorescent": specimens.render_fluorescent_cells,
    "stained": specimens.render_stained_cells,
    "droplets": specimens.render_droplets,
    "foam": specimens.render_foam,
    "particles": specimens.render_particles,
    "balls": specimens.render_shaded_spheres,
    "coins": specimens.render_coins,
    "fibres": specimens.render_nerve_fibers,
    "profiles": specimens.render_radial_profiles,
    "surfaces": specimens.render_empty_surface,
    "craters": render_craters,
    "eyes": render_eye,
    "bubbles": liquids.render_bubbles,
    "emulsions": liquids.render_emulsion,
    "condensation": liquids.render_condensation,
    "capsules": liquids.render_encapsulated_beads,
    "dishes": cultures.render_dishes,
    "colonies": cultures.render_faint_colonies,
    "grains": solids.render_grains,
    "produce": solids.render_produce,
    "tokens": solids.render_tokens,
    "heaps": solids.render_heap,
    "stacks": solids.render_stack,
    "cluttered": solids.render_cluttered_balls,
}
RIM_KINDS: dict[str, LayoutWeights] = {
    "rims": LAYOUTS,
    "grids": {(metrology.paint_printed_grid, 0.42): 1.0},
    "concentric": {(metrology.paint_concentric_rings, 0.42): 1.0},
    "machined": {(metrology.paint_machined_plate, 0.48): 1.0},
}
ROUGH_KINDS = ("fluorescent", "stained")  # Their objects are only approximately elliptical.
# Default relative frequency of each kind of scene.
KINDS = {
    "rims": 90.0,
    "fluorescent": 4.0,
    "stained": 3.5,
    "droplets": 4.0,
    "foam": 2.5,
    "particles": 5.0,
    "balls": 5.0,
    "coins": 4.0,
    "fibres": 1.0,
    "profiles": 4.0,
    "surfaces": 4.5,
    "craters": 9.0,
    "eyes": 6.0,
    "bubbles": 3.0,
    "emulsions": 2.0,
    "condensation": 2.0,
    "capsules": 3.0,
    "dishes": 2.0,
    "colonies": 2.0,
    "grains": 4.0,
    "produce": 4.0,
    "tokens": 3.0,
    "heaps": 4.0,
    "stacks": 2.0,
    "cluttered": 3.0,
    "grids": 5.0,
    "concentric": 3.0,
    "machined": 6.0,
}


def load_bundled_photos() -> list[np.ndarray]:
    """Load the `BUNDLED_PHOTOS` as RGB uint8 arrays."""
    directory = files("skimage") / "data"
    encoded = (np.frombuffer((directory / name).read_bytes(), np.uint8) for name in BUNDLED_PHOTOS)
    return [np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)) for data in encoded]


def load_photos(directory: PathLike | None) -> list[np.ndarray]:
    """Load the images under `directory` as backgrounds; none if it is None."""
    if directory is None:
        return []
    if not (paths := find_files(Path(directory), IMAGE_SUFFIXES)):
        raise EllipseFitError(f"Background directory {directory} contains no images.")
    return [prepare_background(read_image(path)) for path in paths]


def prepare_background(pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels` to RGB uint8, with a shorter side of at most `MAX_PHOTO_SIDE`."""
    return resize_image(to_display_rgb(pixels), min(MAX_PHOTO_SIDE / min(pixels.shape[:2]), 1))


class SyntheticScenes:
    """A sequence of rendered scenes, usable as a torch Dataset.

    Parameters
    ----------
    count : the length of the sequence.
    size : width and height of a scene, in pixels.
    seed : scene ``k`` depends on this, on `stream` and on ``k`` alone.
    photos : RGB uint8 arrays for backgrounds and textures, in addition to the `BUNDLED_PHOTOS`.
    kinds : the relative frequency of each kind of scene; by default `KINDS`.
    stream : different streams are independent, even for equal seeds. Training never uses stream 0.

    Each item is a `Sample`. It includes mostly occluded rims, with a low `salience`.
    """

    def __init__(
        self,
        count: int = 1000,
        size: int = 224,
        seed: int = 0,
        photos: Sequence[np.ndarray] = (),
        kinds: Mapping[str, float] | None = None,
        stream: int = 0,
    ) -> None:
        self.count, self.size, self.seed, self.stream, self.kinds = count, size, seed, stream, dict(kinds or KINDS)
        if unknown := self.kinds.keys() - KINDS.keys():
            raise EllipseFitError(
                f"Unknown scene kind {min(unknown)!r} in `kinds`; expected one of {', '.join(KINDS)}."
            )
        self.photos = [*load_bundled_photos(), *photos]
        halves = (halve_images(photo[None])[0] for photo in self.photos if min(photo.shape[:2]) >= 2 * size)
        self._textures = [*self.photos, *halves]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(self.count))

    def __getitem__(self, index: int) -> Sample:
        seeds = np.random.SeedSequence(self.seed, spawn_key=(self.stream, range(self.count)[index]))
        renderer = SceneRenderer(self.size, np.random.default_rng(seeds), self._textures)
        kind = renderer.weighted_choice(self.kinds)
        if kind in RIM_KINDS:
            return render_rim_scene(renderer, RIM_KINDS[kind])
        return simulate_camera(renderer, OBJECT_KINDS[kind](renderer))._replace(rough=kind in ROUGH_KINDS)


def write_scenes(scenes: SyntheticScenes, out: PathLike) -> None:
    """Write `scenes` to the new directory `out`, as a data set with ``images/`` and ``labels.csv``."""
    labels = {}
    with create_directory_atomically(out) as directory:
        for name, image, ellipses in iterate_labeled_scenes(scenes):
            labels[name] = ellipses
            write_image(directory / "images" / name, image)
        write_labels(directory / "labels.csv", labels)


def iterate_labeled_scenes(scenes: SyntheticScenes, branch: str = "main") -> Iterator[tuple[str, np.ndarray, Ellipses]]:
    """Yield each scene's file name, image, and labels for `branch` with a salience of at least 0.5."""
    for index, scene in enumerate(scenes):
        labeled = scene.select_branch_labels(branch)
        yield f"{index:05}.png", scene.image, Ellipses.from_params(labeled.params[labeled.salience >= 0.5])
