import numpy as np
from helpers import render_ellipses, render_mask

import ellipsefit as ef
from ellipsefit.config import BranchConfig
from ellipsefit.data.dataset import create_in_memory_dataset
from ellipsefit.training.crops import Crops


def draw_crops(labels, count, classes=("",)):
    """Draw `count` crops from one rendered image per set of `labels`."""
    examples = [
        (render_ellipses(params, (224, 224), background=0, foreground=255), ef.Ellipses.from_params(params))
        for params in labels
    ]
    crops, rng = (
        Crops(create_in_memory_dataset(examples, "data").items, BranchConfig(classes=classes)),
        np.random.default_rng(0),
    )
    return [crops.draw_sample(None, rng) for _ in range(count)]


def make_single_discs():
    return [[110, 100, radius, radius, 0] for radius in (12, *range(40, 60, 2))]


def test_sparse_objects_also_appear_in_reduced_mosaics_with_correct_labels():
    mosaics = [crop for crop in draw_crops(make_single_discs(), 60) if len(crop.params) > 1]
    assert 20 < len(mosaics) < 40
    assert np.median(np.vstack([crop.params for crop in mosaics])[:, 2]) < 35
    for crop in mosaics:
        for params in crop.params[crop.visible.all(1)]:
            core, whole = (render_mask(params * [1, 1, factor, factor, 1], (224, 224)) for factor in (0.8, 1))
            assert crop.image[core].min() > 150
            assert np.quantile(crop.image[whole], 0.05) > 100


def test_classes_keep_their_sizes():
    assert max(len(crop.params) for crop in draw_crops(make_single_discs(), 30, ("small", "large"))) == 1


def test_thin_objects_are_sampled_most():
    centers = [(x, y) for x in (60, 160) for y in (50, 110, 170)]
    crops = draw_crops([[[x, y, 22, b, 0] for x, y in centers] for b in (4, 20)], 300)
    is_thin = [(crop.params[:, 3] < crop.params[:, 2] / 2).all() for crop in crops if len(crop.params)]
    assert 0.6 < np.mean(is_thin) < 0.8
