"""The size distribution of the objects in one or more images."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ellipsefit.analysis.sizes.repeats import estimate_design_effect
from ellipsefit.analysis.sizes.selection import BORDER, Depth, ImageObjects, parse_depth, select_depth
from ellipsefit.analysis.sizes.statistics import (
    STATISTIC_NAMES,
    Estimate,
    compute_effective_count,
    estimate_statistics,
    round_for_json,
)
from ellipsefit.ellipses import Ellipses, convert_to_array
from ellipsefit.ellipses.core import drop_invalid_rows
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import Scale
from ellipsefit.labels.index import parse_frame_key
from ellipsefit.printing import format_text_table

PIXEL_UNIT = "px"
MIN_REPORTED_DESIGN_EFFECT = 1.2  # From here up, the text says that objects recur.
MAX_PRINTED_OCCUPANCIES = 12  # Nonzero bins of the occupancy histogram, beyond which it is not printed.


class DepthLevel(NamedTuple):
    """The objects at a depth that is not measured."""

    depth: int
    object_count: int
    median_diameter: float


@dataclass(frozen=True, repr=False)
class SizeDistribution:
    """Number-weighted statistics of the equivalent diameters of whole objects; NaN if there are too few objects.

    Examples
    --------
    >>> sizes = ef.size_distribution(ef.Ellipses.from_params([[200 * r, 0, r, r, 0] for r in range(1, 100)]))
    >>> sizes.count, round(sizes.d50), [round(end) for end in sizes.intervals["d50"]]
    (99, 100, [80, 120])
    """

    count: int
    """The number of measured objects."""
    cut: int
    """The number of objects at the measured depth that are left out because the image border cuts them."""
    d10: float
    """The 10th percentile."""
    d50: float
    """The median."""
    d90: float
    """The 90th percentile."""
    d32: float
    """The Sauter mean: the sum of the cubed diameters over the sum of their squares."""
    mean: float
    """The arithmetic mean."""
    cv: float
    """The coefficient of variation: the standard deviation over the mean."""
    intervals: Mapping[str, tuple[float, float]]
    """The 95% confidence interval of each of those six statistics, by name."""
    diameters: np.ndarray = field(compare=False)
    """(count,) in ascending order."""
    weights: np.ndarray = field(compare=False)
    """(count,) the border correction: the inverse probability that an object of that size is whole."""
    unit: str
    """The unit of the diameters, such as ``"px"``; empty if `pixel_size` was given without one."""
    depth: Depth
    """The measured depth, or the most common one if it differs between images."""
    other_depths: tuple[DepthLevel, ...]
    """The ``depth``, ``object_count`` and ``median_diameter`` of the objects at each other depth."""
    occupancy: tuple[int, ...]
    """Element k is the number of whole containers that hold k objects."""
    occupancy_depth: int
    """The depth of those containers: that of the measured objects if they have contents, as droplets do."""
    excluded: Mapping[str, int]
    """The number of objects at the measured depth that the command left out, by reason, other than `cut`."""
    design_effect: float
    """The factor by which objects that recur in several frames inflate the sampling variance; otherwise 1."""

    def summary(self) -> dict[str, Any]:
        """Convert to a dictionary for JSON, with None for a number that is not finite."""
        return {
            "unit": self.unit,
            "weighting": "number",
            "count": self.count,
            "cut": self.cut,
            **{name: round_for_json(getattr(self, name)) for name in STATISTIC_NAMES},
            "intervals": {name: list(map(round_for_json, ends)) for name, ends in self.intervals.items()},
            "design_effect": round_for_json(self.design_effect),
            "excluded": dict(self.excluded),
            "depth": self.depth,
            "other_depths": [
                {"depth": depth, "count": count, "median_diameter": round_for_json(diameter)}
                for depth, count, diameter in self.other_depths
            ],
            "occupancy": list(self.occupancy),
            "occupancy_depth": self.occupancy_depth,
        }

    def text(self, name: str) -> str:
        """Format the statistic `name` with its 95% margin, or with both ends of an asymmetric interval."""
        return str(Estimate(getattr(self, name), *self.intervals[name]))

    def format_notes(self) -> list[str]:
        """Format a sentence each on the depths and on recurring objects, where they apply."""
        notes = []
        if self.depth == "all":
            notes.append("Objects at all depths are measured.")
        elif self.depth or self.other_depths:
            levels = "; ".join(
                f"{count} at depth {depth}, of median diameter {diameter:.4g} {self.unit}".rstrip()
                for depth, count, diameter in self.other_depths
            )
            notes.append(
                f"Objects at depth {self.depth} are measured." + (f" Not measured: {levels}." if levels else "")
            )
        if self.design_effect >= MIN_REPORTED_DESIGN_EFFECT:
            effective_count = compute_effective_count(self.weights, self.design_effect)
            notes.append(f"Objects recur between frames: the intervals are those of {effective_count:.0f} objects.")
        return notes

    def __repr__(self) -> str:
        caption = (
            f"Whole objects: {self.count}. Cut by the border: {self.cut}. "
            f"Diameters are in {self.unit or 'the unit of pixel_size'}, weighted by number, with 95% intervals."
        )
        cells = {name: [self.text(name)] for name in STATISTIC_NAMES if self.count}
        lines = [format_text_table(caption, cells), *self.format_notes()]
        bins = {str(count): [str(frequency)] for count, frequency in enumerate(self.occupancy) if frequency}
        if len(self.occupancy) > 1 and sum(self.occupancy) > 1 and len(bins) <= MAX_PRINTED_OCCUPANCIES:
            title = f"\nOccupancy at depth {self.occupancy_depth}"
            lines.append(format_text_table(title, {"Objects inside": ["Containers"], **bins}))
        return "\n".join(lines)


def size_distribution(
    found: Ellipses | Iterable[Ellipses] | Mapping[str, Ellipses],
    pixel_size: ArrayLike | None = None,
    *,
    unit: str | None = None,
    depth: Depth | None = None,
) -> SizeDistribution:
    """Compute the number-weighted distribution of equivalent diameters, with confidence intervals.

    Objects that the border cuts are left out, and the others are weighted to correct for that. The intervals include
    the sampling error, allowing for objects that recur in consecutive frames, and the objects' mean standard error as
    an error that they all may share.

    Parameters
    ----------
    found : one ellipse per object, as from ``detect(image, objects=True)``; or several images' ellipses, to pool.
    pixel_size : the side of a pixel, for all images or for each. By default that of the image's file, or else 1.
    unit : the unit of `pixel_size`; without that, the metric unit to which the files' pixel sizes are converted.
    depth : the nesting depth to measure, from 0 for the outermost objects, or ``"all"``. By default the contents of
        a dish or of wells, and otherwise the outermost objects.

    Examples
    --------
    >>> from skimage.data import coins
    >>> sizes = ef.size_distribution(ef.detect(coins(), objects=True), pixel_size=0.5)
    >>> sizes.count, round(sizes.d50)
    (24, 22)
    """
    depth = parse_depth(depth)
    items = [found] if isinstance(found, Ellipses) else found.values() if isinstance(found, Mapping) else found
    sets = [drop_invalid_rows(Ellipses.of(item, "found")) for item in items]
    if len({channel for ellipses in sets for channel in ellipses.data.get("channel", ())}) > 1:
        raise EllipseFitError("the objects are from several channels, and may repeat; choose one with `channel=`")
    pixel_sizes, unit = _resolve_pixel_sizes(sets, pixel_size, unit)
    sources = [get_frame_source(str(key)) for key in found] if isinstance(found, Mapping) else [None] * len(sets)
    images = [
        ImageObjects(replace(ellipses, pixel_size=size), np.where(ellipses.at_border, BORDER, ""), source)
        for ellipses, size, source in zip(sets, pixel_sizes, sources, strict=True)
    ]
    return compute_distribution(select_depth(images, depth), unit)


def get_frame_source(key: str) -> str | None:
    """Return the file name of a frame's `key`, such as ``"a.mp4#3"``, or None for the key of a still image."""
    name, frame_index = parse_frame_key(key)
    return None if frame_index is None else name


