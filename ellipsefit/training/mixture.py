"""A recipe's samples: synthetic scenes, mixed with crops of labelled images."""

from dataclasses import dataclass

import numpy as np

from ellipsefit.data.augment import augment_scene, degrade_image, make_half_size_mosaic
from ellipsefit.data.sample import Sample
from ellipsefit.data.synthetic import SyntheticScenes
from ellipsefit.training.batches import SampleIndex, Source

SCENE_REUSE_COUNT = 6  # Rendering a scene costs more than a training step on it.
SCENE_WINDOW_SIZE = 2000  # Scenes that each process keeps for reuse, in about 300 MB.
MOSAIC_PROBABILITY = 0.1
MAX_MOSAIC_LABEL_COUNT = 30  # A mosaic avoids scenes with more labels, whose objects would become too small.


class SceneWindow:
    """Draws from a window that slides over newly rendered scenes. It serves a `fraction` of all samples."""

    def __init__(self, scenes: SyntheticScenes, fraction: float, reuse_count: int) -> None:
        self.scenes, self.scenes_per_sample = scenes, fraction / reuse_count
        self._cache: dict[int, Sample] = {}

    def draw_sample(self, index: SampleIndex, rng: np.random.Generator) -> Sample:
        """Draw a scene from the window, or occasionally a mosaic of four at half size."""
        if rng.random() < MOSAIC_PROBABILITY:
            scenes = [self._draw_scene(index, rng) for _ in range(8)]
            scenes.sort(key=lambda scene: len(scene.params) > MAX_MOSAIC_LABEL_COUNT)
            return make_half_size_mosaic(scenes[:4])
        return self._draw_scene(index, rng)

    def _draw_scene(self, index: SampleIndex, rng: np.random.Generator) -> Sample:
        end = int(index.in_worker * self.scenes_per_sample) + SCENE_WINDOW_SIZE // 10
        start = max(end - SCENE_WINDOW_SIZE, 0)
        scene_index = int(rng.integers(start, end))
        if scene_index not in self._cache:
            self._cache = {key: scene for key, scene in self._cache.items() if key >= start}
            self._cache[scene_index] = self.scenes[(index.worker << 32 | scene_index) % len(self.scenes)]
        return self._cache[scene_index]


@dataclass
class Mixture:
    """Draws from several sources of square samples, with the given probabilities."""

    sources: list[Source]
    probabilities: list[float]
    degrade_from: int
    """The sample of each rank from which some images are interlaced or blurred in one direction."""

    def draw_sample(self, index: SampleIndex, rng: np.random.Generator) -> Sample:
        """Draw a sample, with a random orientation and random colors."""
        source = self.sources[rng.choice(len(self.sources), p=self.probabilities)]
        sample = augment_scene(source.draw_sample(index, rng), rng)
        if index.in_rank < self.degrade_from:
            return sample
        return sample._replace(image=degrade_image(sample.image, rng))
