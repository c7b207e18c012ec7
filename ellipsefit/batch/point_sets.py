"""Fitting all point sets in a table, without losing the others when one set fails."""

from pathlib import Path
from typing import Any

import numpy as np

from ellipsefit.fitting.points import PointSetError, fit
from ellipsefit.io.files import wrap_read_errors
from ellipsefit.io.points import read_points
from ellipsefit.labels.collection import Record


def fit_point_table(path: Path, **fit_options: Any) -> tuple[Record, list[str]]:
    """Fit each point set in `path`. Return the successful fits, and an error message for each set that failed."""
    names, point_sets, weights = read_points(path)
    with wrap_read_errors(path, "a table of points"):
        ellipses = fit(point_sets, weights, on_error="mask", **fit_options)
    failures = []
    for index in np.flatnonzero(~ellipses.valid):
        reason = "the fit is degenerate"
        try:  # The batched fit gives no reasons.
            fit([point_sets[index]], None if weights is None else [weights[index]], **fit_options)
        except PointSetError as error:
            reason = error.reason
        failures.append(f"{path}: cannot fit {f'set {names[index]}' if len(names) > 1 else 'the points'}: {reason}")
    ids = [name for name, is_valid in zip(names, ellipses.valid, strict=True) if is_valid]
    return Record(path.name, ellipses[ellipses.valid], cells={"id": ids}), failures
