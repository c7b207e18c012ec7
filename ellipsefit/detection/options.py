"""The validated options of a detection."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from ellipsefit.config import BranchConfig
from ellipsefit.errors import EllipseFitError
from ellipsefit.geometry.sampling import is_inside_image
from ellipsefit.imaging.light import Gamma, parse_gamma
from ellipsefit.io.frame import MAX_PIXELS
from ellipsefit.io.images import Channel, ImageLike, read_image

POLARITIES = ("dark", "bright")


class DetectKeywords(TypedDict, total=False):
    """The keyword arguments of `Detector.detect`, which documents them."""

    objects: bool
    at: tuple[float, float] | None
    circles: bool
    polarity: str | None
    mask: ImageLike | None
    gamma: Gamma | None
    channel: Channel
    min_radius: float
    max_radius: float
    max_aspect: float
    top: int | None
    max_pixels: int


class UnknownKeywordError(EllipseFitError, TypeError):
    """A keyword argument that the function does not have. As for any function, it is also a TypeError."""


@dataclass
class Options:
    """`min_score` and the `DetectKeywords`, validated. `mask` becomes an (H, W) boolean array."""

    min_score: float | None = None
    objects: bool = False
    circles: bool = False
    polarity: str | None = None
    mask: Any = None
    gamma: Gamma | None = None
    channel: Channel = None
    min_radius: float = 0.0
    max_radius: float = np.inf
    max_aspect: float = np.inf
    top: int | None = None
    max_pixels: int = MAX_PIXELS
    at: tuple[float, float] | None = None

    @classmethod
    def from_keywords(cls, min_score: float | None, keywords: Mapping[str, Any], function: str = "detect") -> Options:
        """Validate the arguments of the public `function`. An unknown keyword is reported under that name."""
        names = ["min_score", *DetectKeywords.__annotations__]
        for keyword in keywords:
            if keyword not in names:
                similar = get_close_matches(keyword, names, n=1)
                hint = f"did you mean {similar[0]!r}?" if similar else f"its options are {', '.join(names)}"
                raise UnknownKeywordError(f"{function}() has no keyword {keyword!r}; {hint}")
        return cls(min_score, **keywords)

    def __post_init__(self) -> None:
        if self.min_score is not None and not (isinstance(self.min_score, Real) and 0 <= self.min_score <= 1):
            raise EllipseFitError(f"`min_score=` must be a number from 0 to 1, not {self.min_score!r:.40}")
        for name in ("min_radius", "max_radius", "max_aspect"):
            if not isinstance(value := getattr(self, name), Real):
                raise EllipseFitError(f"`{name}=` must be a number, not {value!r:.40}")
        if not 0 <= self.min_radius <= self.max_radius:
            raise EllipseFitError(
                f"`min_radius=` must be from 0 to `max_radius=`, {self.max_radius}, not {self.min_radius}"
            )
        if not self.max_aspect >= 1:
            raise EllipseFitError(f"`max_aspect=` is the maximum a / b and must be at least 1, not {self.max_aspect}")
        if self.top is not None and not (isinstance(self.top, Integral) and self.top >= 1):
            raise EllipseFitError(f"`top=` must be an integer of at least 1, not {self.top}")
        if self.polarity not in (None, *POLARITIES):
            raise EllipseFitError(f"`polarity=` must be {' or '.join(POLARITIES)}, not {self.polarity!r}")
        if self.at is not None:
            self.at = _parse_point(self.at)
        self.gamma = parse_gamma(self.gamma)
        if self.mask is not None:
            self.mask = np.atleast_3d(read_image(self.mask, self.max_pixels)).max(2) > 0

    def get_min_score(self, config: BranchConfig) -> float:
        """Return the minimum score of a reported ellipse: `min_score`, or else the branch's threshold."""
        return config.threshold if self.min_score is None else self.min_score

    def check_shape(self, pixels: np.ndarray) -> None:
        """Raise an error if `mask` does not have the height and width of `pixels`, or if `at` lies outside them."""
        if self.at is not None and not is_inside_image(*self.at, pixels.shape, margin=-0.5):
            values = (*self.at, *pixels.shape[1::-1])
            raise EllipseFitError("`at=` {:g},{:g} is outside the image of {} x {} pixels".format(*values))
        if self.mask is not None and self.mask.shape != pixels.shape[:2]:
            sizes = (*self.mask.shape[::-1], *pixels.shape[1::-1])
            raise EllipseFitError("`mask=` is {} x {} pixels, but the image is {} x {}".format(*sizes))


def _parse_point(point: Any) -> tuple[float, float]:
    try:
        x, y = np.asarray(point, float).tolist()
        return float(x), float(y)
    except TypeError, ValueError:
        raise EllipseFitError(f"`at=` must be two numbers, x and y in pixels, not {point!r:.40}") from None