def _resolve_pixel_sizes(sets: list[Ellipses], pixel_size: ArrayLike | None, unit: str | None) -> tuple[list, str]:
    """Return the pixel size of each of `sets`, as a scalar or per row, and its unit."""
    if pixel_size is not None:
        sizes = convert_to_array(pixel_size, "`pixel_size=`")
        if sizes.shape not in ((), (len(sets),)) or not (np.isfinite(sizes) & (sizes > 0)).all():
            raise EllipseFitError(f"`pixel_size=` must be a positive number, or one per image, not {pixel_size!r:.40}")
        return np.broadcast_to(sizes, len(sets)).tolist(), unit or (PIXEL_UNIT if (sizes == 1).all() else "")
    units = dict.fromkeys(name for ellipses in sets for name in np.where(ellipses.pixel_size > 0, ellipses.unit, ""))
    if not unit and not any(units):
        return [1.0] * len(sets), PIXEL_UNIT
    if "" in units:
        index = next(
            i for i, ellipses in enumerate(sets) if not ((ellipses.pixel_size > 0) & (ellipses.unit != "")).all()
        )
        raise EllipseFitError(
            f"image {index} has no pixel size, so its diameters cannot be given in {unit or max(units)}; "
            "give `pixel_size=` for all images"
        )
    unit = unit or str(next(iter(units)))
    factors = {name: _convert_unit(name, unit) for name in units}
    return [ellipses.pixel_size * [factors[name] for name in ellipses.unit] for ellipses in sets], unit


