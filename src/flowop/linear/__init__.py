"""The affine operators z ↦ Wz + b."""

from flowop.linear.analysis import l1_bound, operator_norms
from flowop.linear.integral import Bias, LowRankKernel
from flowop.linear.kernels import Convolution, DenseKernel, RadiusKernel
from flowop.linear.operator import Operator, Sum
from flowop.linear.perceptron import perceptron
from flowop.linear.pointwise import Pointwise
from flowop.linear.potentials import FromPotentials, Potentials
from flowop.linear.spectral import FactorisedSpectral, Spectral
from flowop.linear.stencil import Stencil

__all__ = [
    "Bias",
    "Convolution",
    "DenseKernel",
    "FactorisedSpectral",
    "FromPotentials",
    "LowRankKernel",
    "Operator",
    "Pointwise",
    "Potentials",
    "RadiusKernel",
    "Spectral",
    "Stencil",
    "Sum",
    "l1_bound",
    "operator_norms",
    "perceptron",
]
