"""The batch processor of the ``size`` command."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ellipsefit.analysis.intensity import compute_mean_intensity, measure_planes, split_planes
from ellipsefit.analysis.sizes.distribution import PIXEL_UNIT, get_frame_source
from ellipsefit.analysis.sizes.presentation import write_study
from ellipsefit.analysis.sizes.selection import BORDER, Depth, ImageObjects, select_depth
from ellipsefit.analysis.sizes.study import SizeStudy
from ellipsefit.batch.inputs import InputFile, InputFrame, read_file_frames
from ellipsefit.batch.outputs import guard_output
from ellipsefit.batch.processor import FrameResult, Processor
from ellipsefit.detection.filter import compute_filter_masks
from ellipsefit.detection.options import Options
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.measures import find_smallest_containing
from ellipsefit.io.files import write_text
from ellipsefit.io.frame import Frame
from ellipsefit.io.images import iter_frames
from ellipsefit.viz.report import Report

# These filters apply after nesting is known, so that a dish or a reference need not pass them. The values disable them.
DEFERRED_FILTERS: dict[str, Any] = {"polarity": None, "min_radius": 0, "max_radius": np.inf}
REFERENCE = "reference"  # The exclusion reason of the object that sets the scale.
SIZE_COLUMNS = ("diameter_std", "area", "aspect", "intensity", "weight")
LEGEND_ENTRIES = {BORDER: "cut by the border", REFERENCE: "reference"}


@dataclass(kw_only=True)
class SizeProcessor(Processor):
    """Scales each image's objects, selects those to measure once all images are known, and computes statistics."""

    options: Options
    depth: Depth | None = None
    is_grouped: bool = False
    """Whether each directory is a condition."""
    reference_diameter: float | None = None
    reference_point: tuple[float, float] | None = None
    measures_intensity: bool = True
    summary_path: Path | None = None

    title, prints_rows, defers_selection = "Sizes", False, True

    def __post_init__(self) -> None:
        if self.reference_diameter is not None and not 0 < self.reference_diameter < np.inf:
            raise EllipseFitError(f"--reference must be positive, not {self.reference_diameter}")
        if self.reference_point and not self.reference_diameter:
            raise EllipseFitError("--reference-at needs that object's diameter as --reference")
        if self.summary_path and self.summary_path.suffix.lower() != ".json":
            raise EllipseFitError(f"{self.summary_path}: the name of --summary must end in .json")
        self.outputs, self.sets_scale = (self.summary_path,), self.reference_diameter is not None
        self.columns = (*SIZE_COLUMNS, "container", *(["group"] if self.is_grouped else []))
        self.settings = {"reference": self.reference_diameter, "reference_at": self.reference_point}
        self.settings |= {name: getattr(self.options, name) for name in DEFERRED_FILTERS}
        self.reference_notes: list[str] = []
        """For each image, where its reference is and the scale that it gives."""
        self._results: dict[str, FrameResult] = {}

    @property
    def detection_options(self) -> Options:
        """`options` without `DEFERRED_FILTERS`."""
        return replace(self.options, **DEFERRED_FILTERS)

    def read_frames(self, file: InputFile, options: Options) -> Iterator[InputFrame]:
        """Decode the detection channel of `file`, with the other channels if intensities are measured."""
        sources = read_file_frames(file, options)
        if options.channel is not None and self.measures_intensity:
            sources = _attach_channels(sources, file.path, options.max_pixels)
        for source in sources:
            if source.frame and source.frame.channel is not None and options.channel is None:
                raise EllipseFitError("its channels may show the same objects; choose one with --channel")
            yield source

    def process_result(self, result: FrameResult, source: InputFrame, unit: str | None) -> FrameResult:
        """Add the scale, the measurement columns and the exclusion reasons to all objects of one frame."""
        assert source.frame and source.path
        record, frame = result.record, source.frame
        ellipses, pixel_size = record.ellipses, record.pixel_size
        exclusions = np.where(ellipses.at_border, BORDER, "").astype(object)
        for keyword, passes in reversed(compute_filter_masks(ellipses, self.options).items()):
            if keyword in DEFERRED_FILTERS:
                exclusions[~passes] = keyword
        if self.reference_diameter:
            index = self._find_reference(ellipses, record.key)
            exclusions[index] = REFERENCE
            # A circle that is viewed obliquely keeps its diameter along the major axis.
            pixel_size = float(self.reference_diameter / (2 * ellipses.a[index]))
            ellipses = _add_scale_error(ellipses, ellipses.std[index, 2] / ellipses.a[index])
        if unit and not pixel_size:
            cause = "it declares no pixel size, unlike other files; give --pixel-size for all"
            raise EllipseFitError(f"{record.key}: {frame.scale.describe_anisotropy() if frame.scale else cause}")
        if self.measures_intensity:
            columns = measure_planes(split_planes(source.channels or [frame]), ellipses)
            columns["intensity"] = compute_mean_intensity(frame.pixels, ellipses)
            ellipses = ellipses.with_columns(
                **{name: [float(f"{value:.8g}") for value in values] for name, values in columns.items()}
            )
        if unit and pixel_size:
            ellipses = ellipses.with_pixel_size(pixel_size, unit)
        directory = os.path.dirname(os.path.abspath(source.path))
        return result._replace(
            record=record._replace(ellipses=ellipses, pixel_size=pixel_size),
            metadata={"exclusions": exclusions.tolist(), "directory": directory, "unit": unit},
        )

    def _find_reference(self, ellipses: Ellipses, key: str) -> int:
        """Find the index of the smallest object around `reference_point`, or without one that of the largest."""
        point = self.reference_point
        indices = find_smallest_containing(ellipses.params, *point) if point else np.argsort(-ellipses.area)
        if not len(indices):
            raise EllipseFitError(f"{key}: no object was detected that could be the reference")
        if ellipses.at_border[index := int(indices[0])]:
            position = _format_center(ellipses[index])
            raise EllipseFitError(f"{key}: the border cuts the reference at {position}; --reference-at selects another")
        return index

    def accumulate_result(self, result: FrameResult) -> None:
        """Keep `result` for `study`, and add its channels' columns to the table."""
        record = result.record
        self._results[record.key] = result
        self.columns = tuple(dict.fromkeys([*self.columns, *record.ellipses.data]))
        if REFERENCE in (exclusions := result.metadata["exclusions"]):
            position = _format_center(record.ellipses[exclusions.index(REFERENCE)])
            scale = f"{record.pixel_size:.5g} {result.metadata['unit']} per pixel"
            self.reference_notes.append(f"{record.key}: the reference is at {position}: {scale}")

    @cached_property
    def study(self) -> SizeStudy:
        """The statistics of all accumulated results. Read it only after the last one."""
        results = self._results
        pixel_sizes = {key: result.record.pixel_size or 1.0 for key, result in results.items()}
        images = select_depth(list(map(_get_image_objects, results.values())), self.depth)
        directories = {key: result.metadata["directory"] for key, result in results.items() if self.is_grouped}
        return SizeStudy(
            images=dict(zip(results, images, strict=True)),
            unit=next((result.metadata["unit"] for result in results.values()), None) or PIXEL_UNIT,
            pixel_sizes=pixel_sizes,
            removed_counts={key: result.removed_counts for key, result in results.items()},
            group_names=_get_directory_names(directories),
        )

    def select_rows(self, result: FrameResult) -> FrameResult:
        """Keep the measured objects as the table's rows, and sort the others by the reason for leaving them out."""
        record = result.record
        # An interrupted run may have journaled frames that it did not accumulate.
        image = self.study.images.get(record.key) or select_depth([_get_image_objects(result)], self.depth)[0]
        tree, is_measured = image.ellipses, image.is_measured
        container_numbers = np.full(len(tree) + 1, None)  # The last element is that of parent -1.
        container_numbers[image.container_indices] = range(1, len(image.container_indices) + 1)
        content_counts = np.where(is_measured & tree.child_count[is_measured].any(), tree.child_count, np.nan)
        content_counts[image.container_indices] = image.container_counts
        ellipses = record.ellipses.with_columns(
            diameter_std=tree.diameter_std.round(4),
            area=tree.area.round(3),
            aspect=(tree.a / tree.b).round(5),
            weight=image.weights.round(5),
            count=content_counts,  # For the report.
        )
        # The table omits the containers and the contents, so these cannot be derived from its rows.
        tree_columns = {
            "depth": tree.depth,
            "child_count": tree.child_count,
            "container": container_numbers[tree.parent],
        }
        cells = {name: values[is_measured].tolist() or [None] for name, values in tree_columns.items()}
        if self.is_grouped:
            cells["group"] = [self.study.group_names.get(record.key)] * len(cells["depth"])
        filter_counts = Counter(name for name in image.exclusions[image.is_at_depth] if name in DEFERRED_FILTERS)
        entries = _get_legend_entries(image)
        return result._replace(
            record=record._replace(ellipses=ellipses[is_measured], cells=cells),
            removed_counts={**result.removed_counts, **filter_counts},
            excluded={entry: ellipses[entries == entry] for entry in sorted(set(entries[~is_measured]))},
        )

    def finalize_run(self, unit: str | None, overwrite: bool) -> None:
        """Write the summary."""
        if self.summary_path:
            with guard_output(self.summary_path, overwrite):
                write_text(self.summary_path, json.dumps(self.study.to_json(), indent=2) + "\n")

    def write_to_report(self, report: Report, unit: str | None) -> None:
        """Add the statistics, tables and plots."""
        write_study(report, self.study)


