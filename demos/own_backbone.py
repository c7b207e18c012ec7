"""Make a dense detector of a torchvision backbone and a ConicHead, and train it on a data set directory."""

import tempfile
from itertools import chain, islice, repeat
from pathlib import Path

import cv2
import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.models import resnet18
from torchvision.ops import sigmoid_focal_loss
from torchvision.transforms import v2

import ellipsefit as ef
from ellipsefit.data import EllipseDataset, collate
from ellipsefit.losses import symmetric_kl_loss
from ellipsefit.nn import ConicHead, assign_cells, cell_anchors, decode_cells, encode_cells

STEPS, STRIDE, MIN_SCORE = 150, 8, 0.35


def write_examples(directory: Path, count: int, rng: np.random.Generator) -> None:
    """Write a data set of noisy images with a few bright ellipses each."""
    directory.mkdir()
    labels = {}
    for name in (f"{index}.png" for index in range(count)):
        labels[name] = ef.Ellipses.from_params(rng.uniform([8, 8, 8, 5, 0], [88, 88, 16, 9, 3], (6, 5))).suppress(0.01)
        image = np.full((96, 96), 70, np.uint8)
        for box in labels[name].to_opencv():
            cv2.ellipse(image, box, rng.uniform(120, 200), cv2.FILLED, cv2.LINE_AA)
        cv2.imwrite(str(directory / name), (image + rng.normal(0, 15, image.shape)).clip(0, 255).astype(np.uint8))
    ef.write_labels(directory / "labels.csv", labels)


class DenseDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        resnet = resnet18()
        self.backbone = nn.Sequential(
            resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, resnet.layer1, resnet.layer2
        )
        self.score, self.conic = nn.Conv2d(128, 1, 1), ConicHead(128)
        nn.init.constant_(self.score.bias, -3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Predict logits (B, cells), conics (B, cells, 3, 3), and the cells' anchors."""
        features = self.backbone(images / 64 - 2)
        anchors = cell_anchors(*features.shape[2:], STRIDE)
        return self.score(features).flatten(1), self.conic(features).flatten(1, 2), anchors


def compute_loss(model: DenseDetector, images: Tensor, labels: list[ef.Ellipses]) -> Tensor:
    logits, conics, anchors = model(images)
    image, cell, params, _ = assign_cells(labels, images.shape[2:], [STRIDE])
    targets = torch.zeros_like(logits)
    targets[image, cell] = 1
    scores = sigmoid_focal_loss(logits, targets, alpha=-1, reduction="sum") / max(len(cell), 1)
    shapes = symmetric_kl_loss(
        conics[image, cell], encode_cells(params, anchors[cell]), shape_only=False, reduction="none"
    )
    return scores + shapes.log1p().mean()


@torch.no_grad()
def compute_f(model: DenseDetector, dataset: EllipseDataset) -> float:
    images, labels = collate(list(dataset))
    logits, conics, anchors = model.eval()(images)
    detections = [
        ef.Ellipses.from_params(*row) for row in zip(decode_cells(conics, anchors), logits.sigmoid(), strict=True)
    ]
    detections = [ellipses[ellipses.scores > MIN_SCORE].suppress(0.3) for ellipses in detections]
    return ef.evaluate(dict(enumerate(detections)), dict(enumerate(labels)), iou=0.5).f


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as directory:
    for seed, (part, count) in enumerate((("train", 200), ("val", 30))):
        write_examples(Path(directory, part), count, np.random.default_rng(seed))
    augment = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomResizedCrop(64, (0.3, 0.7))])
    loader = DataLoader(EllipseDataset(directory, "train", augment), 8, shuffle=True, collate_fn=collate)
    model, held_out = DenseDetector(), EllipseDataset(directory, "val")
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=STEPS)
    before = compute_f(model, held_out)
    for images, labels in track(islice(chain.from_iterable(repeat(loader)), STEPS), "Training", STEPS):
        optimizer.zero_grad()
        compute_loss(model.train(), images, labels).backward()
        optimizer.step()
        schedule.step()
    after = compute_f(model, held_out)
print(f"F on new images: {before:.2f} before, and {after:.2f} after {STEPS} steps")
assert after > before + 0.4, "the detector did not learn"
