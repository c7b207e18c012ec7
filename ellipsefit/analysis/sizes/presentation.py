"""Tables, plots and text of a `SizeStudy`, for the terminal and the report."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ellipsefit.analysis.sizes.distribution import MAX_PRINTED_OCCUPANCIES, SizeDistribution
from ellipsefit.analysis.sizes.groups import COMPARED_NAMES
from ellipsefit.analysis.sizes.statistics import QUANTILE_LEVELS, STATISTIC_NAMES, Estimate
from ellipsefit.analysis.sizes.study import SizeStudy
from ellipsefit.printing import format_text_table
from ellipsefit.viz.report import Plot, Report, Series, Statistic, Table

MAX_LISTED_IMAGES = 24  # The terminal gives a row to each of at most this many images.
MAX_LISTED_CONTAINERS = 96  # The same for containers.
MAX_PLOTTED_IMAGES = 12  # With more, the plots have no series per image.
MAX_REPORT_ROWS = 2000  # Per table.
CURVE_POINT_COUNT = 400
MAX_HISTOGRAM_VALUES = 20_000  # More diameters are merged into this many bins before they are embedded.


def format_study(study: SizeStudy) -> str:
    """Format the pooled statistics, and the tables that are short enough for a terminal."""
    sections, tables = [str(study.pooled)], _make_group_tables(study)
    if study.groups and 0 < len((occupancy := _make_occupancy_table(study)).rows) <= MAX_PRINTED_OCCUPANCIES:
        tables.append(occupancy)
    if 1 < len(study.images) <= MAX_LISTED_IMAGES:
        tables.append(_make_image_table(study))
    if 1 < sum(len(image.container_indices) for image in study.images.values()) <= MAX_LISTED_CONTAINERS:
        tables.append(_make_container_table(study))
    for table in tables:
        cells = {name: [str(row[index]) for row in table.rows] for index, name in enumerate(table.columns)}
        sections.append(format_text_table(table.title, cells))
    return "\n\n".join([*sections, *filter(None, [" ".join(_format_depth_notes(study))])])


def write_study(report: Report, study: SizeStudy) -> None:
    """Add the statistics, notes, tables and plots of `study` to `report`."""
    pooled, prefix = study.pooled, "Pooled " if len(study.images) > 1 else ""
    report.statistics = [Statistic("Whole objects", pooled.count), Statistic("Sizes are", "weighted by number")]
    report.statistics += [
        Statistic(f"{prefix}{_format_label(name, study.unit)} ± 95%", pooled.text(name))
        for name in STATISTIC_NAMES
        if pooled.count
    ]
    if notes := [*pooled.format_notes(), *_format_depth_notes(study)]:
        report.notes.append(" ".join(notes))
    tables = _make_group_tables(study)
    if len(study.images) > 1:
        tables.append(_make_image_table(study))
    tables += [_make_container_table(study), _make_occupancy_table(study)]
    for table in tables:
        if len(table.rows) > MAX_REPORT_ROWS:
            table.title, table.rows = f"{table.title}: the first {MAX_REPORT_ROWS}", table.rows[:MAX_REPORT_ROWS]
    report.tables += [table for table in tables if table.rows]
    if pooled.count:
        report.plots = _make_plots(study)


def _format_depth_notes(study: SizeStudy) -> list[str]:
    counts = Counter(image.depth for image in study.images.values() if len(image.ellipses))
    notes = []
    if len(counts) > 1:
        listing = ", ".join(f"depth {depth} in {count}" for depth, count in counts.most_common())
        notes.append(f"The measured depth differs between the images: {listing}.")
    if study.pooled.other_depths:
        notes.append("To measure another depth, pass --depth.")
    return notes


def _format_label(name: str, unit: str) -> str:
    return {"count": "Count", "cv": "CV"}.get(name) or f"{name.capitalize()} ({unit})"


def _make_image_table(study: SizeStudy) -> Table:
    labels = [_format_label(name, study.unit) for name in QUANTILE_LEVELS]
    rows: list[list[str | float]] = [
        [key, sizes.count, sizes.cut, *(str(Estimate(getattr(sizes, name))) for name in QUANTILE_LEVELS)]
        for key, sizes in study.image_distributions.items()
    ]
    return Table("Images", ["Image", "Count", "Cut", *labels], rows)


def _make_container_table(study: SizeStudy) -> Table:
    rows: list[list[str | float]] = [
        [
            key,
            f"{number} (cut)" if container.at_border else number,
            round(container.cx),
            round(container.cy),
            container.object_count,
            str(Estimate(container.median_diameter)),
        ]
        for key, containers in study.containers.items()
        for number, container in enumerate(containers, 1)
    ]
    return Table("Containers", ["Image", "Container", "x", "y", "Count", _format_label("d50", study.unit)], rows)


def _make_occupancy_table(study: SizeStudy) -> Table:
    occupancy = study.pooled.occupancy
    histograms = {"All": occupancy} | {name: group.pooled.occupancy for name, group in study.groups.items()}
    is_informative = len(occupancy) > 1 and sum(occupancy) > 1
    rows = [
        [count, *(histogram[count] if count < len(histogram) else 0 for histogram in histograms.values())]
        for count, frequency in enumerate(occupancy)
        if frequency and is_informative
    ]
    return Table(f"Occupancy at depth {study.pooled.occupancy_depth}", ["Objects inside", *histograms], rows)


def _make_group_tables(study: SizeStudy) -> list[Table]:
    if not study.groups:
        return []
    labels = [_format_label(name, study.unit) for name in COMPARED_NAMES]
    means: list[list[str | float]] = [
        [name, group.replicate_count, *map(str, group.image_means.values())] for name, group in study.groups.items()
    ]
    tables = [Table("Groups: means over images, with 95% intervals", ["Group", "Images", *labels], means)]
    baseline, *others = study.groups
    if differences := [[name, *map(str, study.compare_groups(name, baseline).values())] for name in others]:
        title = f"Differences from {baseline}, with 95% intervals that take images as replicates"
        if any(group.replicate_count < 2 for group in study.groups.values()):
            title += " (none for a group of one image)"
        tables.append(Table(title, ["Group", *labels], differences))
    return tables


def _make_plots(study: SizeStudy) -> list[Plot]:
    """Make the histogram and the cumulative curve, with one series per group, or per image if there are few."""
    distributions: Mapping[str, SizeDistribution] = {"": study.pooled}
    if study.groups:
        distributions = {name: group.pooled for name, group in study.groups.items()}
    elif 1 < len(study.images) <= MAX_PLOTTED_IMAGES:
        distributions = study.image_distributions
    histograms = [_make_histogram_series(name, sizes) for name, sizes in distributions.items() if sizes.count]
    curves = [_make_cumulative_series(name, sizes) for name, sizes in distributions.items() if sizes.count]
    label = f"Diameter ({study.unit})"
    return [
        Plot("Size distribution by number", "histogram", label, "", histograms),
        Plot("Cumulative distribution by number", "lines", label, "Smaller (%)", curves),
    ]


def _make_histogram_series(name: str, sizes: SizeDistribution) -> Series:
    diameters, weights = sizes.diameters, sizes.weights / sizes.weights.mean()
    if sizes.count > MAX_HISTOGRAM_VALUES:
        weights, edges = np.histogram(diameters, MAX_HISTOGRAM_VALUES, weights=weights)
        diameters = edges[:-1]
    return Series(diameters, weights, name)


def _make_cumulative_series(name: str, sizes: SizeDistribution) -> Series:
    indices = np.unique(np.linspace(0, sizes.count - 1, CURVE_POINT_COUNT).astype(int))
    percentages = 100 * (sizes.weights.cumsum() - sizes.weights / 2) / sizes.weights.sum()
    return Series(sizes.diameters[indices], percentages[indices], name)
