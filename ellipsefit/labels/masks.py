"""Instance, binary and outline masks as labels."""

from pathlib import Path

from ellipsefit.fitting.mask_files import fit_mask
from ellipsefit.io.decoding import read_image_size
from ellipsefit.labels.collection import Collector
from ellipsefit.labels.index import MASK_ENDING


def read_mask(path: Path, collector: Collector) -> None:
    """Read the mask of one image. An object that crosses the border gets the ellipse of its visible part."""
    images, stem = collector.images, collector.stem
    name = images.find_image(stem) or images.find_image(MASK_ENDING.sub("", stem))
    collector.select_image(name or stem + path.suffix, read_image_size(path))
    collector.add_ellipses(fit_mask(path, complete=False))
