"""The public detection API: `Detector`, `detect` and `refine`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from operator import itemgetter
from typing import Any, Unpack

import numpy as np

from ellipsefit.batch.executor import Executor
from ellipsefit.batch.inputs import detach_frame
from ellipsefit.config import BranchConfig
from ellipsefit.detection.engine import Engine
from ellipsefit.detection.options import DetectKeywords, Options
from ellipsefit.detection.pointing import rank_at_point
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.imaging.light import Gamma, parse_gamma
from ellipsefit.io.files import PathLike, create_directory_atomically
from ellipsefit.io.frame import MAX_PIXELS, Frame
from ellipsefit.io.images import ImageLike, read_channels, read_frame
from ellipsefit.model.directory import Model


class Detector:
    """A model loaded on a device. It is thread safe, and can be pickled for other processes.

    Parameters
    ----------
    model : the contents of a model directory.
    device : ``"cpu"``, which needs no torch, or a torch device such as ``"cuda"``.

    Examples
    --------
    >>> from skimage.data import coins
    >>> len(ef.Detector.load().detect(coins(), objects=True))
    24
    """

    def __init__(self, model: Model, device: Any = "cpu") -> None:
        self.model, self.device = model, device
        self.engine = Engine(model, device)
        self.executor = Executor(self.engine)

    def __reduce__(self) -> tuple:
        return _unpickle_detector, (self.model, self.device)

    @classmethod
    def load(cls, folder: PathLike | None = None, device: Any = "cpu") -> Detector:
        """Load the model directory `folder`; None is the default model, and ``"fast"`` a smaller one."""
        return cls(Model.load(folder), device)

    @classmethod
    def of(cls, model: Detector | PathLike | None) -> Detector:
        """Convert a detector, a model directory, or None for the default model, to a detector."""
        return model if isinstance(model, Detector) else get_default_detector() if model is None else cls.load(model)

    def save(self, folder: PathLike) -> None:
        """Write the model into the new or empty directory `folder`."""
        with create_directory_atomically(folder) as temporary_directory:
            self.model.save(temporary_directory)

    @property
    def config(self) -> BranchConfig:
        """The settings of the model's default branch."""
        return self.model.config.branches[self.model.config.default_branch]

    def detect(self, image: ImageLike, min_score: float | None = None, **options: Unpack[DetectKeywords]) -> Ellipses:
        """Detect the ellipses in an image, sorted by descending score.

        Parameters
        ----------
        image : a path, a NumPy array, a PIL image or a tensor; color is RGB. NaN and masked pixels are ignored.
        min_score : the score threshold; by default that of the model. It only filters, and changes no measurement.
        objects : return one ellipse per object, such as a cell or a coin, instead of one per rim.
        at : a point ``(x, y)``. Only the ellipses that contain it are returned, the most likely first, including those
            under the model's threshold.
        circles : fit circles, and remove detections that are far from circular.
        polarity : keep only the ellipses whose interior is ``"dark"`` or ``"bright"``.
        mask : an image of the same size. Only ellipses whose center lies on a pixel above 0 are kept.
        gamma : the image's transfer function: 1 if linear, another exponent, ``"srgb"``, ``"bt709"``, ``"hlg"`` or
            ``"pq"``. By default the one that its file declares. If unknown, the standard errors include its effect.
        channel : a channel's index from 0, or its name. By default all are searched, and color as one image.
        min_radius, max_radius : the minimum ``b`` and the maximum ``a``, in pixels.
        max_aspect : the maximum ``a / b``.
        top : the maximum number of ellipses.
        max_pixels : a larger image is refused.
        """
        settings = Options.from_keywords(min_score, options)
        frames = read_channels(image, settings.max_pixels, settings.channel)
        channels = [(frame, self.engine.detect_frames([frame], settings)[0].ellipses) for frame in frames]
        return _merge_channels(channels, settings)

    def detect_many(
        self, images: Iterable[ImageLike], min_score: float | None = None, **options: Unpack[DetectKeywords]
    ) -> Iterator[Ellipses]:
        """Yield the result of `detect` for each image in order, using all cores, or batches on a GPU.

        Images are read ahead. Each is copied when it is read, so `images` may reuse one buffer.
        """
        shape: Sequence[int] = getattr(images, "shape", ())
        is_single_array = len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4)
        if is_single_array or isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
            raise EllipseFitError("`images=` must be several images or paths; got a single one, so pass it to detect")
        settings = Options.from_keywords(min_score, options, "detect_many")

        def iter_channels() -> Iterator[tuple[Frame, bool]]:
            for image in images:
                frames = read_channels(image, settings.max_pixels, settings.channel)
                yield from ((detach_frame(frame, image), frame is frames[-1]) for frame in frames)

        def iter_results() -> Iterator[Ellipses]:
            channels = []
            with closing(self.executor.map_frames(iter_channels(), itemgetter(0), settings)) as outcomes:
                for (frame, is_last_channel), result in outcomes:
                    channels.append((frame, result.ellipses))
                    if is_last_channel:
                        yield _merge_channels(channels, settings)
                        channels = []

        return iter_results()

    def refine(
        self, image: ImageLike, ellipses: Ellipses, max_pixels: int = MAX_PIXELS, *, gamma: Gamma | None = None
    ) -> Ellipses:
        """Fit approximate ellipses, up to about a quarter of their radius off, to the image's edges.

        The order is preserved. An ellipse that already lies on an edge stays on that edge. One without a rim nearby
        is returned unchanged, with a score and coverage of 0 and no standard errors. A model without a refiner uses
        that of the default model. `gamma` is as in `detect`.
        """
        if self.config.refinement == "none":
            return get_default_detector().refine(image, ellipses, max_pixels, gamma=gamma)
        return self.engine.refine_ellipses(read_frame(image, max_pixels), Ellipses.of(ellipses), parse_gamma(gamma))