def _get_image_objects(result: FrameResult) -> ImageObjects:
    record = result.record
    ellipses = replace(record.ellipses, pixel_size=record.pixel_size or 1.0)
    return ImageObjects(ellipses, np.array(result.metadata["exclusions"], object), get_frame_source(record.key))


def _get_legend_entries(image: ImageObjects) -> np.ndarray:
    """Return the (N,) text that says why each object is not measured; empty for those that are."""
    entries = np.array(
        [LEGEND_ENTRIES.get(name, name and f"--{name.replace('_', '-')}") for name in image.exclusions], object
    )
    is_other_depth = ~image.is_at_depth & (image.exclusions != REFERENCE)
    entries[is_other_depth] = [f"depth {depth}" for depth in image.ellipses.depth[is_other_depth]]
    entries[image.container_indices[is_other_depth[image.container_indices]]] = "container"
    return entries


def _format_center(ellipse: Ellipses) -> str:
    return f"{ellipse.cx[0]:.0f},{ellipse.cy[0]:.0f}"


def _add_scale_error(ellipses: Ellipses, relative_error: float) -> Ellipses:
    """Add the scale's `relative_error` to the covariance of both axes, fully correlated."""
    errors = ellipses.params * [0, 0, relative_error, relative_error, 0]
    return replace(ellipses, covariance=ellipses.covariance + errors[:, :, None] * errors[:, None])


