from contextlib import closing
from itertools import islice, repeat

import numpy as np
import pytest
import torch

from ellipsefit.data.augment import warp_sample
from ellipsefit.data.synthetic import SyntheticScenes
from ellipsefit.geometry import params_to_gaussian
from ellipsefit.training import resident
from ellipsefit.training.batches import Batch, make_batch

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def samples():
    return list(SyntheticScenes(4, 96, kinds={"rims": 1}))


@pytest.mark.parametrize(
    ("transpose", "matrix"), [(False, [[-1.0, 0, 95], [0, 1, 0]]), (True, [[0.0, 1, 0], [1, 0, 0]])]
)
def test_a_reflected_batch_equals_a_batch_of_reflected_samples(samples, transpose, matrix):
    original = make_batch(samples, "rims", rim_votes=True)
    actual = resident.reflect_batch(original, transpose)
    expected = make_batch([warp_sample(sample, np.array(matrix), (96, 96)) for sample in samples], "rims", True)
    is_label = expected.salience > 0
    assert is_label.sum() > 4 and torch.equal(actual.images, expected.images)
    gaussians = [params_to_gaussian(batch.params[is_label]) for batch in (actual, expected)]
    torch.testing.assert_close(*gaussians, atol=1e-2, rtol=1e-4)
    assert (actual.cell_labels == expected.cell_labels)[expected.cell_labels >= 0].float().mean() > 0.98
    # An angle and its opposite describe one ellipse, and shift the visibility by half a turn.
    agreement = [(actual.visible.roll(shift, 2) == expected.visible)[is_label].float().mean(1) for shift in (0, 16)]
    assert torch.maximum(*agreement).mean() > 0.98


def test_the_pool_keeps_the_newest_samples_and_drops_crowded_ones(samples, monkeypatch):
    batch = make_batch(samples, "rims", rim_votes=True)._replace(weights=torch.arange(4.0))
    label_counts = (batch.salience > 0).sum(1)
    monkeypatch.setattr(resident, "MAX_LABEL_COUNT", int(label_counts.max()) - 1)
    pool = resident.SamplePool(batch, 200_000, CPU)
    drawn = pool.draw_batch(64, 0, torch.Generator().manual_seed(0))
    assert set(drawn.weights.tolist()) == set(batch.weights[label_counts < label_counts.max()].tolist())
    for _ in range(pool.capacity):
        pool.append_batch(batch._replace(weights=torch.full((4,), 9.0)))
    assert pool.draw_batch(64, 0, torch.Generator().manual_seed(0)).weights.tolist() == [9.0] * 64


def test_photometric_jitter_changes_the_colors_and_moves_no_edge():
    images = torch.full((32, 32, 32, 3), 60, dtype=torch.uint8)
    images[:, :, 20:] = 200
    jittered = resident.jitter_photometry(images, torch.Generator().manual_seed(0)).float()
    assert jittered.mean((1, 3)).diff().argmax(1).tolist() == [19] * 32
    assert jittered.mean((1, 2, 3)).std() > 5


def test_an_error_on_the_host_reaches_the_training_loop(samples):
    def generate_batches():
        yield from repeat(make_batch(samples, "rims", rim_votes=True), 3)
        raise OSError("unreadable image")

    batches = resident.iterate_resident_batches(generate_batches(), 4, 10**6, CPU, seed=0)
    with closing(batches), pytest.raises(OSError, match="unreadable image"):
        assert all(isinstance(batch, Batch) for batch in islice(batches, 10_000))
