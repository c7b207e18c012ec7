"""The losses of stage 2, which learns to refine and score stage 1's proposals and jittered labels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ellipsefit.backend.arrays import Array
from ellipsefit.backend.indexing import concatenate_rows, find_pairs_within, make_constant, min_by_group, take_rows
from ellipsefit.config import BranchConfig, HalfWidth
from ellipsefit.data.sample import interpolate_visibility
from ellipsefit.detection.votes import Candidates, merge_votes
from ellipsefit.geometry.conversions import canonical_params, gaussian_to_params, params_to_gaussian
from ellipsefit.geometry.divergence import compute_kl_distance
from ellipsefit.geometry.measures import (
    compute_mean_radius,
    compute_rim_normals,
    compute_rim_points,
    from_unit_frame,
    rotate_vector,
    to_unit_frame,
)
from ellipsefit.geometry.strips import (
    RAY_ANGLES,
    RAY_COUNT,
    STEP_COUNT,
    candidate_to_image_frame,
    compute_half_widths,
    sample_strips,
)
from ellipsefit.imaging.resampling import build_pyramid
from ellipsefit.nn.network import EllipseNet
from ellipsefit.nn.votes import Cells, VoteHead
from ellipsefit.training.batches import Batch
from ellipsefit.training.vote_objective import compute_gaussian_distance

VOTE_COUNT = 160  # Per image.
PROPOSAL_COUNT, JITTERED_COUNT, NARROW_COUNT = 9, 2, 5  # Strips per image.
MAX_IMAGE_COUNT = 64  # Per batch. Strips are selected on the host, so more would keep a GPU waiting.
CAPTURE_DISTANCE = 0.8  # The KL distance within which a candidate is trained to move onto a label.
SMALL_RADIUS = 5.0  # Pixels of mean radius, under which the score tolerates a fraction of a pixel.
HALF_SCORE_DISTANCE, ROUGH_HALF_SCORE_DISTANCE = 0.2, 0.45  # The KL distance at which the target score is 0.5.
MAX_DISTANCE = 10.0  # The KL distance of an ellipse with no label nearby.
IMAGE_PITCH = 256  # Pixels between the images of a batch, when they are laid in a row.


class Targets(NamedTuple):
    """The N labels of a batch, as a flat table. The fields after `image` are as in `Batch`."""

    image: np.ndarray
    params: np.ndarray
    salience: np.ndarray
    visible: np.ndarray
    loose: np.ndarray
    rough: np.ndarray

    @classmethod
    def from_batch(cls, batch: Batch) -> Targets:
        """Copy the labels of `batch` to the host, without the padding."""
        image, label = batch.salience.nonzero(as_tuple=True)
        per_label = (column[image, label] for column in (batch.params.double(), batch.salience, batch.visible))
        return cls(*(column.cpu().numpy() for column in (image, *per_label, batch.loose[image], batch.rough[image])))


NO_LABEL = Targets(*(np.array([value]) for value in (-1, [0.0, 0, 1, 1, 0], 0.0, [False] * RAY_COUNT, False, False)))


def _jitter_params(params: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
    """Perturb (N, 5) ellipses by about `std` of their size."""
    noise = rng.normal(0, std, params.shape) * rng.uniform(0.2, 1.5, (len(params), 1))
    x, y = from_unit_frame(params, noise[:, :1], noise[:, 1:2])
    theta = params[:, 4] + noise[:, 4] * params[:, 3] / (params[:, 2] - 0.8 * params[:, 3])
    return canonical_params(np.column_stack([x, y, params[:, 2:4] * np.exp(noise[:, 2:4]), theta]))


def _sample_per_image(image: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample the indices of up to `count` rows of each image, without replacement, in proportion to `weights`."""
    order = np.lexsort((rng.exponential(size=len(weights)) / (weights + 1e-9), image))
    rank = np.arange(len(order)) - image[order].searchsorted(image[order])
    return order[rank < count]


def _offset_by_image(params: Array, image: Array) -> Array:
    """Shift (N, 5) ellipses in x by their image index, so that a neighbor search stays mostly within one image."""
    return params + image[:, None] * make_constant([IMAGE_PITCH, 0, 0, 0, 0], params)


