"""Vector fields, time schemes, the flow over segments, and its theory."""

from flowop.flows.activations import (
    Leaky,
    Nonlinearity,
    Prescribed,
    Projection,
    SoftThreshold,
    Squareplus,
    slope_for,
)
from flowop.flows.bounds import (
    discretisation_bound,
    flow_lipschitz_constant,
    parameter_bound,
    slope_bound,
    stability,
    time_correction_bound,
)
from flowop.flows.constructions import (
    activation_flow,
    as_convolution_flow,
    as_stencil_flow,
    double_width,
    from_resnet,
    sufficient_width,
)
from flowop.flows.fields import Composition, Field, Gated, Separation, Signed
from flowop.flows.flow import Flow
from flowop.flows.layers import Residual
from flowop.flows.lipschitz import lipschitz_constant
from flowop.flows.networks import with_single_slope
from flowop.flows.schemes import RK4, Euler, Midpoint, RungeKutta, Scheme, Split, Strang

__all__ = [
    "RK4",
    "Composition",
    "Euler",
    "Field",
    "Flow",
    "Gated",
    "Leaky",
    "Midpoint",
    "Nonlinearity",
    "Prescribed",
    "Projection",
    "Residual",
    "RungeKutta",
    "Scheme",
    "Separation",
    "Signed",
    "SoftThreshold",
    "Split",
    "Squareplus",
    "Strang",
    "activation_flow",
    "as_convolution_flow",
    "as_stencil_flow",
    "discretisation_bound",
    "double_width",
    "flow_lipschitz_constant",
    "from_resnet",
    "lipschitz_constant",
    "parameter_bound",
    "slope_bound",
    "slope_for",
    "stability",
    "sufficient_width",
    "time_correction_bound",
    "with_single_slope",
]
