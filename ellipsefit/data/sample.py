"""One training image with its labels."""

from typing import NamedTuple

import numpy as np

from ellipsefit.geometry.measures import to_unit_frame
from ellipsefit.geometry.strips import RAY_COUNT

MIN_SALIENCE = 0.02  # Labels with a lower salience are discarded.
LABEL_COLUMNS = ("params", "classes", "salience", "visible", "objectness")


class Sample(NamedTuple):
    """An image and the N ellipses in it."""

    image: np.ndarray
    """(H, W, 3) uint8 RGB."""
    params: np.ndarray
    """(N, 5) ellipses."""
    classes: np.ndarray
    """(N,) class indices."""
    salience: np.ndarray
    """(N,) score in [0, 1] that a perfect detection should get: low for a rim that is mostly occluded."""
    visible: np.ndarray
    """(N, 32) whether the rim is visible, at equal steps of the eccentric angle."""
    objectness: np.ndarray | None = None
    """(N,) the same score for the objects branch; None if it equals `salience`."""
    all_rims: bool = True
    """Whether the labels hold every rim, and not only the objects' outlines."""
    loose: bool = False
    """Whether the labels only roughly follow the edges, and so cannot train edge positions."""
    rough: bool = False
    """Whether the objects are only roughly elliptical, as cells are, so that a near miss gets a high target score."""

    def get_label_columns(self) -> dict[str, np.ndarray]:
        """Return the fields that have a row for each label."""
        return {name: column for name in LABEL_COLUMNS if (column := getattr(self, name)) is not None}

    def select_labels(self, indices: np.ndarray) -> Sample:
        """Return the sample with only the labels at `indices`, which may be a mask."""
        return self._replace(**{name: column[indices] for name, column in self.get_label_columns().items()})

    def select_branch_labels(self, branch: str) -> Sample:
        """Return the sample with the labels and salience of the ``"rims"`` or ``"objects"`` branch."""
        salience = self.objectness if branch == "objects" and self.objectness is not None else self.salience
        return self._replace(salience=salience).select_labels(salience > MIN_SALIENCE)


def interpolate_visibility(params: np.ndarray, visible: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Look up the (N, 32) visibility of N rims in the directions of their (N, P) image points."""
    u, v = to_unit_frame(params, x, y)
    return np.take_along_axis(
        visible, (np.arctan2(v, u) * (RAY_COUNT / (2 * np.pi))).round().astype(int) % RAY_COUNT, 1
    )
