"""The losses of stage 1, and the distance that trains both stages."""

import torch
from torch import Tensor
from torch.nn import functional

from ellipsefit.geometry.algebra import Sym2
from ellipsefit.geometry.conversions import gaussian_to_params, params_to_gaussian
from ellipsefit.geometry.divergence import CENTER_WEIGHT
from ellipsefit.geometry.measures import compute_mean_radius
from ellipsefit.losses import beta_nll_loss, gaussian_symmetric_kl_loss, gaussian_wasserstein_bound_loss
from ellipsefit.nn.votes import Cells, VoteHead
from ellipsefit.training.batches import Batch

Gaussians = tuple[Tensor, Tensor]

# The refiner corrects a pixel or two, so the score's target compares ellipses whose semi-axes are padded in quadrature.
PADDING_FRACTION, MIN_PADDING = 0.5, 3.0  # Of the mean radius, and in pixels.
SHAPE_WEIGHT, SCORE_WEIGHT, VARIANCE_WEIGHT = 2.0, 2.5, 0.1
LOOSE_WEIGHT = 0.3  # The relative weight of a loose label's shape.
# The decay rate of a cell's target score with its distance from the label. A rim is correct at an IoU of about 0.8,
# and the outline of a rough object at about 0.6.
SCORE_DECAY, ROUGH_SCORE_DECAY = 1.8, 1.0


def compute_gaussian_distance(predicted: Gaussians, target: Gaussians, loss: str) -> Tensor:
    """Compute the square root (N,) of a shape-only term plus a center term.

    `loss` is ``"kl"`` or ``"wasserstein"``. For near-circles, both equal `compute_kl_distance`.
    """
    (mean, covariance), (true_mean, true_covariance) = predicted, target
    if loss == "kl":
        factor = CENTER_WEIGHT**0.5
        squared = gaussian_symmetric_kl_loss(
            mean * factor, true_mean * factor, covariance, true_covariance, reduction="none"
        )
    else:
        bound = gaussian_wasserstein_bound_loss(mean, true_mean, covariance, true_covariance, reduction="none")
        squared = 2 * bound / Sym2.from_matrix(true_covariance).det().sqrt()
    return (squared + 1e-5).sqrt()


def compute_vote_losses(head: VoteHead, cells: Cells, batch: Batch, loss: str) -> dict[str, Tensor]:
    """Compute the losses on the assigned cells' ellipses and variances, and on all cells' scores.

    The target of an assigned cell's score is its label's salience times ``exp(-decay * distance)``.
    """
    image, cell = (batch.cell_labels >= 0).nonzero(as_tuple=True)
    label = image * batch.params.shape[1] + batch.cell_labels[image, cell]
    params, salience, class_index = (x.flatten(0, 1)[label] for x in (batch.params, batch.salience, batch.classes))
    importance = salience * batch.weights[image]
    # Dividing by the root of a label's cell count keeps large ellipses from dominating.
    cell_counts = batch.salience.new_zeros(batch.salience.numel()).index_add_(0, label, torch.ones_like(salience))
    weight = importance * cell_counts[label].rsqrt() * torch.where(batch.loose[image], LOOSE_WEIGHT, 1)
    weight = weight / weight.sum().clamp(min=1)

    mean, covariance, variance = head.decode(cells, image, cell)
    true_mean, true_covariance = params_to_gaussian(params)
    distance = compute_gaussian_distance((mean, covariance), (true_mean, true_covariance), loss)

    padding = (PADDING_FRACTION * compute_mean_radius(params)).clamp(min=MIN_PADDING)
    padding = padding.square()[:, None].expand(-1, 2).diag_embed()
    padded_distance = compute_gaussian_distance(
        (mean.detach(), covariance.detach() + padding), (true_mean, true_covariance + padding), loss
    )
    decay = torch.where(batch.rough[image], ROUGH_SCORE_DECAY, SCORE_DECAY)
    quality = torch.zeros_like(cells.logits)
    quality[image, cell, class_index] = salience * (-decay * padded_distance).exp()
    # The quality focal loss of Li et al., 2020.
    focal = functional.binary_cross_entropy_with_logits(cells.logits, quality, reduction="none")
    focal = (focal * (cells.logits.sigmoid() - quality) ** 2).sum((1, 2)) * batch.weights
    # The focal loss vanishes as scores approach their targets, which leaves little gradient towards the right class.
    class_loss = functional.cross_entropy(cells.logits[image, cell], class_index, reduction="none")

    error = gaussian_to_params(mean.detach(), covariance.detach()) - params
    error[:, 4] = (2 * error[:, 4]).sin() / 2 * (params[:, 2] - params[:, 3])
    stride = cells.anchors[cell, 2:]
    likelihood = beta_nll_loss(error / stride, torch.zeros_like(error), variance / stride**2, reduction="none")
    return {
        "shape": SHAPE_WEIGHT * (weight * distance.log1p()).sum(),
        "score": SCORE_WEIGHT * focal.sum() / importance.sum().clamp(min=8) + (weight * class_loss).sum(),
        "variance": VARIANCE_WEIGHT * (weight * likelihood).sum(),
    }
