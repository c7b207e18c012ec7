"""Feature maps at strides 4 to 32."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ellipsefit.config import NetworkShape
from ellipsefit.errors import EllipseFitError


def make_conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Build convolution, batch norm and ReLU.

    Dense convolutions run ten times faster per FLOP on a CPU than depthwise ones.
    """
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    """Two convolutions around a shortcut. A new block is the identity, so it can be added to a trained network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        last: Any = make_conv_block(width, width)[:2]
        nn.init.zeros_(last[1].weight)
        self.branch = nn.Sequential(make_conv_block(width, width), last)

    def forward(self, features: Tensor) -> Tensor:
        """Transform (B, C, H, W) features, keeping their shape."""
        return (features + self.branch(features)).relu_()


class PlainEncoder(nn.Module):
    """The default encoder: a small residual network."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.stem = make_conv_block(3, shape.stem, 6, 4)
        self.stages = nn.ModuleList(
            nn.Sequential(make_conv_block(inputs, width, 3, 2), *(Residual(width) for _ in range(blocks)))
            for inputs, width, blocks in zip((shape.stem, *shape.widths), shape.widths, shape.blocks, strict=False)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute maps at strides 4, 8, 16 and 32, of (B, 3, H, W) images."""
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps


class TimmEncoder(nn.Module):
    """A timm network, with its maps narrowed to the shape's widths."""

    def __init__(self, name: str, shape: NetworkShape, pretrained: bool) -> None:
        super().__init__()
        try:
            import timm
        except ImportError:
            raise EllipseFitError(f"the backbone {name!r} needs timm: pip install timm") from None
        if not timm.is_model(name):
            raise EllipseFitError(f"timm has no model {name!r}")
        if shape.fine:
            raise EllipseFitError(f"the backbone {name!r} has no stride-4 map: network.fine must be 0")
        self.network = timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=(-3, -2, -1))
        info: Any = self.network.feature_info
        if info.reduction() != [8, 16, 32]:
            raise EllipseFitError(f"the backbone {name!r} has strides {info.reduction()}; 8, 16 and 32 are needed")
        self.narrow = nn.ModuleList(
            make_conv_block(*pair, 1) for pair in zip(info.channels(), shape.widths, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute maps at strides 8, 16 and 32, of (B, 3, H, W) images."""
        return [narrow(features) for narrow, features in zip(self.narrow, self.network(images), strict=True)]


class Backbone(nn.Module):
    """An encoder, and a top-down path that gives the finer maps the context of the coarser.

    Parameters
    ----------
    name : ``"plain"``, or a timm model such as ``"resnet18.a1_in1k"``.
    pretrained : download a timm model's ImageNet weights.
    shape : the widths and depths; by default with no stride-4 map.

    Examples
    --------
    >>> [tuple(features.shape) for features in ef.nn.Backbone()(torch.zeros(1, 3, 64, 64))]
    [(1, 48, 8, 8), (1, 64, 4, 4), (1, 96, 2, 2)]
    """

    def __init__(self, name: str = "plain", pretrained: bool = False, shape: NetworkShape | None = None) -> None:
        super().__init__()
        shape = shape or NetworkShape(fine=0)
        widths = shape.widths
        self.encoder = PlainEncoder(shape) if name == "plain" else TimmEncoder(name, shape, pretrained)
        self.lateral = nn.ModuleList(make_conv_block(widths[k + 1], widths[k], 1)[:2] for k in range(2))
        self.merge = nn.ModuleList(make_conv_block(width, width) for width in widths[:2])
        self.fine_lateral = make_conv_block(widths[0], shape.stem, 1)[:2] if shape.fine else None
        self.fine_merge = make_conv_block(shape.stem, shape.fine) if shape.fine else None

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute maps at strides 8, 16 and 32, after any at stride 4, of (B, 3, H, W) images. 32 divides H and W."""
        encoded: list[Tensor] = self.encoder(images)
        maps = encoded[-3:]
        for k in (1, 0):
            maps[k] = self.merge[k](maps[k] + _upsample_features(self.lateral[k](maps[k + 1])))
        if self.fine_merge and self.fine_lateral:
            maps.insert(0, self.fine_merge(encoded[0] + _upsample_features(self.fine_lateral(maps[0]))))
        return maps


def _upsample_features(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)
