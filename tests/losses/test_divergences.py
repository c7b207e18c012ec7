import numpy as np
import pytest
import torch
from helpers import sample_params
from scipy.linalg import sqrtm
from torch.distributions import MultivariateNormal, kl_divergence
from torch.testing import assert_close

from ellipsefit import losses
from ellipsefit.geometry import params_to_conic, params_to_gaussian

FIRST, SECOND = (torch.tensor(sample_params(40, seed)) for seed in (1, 2))
CONIC_LOSSES = [losses.SymmetricKLDLoss, losses.KLDLoss, losses.WassersteinLoss]


def make_conics(*rows, dtype=torch.float64):
    return params_to_conic(torch.tensor(rows, dtype=torch.float64)).to(dtype)


@pytest.mark.parametrize("shape_only", [False, True])
def test_kl_against_torch_distributions(shape_only):
    (m1, c1), (m2, c2) = params_to_gaussian(FIRST), params_to_gaussian(SECOND)
    p, q = MultivariateNormal(m1, c1), MultivariateNormal(m1 if shape_only else m2, c2)
    directed, symmetric = kl_divergence(p, q), (kl_divergence(p, q) + kl_divergence(q, p)) / 2
    options, pair = {"shape_only": shape_only, "reduction": "none"}, (params_to_conic(FIRST), params_to_conic(SECOND))
    assert_close(losses.KLDLoss(**options)(*pair), directed)
    assert_close(losses.SymmetricKLDLoss(**options)(*pair), symmetric)
    assert_close(losses.GaussianKLDLoss(**options)(m1, m2, c1, c2), directed)
    assert_close(losses.GaussianSymmetricKLDLoss(**options)(m1, m2, c1, c2), symmetric)
    assert_close(losses.symmetric_kl_loss(*pair, normalize=True, **options), 1 - (-symmetric).exp())


def test_wasserstein_against_scipy():
    expected = []
    for m1, c1, m2, c2 in zip(*params_to_gaussian(FIRST.numpy()), *params_to_gaussian(SECOND.numpy()), strict=True):
        expected.append(((m1 - m2) ** 2).sum() + np.trace(c1 + c2 - 2 * sqrtm(sqrtm(c1) @ c2 @ sqrtm(c1))))
    loss = losses.WassersteinLoss(shape_only=False, reduction="none")
    assert_close(loss(params_to_conic(FIRST), params_to_conic(SECOND)), torch.tensor(expected))


def test_a_shift_costs_more_across_than_along():
    loss = losses.SymmetricKLDLoss(shape_only=False, reduction="none")
    value = loss(make_conics([4, 0, 10, 2, 0], [0, 4, 10, 2, 0]), make_conics([0, 0, 10, 2, 0]))
    assert value.tolist() == pytest.approx([0.08, 2.0])


@pytest.mark.parametrize("loss_class", CONIC_LOSSES)
def test_scale_and_sign_do_not_matter(loss_class):
    conic, loss = params_to_conic(FIRST), loss_class(shape_only=False)
    for factor in (3, -1, 1e-30, 1e30):
        assert loss(conic, factor * conic) < 1e-12
    assert loss(conic.float(), conic.float()) == 0


@pytest.mark.parametrize("loss_class", CONIC_LOSSES)
@pytest.mark.parametrize("options", [{}, {"shape_only": False}, {"shape_only": False, "normalize": True, "eps": 0.01}])
def test_gradcheck_at_circles_and_equal_inputs(loss_class, options):
    first = make_conics([1, 2, 3, 3, 0], [0, 1, 2, 2, 0], [1, 0, 3, 2, 0.4], [1, 0, 3, 2, 0.4]) * -2
    second = make_conics([0, 2, 2, 2, 0], [0, 1, 2, 2, 0], [1, 0, 3, 2, 0.4], [0, 1, 4, 1, 2])
    assert torch.autograd.gradcheck(
        loss_class(reduction="none", **options), (first.requires_grad_(), second.requires_grad_())
    )


@pytest.mark.parametrize("loss_class", CONIC_LOSSES)
@pytest.mark.parametrize(
    "diagonal", [[np.nan, 1, -1], [1, -1, -1], [1, 1, 1], [0, 0, 0], [1, 0, -1], [np.inf, 1, -1], [1, 1, 0]]
)
def test_an_invalid_pair_gets_the_constant_and_no_gradient(loss_class, diagonal):
    valid, target = make_conics([0, 0, 3, 2, 1]).requires_grad_(), make_conics([1, 0, 4, 2, 0])
    loss = loss_class(shape_only=False, nan_to_num=7.0, reduction="none")
    (expected_gradient,) = torch.autograd.grad(loss(valid, target).sum(), valid)
    batch = torch.cat([valid.detach(), torch.diag(torch.tensor(diagonal))[None]]).requires_grad_()
    value = loss(batch, target)
    value.sum().backward()
    assert value.tolist() == [loss(valid, target).item(), 7.0]
    assert_close(batch.grad, torch.cat([expected_gradient, 0 * expected_gradient]))


@pytest.mark.parametrize("loss_class", CONIC_LOSSES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_finite_at_extremes_under_autocast(loss_class, dtype):
    sizes = [(a, a / aspect) for a in (0.01, 1, 100, 1e4) for aspect in (1, 30, 1000) if a / aspect >= 0.01]
    conics = make_conics(*([0, 0, *size, theta] for size in sizes for theta in (0, 0.7)), dtype=dtype)
    first = conics.repeat_interleave(len(conics), 0).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16 if dtype == torch.float32 else dtype):
        value = loss_class(shape_only=False, reduction="none")(first, conics.repeat(len(conics), 1, 1))
    value.sum().backward()
    assert value.dtype == torch.float32
    assert value.isfinite().all() and first.grad.isfinite().all()


@pytest.mark.parametrize("loss_class", CONIC_LOSSES)
def test_a_sweep_through_zero_is_smooth(loss_class):
    sweep = make_conics(*([0, 0, 10, 4, theta % np.pi] for theta in np.linspace(-0.05, 0.05, 101)))
    steps = loss_class(reduction="none")(sweep, make_conics([0, 0, 10, 4, 0.4])).diff()
    assert steps.max() < 0 and steps.min() > 1.5 * steps.max()


@pytest.mark.parametrize("loss_class", CONIC_LOSSES)
def test_compiles_to_one_graph_and_reads_no_value(loss_class):
    first, second = params_to_conic(FIRST).requires_grad_(), params_to_conic(SECOND)
    loss, extras = loss_class(shape_only=False), (torch.arange(40) > 3, torch.rand(40))
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(f(first, second, *extras), first) for f in (loss, compiled)))
    # Tensors on the meta device have no values, so anything that reads one fails.
    loss(*(tensor.to("meta") for tensor in (first, second, *extras))).grad_fn.name()
