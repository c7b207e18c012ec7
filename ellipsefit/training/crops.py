"""Augmented crops of labelled images."""

from collections.abc import Callable

import cv2
import numpy as np

from ellipsefit.config import ALIGNMENT, BranchConfig
from ellipsefit.data.augment import jitter_tone, make_mosaic, sample_symmetry, warp_sample
from ellipsefit.data.dataset import Item, compute_fingerprint, read_items, split_by_region
from ellipsefit.data.sample import Sample
from ellipsefit.geometry.conversions import resize_params
from ellipsefit.geometry.measures import compute_rim_points
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.geometry.strips import RAY_ANGLES
from ellipsefit.imaging.normalization import normalize_image
from ellipsefit.imaging.resampling import halve_images, resize_image
from ellipsefit.labels.regions import compute_region_mask, crop_region
from ellipsefit.training.batches import SampleIndex

MAX_CROP_SIZE = 224  # Pixels.
CACHE_BYTES = 700_000_000  # Images beyond this are read from disk each time.
UPRIGHT_CONCENTRATION = 0.4  # The resultant length of the labels' angles, from 0 to 1, above which images are upright.
UPRIGHT_ROTATION_STD = 0.2  # Radians.
# The standard deviation of the zoom's logarithm: for a recipe, and at most for one class and for several.
RECIPE_ZOOM_STD, SINGLE_CLASS_ZOOM_STD, MULTI_CLASS_ZOOM_STD = 0.38, 0.3, 0.12
MAX_LOG_ZOOM = 0.7
TARGETED_PROBABILITY = 0.6  # That a crop is positioned on a label.
# Thin objects are the hardest, so a label is targeted in proportion to max(b, MIN_TARGET_AXIS) ** -THINNESS_EXPONENT.
MIN_TARGET_AXIS, THINNESS_EXPONENT = 2.0, 1.7
IMAGE_WEIGHT_EXPONENT = 0.8  # Under 1, so that no crowded image takes all the targeted crops.
MAX_MOSAIC_LABEL_COUNT = 4  # Labels per image, under which mosaics add objects to each step.
MOSAIC_PROBABILITY = 0.5
MAX_MOSAIC_PIXELS = 1e6  # Of a typical image. A larger one takes too long to resize for each tile.
TILE_SIZE_QUANTILES = (0.02, 0.5)  # Of the labels' major semi-axes: the range of sizes in a mosaic.
MAX_TILE_AXIS_FRACTION = 0.2  # The largest major semi-axis in a mosaic, as a fraction of its side.
MIN_TILE_SCALE = 0.1
# A label's salience is 0.5 where a crop keeps this fraction of its visible rim, and rises from 0 to 1 over this range.
HALF_SALIENCE_FRACTION, SALIENCE_RAMP_WIDTH = 0.42, 0.35