@torch.no_grad()
def _propose_candidates(head: VoteHead, cells: Cells, config: BranchConfig) -> Candidates:
    """Merge the best votes of each image on their device, and return the candidates as NumPy arrays."""
    logits, cell = cells.logits[:MAX_IMAGE_COUNT].amax(2).topk(min(VOTE_COUNT, cells.logits.shape[1]))
    image = torch.arange(len(cell), device=cell.device).repeat_interleave(cell.shape[1])
    mean, covariance, variances = head.decode(cells, image, cell.flatten())
    params = _offset_by_image(gaussian_to_params(mean, covariance), image)
    votes = Candidates(image, image * 0, params, logits.flatten().sigmoid(), variances)
    merged, _ = merge_votes(_to_numpy(votes) if image.is_cpu else votes, config)
    merged = merged._replace(params=_offset_by_image(merged.params, -merged.image_index))
    return merged if image.is_cpu else _to_numpy(merged)


def _to_numpy(candidates: Candidates) -> Candidates:
    return Candidates(*(column.cpu().numpy() for column in candidates))


def _find_nearest_labels(targets: Targets, image: np.ndarray, params: np.ndarray) -> tuple[Targets, np.ndarray]:
    """Find the nearest label in the image of each of (N, 5) ellipses, or `NO_LABEL`, and the KL distance to it."""
    queries, labels = _offset_by_image(params, image), _offset_by_image(targets.params, targets.image)
    i, j = find_pairs_within(queries[:, :2], queries[:, 2], labels[:, :2])
    pair_distance = np.where(image[i] == targets.image[j], compute_kl_distance(params[i], targets.params[j]), np.inf)
    distance = min_by_group(i, pair_distance, np.full(len(params), MAX_DISTANCE))
    is_nearest, nearest = pair_distance == distance[i], np.full(len(params), len(targets.params))
    nearest[i[is_nearest]] = j[is_nearest]
    return take_rows(concatenate_rows([targets, NO_LABEL]), nearest), distance


