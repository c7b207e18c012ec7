"""The contents of a calibration's HTML report."""

from collections.abc import Iterable

import numpy as np

from ellipsefit.analysis.camera import Camera
from ellipsefit.batch.inputs import InputFrame
from ellipsefit.ellipses import Ellipses
from ellipsefit.geometry.uncertainty import Z_95
from ellipsefit.viz.report import Plot, Report, Series, Statistic, Table

PIXEL_INTRINSICS = ("fx", "fy", "cx", "cy")


def add_calibration(report: Report, camera: Camera, sources: Iterable[InputFrame]) -> None:
    """Add the result of `calibrate_frames`, and the frames that it was given, to `report`."""
    views = camera.views
    indices = {view.name: index for index, view in enumerate(views)}
    for source in sources:
        if source.frame and (index := indices.get(source.key)) is not None:
            caption = f"RMS {views[index].rms:.3f} px"
            report.add_image(source.key, source.frame.pixels, views[index].ellipses, position=index, caption=caption)
        elif source.frame:
            report.add_image(source.key, source.frame.pixels, Ellipses.empty(), caption="left out")
    report.failures = [f"{name}: {cause}" for name, cause in camera.left_out.items()]
    report.statistics = [Statistic("Views", len(views)), Statistic("RMS (px)", camera.rms)]
    for name, value in camera.intrinsics.items():
        unit = " (px)" if name in PIXEL_INTRINSICS else ""
        report.statistics.append(Statistic(f"{name}{unit} ± 95%", value, Z_95 * camera.std[name]))
    report.tables = [
        Table("Views", ["View", "Dots", "RMS (px)"], [[view.name, len(view.points), view.rms] for view in views])
    ]

    errors = Series(np.arange(len(views)), np.array([view.rms for view in views]))
    residuals = Series(*np.concatenate([view.residuals for view in views]).T)
    centers = Series(*np.concatenate([view.ellipses.params[:, :2] for view in views]).T, name="dots")
    width, height = camera.image_size or (0, 0)
    corners = Series(np.array([0.0, width, width, 0]), np.array([0.0, 0, height, height]), "image corners")
    report.plots = [
        Plot("Reprojection error", "points", "View", "RMS (px)", [errors], linked=True),
        Plot("Center residuals", "points", "x (px)", "y (px)", [residuals], equal_aspect=True, invert_y=True),
        Plot("Image coverage", "points", "x (px)", "y (px)", [centers, corners], equal_aspect=True, invert_y=True),
    ]