class Crops:
    """Draws crops at a branch's working scale, augmented as far as the labels themselves vary.

    Parameters
    ----------
    items : the labelled images.
    config : the branch's settings.
    side : for a recipe, the side of square crops in pixels. These are rotated and zoomed regardless of the labels.
    adjust_labels : applied to each whole image's sample before it is cropped.
    max_size : the limit on a side that is derived from the data, in pixels.
    """

    def __init__(
        self,
        items: list[Item],
        config: BranchConfig,
        side: int | None = None,
        adjust_labels: Callable[[Sample, Item], Sample] | None = None,
        max_size: int = MAX_CROP_SIZE,
    ) -> None:
        self.config, self.adjust_labels = config, adjust_labels
        self.cache: dict[int, Sample] = {}
        self.items = [part for item in sorted(items, key=Item.get_sort_key) for part in split_by_region(item)]
        self.fingerprints: set[str] = set()
        byte_count, image_sizes = 0, []
        for index, (item, pixels) in enumerate(read_items(self.items)):
            sample = self._prepare_sample(item, pixels)
            self.fingerprints.add(compute_fingerprint(pixels))
            image_sizes.append(sample.image.shape[1::-1])
            if (byte_count := byte_count + sample.image.nbytes) < CACHE_BYTES:
                self.cache[index] = sample
        # A large or crowded image is drawn more often, but sublinearly, so that the others are still drawn.
        label_counts = np.array([len(item.filter_to_regions()) for item in self.items])
        self.cumulative_weights = np.cumsum(np.sqrt(np.prod(image_sizes, axis=1)) * (label_counts + 4) ** 0.3)
        self.targeted_cumulative_weights = self.cumulative_weights
        self.size = np.array([side or 0] * 2)
        self.zoom_std, self.is_upright, self.thinness_exponent = RECIPE_ZOOM_STD, False, 0.0
        self.tile_axis_range: np.ndarray | None = None
        if side is None:
            self._adapt_to_labels(np.quantile(image_sizes, 0.75, axis=0) + config.margin, label_counts.mean(), max_size)

    @property
    def is_single_class(self) -> bool:
        """If false, classes may differ by size or color alone, so those are barely augmented."""
        return len(self.config.classes) == 1

    def _adapt_to_labels(self, image_size: np.ndarray, mean_label_count: float, max_size: int) -> None:
        """Choose the crop size, rotation, zoom and targeting for images of a typical (width, height)."""
        self.size = (np.ceil(image_size / ALIGNMENT) * ALIGNMENT).clip(64, max_size).astype(int)
        _, _, a, b, theta = np.concatenate([item.ellipses.params for item in self.items]).T
        resultant = abs(((1 - b / a) * np.exp(2j * theta)).sum())
        self.is_upright = resultant > UPRIGHT_CONCENTRATION * (1.02 - b / a).sum()
        max_zoom_std = SINGLE_CLASS_ZOOM_STD if self.is_single_class else MULTI_CLASS_ZOOM_STD
        self.zoom_std = float(np.clip(0.4 * np.log(a).std() + 0.05, 0.08, max_zoom_std))
        self.thinness_exponent = THINNESS_EXPONENT
        weights = np.array([self._compute_target_weights(item.filter_to_regions().params).sum() for item in self.items])
        self.targeted_cumulative_weights = np.cumsum(weights**IMAGE_WEIGHT_EXPONENT)
        axes, max_axis = (
            np.quantile(a * self.config.scale, TILE_SIZE_QUANTILES),
            MAX_TILE_AXIS_FRACTION * self.size.min(),
        )
        is_sparse = mean_label_count < MAX_MOSAIC_LABEL_COUNT and image_size.prod() < MAX_MOSAIC_PIXELS
        if self.is_single_class and is_sparse and axes[0] < max_axis:
            self.tile_axis_range = axes.clip(None, max_axis)

    def _prepare_sample(self, item: Item, pixels: np.ndarray) -> Sample:
        """Normalize an image, crop it to its finished region, and resize it to the working scale."""
        config = self.config
        image, params = normalize_image(pixels, config.normalization), item.ellipses.params
        if item.regions is not None:
            image, corner = crop_region(image, item.regions[0])
            params = params - [*corner, 0, 0, 0]
        image, params = resize_image(image, config.scale), resize_params(params, config.scale)
        class_indices = {name: index for index, name in enumerate(config.classes)}
        classes = np.array([class_indices.get(name, 0) for name in item.ellipses.classes], int)
        visible = is_inside_image(*compute_rim_points(params, RAY_ANGLES), image.shape, -1.0)
        sample = Sample(image, params, classes, np.ones(len(params)), visible)
        sample = self.adjust_labels(sample, item) if self.adjust_labels else sample
        return sample.select_labels(compute_region_mask(item.ellipses.params, item.regions))

    def _compute_target_weights(self, params: np.ndarray) -> np.ndarray:
        return params[:, 3].clip(MIN_TARGET_AXIS) ** -self.thinness_exponent

    def _draw_image(self, cumulative_weights: np.ndarray, rng: np.random.Generator) -> Sample:
        index = int(cumulative_weights.searchsorted(rng.uniform(0, cumulative_weights[-1])))
        return self.cache.get(index) or self._prepare_sample(*next(read_items([self.items[index]])))

    def _draw_target(self, sample: Sample, rng: np.random.Generator) -> int | None:
        """Draw the index of the label that a crop is positioned on, if `sample` has any."""
        weights = self._compute_target_weights(sample.params)
        return int(rng.choice(len(weights), p=weights / weights.sum())) if len(weights) else None

    def draw_sample(self, index: SampleIndex, rng: np.random.Generator) -> Sample:
        """Draw a crop of a random image, or a mosaic of four."""
        if self.tile_axis_range is not None and rng.random() < MOSAIC_PROBABILITY:
            return make_mosaic([self._draw_tile(self.tile_axis_range, rng) for _ in range(4)])
        is_targeted = rng.random() < TARGETED_PROBABILITY
        sample = self._draw_image(self.targeted_cumulative_weights if is_targeted else self.cumulative_weights, rng)
        target = self._draw_target(sample, rng) if is_targeted else None
        if target is None:
            level = int(rng.random() < 0.15)
        else:
            level = int(np.ceil(np.log2(sample.params[target, 2] / (0.8 * self.config.search.max_semi_major))))
        for _ in range(min(level, self.config.levels - 1) if self.config.levels else level):
            image = halve_images(sample.image[None])[0]
            sample = sample._replace(image=image, params=resize_params(sample.params, 0.5))
        return self._crop_sample(sample, target, self.size, rng)

    def _draw_tile(self, axis_range: np.ndarray, rng: np.random.Generator) -> Sample:
        """Draw a quarter of a mosaic: one object, reduced until its major semi-axis is within `axis_range`."""
        sample = self._draw_image(self.cumulative_weights, rng)
        if (target := self._draw_target(sample, rng)) is not None:
            scale = np.exp(rng.uniform(*np.log(axis_range))) / sample.params[target, 2]
            scale = float(np.clip(scale, MIN_TILE_SCALE, 1))
            image = resize_image(sample.image, scale)
            sample = sample._replace(image=image, params=resize_params(sample.params, scale))
        tile = self._crop_sample(sample, target, self.size // 2, rng)
        return tile.select_labels(is_inside_image(tile.params[:, 0], tile.params[:, 1], tile.image.shape))

    def _crop_sample(self, sample: Sample, target: int | None, size: np.ndarray, rng: np.random.Generator) -> Sample:
        """Crop to `size` (width, height) around the label at index `target`, or at a random position."""
        linear, extent = self._sample_linear_map(rng), np.array(sample.image.shape[1::-1])
        window = abs(np.linalg.inv(linear)) @ size / 2 if self.is_upright else size / 2 / np.linalg.norm(linear[0])
        max_offset = abs(extent / 2 + self.config.margin - window)
        center = rng.uniform(-max_offset, max_offset)
        if target is not None:
            max_jitter = (window - sample.params[target, 2]).clip(0.2 * window)
            center = sample.params[target, :2] - extent / 2 + rng.uniform(-max_jitter, max_jitter)
            center = center.clip(-max_offset, max_offset)
        crop = warp_sample(sample, np.column_stack([linear, size / 2 - linear @ (center + extent / 2)]), tuple(size))
        visible_fraction = (crop.visible.sum(1) + 0.5) / (sample.visible.sum(1) + 0.5)
        salience = (0.5 + (visible_fraction - HALF_SALIENCE_FRACTION) / SALIENCE_RAMP_WIDTH).clip(0, 1)
        distance = abs(crop.params[:, :2] - size / 2)
        salience[(distance < size / 4).all(1)] = 1  # A central ellipse counts even if its rim surrounds the crop.
        overlaps_crop = (distance < size / 2 + crop.params[:, 2:3]).all(1)
        objectness = None if crop.objectness is None else crop.objectness * salience
        crop = crop._replace(
            image=self._jitter_color(crop.image, rng), salience=crop.salience * salience, objectness=objectness
        )
        return crop.select_labels(overlaps_crop & (salience > 0))

    def _sample_linear_map(self, rng: np.random.Generator) -> np.ndarray:
        """Sample a 2x2 matrix: a reflection, a rotation, a zoom and a slight stretch."""
        if self.is_upright:
            symmetry = np.diag([rng.choice([-1, 1]), 1])
            angle = rng.normal(0, UPRIGHT_ROTATION_STD) * (rng.random() < 0.7)
        else:  # Half the crops stay axis-aligned, as images are at detection.
            symmetry, angle = sample_symmetry(rng), rng.uniform(0, np.pi / 2) * (rng.random() < 0.5)
        zoom = np.exp(np.clip(rng.normal(0, self.zoom_std), -MAX_LOG_ZOOM, MAX_LOG_ZOOM) + rng.normal(0, 0.04, 2))
        return cv2.getRotationMatrix2D((0, 0), np.degrees(angle), 1)[:, :2] @ symmetry * zoom

    def _jitter_color(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.is_single_class and rng.random() < 0.5:
            saturation = rng.uniform(0, 1.4)
            image = cv2.transform(image, (saturation * np.eye(3) + (1 - saturation) / 3) * rng.normal(1, 0.03, (3, 1)))
        if rng.random() < 0.15:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.2))
        return jitter_tone(image, rng)
