import numpy as np
import pytest
import torch
from helpers import assert_same_ellipses, make_dataset, render_coverage, run_python, sample_params
from skimage.measure import centroid, inertia_tensor
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import ellipsefit as ef
from ellipsefit import losses
from ellipsefit.data import EllipseDataset, collate

PARAMS = [70.3, 52.6, 16, 9, 0.6]
BILINEAR = {"interpolation": v2.InterpolationMode.BILINEAR}
TRANSFORMS = [
    v2.RandomHorizontalFlip(1),
    v2.RandomVerticalFlip(1),
    v2.Resize((200, 131)),
    v2.Resize(77),
    v2.RandomCrop((91, 121)),
    v2.CenterCrop((81, 201)),
    v2.Pad((3, 8, 1, 2)),
    v2.RandomCrop(115, padding=(4, 6), padding_mode="edge"),
    v2.RandomZoomOut(p=1),
    v2.RandomResizedCrop(150, (0.8, 1)),
    v2.RandomRotation(180, **BILINEAR),
    v2.RandomRotation(180, expand=True, **BILINEAR),
    v2.RandomRotation(20, center=(30, 40), **BILINEAR),
    v2.RandomAffine(90, (0.1, 0.1), (0.8, 1.3), (-20, 20, -10, 10), **BILINEAR),
    v2.RandomPerspective(0.4, p=1),
    v2.Compose([v2.Resize((90, 200)), v2.ToDtype(torch.float64), v2.RandomHorizontalFlip(1), v2.Pad(5)]),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
@pytest.mark.parametrize("seed", range(2))
def test_ellipses_move_with_their_image(transform, seed):
    torch.manual_seed(seed)
    image = tv_tensors.Image(render_coverage(PARAMS, (110, 150)).astype(np.float32))
    ellipses = ef.Ellipses.from_params(PARAMS, classes=["cell"]).with_image_size(150, 110)
    image, target = transform(image, {"ellipses": ellipses})
    moved, plane = target["ellipses"], image[0].double().numpy()
    assert moved.params[0, :2] == pytest.approx(centroid(plane)[::-1], abs=0.03)
    axes = 2 * np.sqrt(np.linalg.eigvalsh(inertia_tensor(plane)))[::-1]
    assert moved.params[0, 2:4] == pytest.approx(axes, rel=0.015)
    assert moved.image_size[0].tolist() == [plane.shape[1], len(plane)] and moved.classes.tolist() == ["cell"]


def test_an_unknown_image_size_or_an_elastic_transform_is_an_error():
    script = (
        "import ellipsefit as ef; ellipses = ef.Ellipses.from_params([9, 9, 4, 3, 0]); "
        "from torchvision.transforms import v2; import torch; "
        "v2.RandomHorizontalFlip(1)(torch.zeros(3, 20, 30), ellipses)"
    )
    assert "with_image_size" in run_python("-c", script).stderr
    with pytest.raises(ef.EllipseFitError, match="elastic"):
        v2.ElasticTransform()(torch.zeros(3, 110, 150), ef.Ellipses.from_params(PARAMS).with_image_size(150, 110))


@pytest.mark.parametrize("transform_type", [v2.RandAugment, v2.TrivialAugmentWide, v2.AutoAugment, v2.AugMix, v2.MixUp])
def test_transforms_that_change_only_the_image_reject_ellipses(transform_type):
    images = torch.zeros(2, 3, 110, 150, dtype=torch.float32)
    transform = transform_type()
    with pytest.raises(ef.EllipseFitError, match=f"cannot follow {transform_type.__name__}"):
        v2.Compose([transform])(images, {"ellipses": ef.Ellipses.from_params(PARAMS).with_image_size(150, 110)})
    assert transform(images, torch.eye(2))[0].shape == images.shape


def test_a_dataset_round_trips_through_a_loader_and_cells(tmp_path):
    dataset = EllipseDataset(make_dataset(tmp_path, 3, ("a", "b")), transform=v2.RandomHorizontalFlip())
    images, labels = next(iter(DataLoader(dataset, 4, collate_fn=collate)))
    assert images.shape == (4, 3, 64, 96) and list(map(len, labels)) == [2, 2, 2, 0]
    anchors = torch.cat([ef.nn.cell_anchors(64 // stride, 96 // stride, stride) for stride in (8, 16)])
    _, cell, params, row = ef.nn.assign_cells(labels, (64, 96), [8, 16])
    assert set(row.tolist()) == set(range(6)) and ((anchors[cell, :2] - params[:, :2]).norm(dim=1) < params[:, 2]).all()
    decoded = ef.nn.decode_cells(ef.nn.encode_cells(params, anchors[cell]), anchors[cell])
    assert_same_ellipses(decoded.numpy(), ef.Ellipses.concatenate(labels).params[row], 1e-3)


def test_only_finished_regions_are_items(tmp_path):
    (make_dataset(tmp_path, 1) / "regions.csv").write_text("image,left,top,right,bottom\n0.png,48,0,95,63\nempty.png")
    ((image, ellipses),) = EllipseDataset(tmp_path)
    assert image.shape == (3, 64, 48) and ellipses.cx == pytest.approx(ef.read_labels(tmp_path)["0.png"].cx[1:] - 48)


def test_losses_take_ellipses_and_arrays():
    first, second = (ef.Ellipses.from_params(sample_params(6, seed)) for seed in (0, 1))
    conics, (mean, covariance) = torch.tensor(first.to_conics()), map(torch.tensor, first.to_gaussians())
    for loss in (losses.symmetric_kl_loss, losses.WassersteinLoss()):
        expected = loss(conics, torch.tensor(second.to_conics()))
        assert loss(conics, second) == loss(conics, second.to_conics()) == loss(first, second) == expected
    for loss in (losses.gaussian_kl_loss, losses.gaussian_wasserstein_bound_loss):
        true_mean, true_covariance = map(torch.tensor, second.to_gaussians())
        assert loss(mean, second, covariance, second) == loss(mean, true_mean, covariance, true_covariance)
    assert losses.beta_nll_loss(mean, np.zeros((6, 2)), mean.abs()) == losses.beta_nll_loss(mean, 0 * mean, mean.abs())
