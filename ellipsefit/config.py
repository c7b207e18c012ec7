"""The validated settings of a model, as stored in its ``config.json``."""

from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from ellipsefit.errors import EllipseFitError

ALIGNMENT = 32  # The coarsest stride of the backbone, in pixels.
OBJECT_MAX_NESTING = 0.8  # `max_nesting` when a rims branch answers a query for objects.

Fraction = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Pixels = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=0, le=64)]
Channels = Annotated[int, Meta(ge=1, le=4096)]
Aligned = Annotated[int, Meta(ge=ALIGNMENT, le=65536, multiple_of=ALIGNMENT)]
Factors = tuple[Positive, Positive, Positive, Positive, Positive]
Refinement = Literal["none", "rim", "edge"]
REFINEMENTS: tuple[Refinement, ...] = get_args(Refinement)
BranchName = Literal["rims", "objects"]
BRANCH_NAMES: tuple[BranchName, ...] = get_args(BranchName)


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable group of settings that rejects unknown fields."""


def parse_section[S: Section](values: Any, section: type[S]) -> S:
    """Validate a mapping as a `section`. An error names the invalid field."""
    try:
        return msgspec.convert(values, section)
    except msgspec.ValidationError as error:
        raise EllipseFitError(str(error).replace("`$.", "`")) from None


def merge_settings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into a copy of `base`, recursively."""
    merged = dict(base)
    for name, value in overrides.items():
        is_section = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = merge_settings(base[name], value) if is_section else value
    return merged


class NetworkShape(Section, frozen=True):
    """The widths and depths of the backbone."""

    stem: Channels = 32
    """Channels of the encoder at stride 4."""
    widths: tuple[Channels, Channels, Channels] = (48, 64, 96)
    """Channels at strides 8, 16 and 32."""
    blocks: tuple[Count, Count, Count] = (2, 2, 2)
    """Residual blocks at those strides."""
    fine: Annotated[int, Meta(ge=0, le=4096)] = 32
    """Channels of the stride-4 output. At 0 there is none, and each stride-8 position predicts four stride-4 cells."""


class Normalization(Section, frozen=True):
    """The tone curve from an image's intensities to the networks' 8-bit input."""

    quantile: Fraction = 0.9
    """The fraction of foreground pixels, on each side of the median, that is mapped linearly."""
    max_spread: Positive = 6.0
    """The half-length limit of the linear segment, in median distances of the foreground from the background."""
    tail: Positive = 0.75
    """The output range of the intensities beyond one end of the linear segment, relative to that segment's."""


class Search(Section, frozen=True):
    """How stage 1 covers an image. Lengths are in pixels of the searched pyramid level."""

    tile_size: Aligned = 1536
    tile_margin: Aligned = 320
    """The context around a tile: the radius of the backbone's receptive field."""
    max_semi_major: Positive = 150.0
    """Larger ellipses are left to the next coarser level."""
    min_semi_major: Pixels = 25.0
    """Smaller ellipses are left to the next finer level."""
    min_level_size: Pixels = 90.0
    """A level whose longer side is shorter is not searched."""
    level_step: Literal[1, 2] = 1
    """At 2, only every second level is searched."""


class Voting(Section, frozen=True):
    """How the cells' votes are merged into candidates. Tolerances are KL distances."""

    min_vote_score: Annotated[float, Meta(gt=0, lt=1)] = 0.07
    """The minimum score of a vote, regardless of the threshold."""
    rim_tolerance: Positive = 0.25
    """The clustering tolerance with rim votes."""
    center_tolerance: Positive = 0.5
    """The clustering tolerance without rim votes, where no ellipses are concentric."""
    rim_padding: Pixels = 0.0
    """Added in quadrature to the semi-axes of rim votes before comparison, since votes vary by about a pixel."""
    weight_power: Positive = 3.0
    """Votes are averaged with weights ``score ** weight_power``."""
    single_vote_size: Pixels = 10.0
    """A candidate with a larger major semi-axis and a single vote is discarded,"""
    single_vote_ratio: Fraction = 0.67
    """unless its score reaches this fraction of the threshold."""
    duplicate_tolerance: Pixels = 0.0
    """A candidate within this distance of another is not refined,"""
    duplicate_score_ratio: Fraction = 0.7
    """if its score is under this fraction of the other's."""


class HalfWidth(Section, frozen=True):
    """The half-width of a strip: ``max(radius_fraction * mean radius, min_pixels)``."""

    radius_fraction: Positive
    min_pixels: Positive


