"""From features to conics, and from conics to Gaussians."""

import math

import torch
from torch import Tensor, nn

from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import conic_to_gaussian, make_centered_conic
from ellipsefit.losses.precision import to_full_precision

# Soft bounds under which a conic is still a real ellipse after rounding to float32.
MAX_LOG_SIZE = 6.0
MAX_LOG_ASPECT = math.log(60.0)
MAX_OFFSET = 20.0  # From the cell to the center, in radii of the ellipse.


class ConicHead(nn.Module):
    """Predicts one ellipse per cell of a feature map, as a conic matrix.

    The head regresses a center offset and the matrix logarithm of the shape, so every output is a real
    ellipse and there is no angle to wrap. A conic is in its cell's own frame: the origin is the cell's
    center and the unit is the cell's width.

    Parameters
    ----------
    in_channels : channels of the feature map.
    radius : radius of the circles that an untrained head predicts, in cells.

    Examples
    --------
    >>> ef.nn.ConicHead(16)(torch.zeros(2, 16, 4, 6)).shape
    torch.Size([2, 4, 6, 3, 3])
    """

    def __init__(self, in_channels: int, radius: float = 1.0) -> None:
        super().__init__()
        self.radius = radius
        self.linear = nn.Linear(in_channels, 5)
        nn.init.normal_(self.linear.weight, std=0.1 / math.sqrt(in_channels))
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Predict conics (B, H, W, 3, 3) of a (B, C, H, W) feature map, or (B, 3, 3) of (B, C) vectors."""
        raw = self.linear(features if features.dim() == 2 else features.permute(0, 2, 3, 1))
        x, y, size, p, q = to_full_precision(raw).unbind(-1)
        stretch = (p * p + q * q + 1e-12).sqrt()
        aspect = (MAX_LOG_ASPECT * (stretch / MAX_LOG_ASPECT).tanh()).exp()
        cosh, sinh = (aspect + 1 / aspect) / 2, (aspect - 1 / aspect) / 2
        # Near a circle the difference of exponentials cancels, and sinh(r) / r is 1.
        slope = torch.where(stretch > 1e-2, sinh / stretch, 1.0)
        radius = self.radius * (MAX_LOG_SIZE * (size / MAX_LOG_SIZE).tanh()).exp()
        quadric = Sym2(cosh - slope * p, -slope * q, cosh + slope * p).scale(1 / (radius * radius))
        x, y = x * self.radius, y * self.radius
        offset_scale = (1 + quadric.quadratic(x, y) / MAX_OFFSET**2).rsqrt()
        return make_centered_conic(quadric, x * offset_scale, y * offset_scale)


class ConicToGaussian(nn.Module):
    """Turns conics of any scale or sign into the Gaussians whose unit Mahalanobis contour they are.

    Examples
    --------
    >>> ef.nn.ConicToGaussian()(torch.diag(torch.tensor([1.0, 4, -4])))[1].diagonal()
    tensor([4.0000, 1.0000])
    """

    def forward(self, conics: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the means (..., 2) and covariances (..., 2, 2) of (..., 3, 3) conics, in float32 or wider."""
        return conic_to_gaussian(to_full_precision(conics))
