"""Label formats: one module per format, behind a single reader and a single writer."""

from ellipsefit.labels.collection import Labels
from ellipsefit.labels.reader import read_labels
from ellipsefit.labels.writer import write_labels

__all__ = ["Labels", "read_labels", "write_labels"]