class StripConfig(Section, frozen=True):
    """The unrolled rims that the refiner reads, and which candidates get a further pass."""

    wide: HalfWidth = HalfWidth(0.3, 4.0)
    narrow: HalfWidth = HalfWidth(0.13, 3.0)
    cascade_ratio: Fraction = 0.62
    """The fraction of the threshold that a candidate needs for a further pass."""
    merge_tolerance: Positive = 0.1
    """The KL distance within which two results of the wide pass are merged."""
    convergence_tolerance: Positive = 0.04
    """The KL distance by which a pass must move a rim for another to follow."""
    max_step_semi_major: Pixels = 0.0
    """A smaller, confident candidate on a plain step goes to the edge model without a pass. At 0, none does."""
    min_rim_score: Fraction = 0.1
    """The refiner score below which `refine` reports no rim."""
    min_contrast: Pixels = 3.0
    """The normalized contrast across the rim, in gray levels, below which `refine` reports no rim."""
    correlated_error: tuple[Pixels, Pixels, Pixels, Pixels, Pixels] = (0.4, 0.4, 1.0, 1.0, 0.15)
    """The error in pixels that is common to a rim's edge points, and so absent from their residuals."""


class BranchConfig(Section, frozen=True):
    """The settings of one branch: a backbone, a head and a refiner, and the pipeline around them."""

    threshold: Fraction = 0.5
    """The default minimum score of a detection."""
    min_vote_ratio: Fraction = 0.35
    """The minimum score of a vote, as a fraction of `threshold`."""
    rim_votes: bool = True
    """Whether cells on a rim vote, in addition to those near a center."""
    refinement: Refinement = "edge"
    """The last step to run: none, the rim refiner, or the edge model after it."""
    third_pass: bool = True
    """Whether the refiner runs a third time on rims that have not converged."""
    refiner_weight: Fraction = 0.5
    """The refiner's exponent in the score, which is a weighted geometric mean of both stages' scores."""
    max_iou: Annotated[float, Meta(gt=0, le=1)] = 0.8
    """Of two detections of one class with a higher IoU, the weaker is suppressed."""
    max_nesting: Annotated[float, Meta(ge=0.5, le=1)] = 1.0
    """The same limit on the fraction of the smaller one's area inside the other. At 1, rims may nest."""
    max_nested_ratio: Positive = 4.5
    """An ellipse that is this many times as wide as one inside it is a container, and suppresses nothing."""
    concentric_edges: bool = False
    """Whether the edge model adds the steps that it finds close beside a rim."""
    edge_consistency: bool = False
    """Whether objects with similar radial profiles are measured on the same edge."""
    std_scale: Factors = (1.0, 1.0, 1.0, 1.0, 1.0)
    """Factors on the five standard errors from the networks."""
    edge_std_scale: Factors = (1.0, 1.0, 1.0, 1.0, 1.0)
    """Factors on the five standard errors from the edge model."""
    label_error: tuple[Pixels, Pixels, Pixels, Pixels, Pixels] = (0.0, 0.0, 0.0, 0.0, 0.0)
    """The standard deviations of the labels from the edge model's measurements, per square root of the mean radius."""
    architecture: str = "plain"
    """The backbone: ``"plain"`` or a timm model's name."""
    classes: Annotated[tuple[str, ...], Meta(min_length=1)] = ("",)
    scale: Annotated[float, Meta(gt=0, le=16)] = 1.0
    """The factor by which images are resized for the networks."""
    margin: Annotated[int, Meta(ge=0, le=1024)] = 0
    """The gray padding around the resized image, in pixels, which marks its border for the networks."""
    levels: Annotated[int, Meta(ge=1)] | None = None
    """The number of pyramid levels to search; None for all."""
    first_level: Count = 0
    """The finest level to search. At 1, stage 1 processes a quarter of the pixels and misses the smallest ellipses."""
    int8: bool = False
    """Whether a CPU runs the quantized graphs."""
    network: NetworkShape = NetworkShape()
    normalization: Normalization = Normalization()
    search: Search = Search()
    voting: Voting = Voting()
    strips: StripConfig = StripConfig()

    def with_changes(self, **changes: Any) -> BranchConfig:
        """Return a validated copy with `changes`. A dictionary changes only the fields of a section that it names."""
        return parse_section(merge_settings(msgspec.to_builtins(self), msgspec.to_builtins(changes)), BranchConfig)

    @property
    def name(self) -> BranchName:
        """The name of this branch in a model that has no other."""
        return "rims" if self.rim_votes else "objects"


class ModelConfig(Section, frozen=True):
    """A model's settings: one or two independent branches."""

    branches: Annotated[dict[BranchName, BranchConfig], Meta(min_length=1)]
    """``"rims"`` detects every rim, and ``"objects"`` one ellipse per object."""

    @property
    def default_branch(self) -> BranchName:
        """The branch that runs unless objects are requested."""
        return "rims" if "rims" in self.branches else "objects"

    def select_branch(self, objects: bool) -> tuple[BranchName, BranchConfig]:
        """Return the name and the settings of the branch that detects `objects`, or else rims."""
        name = "objects" if objects and "objects" in self.branches else self.default_branch
        config = self.branches[name]
        if objects and config.rim_votes:  # Each object keeps its best rim.
            config = msgspec.structs.replace(config, max_nesting=OBJECT_MAX_NESTING)
        return name, config

    def with_changes(self, **changes: Any) -> ModelConfig:
        """Return a validated copy with the same `changes` in every branch."""
        return ModelConfig({name: branch.with_changes(**changes) for name, branch in self.branches.items()})
