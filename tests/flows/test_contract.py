"""One contract for every valid combination of operator, field and scheme."""

import pytest
import torch
from safetensors.torch import load, save

from flowop.flows import RK4, Composition, Euler, Flow, Gated, Midpoint, Separation, Signed, Split, Strang
from flowop.linear import (
    Bias,
    Convolution,
    DenseKernel,
    FactorisedSpectral,
    LowRankKernel,
    Pointwise,
    RadiusKernel,
    Spectral,
    Stencil,
)
from flowop.spaces import Grid
from tests.spaces.helpers import assert_close

GRID = Grid.regular([3, 4], periodic=[True, False])
OPERATORS = {
    "pointwise": lambda: Pointwise(2, 2),
    "stencil": lambda: Stencil(2, 2),
    "spectral": lambda: Spectral(2, 2, (2, 2)),
    "factorised": lambda: FactorisedSpectral(2, 2, (2, 2)),
    "convolution": lambda: Convolution(2, 2, 2, hidden=3),
    "dense": lambda: DenseKernel(2, 2, 2, hidden=3),
    "low-rank": lambda: LowRankKernel(2, 2, 2, rank=2, hidden=3),
    "radius": lambda: RadiusKernel(2, 2, 2, radius=0.5, hidden=3),
    "sum": lambda: Pointwise(2, 2) + Spectral(2, 2, (2, 2)) + Bias(2, 2, 2),
}
FIELDS = {
    "composition": lambda operator: Composition(operator, -0.5),
    "separation": lambda operator: Separation(operator, 0.5, 0.8),
    "signed": lambda operator: Signed(operator, [-1, 1]),
    "gated": Gated,
}
FIELD_SCHEME_PAIRS = [(field, scheme) for field in FIELDS for scheme in (Euler(), Midpoint(), RK4())]
FIELD_SCHEME_PAIRS += [("separation", Split()), ("separation", Strang())]


@pytest.mark.parametrize(("field", "scheme"), FIELD_SCHEME_PAIRS, ids=str)
@pytest.mark.parametrize("operator", OPERATORS)
def test_flow_satisfies_the_module_contract(operator, field, scheme):
    def build_flow():
        return Flow([FIELDS[field](OPERATORS[operator]())], [0.5], scheme, 2)

    flow, z = build_flow(), torch.randn(2, 3, 4, 2, requires_grad=True)
    names, parameters = zip(*flow.named_parameters(), strict=True)

    def call_flow(z, *values):
        return torch.func.functional_call(flow, dict(zip(names, values, strict=True)), (z, GRID))

    assert torch.autograd.gradcheck(call_flow, (z, *parameters), fast_mode=True)
    output = flow(z, GRID)
    assert all(gradient.any() for gradient in torch.autograd.grad(output.square().sum(), parameters))
    assert_close(flow(z[1:], GRID), output[1:])

    reloaded = build_flow()
    reloaded.load_state_dict(load(save(flow.state_dict())))
    assert torch.equal(reloaded(z, GRID), output)

    float32_output = reloaded.float()(z.float(), GRID)
    assert (output.dtype, float32_output.dtype) == (torch.float64, torch.float32)
    assert_close(float32_output, output, 1e-4)
