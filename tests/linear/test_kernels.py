"""Stencils and integral kernels, against direct sums."""

import pytest
import torch

from flowop.linear import Convolution, DenseKernel, LowRankKernel, RadiusKernel, Stencil, kernels
from flowop.spaces import Grid, Points
from tests.spaces.helpers import assert_close, to_tensor


def test_zero_padding_does_not_preserve_constants():
    box_filter, ones = torch.ones(1, 1, 3, 3) / 9, torch.ones(1, 3, 3, 1)
    assert_close(Stencil.from_weights(box_filter)(ones), to_tensor([[4, 6, 4], [6, 9, 6], [4, 6, 4]]) / 9)
    assert_close(Stencil.from_weights(box_filter, padding="circular")(ones), ones)


def test_convolutions_are_true_convolutions_and_not_periodic():
    grid = Grid.regular([10], nodes="centres")
    assert_close(Convolution(1, 1, function=lambda s: s)(torch.ones(1, 10, 1), grid), grid.coordinates() - 0.5)
    assert_close(Stencil.from_weights(to_tensor([[[1, 2, 3]]]))(to_tensor([[[0], [1], [0]]])), [1, 2, 3])


def compute_kernel_matrices(kernel, x, y):
    """Return κ(x, y) for all pairs by direct evaluation, with shape (targets, sources, in, out)."""
    if isinstance(kernel, LowRankKernel):
        return torch.einsum("xr,yr,rio->xyio", kernel.target_functions(x), kernel.source_functions(y), kernel.weight)
    pairs = torch.stack([torch.cat([a - b] if isinstance(kernel, Convolution) else [a, b]) for a in x for b in y])
    matrices = torch.einsum("ph,hio->pio", kernel.hidden(pairs), kernel.weight[:-1]) + kernel.weight[-1]
    matrices = matrices.unflatten(0, (len(x), len(y)))
    return matrices * (torch.cdist(x, y) <= 0.3)[..., None, None] if isinstance(kernel, RadiusKernel) else matrices


KERNELS = {
    "dense": lambda: DenseKernel(2, 3, 2, hidden=4),
    "radius": lambda: RadiusKernel(2, 3, 2, radius=0.3, hidden=4),
    "convolution": lambda: Convolution(2, 3, 2, hidden=4),
    "low-rank": lambda: LowRankKernel(2, 3, 2, rank=3, hidden=4),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("block_values", [2**22, 500])
@pytest.mark.parametrize("is_scattered", [False, True])
def test_kernels_equal_the_sum_over_pairs_for_any_block_size(name, block_values, is_scattered, monkeypatch):
    monkeypatch.setattr(kernels, "MAX_BLOCK_VALUES", block_values)
    source = target = Grid.regular([6, 8], extent=[1, 1.5])
    if is_scattered:
        source, target = (Points(torch.rand(n, 2) * size, torch.rand(n)) for n, size in ((30, 1), (70, 2)))
    kernel, z = KERNELS[name](), torch.randn(2, *source.shape, 2, requires_grad=True)
    matrices = compute_kernel_matrices(kernel, *(space.coordinates().view(-1, 2) for space in (target, source)))
    expected = torch.einsum("xyio,y,byi->bxo", matrices, source.weights().flatten(), z.flatten(1, -2))
    actual = kernel(z, source, target)
    assert_close(actual, expected)
    gradients = (torch.autograd.grad(out.square().sum(), [z, *kernel.parameters()]) for out in (actual, expected))
    for gradient, reference in zip(*gradients, strict=True):
        assert_close(gradient, reference, 1e-10)


def test_user_supplied_matrix_kernel_is_not_transposed():
    matrix, grid, z = torch.randn(3, 2), Grid.regular([5]), torch.randn(1, 5, 2)
    expected = (grid.weights() @ z[0] @ matrix.T).expand(5, 3)
    for kernel_type in (DenseKernel, Convolution):
        assert_close(kernel_type(2, 3, function=lambda x, *_: matrix.expand(*x.shape[:-1], 3, 2))(z, grid), expected)