def _compute_edge_offsets(candidates: np.ndarray, labels: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Compute the distance (N, RAY_COUNT) along each candidate's normals to its label's visible rim, or infinity."""
    (x, y), (nx, ny) = compute_rim_points(candidates, RAY_ANGLES), compute_rim_normals(candidates, RAY_ANGLES)
    start = np.stack(to_unit_frame(labels, x, y))
    step = np.stack(to_unit_frame(labels, x + nx, y + ny)) - start
    square, linear = (step * step).sum(0), (start * step).sum(0)
    discriminant = linear**2 - square * ((start * start).sum(0) - 1)
    offset = (np.sqrt(discriminant.clip(0)) - linear) / square
    is_visible = interpolate_visibility(labels, visible, x + offset * nx, y + offset * ny)
    return np.where((discriminant > 0) & is_visible, offset, np.inf)


class RefinerObjective:
    """The losses of one branch's refiner on one batch."""

    def __init__(
        self, network: EllipseNet, config: BranchConfig, batch: Batch, loss: str, rng: np.random.Generator
    ) -> None:
        self.network, self.config, self.loss, self.rng = network, config, loss, rng
        batch = Batch(*(column[:MAX_IMAGE_COUNT] for column in batch))
        self.device, self.targets = batch.images.device, Targets.from_batch(batch)
        self.image_weights = batch.weights.cpu().numpy()
        # On a CPU, strips are sampled faster from NumPy arrays.
        self.levels = build_pyramid(batch.images.numpy() if batch.images.is_cpu else batch.images.float())

    def compute_losses(self, cells: Cells) -> dict[str, Tensor]:
        """Average the losses of a wide pass over sampled candidates, and of a narrow pass over the better results."""
        targets, rng = self.targets, self.rng
        proposals = _propose_candidates(self.network.head, cells, self.config)
        proposals = take_rows(proposals, self.image_weights[proposals.image_index] > 0)
        if not len(proposals.image_index):
            return {}
        proposals = take_rows(
            proposals, _sample_per_image(proposals.image_index, proposals.scores**2, PROPOSAL_COUNT, rng)
        )
        label_weights = targets.salience * targets.params[:, 2]
        labels = take_rows(targets, _sample_per_image(targets.image, label_weights, JITTERED_COUNT, rng))
        image = np.concatenate([proposals.image_index, labels.image])
        candidates = np.vstack([proposals.params, _jitter_params(labels.params, 0.1, rng)])
        wide, refined, scores = self._run_pass(image, candidates, self.config.strips.wide)
        indices = _sample_per_image(image, scores + 0.02, NARROW_COUNT, rng)
        candidates = _jitter_params(refined[indices], 0.015, rng)
        narrow, _, _ = self._run_pass(image[indices], candidates, self.config.strips.narrow)
        return {name: (wide[name] + narrow[name]) / 2 for name in wide}

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def _run_pass(
        self, image: np.ndarray, candidates: np.ndarray, width: HalfWidth
    ) -> tuple[dict[str, Tensor], np.ndarray, np.ndarray]:
        """Refine (N, 5) candidates once. Return the losses, the refined ellipses and their scores."""
        to_tensor = self._to_tensor
        half_widths = compute_half_widths(width, candidates) * np.exp(self.rng.normal(0, 0.12, len(candidates)))
        arguments: list[Array] = [image, candidates, half_widths]
        if isinstance(self.levels[0], Tensor):
            arguments = [torch.as_tensor(values, device=self.device) for values in arguments]
        with torch.autocast(self.device.type, enabled=False):
            pixels, sizes, in_image = map(to_tensor, sample_strips(self.levels, *arguments))
        result = self.network.refiner(pixels, sizes, in_image)
        refined = candidate_to_image_frame(candidates, *(x.detach().cpu().double().numpy() for x in result[:2]))

        nearest, distance = _find_nearest_labels(self.targets, image, candidates)
        is_captured = distance < CAPTURE_DISTANCE
        labels = np.where(is_captured[:, None], nearest.params, candidates)
        position = _compute_edge_offsets(candidates, labels, nearest.visible) / half_widths[:, None]
        has_edge = (abs(position) < 1) & is_captured[:, None] & (in_image > 0).cpu().numpy()
        weight = to_tensor(is_captured * ~nearest.loose * np.sqrt(nearest.salience) * (has_edge.mean(1) > 0.2))
        weight = weight / weight.sum().clamp(min=1)

        center = rotate_vector(labels[:, 0] - candidates[:, 0], labels[:, 1] - candidates[:, 1], -candidates[:, 4])
        local_labels = to_tensor(np.column_stack([*center, labels[:, 2:4], labels[:, 4] - candidates[:, 4]]))
        error = compute_gaussian_distance((result.mean, result.covariance), params_to_gaussian(local_labels), self.loss)

        true_step = to_tensor((np.where(has_edge, position, np.inf) + 1) * (STEP_COUNT - 1) / 2)
        two_hot = (1 - abs(true_step[..., None] - torch.arange(STEP_COUNT, device=self.device))).clamp(min=0)
        edge_loss = -(result.edge_logits.log_softmax(-1) * two_hot).sum(-1).mean(1)
        visibility_loss = functional.binary_cross_entropy_with_logits(
            result.visibility_logits, to_tensor(has_edge), reduction="none"
        ).mean(1)

        matched, distance = _find_nearest_labels(self.targets, image, refined)
        tolerance = np.where(matched.rough, ROUGH_HALF_SCORE_DISTANCE, HALF_SCORE_DISTANCE)
        tolerance *= np.maximum(SMALL_RADIUS / compute_mean_radius(matched.params), 1) ** 0.7
        target_score = to_tensor(matched.salience / (1 + (distance / tolerance) ** 4))

        losses = {
            "rim_shape": (weight * (error + 0.03).log()).sum(),
            "rim_edge": (weight * (edge_loss + visibility_loss)).sum()
            + 0.1 * (visibility_loss * to_tensor(~nearest.loose)).mean(),
            "rim_score": 4 * functional.binary_cross_entropy_with_logits(result.logit, target_score),
        }
        return losses, refined, result.logit.detach().sigmoid().cpu().numpy()
