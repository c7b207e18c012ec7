"""Batch processors that report detections in undistorted or in plane coordinates."""

import warnings
import zlib
from dataclasses import replace
from math import inf
from pathlib import Path

import cv2

from ellipsefit.analysis.camera import EXTRAPOLATED_COLUMN, Camera
from ellipsefit.analysis.plane import Plane
from ellipsefit.batch.inputs import InputFrame
from ellipsefit.batch.processor import FrameResult, Processor
from ellipsefit.detection.filter import filter_ellipses
from ellipsefit.detection.options import Options
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.frame import Frame


class CalibratedProcessor(Processor):
    """Maps detections by the calibration file `path`, which is the value of `keyword`, and flags extrapolation."""

    def __init__(self, keyword: str, path: Path, camera: Camera | None) -> None:
        self.inputs, self.settings = [path], {keyword: zlib.crc32(path.read_bytes())}
        self.columns = (EXTRAPOLATED_COLUMN,) if camera and camera.calibrated_region is not None else ()
        self._extrapolated_count = 0

    def map_result(self, result: FrameResult) -> FrameResult:
        """Map `result` from pixel coordinates. An ellipse outside the mapping's domain keeps a row without numbers."""
        raise NotImplementedError

    def process_result(self, result: FrameResult, source: InputFrame, unit: str | None) -> FrameResult:
        """Apply `map_result`, and name the frame in any error."""
        try:
            return self.map_result(result)
        except EllipseFitError as error:
            raise EllipseFitError(f"{source.key}: {error}") from None

    def accumulate_result(self, result: FrameResult) -> None:
        """Count the ellipses outside the camera's calibrated region."""
        self._extrapolated_count += sum(result.record.ellipses.data.get(EXTRAPOLATED_COLUMN, ()))

    def finalize_run(self, unit: str | None, overwrite: bool) -> None:
        """Warn of ellipses outside the camera's calibrated region."""
        if count := self._extrapolated_count:
            message = f"{count} ellipses lie outside the calibrated region; see the column {EXTRAPOLATED_COLUMN}"
            warnings.warn(message, stacklevel=2)


class UndistortionProcessor(CalibratedProcessor):
    """Reports ellipses in the undistorted pixel coordinates of the camera in `camera_path`."""

    def __init__(self, camera_path: Path) -> None:
        self.camera = Camera.load(camera_path)
        super().__init__("camera", camera_path, self.camera)

    def map_result(self, result: FrameResult) -> FrameResult:
        """Undistort the ellipses."""
        return result._replace(record=result.record._replace(ellipses=self.camera.undistort(result.record.ellipses)))

    def render_view(self, result: FrameResult, frame: Frame) -> tuple[FrameResult, Frame]:
        """Undistort the pixels."""
        pixels = cv2.undistort(frame.pixels, self.camera.camera_matrix, self.camera.distortion)
        return result, frame._replace(pixels=pixels)


class PlaneProcessor(CalibratedProcessor):
    """Reports ellipses in the coordinates and the unit of the plane in `plane_path`.

    The filters of `options` that depend on shape apply after rectification, so detect with `detection_options`.
    """

    sets_scale = True

    def __init__(self, plane_path: Path, options: Options) -> None:
        self.plane = Plane.load(plane_path)
        super().__init__("plane", plane_path, self.plane.camera)
        self.detection_options = replace(options, circles=False, max_aspect=inf, top=None)
        self._circles, self._filters = options.circles, Options(max_aspect=options.max_aspect, top=options.top)
        self.settings = {**self.settings, **{name: getattr(options, name) for name in ("circles", "max_aspect", "top")}}

    def map_result(self, result: FrameResult) -> FrameResult:
        """Rectify the ellipses, and filter them by their shape in the plane."""
        rectified = self.plane.rectify(result.record.ellipses, circles=self._circles)
        ellipses, removed_counts = filter_ellipses(rectified, self._filters)
        removed_counts |= {**result.removed_counts, "circles": len(result.record.ellipses) - len(rectified)}
        # The image's size in pixels has no meaning in plane coordinates.
        record = result.record._replace(ellipses=ellipses, size=(0, 0), pixel_size=1.0 if self.plane.unit else None)
        return result._replace(record=record, removed_counts=removed_counts)

    def render_view(self, result: FrameResult, frame: Frame) -> tuple[FrameResult, Frame]:
        """Resample the pixels to a perpendicular view of the plane, and map the ellipses into that view."""
        pixels, matrix = self.plane.rectify_image(frame.pixels)
        pixel_size = 1 / matrix[0, 0] if self.plane.unit else None
        record = result.record._replace(ellipses=result.record.ellipses.transform(matrix), pixel_size=pixel_size)
        return result._replace(record=record), frame._replace(pixels=pixels)
