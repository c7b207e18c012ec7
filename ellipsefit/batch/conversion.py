"""Conversion of a label file to another format, with overwrite protection."""

import filecmp
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from ellipsefit.batch.outputs import check_outputs
from ellipsefit.labels import read_labels, write_labels
from ellipsefit.labels.collection import Labels
from ellipsefit.labels.formats import choose_format
from ellipsefit.labels.index import ImageIndex
from ellipsefit.labels.regions import REGIONS_FILE, read_regions


def convert_labels(
    source: Path,
    target: Path,
    format_name: str | None,
    image_directory: Path | None,
    class_field: str | None,
    overwrite: bool,
) -> Labels:
    """Read the labels in `source`, write them to `target`, and return them.

    `target` gets no checksum: it may become the only copy of the labels, so no later command may replace it silently.
    """
    format_name = choose_format(target, format_name).name
    labels = read_labels(source, image_directory, class_field)
    image_directory = image_directory or ImageIndex.from_label_path(source).directory
    if target.is_file() and not overwrite:  # Replacing a file by identical contents loses nothing.
        with warnings.catch_warnings(action="ignore"), TemporaryDirectory() as temporary_directory:
            write_labels(trial_path := Path(temporary_directory, target.name), labels, format_name, image_directory)
            overwrite = trial_path.is_file() and filecmp.cmp(trial_path, target, shallow=False)
    check_outputs([target], [source, *labels.files, *(image_directory / name for name in labels)], overwrite)
    write_labels(target, labels, format_name, image_directory)
    if regions := read_regions(source if source.is_dir() else source.parent):
        message = f"{len(regions)} images are only partly labeled, according to {REGIONS_FILE}; keep it with the labels"
        warnings.warn(message, stacklevel=2)
    return labels