def _convert_unit(source_unit: str, target_unit: str) -> float:
    """Return the length of one `source_unit` in `target_unit`."""
    if source_unit == target_unit:
        return 1.0
    if (scale := Scale.from_metadata(1.0, 1.0, source_unit)) is None:
        raise EllipseFitError(f"the unit {source_unit!r} is not metric, and cannot be converted to {target_unit!r}")
    return scale.to_unit(target_unit)


def compute_distribution(images: Sequence[ImageObjects], unit: str) -> SizeDistribution:
    """Pool the measured objects of `images`, whose depths are selected and whose diameters are in `unit`."""
    table = np.hstack([np.zeros((3, 0)), *map(_tabulate_measured_objects, images)])
    diameters, weights, errors = table[:, np.argsort(table[0])]
    common_error = np.nansum(errors) / max(len(errors), 1)
    design_effect = _pool_design_effects(images)
    estimates = estimate_statistics(diameters, weights, common_error, design_effect)
    excluded = Counter(reason for image in images for reason in image.exclusions[image.is_at_depth].tolist() if reason)
    depths: Counter[Depth] = Counter(image.depth for image in images if len(image.ellipses) or image.depth)
    depth = max(depths, key=depths.__getitem__, default=0)
    occupancy, occupancy_depth = _compute_occupancy(images, depth)
    values: dict[str, Any] = {name: estimate.value for name, estimate in estimates.items()}
    return SizeDistribution(
        count=len(diameters),
        cut=excluded.pop(BORDER, 0),
        **values,
        intervals={name: (estimate.low, estimate.high) for name, estimate in estimates.items()},
        diameters=diameters,
        weights=weights,
        unit=unit,
        depth=depth,
        other_depths=_summarize_other_depths(images),
        occupancy=occupancy,
        occupancy_depth=occupancy_depth,
        excluded=dict(excluded),
        design_effect=design_effect,
    )


def _tabulate_measured_objects(image: ImageObjects) -> np.ndarray:
    """Stack the diameters, the border weights and the diameters' standard errors of M measured objects as (3, M)."""
    errors = image.ellipses.diameter_std * image.ellipses.pixel_size
    return np.stack([image.diameters, image.weights, errors])[:, image.is_measured]


def _pool_design_effects(images: Sequence[ImageObjects]) -> float:
    """Average the design effects of each video and of the still images, which may be an image sequence."""
    if len(images) < 2:
        return 1.0
    series: defaultdict[str | None, list[Ellipses]] = defaultdict(list)
    for image in images:
        series[image.source].append(image.ellipses[image.is_measured])
    counts = [sum(map(len, frames)) for frames in series.values()]
    effects = [estimate_design_effect(frames, is_same_file=source is not None) for source, frames in series.items()]
    return float(np.average(effects, weights=counts)) if any(counts) else 1.0


def _summarize_other_depths(images: Sequence[ImageObjects]) -> tuple[DepthLevel, ...]:
    diameters: defaultdict[int, list[float]] = defaultdict(list)
    for image in images:
        for index in np.flatnonzero(~image.is_at_depth):
            diameters[int(image.ellipses.depth[index])].append(image.diameters[index])
    return tuple(
        DepthLevel(depth, len(values), float(np.median(values))) for depth, values in sorted(diameters.items())
    )


def _compute_occupancy(images: Sequence[ImageObjects], depth: Depth) -> tuple[tuple[int, ...], int]:
    """Return the occupancy histogram and its depth.

    It is that of the containers, unless more of the measured objects have contents than there are containers.
    """
    if depth == "all":
        return (), 0
    child_counts, container_counts = [], []
    for image in images:
        if image.depth != "all":
            child_counts += image.ellipses.child_count[image.is_measured].tolist()
            container_counts += image.container_counts[~image.ellipses.at_border[image.container_indices]].tolist()
    if depth == 0 or np.count_nonzero(child_counts) > sum(len(image.container_indices) for image in images):
        return tuple(np.bincount(np.array(child_counts, int)).tolist()), depth
    return tuple(np.bincount(np.array(container_counts, int)).tolist()), depth - 1
