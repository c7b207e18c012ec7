"""The networks of one branch of a model."""

from torch import Tensor, nn

from ellipsefit.config import BranchConfig
from ellipsefit.nn.backbone import Backbone
from ellipsefit.nn.refiner import RimRefiner
from ellipsefit.nn.votes import VoteHead

GRAY_OFFSET, GRAY_SCALE = 128, 64  # The backbone's input is (intensity - GRAY_OFFSET) / GRAY_SCALE.


def to_backbone_input(images: Tensor) -> Tensor:
    """Convert (B, H, W, 3) intensities from 0 to 255 to the backbone's (B, 3, H, W) float input."""
    return (images.permute(0, 3, 1, 2).float() - GRAY_OFFSET).mul_(1 / GRAY_SCALE)


class EllipseNet(nn.Module):
    """One branch of a model: a `Backbone`, a `VoteHead` and a `RimRefiner`.

    Parameters
    ----------
    config : the branch's settings.
    pretrained : download a timm backbone's ImageNet weights.

    Examples
    --------
    >>> [features.shape[-1] for features in ef.nn.EllipseNet()(torch.zeros(1, 64, 64, 3))]
    [16, 8, 4, 2]
    """

    def __init__(self, config: BranchConfig | None = None, pretrained: bool = False) -> None:
        super().__init__()
        config = config or BranchConfig()
        self.backbone = Backbone(config.architecture, pretrained, config.network)
        self.head = VoteHead(len(config.classes), config.network)
        self.refiner = RimRefiner()

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the feature maps of (B, H, W, 3) RGB images from 0 to 255, whose sides are multiples of 32."""
        return self.backbone(to_backbone_input(images))