def _get_directory_names(directories: dict[str, str]) -> dict[str, str]:
    """Replace each absolute path in the values of `directories` by its name, or if names collide by a relative path."""
    paths = set(map(Path, directories.values()))
    if len({path.name for path in paths}) == len(paths):
        return {key: Path(directory).name for key, directory in directories.items()}
    root = os.path.commonpath(list(paths))
    return {key: Path(directory).relative_to(root).as_posix() for key, directory in directories.items()}


def _group_channels(frames: Iterable[Frame]) -> dict[int | None, list[int | None]]:
    """Map the index of each of `frames` to the indices of all channels at its time and slice, in its series."""
    groups: defaultdict[tuple, list[int | None]] = defaultdict(list)
    series_counts: Counter[tuple] = Counter()  # Each further series of a file repeats the coordinates.
    for frame in frames:
        if frame.channel is None and not groups:  # The colors of a photo or a video are in one frame.
            break
        coordinates = frame.channel, frame.time, frame.slice
        groups[frame.time, frame.slice, frame.size, series_counts[coordinates]].append(frame.frame_index)
        series_counts[coordinates] += 1
    return {index: indices for indices in groups.values() for index in indices}


def _attach_channels(sources: Iterable[InputFrame], path: Path, max_pixels: int) -> Iterator[InputFrame]:
    """Fill in the ``channels`` of `sources`, the frames of one channel of `path`. Channels need not be adjacent."""
    groups, frames = _group_channels(iter_frames(path, max_pixels)), iter_frames(path, max_pixels)
    pending: dict[int | None, Frame] = {}
    for source in sources:
        assert source.frame
        indices = groups.get(source.frame.frame_index, [source.frame.frame_index])
        while not pending.keys() >= set(indices):
            frame = next(frames)
            pending[frame.frame_index] = frame
        yield source._replace(channels=[pending.pop(index) for index in indices])
