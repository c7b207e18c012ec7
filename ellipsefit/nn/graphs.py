"""One branch's two stages, as functions from tensors to tensors, which torch runs and ONNX exports."""

from torch import Tensor, nn

from ellipsefit.nn.network import EllipseNet, to_backbone_input

# Centers are rounded to this many positions per pixel. They are then exact in float32, so a tile gives the same votes
# as the whole image. Otherwise the last bit could decide a marginal rim.
CENTER_RESOLUTION = 1024


class VoteGraph(nn.Module):
    """Stage 1, with only the cells that score above a threshold decoded."""

    def __init__(self, network: EllipseNet) -> None:
        super().__init__()
        self.backbone, self.head = network.backbone, network.head

    def forward(self, images: Tensor, threshold: Tensor) -> tuple[Tensor, ...]:
        """Compute the image indices, means, covariances, variances, scores, classes and anchors of a batch's votes."""
        maps, min_logit = self.backbone(to_backbone_input(images)), (threshold / (1 - threshold)).log()
        voters = self.head.select_voters(maps, images.shape[1:3], min_logit)
        image_index, logits, _, anchors = voters
        at_origin = voters._replace(anchors=anchors * anchors.new_tensor([0, 0, 1]))
        offset, covariance, variances = self.head.decode_voters(at_origin)
        mean = anchors[:, :2] + (offset * CENTER_RESOLUTION).round() / CENTER_RESOLUTION
        return image_index, mean, covariance, variances, logits.amax(1).sigmoid(), logits.argmax(1), anchors


class RimGraph(nn.Module):
    """Stage 2, with probabilities in place of logits."""

    def __init__(self, network: EllipseNet) -> None:
        super().__init__()
        self.refiner = network.refiner

    def forward(self, pixels: Tensor, sizes: Tensor, inside: Tensor) -> tuple[Tensor, ...]:
        """Compute means, covariances and scores, and for each ray the rim's visibility and its offset."""
        result = self.refiner(pixels, sizes, inside)
        visibility = result.visibility_logits.sigmoid() * inside
        return result.mean, result.covariance, result.logit.sigmoid(), visibility, result.offsets
