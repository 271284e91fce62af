"""The models between orthonormal bases: `basis`, `ridge` and `kernel-ridge`."""

from typing import Annotated

from msgspec import Meta, field
from torch import nn

from flowop.linear import Pointwise
from flowop.models.assembly import FlowModel
from flowop.models.basis import BasisModel
from flowop.models.closed_form import ClosedForm, KernelRidge, LowRankAffine
from flowop.models.presets.config import Count, ModelConfig, NetworkConfig, Signature
from flowop.models.presets.flows import FlowConfig, build_gated_flow, build_zero_readout
from flowop.spaces import Basis


class BasisConfig(NetworkConfig, frozen=True):
    """The hyperparameters of `basis`.

    Args:
        width: The number of latent channels.
        depth: The number of flow segments.
        input_rank: The number of basis functions of the input.
        output_rank: The number of basis functions of the output.
        continuous: Whether to take midpoint steps, so that the step count can change after training.
    """

    input_rank: Count = field(default=1, name="input_rank")
    output_rank: Count = field(default=1, name="output_rank")
    continuous: bool = field(default=False, name="continuous")


class ClosedFormConfig(ModelConfig, frozen=True):
    """The ranks of the bases of a closed form.

    Args:
        input_rank: The number of basis functions of the input.
        output_rank: The number of basis functions of the output.
    """

    input_rank: Count = field(name="input_rank")
    output_rank: Count = field(name="output_rank")


class RidgeConfig(ClosedFormConfig, frozen=True):
    """The sizes of `ridge`: those of `ClosedFormConfig`, and one more.

    Args:
        matrix_rank: The inner size of the matrix if it is stored as two factors, and else 0.
    """

    matrix_rank: Annotated[int, Meta(ge=0)] = field(default=0, name="matrix_rank")


class KernelRidgeConfig(ClosedFormConfig, frozen=True):
    """The sizes of `kernel-ridge`: those of `ClosedFormConfig`, and its centers.

    Args:
        center_count: The number of kernel centers.
        has_synthetic_centers: Whether the centers are random points, and not the training inputs.
    """

    center_count: Count = field(name="center_count")
    has_synthetic_centers: bool = field(default=False, name="has_synthetic_centers")

    @property
    def stores_training_inputs(self) -> bool:
        return not self.has_synthetic_centers


def _count_coefficients(signature: Signature, config: BasisConfig | ClosedFormConfig) -> tuple[int, int]:
    return config.input_rank * signature.in_channels, config.output_rank * signature.out_channels


def _allocate_bases(signature: Signature, config: BasisConfig | ClosedFormConfig) -> tuple[Basis, Basis]:
    return Basis(signature.source, config.input_rank), Basis(signature.target, config.output_rank)


def build_basis(signature: Signature, config: BasisConfig) -> nn.Module:
    """Build u = Σᵢ N(⟨v, η₁⟩, …, ⟨v, ηₖ⟩)ᵢ ξᵢ, where N is a gated flow on vectors.

    The bases are placeholders until `flowop.models.basis.set_bases` or a model file fills them.

    Theorem 4.5 of Chen, He and Tai, "Neural flow operators can approximate any operator", arXiv 2605.22557.

    >>> from flowop.spaces import Grid
    >>> grid = Grid.regular([17])
    >>> config = BasisConfig(width=8, depth=2, input_rank=5, output_rank=3)
    >>> build_basis(Signature(grid, grid, 2, 1), config).output_basis.rank
    3
    """
    in_features, out_features = _count_coefficients(signature, config)
    # Most coefficients are tiny, so a random readout would start far from all of them.
    readout = build_zero_readout(config.width, out_features)
    lift = Pointwise(in_features, config.width)
    flow = build_gated_flow(FlowConfig(config.width, config.depth, continuous=config.continuous))
    input_basis, output_basis = _allocate_bases(signature, config)
    return BasisModel(input_basis, FlowModel(lift, flow, readout), output_basis)


def build_ridge(signature: Signature, config: RidgeConfig) -> nn.Module:
    """Build u = Σᵢ (Aa + b)ᵢ ξᵢ, with aₖ = ⟨v, ηₖ⟩, in float64.

    Hoerl and Kennard, "Ridge regression: biased estimation for nonorthogonal problems", 1970.

    >>> from flowop.spaces import Grid
    >>> grid = Grid.regular([17])
    >>> build_ridge(Signature(grid, grid, 2, 1), RidgeConfig(input_rank=5, output_rank=3)).network
    Linear(in_features=10, out_features=3, bias=True)
    """
    in_features, out_features = _count_coefficients(signature, config)
    if config.matrix_rank:
        regression: nn.Module = LowRankAffine(in_features, config.matrix_rank, out_features)
    else:
        regression = nn.Linear(in_features, out_features)
    input_basis, output_basis = _allocate_bases(signature, config)
    return ClosedForm(input_basis, regression, output_basis).double()


def build_kernel_ridge(signature: Signature, config: KernelRidgeConfig) -> nn.Module:
    """Build u = Σᵢ (m + Σⱼ k(s ⊙ a, cⱼ) wⱼ)ᵢ ξᵢ, with aₖ = ⟨v, ηₖ⟩, in float64.

    Batlle, Darcy, Hosseini and Owhadi, "Kernel methods are competitive for operator learning", 2024.

    >>> from flowop.spaces import Grid
    >>> grid = Grid.regular([17])
    >>> config = KernelRidgeConfig(input_rank=5, output_rank=3, center_count=40)
    >>> build_kernel_ridge(Signature(grid, grid, 2, 1), config).network.centers.shape
    torch.Size([40, 10])
    """
    regression = KernelRidge(config.center_count, *_count_coefficients(signature, config))
    input_basis, output_basis = _allocate_bases(signature, config)
    return ClosedForm(input_basis, regression, output_basis).double()
