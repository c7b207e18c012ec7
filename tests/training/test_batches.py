from itertools import islice
from types import SimpleNamespace

import numpy as np
import torch

import ellipsefit as ef
from ellipsefit.data.synthetic import SyntheticScenes
from ellipsefit.imaging.resampling import build_pyramid
from ellipsefit.model.weights import load_network
from ellipsefit.training import batches
from ellipsefit.training.rim_objective import RefinerObjective


def test_schedules_count_the_runs_samples_whatever_the_workers(monkeypatch):
    indices = []
    source = SimpleNamespace(draw_sample=lambda index, rng: indices.append(index) or SyntheticScenes(1, 64)[0])
    monkeypatch.setattr(batches, "get_worker_info", lambda: SimpleNamespace(id=5, num_workers=12))
    list(islice(batches.BatchStream(source, 2, "rims", rim_votes=True, seed=0), 2))
    assert [index.in_rank for index in indices] == [10, 11, 34, 35]


def test_strips_sampled_in_torch_as_on_a_gpu_give_the_same_losses():
    model, samples = ef.Detector.load().model, list(SyntheticScenes(4, 96, kinds={"rims": 1}))
    network, batch = load_network(model, "rims"), batches.make_batch(samples, "rims", rim_votes=True)
    cells, config = network.head(network(batch.images)), model.config.branches["rims"]
    in_numpy, in_torch = (RefinerObjective(network, config, batch, "kl", np.random.default_rng(0)) for _ in range(2))
    in_torch.levels = build_pyramid(batch.images.float())
    expected = in_numpy.compute_losses(cells)
    assert expected.keys() == {"rim_shape", "rim_edge", "rim_score"}
    torch.testing.assert_close(in_torch.compute_losses(cells), expected, atol=0.05, rtol=0.02)
