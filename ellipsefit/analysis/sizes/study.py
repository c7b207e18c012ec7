"""The results of a ``size`` run: pooled, per image, per container and per group."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ellipsefit.analysis.sizes.distribution import SizeDistribution, compute_distribution
from ellipsefit.analysis.sizes.groups import Replicates, collect_replicates, estimate_difference, estimate_mean
from ellipsefit.analysis.sizes.selection import ImageObjects
from ellipsefit.analysis.sizes.statistics import Estimate, round_for_json

SUMMARY_FORMAT = "ellipsefit sizes"


class Group(NamedTuple):
    """The images of one condition."""

    pooled: SizeDistribution
    replicate_count: int
    image_means: dict[str, Estimate]
    """The mean of each statistic over the replicates."""
    replicates: Replicates


class Container(NamedTuple):
    """A dish or a well, with its center in pixels and its diameter in the unit of the results."""

    cx: float
    cy: float
    diameter: float
    object_count: int
    median_diameter: float
    at_border: bool


@dataclass(frozen=True)
class SizeStudy:
    """The statistics of a set of images, computed on demand. The mappings are by frame key."""

    images: Mapping[str, ImageObjects]
    """With their depths selected."""
    unit: str
    pixel_sizes: Mapping[str, float]
    removed_counts: Mapping[str, Mapping[str, int]]
    """The number of detections that the detector's own filters removed, by keyword."""
    group_names: Mapping[str, str]
    """Empty if the images are not grouped."""

    def _pool_images(self, keys: Sequence[str]) -> SizeDistribution:
        sizes = compute_distribution([self.images[key] for key in keys], self.unit)
        excluded = Counter(sizes.excluded)
        for key in keys:
            excluded.update(self.removed_counts[key])
        return replace(sizes, excluded=dict(excluded))

    @cached_property
    def pooled(self) -> SizeDistribution:
        """The distribution of all measured objects."""
        return self._pool_images(list(self.images))

    @cached_property
    def image_distributions(self) -> dict[str, SizeDistribution]:
        """The distribution of each image."""
        return {key: self._pool_images([key]) for key in self.images}

    @cached_property
    def containers(self) -> dict[str, list[Container]]:
        """The containers of each image, in reading order."""
        return {key: _list_containers(image) for key, image in self.images.items()}

    @cached_property
    def groups(self) -> dict[str, Group]:
        """The groups by name, in input order."""
        keys_by_group: dict[str, list[str]] = {}
        for key, name in self.group_names.items():
            keys_by_group.setdefault(name, []).append(key)
        groups = {}
        for name, keys in keys_by_group.items():
            replicates = collect_replicates(
                [self.images[key] for key in keys], [self.image_distributions[key] for key in keys]
            )
            means = {statistic: estimate_mean(values) for statistic, values in replicates.items()}
            groups[name] = Group(self._pool_images(keys), len(replicates["count"]), means, replicates)
        return groups

    def compare_groups(self, name: str, baseline: str) -> dict[str, Estimate]:
        """Estimate each of the `image_means` of the group `name`, minus that of the group `baseline`."""
        replicates, baseline_replicates = self.groups[name].replicates, self.groups[baseline].replicates
        return {key: estimate_difference(values, baseline_replicates[key]) for key, values in replicates.items()}

    def to_json(self) -> dict[str, Any]:
        """Build the document of ``size --summary``."""
        document = {"format": SUMMARY_FORMAT, **self.pooled.summary()}
        if self.groups:
            document["groups"] = {
                name: group.pooled.summary()
                | {"image_count": group.replicate_count, "image_means": _estimates_to_json(group.image_means)}
                for name, group in self.groups.items()
            }
            document["differences"] = [
                {"group": name, "baseline": baseline, **_estimates_to_json(self.compare_groups(name, baseline))}
                for baseline, name in combinations(self.groups, 2)
            ]
        document["images"] = [
            {
                "image": key,
                **({"group": self.group_names[key]} if self.groups else {}),
                "pixel_size": self.pixel_sizes[key],
                **sizes.summary(),
                "containers": list(map(_container_to_json, self.containers[key])),
            }
            for key, sizes in self.image_distributions.items()
        ]
        return document


def _list_containers(image: ImageObjects) -> list[Container]:
    if not len(image.container_indices):
        return []
    ellipses, contents, containers = image.ellipses, defaultdict(list), []
    for parent, diameter in zip(ellipses.parent[image.is_measured], image.diameters[image.is_measured], strict=True):
        contents[parent].append(diameter)
    for index in image.container_indices:
        count, (cx, cy) = len(contents[index]), ellipses.params[index, :2].tolist()
        median = float(np.median(contents[index])) if count else np.nan
        containers.append(Container(cx, cy, image.diameters[index], count, median, bool(ellipses.at_border[index])))
    return containers


def _container_to_json(container: Container) -> dict[str, Any]:
    lengths = {name: round_for_json(getattr(container, name)) for name in ("cx", "cy", "diameter")}
    contents = {"count": container.object_count, "d50": round_for_json(container.median_diameter)}
    return lengths | {"at_border": container.at_border} | contents


def _estimates_to_json(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: estimate.to_json() for name, estimate in estimates.items()}