def _merge_channels(channels: list[tuple[Frame, Ellipses]], options: Options) -> Ellipses:
    """Merge the detections of one image's channels, best first, with a ``channel`` column if it has several."""
    if len(channels) == 1:
        return channels[0][1]
    merged = Ellipses.concatenate([ellipses.with_columns(channel=frame.channel or 0) for frame, ellipses in channels])
    order = np.argsort(-merged.scores, kind="stable") if options.at is None else rank_at_point(merged, options.at)
    return merged[order[: options.top]]


_last_unpickled: list[Detector] = []


def _unpickle_detector(model: Model, device: Any) -> Detector:
    """Reuse the last unpickled detector if it is equal, since a process pool sends its detector with every task."""
    for detector in _last_unpickled:
        if (detector.model, detector.device) == (model, device):
            return detector
    _last_unpickled[:] = [detector := Detector(model, device)]
    return detector


@cache
def get_default_detector() -> Detector:
    """Return the detector of the default model, which is loaded on the first call."""
    return Detector.load()


def detect(image: ImageLike, min_score: float | None = None, **options: Unpack[DetectKeywords]) -> Ellipses:
    """Detect the ellipses in an image with the default model. See `Detector.detect`.

    Examples
    --------
    >>> from skimage.data import coins
    >>> ellipses = ef.detect(coins(), objects=True)
    >>> len(ellipses), ellipses.params.shape
    (24, (24, 5))
    """
    return get_default_detector().detect(image, min_score, **options)


def refine(
    image: ImageLike, ellipses: Ellipses, max_pixels: int = MAX_PIXELS, *, gamma: Gamma | None = None
) -> Ellipses:
    """Fit approximate ellipses to an image's edges with the default model. See `Detector.refine`.

    Examples
    --------
    >>> y, x = np.indices((60, 80))
    >>> image = np.clip(20.5 - np.hypot(x - 40, y - 30), 0, 1)
    >>> ef.refine(image, [42, 29, 22, 19, 0]).params[0, :4].round(1)
    array([40., 30., 20., 20.])
    """
    return get_default_detector().refine(image, ellipses, max_pixels, gamma=gamma)
