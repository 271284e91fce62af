from copy import deepcopy

import torch

from flowop.training import Soap


def test_soap_solves_an_ill_conditioned_problem_that_adam_cannot():
    torch.manual_seed(0)
    inputs = torch.randn(200, 12) * torch.logspace(0, -2, 12) @ torch.linalg.qr(torch.randn(12, 12)).Q
    truth = torch.randn(12, 5)
    errors = []
    for uses_soap in (True, False):
        weight = torch.zeros(12, 5, requires_grad=True)
        soap, adam = Soap([weight]), torch.optim.Adam([weight])
        for rate in torch.linspace(0.1, 0, 300).tolist():
            weight.grad = None
            (inputs @ (weight - truth)).square().mean().backward()
            adam.param_groups[0]["lr"] = rate
            soap.step(rate) if uses_soap else adam.step()
        errors.append((weight - truth).norm().item())
    assert errors[0] < 0.02 * errors[1]


def test_an_optimizer_continues_exactly_from_its_state_dict():
    def take_steps(model, optimizer, step_count):
        for _ in range(step_count):
            (model(inputs) - inputs.sin()).square().mean().backward()
            optimizer.step(0.05)

    torch.manual_seed(0)
    inputs, model = torch.randn(30, 3), torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 3))
    optimizer = Soap(model.parameters())
    take_steps(model, optimizer, 13)
    restored_model = deepcopy(model)
    restored_optimizer = Soap(restored_model.parameters())
    restored_optimizer.load_state_dict(optimizer.state_dict())
    take_steps(model, optimizer, 12)
    take_steps(restored_model, restored_optimizer, 12)
    torch.testing.assert_close(restored_model.state_dict(), model.state_dict(), rtol=0, atol=0)
