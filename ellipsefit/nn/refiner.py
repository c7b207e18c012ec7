"""Stage 2: read an unrolled rim, find its edge on each ray, and fit a conic to those points."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ellipsefit.backend.arrays import eliminate_gauss_jordan
from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import assemble_conic
from ellipsefit.geometry.strips import RAY_ANGLES, RAY_COUNT, STEP_COUNT, STEP_POSITIONS
from ellipsefit.nn.conic import ConicToGaussian

EDGE_CHANNELS = 16
RAY_CHANNELS = 64
SCORE_CHANNELS = 32
MIX_DILATIONS = (1, 3, 0, 1)  # The distance in rays to the neighbors that each layer reads; at 0, the whole rim.
RIDGE = 2e-3  # Regularizes the fit towards the candidate where little of the rim is visible.
FIT_ITERATIONS = 2
MAX_STRETCH = 0.85  # The norm of the fitted conic's traceless part; at 1 it would be a parabola.
MIN_LEVEL = 0.02  # The magnitude of the conic at its center, which keeps the ellipse real.
MIN_WEIGHT = 1e-4
CONTRAST_FLOOR = 4.0  # Gray levels. Bounds the amplification of a low-contrast strip.
STEP_SIZE = 2 / (STEP_COUNT - 1)  # In half-widths.
# Typical values, which center the logarithms that describe a strip: its half-width in pixels, the minor semi-axis
# and the rim's arc length per radian in half-widths, and its contrast in gray levels.
TYPICAL_HALF_WIDTH, TYPICAL_AXIS, TYPICAL_SPEED, TYPICAL_CONTRAST = 8, 2, 3, 25


class Refinement(NamedTuple):
    """N refined ellipses, in pixels along the axes of their candidates."""

    mean: Tensor
    """(N, 2)."""
    covariance: Tensor
    """(N, 2, 2)."""
    logit: Tensor
    """(N,) logit that the result is an ellipse in the image."""
    visibility_logits: Tensor
    """(N, RAY_COUNT) logits that the rim is visible on each ray."""
    offsets: Tensor
    """(N, RAY_COUNT) outward distance from the candidate to the edge."""
    edge_logits: Tensor
    """(N, RAY_COUNT, STEP_COUNT) logits of the edge's position on each ray."""


class ConicFit(NamedTuple):
    """N conics, in the frames where their candidates are the unit circle."""

    conic: Tensor
    """(N, 3, 3)."""
    residuals: Tensor
    """(N, RAY_COUNT) in steps of the strip."""
    log_change: Tensor
    """(N, 1) the logarithm of each one's distance from the unit circle."""


def fit_near_unit_circle(u: Tensor, v: Tensor, weight: Tensor, steps_per_unit: Tensor) -> ConicFit:
    """Fit ``(1 + p) u² + 2 q u v + (1 - p) v² + 2 lx u + 2 ly v + f = 1`` to (N, RAY_COUNT) weighted points.

    The fixed trace makes it linear in the five unknowns, which are all 0 for the unit circle. Outliers lose
    weight in each iteration, as under a Cauchy loss with a scale of one step.
    """
    uu, vv = u * u, v * v
    terms = torch.stack([uu - vv, 2 * u * v, 2 * u, 2 * v, torch.ones_like(u), 1 - uu - vv], -1)
    design, target = terms[..., :5], terms[..., 5]
    weight = weight * steps_per_unit**2
    weight = weight / weight.sum(1, keepdim=True)
    ridge = RIDGE * torch.eye(5, 6, device=u.device)
    robust_weight = weight
    for _ in range(FIT_ITERATIONS):
        solution = eliminate_gauss_jordan((design * robust_weight[..., None]).transpose(1, 2) @ terms + ridge)
        residuals = ((design @ solution)[..., 0] - target) * steps_per_unit / 2
        robust_weight = weight / (1 + residuals * residuals)

    p, q, lx, ly, f = solution[..., 0].unbind(1)
    shrink = (MAX_STRETCH / (p * p + q * q + 1e-12).sqrt()).clamp(max=1)
    quadric = Sym2(1 + p * shrink, q * shrink, 1 - p * shrink)
    constant = torch.minimum(f - 1, quadric.inverse().quadratic(lx, ly) - MIN_LEVEL)
    log_change = ((solution * solution).sum(1) + 1e-4).log() / 4
    return ConicFit(assemble_conic(quadric, lx, ly, constant), residuals, log_change)


class RimRefiner(nn.Module):
    """Moves candidate ellipses onto the image's edges, and scores them.

    It takes N unrolled rims (N, 69, 16, 3), their semi-axes and half-widths (N, 3) in pixels, and whether (N, 32) each
    ray lies in the image.

    Examples
    --------
    >>> ef.nn.RimRefiner()(torch.zeros(4, 69, 16, 3), torch.full((4, 3), 9.0), torch.ones(4, 32)).mean.shape
    torch.Size([4, 2])
    """

    cos: Tensor
    sin: Tensor
    positions: Tensor
    low_pass: Tensor

    def __init__(self) -> None:
        super().__init__()
        # An ellipse near the candidate differs from it by harmonics 0 to 2, so those summarize the whole rim.
        angle_differences = RAY_ANGLES[:, None] - RAY_ANGLES
        low_pass = (1 + 2 * np.cos(angle_differences) + 2 * np.cos(2 * angle_differences)) / RAY_COUNT
        constants = {
            "cos": np.cos(RAY_ANGLES),
            "sin": np.sin(RAY_ANGLES),
            "positions": STEP_POSITIONS,
            "low_pass": low_pass,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.edges = nn.Sequential(
            nn.Conv2d(3, EDGE_CHANNELS, 3, (2, 1), (0, 1)),
            nn.ReLU(inplace=True),
            nn.Conv2d(EDGE_CHANNELS, EDGE_CHANNELS, 3, 1, (0, 1)),
            nn.ReLU(inplace=True),
        )
        self.ray = nn.Linear(EDGE_CHANNELS * STEP_COUNT, RAY_CHANNELS)
        self.geometry = nn.Linear(6, RAY_CHANNELS)
        self.mix = nn.ModuleList(nn.Linear(3 * RAY_CHANNELS, RAY_CHANNELS) for _ in MIX_DILATIONS)
        self.out = nn.Linear(RAY_CHANNELS, STEP_COUNT + 2 + EDGE_CHANNELS)
        self.score_features = nn.Linear(RAY_CHANNELS + 4, SCORE_CHANNELS)
        self.score_head = nn.Sequential(
            nn.Linear(SCORE_CHANNELS + 2, SCORE_CHANNELS), nn.ReLU(), nn.Linear(SCORE_CHANNELS, 1)
        )
        self.to_gaussian = ConicToGaussian()

    def forward(self, pixels: Tensor, sizes: Tensor, inside: Tensor) -> Refinement:
        """Refine N candidates, given as the fields of `ellipsefit.geometry.strips.Strips`."""
        a, b, half_width = sizes[:, :, None].unbind(1)
        speed = ((b * self.cos) ** 2 + (a * self.sin) ** 2).sqrt()  # Pixels of rim per radian.
        edges, contrast = self._extract_edge_features(pixels)
        ratios = (
            half_width / TYPICAL_HALF_WIDTH,
            b / half_width / TYPICAL_AXIS,
            speed / half_width / TYPICAL_SPEED,
            a / b,
            contrast / TYPICAL_CONTRAST,
        )
        context = torch.stack([*(ratio.log().expand_as(inside) for ratio in ratios), inside], -1)
        rays = self._mix_rays((self.ray(edges.flatten(2)) + self.geometry(context)).relu())

        # Each ray attends over its steps for the edge, and predicts the rim's visibility and a confidence.
        prior, visibility_logits, confidence_logits, query = (
            self.out(rays).float().split([STEP_COUNT, 1, 1, EDGE_CHANNELS], -1)
        )
        with torch.autocast(pixels.device.type, enabled=False):
            edge_logits = prior + (edges.float() @ query[..., None]).squeeze(-1)
            edge_probabilities = edge_logits.softmax(-1)
            offsets = (edge_probabilities * self.positions).sum(-1) * half_width
            visibility = visibility_logits[..., 0].sigmoid()
            weight = visibility * confidence_logits[..., 0].sigmoid() * inside + MIN_WEIGHT
            # The edge points, in the frame where the candidate is the unit circle.
            u = self.cos * (1 + offsets * b / (a * speed))
            v = self.sin * (1 + offsets * a / (b * speed))
            fit = fit_near_unit_circle(u, v, weight, a * b / (speed * half_width * STEP_SIZE))
            mean, covariance = self.to_gaussian(fit.conic)

        fit_features = torch.stack([(1 + fit.residuals**2).log(), weight, visibility, edge_probabilities.amax(-1)], -1)
        pooled_features = self.score_features(torch.cat([rays, fit_features.detach()], -1)).relu().mean(1)
        logit = self.score_head(torch.cat([pooled_features, fit.log_change.detach(), ratios[0].log()], -1))[
            :, 0
        ].float()
        axes = sizes[:, :2]
        covariance = covariance * axes[:, :, None] * axes[:, None]
        return Refinement(mean * axes, covariance, logit, visibility_logits[..., 0], offsets, edge_logits)

    def _extract_edge_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Compute features (N, RAY_COUNT, STEP_COUNT, EDGE_CHANNELS) at unit contrast, and the contrast (N, 1)."""
        strips = pixels.permute(0, 3, 1, 2).float()
        strips = strips - strips.mean((2, 3), keepdim=True)
        contrast = (strips * strips).mean((1, 2, 3), keepdim=True).sqrt() + CONTRAST_FLOOR
        return self.edges(strips / contrast).permute(0, 2, 3, 1), contrast.flatten(1)

    def _mix_rays(self, rays: Tensor) -> Tensor:
        """Mix the features (N, RAY_COUNT, RAY_CHANNELS) of each ray with those of the others."""
        for layer, dilation in zip(self.mix, MIX_DILATIONS, strict=True):
            if dilation:
                neighbors = [rays.roll(dilation, 1), rays.roll(-dilation, 1)]
            else:
                neighbors = [self.low_pass @ rays, rays.mean(1, keepdim=True).expand_as(rays)]
            rays = rays + layer(torch.cat([rays, *neighbors], -1)).relu()
        return rays
